"""Addresses and routes that others add, as keepalived and FRR do."""

from dataclasses import dataclass
from random import Random

from model import DEFAULT_VRF, PEERS, PREFIXES, Address, File, version_of

HOST = 254
METRIC = 77  # among the files' metrics, and equal to none
OWN_SUBNETS = 64  # the first that no file has


@dataclass(frozen=True)
class Foreign:
    kind: str  # "address" or "route"
    key: str  # no two have the same
    arguments: str
    interface: str | None = None
    subnet: Address | None = None  # the file's, which it needs

    @property
    def version(self) -> int:
        return version_of(self.key)

    @property
    def is_risky_to_remove(self) -> bool:
        """An IPv4 address may take the file's addresses and routes with it."""
        return self.kind == "address" and self.version == 4

    @property
    def addition(self) -> str:
        return f"{self.kind} add {self.arguments}"

    @property
    def removal(self) -> str:
        return f"{self.kind} delete {self.arguments}"

    def must_stay(self, file: File, kept: set[str]) -> bool:
        """Whether the new file leaves it its interface and its subnet."""
        if self.interface is None:
            return True
        return self.interface in kept and any(
            (i.has_ipv6 or self.version == 4) and self.subnet in (None, *i.subnets)
            for i in file.interfaces
            if i.name == self.interface
        )


def some_foreign(random: Random, file: File) -> Foreign:
    to = random.choice(list(PREFIXES))
    route = f"{to} metric {METRIC} proto bgp"
    places = [
        (interface, subnet)
        for interface in file.interfaces
        for subnet in interface.subnets
        if interface.host and subnet.version == version_of(to)
    ]
    kind = random.random()
    if kind < 0.1 or not places:
        return Foreign("route", to, f"blackhole {route}")
    interface, subnet = random.choice(places)
    name = interface.name
    if kind < 0.55:
        vrf = "" if interface.vrf == DEFAULT_VRF else f" vrf {interface.vrf}"
        arguments = f"{route} via {subnet.at(PEERS[0])} dev {name}{vrf}"
        return Foreign("route", to, arguments, name, subnet)
    needed = subnet if kind < 0.85 else None
    address = (needed or Address(subnet.version, OWN_SUBNETS + subnet.subnet, 0)).at(HOST)
    arguments = f"{address.with_length} dev {name}{' nodad' if subnet.version == 6 else ''}"
    return Foreign("address", str(address), arguments, name, needed)
