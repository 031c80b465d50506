"""The links and addresses around a router. Each IPv4 address 10.S.N.H has an IPv6 twin.

Site 0 holds the subnets of the links, and site L + 1 is behind link L. Host 1 is the router.
"""

import ipaddress
from dataclasses import dataclass

LINKS = ("eth0", "eth1", "eth2", "mgmt0")
ENGINE_LINKS = LINKS[:3]  # the last stays the kernel's
VERSIONS = (4, 6)

ROUTER = 1
GATEWAYS = (2, 3, 4)
SERVERS = (5, 6)
CLIENTS = range(64, 96)  # no setting tells these apart
ASKERS = range(128, 160)  # they send ARP and NS, each time from a new MAC
SPARE_SITE = 9  # for further addresses of the router


def router_mac(link: int) -> bytes:
    return bytes((2, 0, 0, 1, link, ROUTER))


def host_mac(link: int, host: int) -> bytes:
    return bytes((2, 0, 0, 2, link, host))


def packed(address: str) -> bytes:
    return ipaddress.ip_address(address).packed


def everything(version: int) -> str:
    return "0.0.0.0/0" if version == 4 else "::/0"


@dataclass(frozen=True)
class Subnet:
    site: int
    number: int

    @property
    def link(self) -> int:
        """Where its packets should come in."""
        return (self.site - 1) % len(LINKS) if self.site else self.number

    def host(self, version: int, host: int) -> str:
        if version == 4:
            return f"10.{self.site}.{self.number}.{host}"
        return f"fd00:{self.site:x}:{self.number:x}::{host:x}"

    def with_length(self, version: int, host: int, length: int = 24) -> str:
        """`length` is IPv4's. The IPv6 prefix covers the twins of the same hosts."""
        if version == 6:
            ranges = ((8, 8), (16, 16), (23, 24), (24, 40), (32, 96))
            length += next(more for longest, more in ranges if length <= longest)
        return f"{self.host(version, host)}/{length}"

    def prefix(self, version: int, length: int = 24, host: int = 0) -> str:
        return str(ipaddress.ip_network(self.with_length(version, host, length), strict=False))


def on_link(link: int) -> Subnet:
    return Subnet(0, link)


def router_addresses(link: int) -> list[str]:
    return [on_link(link).with_length(version, ROUTER) for version in VERSIONS]
