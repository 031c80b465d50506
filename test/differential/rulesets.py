"""Draws flows, and nftables rules that concern them. Each has its own table, to go alone."""

from collections.abc import Callable
from random import Random

from flows import FlowPlan
from frames import TCP, UDP
from network import (
    CLIENTS,
    ENGINE_LINKS,
    GATEWAYS,
    LINKS,
    ROUTER,
    SERVERS,
    VERSIONS,
    Subnet,
    everything,
    on_link,
)
from router import Setting
from settings import TABLES, TOS_VALUES, route, rule, via

INSIDE, OUTSIDE = (0, 1), 2
FIRST_PORT = 5000
FAMILIES = {4: "ip", 6: "ip6"}
SETS = {"v4": "ipv4_addr", "v6": "ipv6_addr", "ports": "inet_service"}


def draw_flow(random: Random, subnets: list[Subnet], number: int, phases: int) -> FlowPlan:
    def subnet_by(*links: int) -> Subnet:
        remote = [subnet for subnet in subnets if subnet.link in links]
        return random.choice([*remote, on_link(random.choice(links))])

    version, anywhere = random.choice(VERSIONS), range(len(LINKS))
    kind = random.choices(("out", "published", "any"), (5, 2, 2))[0]
    client = subnet_by(*{"out": INSIDE, "published": (OUTSIDE,), "any": anywhere}[kind])
    server = subnet_by(*(anywhere if kind == "any" else (OUTSIDE,))).host(version, SERVERS[0])
    protocol = random.choice((TCP, UDP))
    return FlowPlan(
        link=client.link,
        protocol=protocol,
        client=client.host(version, random.choice(CLIENTS)),
        server=on_link(OUTSIDE).host(version, ROUTER) if kind == "published" else server,
        port=FIRST_PORT + number,
        is_one_way=protocol == UDP and random.random() < 0.25,
        first_phase=random.randrange(phases) if random.random() < 0.3 else 0,
        seed=random.getrandbits(32),
    )


class Rulesets:
    """Each public method is a feature: it draws settings that belong together."""

    def __init__(self, random: Random, flows: list[FlowPlan]) -> None:
        self._random = random
        self._flows = flows
        self._tables = 0

    def _table(
        self, feature: str, hook: str, *rules: str, policy: str = "accept", family: str = "inet"
    ) -> Setting:
        self._tables += 1
        name = f"{family} t{self._tables}"
        is_nat = feature in ("masquerade", "snat", "dnat")
        # A priority of its own fixes its place among the others.
        bases = {"prerouting": -140, "postrouting": 100, "raw": -340}
        priority = bases.get(hook, 0) + self._tables
        hook = "prerouting" if hook == "raw" else hook
        head = f"type {'nat' if is_nat else 'filter'} hook {hook} priority {priority}"
        chain = "; ".join([head, f"policy {policy}", *rules])
        do = f"table {name} {{ chain c {{ {chain}; }}; }}"
        return Setting("nft", do, f"delete table {name}", name, feature)

    def _flow(self) -> FlowPlan:
        return self._random.choice(self._flows)

    def _own_packets(self) -> str:
        """One side's of one flow. Those of several could reach a counter in any order."""
        flow = self._flow()
        protocol = "tcp" if flow.protocol == TCP else "udp"
        return f"{protocol} {self._random.choice(('dport', 'sport'))} {flow.port}"

    def _match(self) -> str:
        flow, choice = self._flow(), self._random.choice
        family = FAMILIES[6 if ":" in flow.server else 4]
        ports = f"{FIRST_PORT}-{FIRST_PORT + 99}"
        return choice(
            (
                self._own_packets(),
                f"{family} {choice(('daddr', 'saddr'))} {flow.server} meta l4proto {{ tcp, udp }}",
                f"iifname {choice(ENGINE_LINKS)} {choice(('tcp', 'udp'))} dport {ports}",
            )
        )

    def firewall(self) -> list[Setting]:
        choice = self._random.choice
        states = (
            "ct state established,related accept",
            "ct state established,related accept; ct state invalid drop",
            "ct state vmap { established : accept, related : accept, invalid : drop }",
        )
        rules = [choice(states)]
        rules += ["ct state new tcp flags & (syn | ack) != syn drop"] * choice((0, 1))
        rules += [f"iifname {{ {', '.join(LINKS[link] for link in INSIDE)} }} accept"]
        rules += [choice(("ct status dnat accept", f"{self._match()} counter accept"))]
        rules += ["reject with icmpx admin-prohibited"] * choice((0, 1))
        return [self._table("firewall", "forward", *rules, policy="drop")]

    def _outbound(self, version: int) -> str:
        sites = Subnet(0, 0).prefix(version, 8)
        return f"oifname {LINKS[OUTSIDE]} {FAMILIES[version]} saddr {sites}"

    def masquerade(self) -> list[Setting]:
        versions = self._random.choice(((4,), VERSIONS))
        rules = [f"{self._outbound(version)} masquerade" for version in versions]
        return [self._table("masquerade", "postrouting", *rules)]

    def snat(self) -> list[Setting]:
        subnet, host = self._random.choice(((on_link(OUTSIDE), ROUTER), (Subnet(8, 0), 9)))
        rules = [
            f"{self._outbound(version)} snat {FAMILIES[version]} to {subnet.host(version, host)}"
            for version in VERSIONS
        ]
        return [self._table("snat", "postrouting", *rules)]

    def dnat(self) -> list[Setting]:
        inside, rules = on_link(self._random.choice(INSIDE)), []
        port = self._random.choice(("", ":8080"))
        for version, family in FAMILIES.items():
            server = inside.host(version, self._random.choice(SERVERS))
            target = f"[{server}]{port}" if version == 6 and port else server + port
            public = f"{family} daddr {on_link(OUTSIDE).host(version, ROUTER)}"
            rules += [f"{public} meta l4proto {{ tcp, udp }} dnat {family} to {target}"]
        return [self._table("dnat", "prerouting", *rules)]

    def marks(self) -> list[Setting]:
        choice, match = self._random.choice, self._match()
        # By the first packet. A later one's mark would rightly take a second to reach a lease.
        by_connection = f"th dport {self._flow().port} ct mark set 1; "
        by_connection += "ct direction original meta mark set ct mark"
        made = [self._table("marks", "prerouting", choice((f"{match} mark set 1", by_connection)))]
        link, host = choice((1, OUTSIDE, OUTSIDE)), choice(GATEWAYS)
        for version in VERSIONS:
            made += [rule(version, 90, f"fwmark 1 lookup {TABLES[0]}", "marks")]
            made += [route(everything(version), via(version, link, host), "marks", TABLES[0], 5)]
        return made

    def blocklist(self) -> list[Setting]:
        matches = ("ip daddr @v4", "ip6 daddr @v6", "ip saddr @v4", "th dport @ports")
        chain = f"type filter hook forward priority -1; {' drop; '.join(matches)} drop"
        do = f"{self._sets()}; table inet sets {{ chain c {{ {chain}; }}; }}"
        return [Setting("nft", do, "delete chain inet sets c", "sets", "blocklist")]

    @staticmethod
    def _sets() -> str:
        sets = " ".join(f"set {name} {{ type {kind}; }};" for name, kind in SETS.items())
        return f"table inet sets {{ {sets} }}"

    def element(self) -> list[Setting]:
        flow = self._flow()
        by_address = f"{'v6' if ':' in flow.server else 'v4'} {{ {flow.server} }}"
        key = f"element inet sets {self._random.choice((by_address, f'ports {{ {flow.port} }}'))}"
        element = Setting("nft", f"{self._sets()}; add {key}", f"delete {key}", key, "element")
        return [*self.blocklist(), element]

    def drop(self) -> list[Setting]:
        choice = self._random.choice
        hook = choice(("raw", "prerouting", "forward", "forward", "postrouting"))
        return [self._table("drop", hook, f"{self._match()} drop")]

    def netdev(self) -> list[Setting]:
        hook = f"{self._random.choice(('ingress', 'egress'))} device {LINKS[self._flow().link]}"
        return [self._table("netdev", hook, f"{self._own_packets()} drop", family="netdev")]

    def notrack(self) -> list[Setting]:
        return [self._table("notrack", "raw", f"{self._own_packets()} notrack")]

    def mangle(self) -> list[Setting]:
        changes = ("ip dscp set cs1", "ip6 dscp set cs1", "ip ttl set 9", 'meta priority set "1:2"')
        text = f"{self._own_packets()} {self._random.choice(changes)}"
        return [self._table("mangle", "forward", text)]

    def header_test(self) -> list[Setting]:
        dscp = self._random.choice(TOS_VALUES) >> 2
        tests = (f"ip dscp {dscp}", f"ip6 dscp {dscp}", "ip ttl < 5", "ip6 hoplimit < 5")
        return [self._table("header_test", "forward", f"{self._random.choice(tests)} drop")]

    def length(self) -> list[Setting]:
        match = self._random.choice(("", self._match()))
        return [self._table("length", "forward", f"{match} meta length 600-1200 drop")]

    def counting(self) -> list[Setting]:
        tests = (
            "limit rate over 1/day burst 12 packets",
            "quota over 5000 bytes",
            "numgen inc mod 5 == 4",
        )
        text = f"{self._own_packets()} {self._random.choice(tests)} drop"
        return [self._table("counting", "forward", text)]

    def flow_route(self) -> list[Setting]:
        flow, choice = self._flow(), self._random.choice
        address = choice((flow.server, flow.server, flow.client))
        version, link = 6 if ":" in address else 4, choice((1, OUTSIDE, flow.link))
        rest = choice(("blackhole", "prohibit", *(via(version, link, host) for host in GATEWAYS)))
        return [route(address, rest, "flow_route", metric=5)]

    def forget(self) -> list[Setting]:
        self._tables += 1
        flow = self._flow()
        protocol = "tcp" if flow.protocol == TCP else "udp"
        one = f"--delete -f ipv{6 if ':' in flow.server else 4} -p {protocol} --dport {flow.port}"
        do = self._random.choice(("--flush", one))
        return [Setting("conntrack", do, "", f"forget {self._tables}", "forget")]


# How often each is drawn at the start, and as a change. A rule that counts never comes as a change:
# ours may start to count a second later.
WEIGHTS: dict[Callable[[Rulesets], list[Setting]], tuple[int, int]] = {
    Rulesets.firewall: (8, 2),
    Rulesets.masquerade: (8, 1),
    Rulesets.snat: (3, 1),
    Rulesets.dnat: (6, 1),
    Rulesets.marks: (3, 2),
    Rulesets.blocklist: (4, 0),
    Rulesets.element: (1, 4),
    Rulesets.drop: (1, 4),
    Rulesets.netdev: (1, 1),
    Rulesets.notrack: (1, 0),
    Rulesets.mangle: (1, 1),
    Rulesets.header_test: (1, 1),
    Rulesets.length: (1, 1),
    Rulesets.counting: (3, 0),
    Rulesets.flow_route: (0, 4),
    Rulesets.forget: (0, 5),
}
PER_PACKET = ("length", "counting")
