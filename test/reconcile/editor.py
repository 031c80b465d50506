"""Random good files. Names, links and subnets come from small pools, so that they are reused."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from random import Random

from model import (
    DEFAULT_VRF,
    FABRIC,
    PEERS,
    PREFIXES,
    WIRES,
    Address,
    File,
    Interface,
    Route,
    Rule,
    version_of,
)

NAMES = [f"if{n}" for n in range(8)]
VRFS = [DEFAULT_VRF, DEFAULT_VRF, DEFAULT_VRF, "red", "red", "blue"]
PARTITIONS = [(FABRIC, pkey) for pkey in (0x7FFF, 1, 2, 3)]
VLANS = [(wire, vlan) for wire in WIRES for vlan in (0, 10, 20)]
OWN_HOSTS = (1, 9, 17)
METRICS = (0, 0, 1, 10, 1024, 2000)
# What --without can leave out, besides the edits.
FEATURES = ("small-mtu", "ipv6-metric-zero", "crowd", "embedded-hosts", "no-host-interface")


def _differ(values: Sequence[Hashable]) -> bool:
    return len(set(values)) == len(values)


def _is_good(file: File) -> bool:
    """By "Rules across tables" in the manual."""
    interfaces = file.interfaces
    return (
        bool(interfaces)
        and _differ([i.name for i in interfaces])
        and _differ([i.link for i in interfaces])
        and _differ([(i.vrf, subnet) for i in interfaces for subnet in i.subnets])
        and all(_differ(i.addresses) for i in interfaces)
        and _differ([(route.vrf, route.to, route.metric) for route in file.routes])
        and _differ([rule.name for rule in file.rules])
    )


def _without_orphans(file: File) -> File:
    """Drops the routes and rules that name what the file does not have."""
    names = {interface.name for interface in file.interfaces}

    def is_usable(route: Route) -> bool:
        in_vrf = [i for i in file.interfaces if i.vrf == route.vrf]
        usable = [i.name for i in in_vrf if i.has_ipv6 or version_of(route.to) == 4]
        return (
            bool(in_vrf)
            and route.interface in (None, *usable)
            and all(file.interface_to(route.vrf, hop) for hop in route.via)
        )

    rules = tuple(rule for rule in file.rules if {rule.ingress, rule.egress} <= names)
    return replace(file, routes=tuple(filter(is_usable, file.routes)), rules=rules)


class Editor:
    def __init__(self, random: Random, without: frozenset[str], has_host_vrfs: bool) -> None:
        self._random = random
        self._without = without
        self._has_host_vrfs = has_host_vrfs
        self._is_crowded = random.random() < 0.04 and "crowd" not in without

    def first_file(self) -> File:
        file = File()
        for edit, most in ((Editor._add, 6), (Editor._add_route, 8), (Editor._add_rule, 2)):
            for _ in range(self._random.randint(most // 2, most)):
                file = self._apply(edit, file)
        return self._with_new_crowd(file)

    def edited(self, file: File) -> tuple[File, list[str]]:
        """Another good file, and the names of the edits that made it."""
        choice = [name for name in EDITS if name not in self._without]
        names = self._random.choices(choice, k=self._random.choice((1, 2, 3, 5, 8)))
        for name in names:
            file = self._apply(EDITS[name], file)
        return self._with_new_crowd(file), names

    def _apply(self, edit: Callable[["Editor", File], File], file: File) -> File:
        for _ in range(20):
            new = edit(self, file)
            new = _without_orphans(replace(new, interfaces=tuple(map(self._fit, new.interfaces))))
            if "no-host-interface" in self._without and not any(i.host for i in new.interfaces):
                continue
            if new != file and _is_good(new):
                return new
        return file

    def _fit(self, interface: Interface) -> Interface:
        return replace(
            interface,
            host=interface.host and (self._has_host_vrfs or interface.vrf == DEFAULT_VRF),
            has_hosts=not interface.is_ethernet and "embedded-hosts" not in self._without,
            connected=interface.connected and not interface.is_ethernet,
            addresses=tuple(a for a in interface.addresses if a.version == 4 or interface.has_ipv6),
        )

    def _with_new_crowd(self, file: File) -> File:
        """Two crowds together are more than the engine's 256 interfaces."""
        if not self._is_crowded:
            return file
        first = self._random.choice((1000, 1100, 2000, 3000))
        return replace(file, crowd=range(first, first + self._random.choice((50, 200, 240))))

    def _change(self, file: File, change: Callable[[Interface], Interface]) -> File:
        chosen = self._random.choice(file.interfaces)
        interfaces = tuple(change(i) if i is chosen else i for i in file.interfaces)
        return replace(file, interfaces=interfaces)

    def _some_address(self, version: int) -> Address:
        return Address(version, self._random.randint(1, 6), self._random.choice(OWN_HOSTS))

    def _some_mtu(self, is_ethernet: bool) -> int | None:
        small = [] if "small-mtu" in self._without else [1200]
        return self._random.choice([None, None, 1280, 1400, 9000 if is_ethernet else 2000, *small])

    def _add(self, file: File) -> File:
        random = self._random
        link = random.choice(PARTITIONS + VLANS)
        versions = random.choice(((4, 6), (4, 6), (4, 6), (4,), (6,), (4, 4, 6, 6), ()))
        new = Interface(
            name=random.choice(NAMES),
            link=link,
            vrf=random.choice(VRFS),
            host=random.random() < 0.8,
            connected=random.random() < 0.1,
            mtu=self._some_mtu(link in VLANS),
            addresses=tuple(map(self._some_address, versions)),
        )
        return replace(file, interfaces=(*file.interfaces, new))

    def _remove(self, file: File) -> File:
        chosen = self._random.choice(file.interfaces)
        return replace(file, interfaces=tuple(i for i in file.interfaces if i is not chosen))

    def _rename(self, file: File) -> File:
        return self._change(file, lambda i: replace(i, name=self._random.choice(NAMES)))

    def _move(self, file: File) -> File:
        choose = self._random.choice
        return self._change(
            file, lambda i: replace(i, link=choose(VLANS if i.is_ethernet else PARTITIONS))
        )

    def _swap(self, file: File) -> File:
        one, other = self._random.choices(file.interfaces, k=2)
        keys = self._random.choice((["name"], ["addresses"], ["vrf"], ["link", "mtu"]))
        swapped = {
            a: replace(a, **{key: getattr(b, key) for key in keys})
            for a, b in ((one, other), (other, one))
        }
        return replace(file, interfaces=tuple(swapped.get(i, i) for i in file.interfaces))

    def _shuffle(self, file: File) -> File:
        count = len(file.interfaces)
        return replace(file, interfaces=tuple(self._random.sample(file.interfaces, count)))

    def _set_vrf(self, file: File) -> File:
        return self._change(file, lambda i: replace(i, vrf=self._random.choice(VRFS)))

    def _set_host(self, file: File) -> File:
        return self._change(file, lambda i: replace(i, host=not i.host))

    def _set_mode(self, file: File) -> File:
        return self._change(file, lambda i: replace(i, connected=not i.connected))

    def _set_reverse_path(self, file: File) -> File:
        return self._change(file, lambda i: replace(i, strict=not i.strict))

    def _set_mtu(self, file: File) -> File:
        def change(old: Interface) -> Interface:
            gained = () if old.has_ipv6 else (self._some_address(6),)
            mtu = self._some_mtu(old.is_ethernet)
            return replace(old, mtu=mtu, addresses=old.addresses + gained)

        return self._change(file, change)

    def _set_host_path(self, file: File) -> File:
        return replace(file, host_path=self._random.choice(("automatic", "tap")))

    def _add_address(self, file: File) -> File:
        new = self._some_address(self._random.choice((4, 6)))
        return self._change(file, lambda i: replace(i, addresses=(*i.addresses, new)))

    def _remove_address(self, file: File) -> File:
        def change(old: Interface) -> Interface:
            left = tuple(a for a in old.addresses if self._random.random() < 0.6)
            return replace(old, addresses=left)

        return self._change(file, change)

    def _renumber(self, file: File) -> File:
        def change(old: Interface) -> Interface:
            moved = tuple(a.at(self._random.choice(OWN_HOSTS)) for a in old.addresses)
            return replace(old, addresses=moved)

        return self._change(file, change)

    def _some_route(self, file: File, vrf: str, to: str, metric: int) -> Route:
        random = self._random
        in_vrf = [i for i in file.interfaces if i.vrf == vrf]
        subnets = [s for i in in_vrf for s in i.subnets if s.version == version_of(to)]
        hops = [subnet.at(peer) for subnet in subnets for peer in PEERS]
        route = Route(vrf, to, metric)
        kind = random.random()
        if kind < 0.1:
            return replace(route, interface=random.choice(in_vrf).name)
        if kind < 0.25 or not hops:
            return replace(route, type=random.choice(("blackhole", "unreachable")))
        count = min(len(hops), random.choice((1, 1, 2, 3)))
        return replace(route, via=tuple(random.sample(hops, count)))

    def _add_route(self, file: File) -> File:
        random = self._random
        vrf = random.choice(file.interfaces).vrf
        to = random.choice([*PREFIXES, *(route.to for route in file.routes)])
        avoids_zero = version_of(to) == 6 and "ipv6-metric-zero" in self._without
        metric = random.choice([metric for metric in METRICS if metric or not avoids_zero])
        return replace(file, routes=(*file.routes, self._some_route(file, vrf, to, metric)))

    def _change_routes(self, file: File) -> File:
        routes = (
            self._some_route(file, r.vrf, r.to, r.metric) if self._random.random() < 0.3 else r
            for r in file.routes
        )
        return replace(file, routes=tuple(routes))

    def _remove_routes(self, file: File) -> File:
        return replace(file, routes=tuple(r for r in file.routes if self._random.random() < 0.7))

    def _add_rule(self, file: File) -> File:
        choose = self._random.choice
        ingress, egress = choose(file.interfaces), choose(file.interfaces)
        # Only requests are dropped, and they all come from Ethernet.
        action = choose(("drop", "drop", "count")) if ingress.is_ethernet else "count"
        rule = Rule(f"rule{choose(range(4))}", action, ingress.name, egress.name)
        return replace(file, rules=(*file.rules, rule))

    def _remove_rule(self, file: File) -> File:
        return replace(file, rules=file.rules[1:])


EDITS: dict[str, Callable[[Editor, File], File]] = {
    "add": Editor._add,
    "remove": Editor._remove,
    "rename": Editor._rename,
    "move": Editor._move,
    "swap": Editor._swap,
    "shuffle": Editor._shuffle,
    "vrf": Editor._set_vrf,
    "host": Editor._set_host,
    "mode": Editor._set_mode,
    "reverse-path": Editor._set_reverse_path,
    "mtu": Editor._set_mtu,
    "host-path": Editor._set_host_path,
    "add-address": Editor._add_address,
    "remove-address": Editor._remove_address,
    "renumber": Editor._renumber,
    "add-route": Editor._add_route,
    "change-routes": Editor._change_routes,
    "remove-routes": Editor._remove_routes,
    "add-rule": Editor._add_rule,
    "remove-rule": Editor._remove_rule,
}
