"""A configuration file as data, with what the manual says of it."""

import json
from dataclasses import dataclass, replace

DEFAULT_VRF = "default"
FABRIC = "soft0"
WIRES = ("wire0", "wire1")
PEERS = (100, 101)  # the host numbers that answer on every Ethernet subnet
MIN_IPV6_MTU = 1280

# What routes lead to, and an address in each that no longer prefix covers.
PREFIXES = {
    "0.0.0.0/0": "203.0.113.9",
    "198.19.1.0/24": "198.19.1.9",
    "198.19.2.9/32": "198.19.2.9",
    "::/0": "2001:db8:ffff::9",
    "2001:db8:f001::/48": "2001:db8:f001::9",
    "2001:db8:f002::9/128": "2001:db8:f002::9",
}

Link = tuple[str, int]  # a device, and a P_Key or a VLAN on it; 0 is untagged


def version_of(text: str) -> int:
    return 6 if ":" in text else 4


def table(heading: str, **keys: object) -> str:
    """Leaves out the keys that are None or empty. JSON's values are also TOML's."""
    given = {key.rstrip("_"): value for key, value in keys.items() if value not in (None, (), [])}
    return "".join([f"{heading}\n", *(f"{k} = {json.dumps(v)}\n" for k, v in given.items())])


def _unless_default(vrf: str) -> str | None:
    return None if vrf == DEFAULT_VRF else vrf


@dataclass(frozen=True, order=True)
class Address:
    version: int
    subnet: int
    host: int

    def __str__(self) -> str:
        if self.version == 4:
            return f"198.18.{self.subnet}.{self.host}"
        return f"2001:db8:{self.subnet:x}::{self.host:x}"

    @property
    def with_length(self) -> str:
        return f"{self}/{24 if self.version == 4 else 64}"

    def at(self, host: int) -> "Address":
        return replace(self, host=host)


@dataclass(frozen=True)
class Interface:
    name: str
    link: Link
    vrf: str = DEFAULT_VRF
    host: bool = True
    connected: bool = False
    strict: bool = False
    has_hosts: bool = False  # embedded ones
    mtu: int | None = None
    addresses: tuple[Address, ...] = ()

    @property
    def is_ethernet(self) -> bool:
        return self.link[0] != FABRIC

    @property
    def has_ipv6(self) -> bool:
        return self.mtu is None or self.mtu >= MIN_IPV6_MTU

    @property
    def subnets(self) -> list[Address]:
        return sorted({address.at(0) for address in self.addresses})

    @property
    def embedded_hosts(self) -> tuple[Address, ...]:
        if not self.has_hosts:
            return ()
        firsts = {address.version: address for address in reversed(self.addresses)}
        return tuple(sorted(first.at(first.host + 1) for first in firsts.values()))

    def toml(self) -> str:
        device, number = self.link
        own: dict[str, object] = {"vlan": number or None}
        if not self.is_ethernet:
            mode = "connected" if self.connected else None
            own = {
                "pkey": hex(number),
                "mode": mode,
                "embedded_hosts": len(self.embedded_hosts[:1]),
            }
        return table(
            "[[ethernet]]" if self.is_ethernet else "[[infiniband]]",
            name=self.name,
            device=device,
            **own,
            vrf=_unless_default(self.vrf),
            host=self.host,
            reverse_path="strict" if self.strict else None,
            mtu=self.mtu,
            addresses=[address.with_length for address in self.addresses],
        )


@dataclass(frozen=True)
class Route:
    vrf: str
    to: str
    metric: int
    via: tuple[Address, ...] = ()
    interface: str | None = None
    type: str = "unicast"

    def toml(self) -> str:
        return table(
            "[[route]]",
            to=self.to,
            vrf=_unless_default(self.vrf),
            via=[str(hop) for hop in self.via],
            interface=self.interface,
            type=self.type,
            metric=self.metric or None,
        )


@dataclass(frozen=True)
class Rule:
    name: str
    action: str
    ingress: str
    egress: str

    def toml(self) -> str:
        return table(
            "[[rule]]", name=self.name, in_=self.ingress, out=self.egress, action=self.action
        )


@dataclass(frozen=True)
class File:
    interfaces: tuple[Interface, ...] = ()
    routes: tuple[Route, ...] = ()
    rules: tuple[Rule, ...] = ()
    host_path: str = "automatic"
    crowd: range = range(0)  # VLANs that only use up the engine's interface numbers

    @property
    def all_interfaces(self) -> list[Interface]:
        crowd = [Interface(f"crowd{n}", (WIRES[0], n), host=False) for n in self.crowd]
        return [*crowd, *self.interfaces]

    def toml(self) -> str:
        tables = [interface.toml() for interface in self.all_interfaces]
        tables += [route.toml() for route in self.routes] + [rule.toml() for rule in self.rules]
        return "".join([*tables, table("[engine]", host_path=self.host_path)])

    def interface_to(self, vrf: str, address: Address) -> Interface | None:
        there = (i for i in self.interfaces if i.vrf == vrf and address.at(0) in i.subnets)
        return next(there, None)

    def best_routes(self) -> list[Route]:
        worst_first = sorted(self.routes, key=lambda route: -route.metric)
        return list({(route.vrf, route.to): route for route in worst_first}.values())

    def port_mtu(self, device: str) -> int:
        return max((i.mtu or 1500 for i in self.all_interfaces if i.link[0] == device), default=0)


def kept_interfaces(old: File, new: File) -> set[str]:
    """The names of those that are not made anew, by the table under "Reload" in the manual."""

    def identities(file: File) -> set[tuple[str, Link, str, bool, bool]]:
        return {(i.name, i.link, i.vrf, i.host, i.connected) for i in file.interfaces}

    reopened = [wire for wire in WIRES if new.port_mtu(wire) > old.port_mtu(wire)]
    return {name for name, link, *_ in identities(old) & identities(new) if link[0] not in reopened}
