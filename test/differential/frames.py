"""Builds what the hosts send. Each packet has a serial number, which fills its payload."""

import itertools
import struct
from dataclasses import dataclass

from network import GATEWAYS, host_mac, router_mac
from packets import ARP, ICMP, ICMPV6, IPV4, IPV6, SOLICITATION, icmpv6, with_checksum

TCP, UDP, FRAGMENT = 6, 17, 44
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
DONT_FRAGMENT, MORE_FRAGMENTS = 0x4000, 0x2000
MARK = b"diff"
ASKER_MAC_PREFIX = b"\x02\xee"
LEAST_PAYLOAD = 16

serials = itertools.count(1)


@dataclass(frozen=True)
class Frame:
    link: int
    data: bytes
    serial: int


def identification(serial: int) -> int:
    return serial % 0xFFFF + 1


def payload(serial: int, size: int) -> bytes:
    """Any fragment of it, and any error's quote, shows the serial number."""
    return ((MARK + serial.to_bytes(4)) * (size // 8 + 1))[:size]


@dataclass(frozen=True)
class Ip:
    """An IP header. Its methods return packets that start at the EtherType."""

    source: bytes
    destination: bytes
    serial: int
    ttl: int = 64
    tos: int = 0
    dont_fragment: bool = True
    options: bytes = b""  # for IPv6, the type of an extension header and its bytes from the second
    flow_label: int = 0

    @property
    def is_v4(self) -> bool:
        return len(self.source) == 4

    @property
    def size(self) -> int:
        return (20 if self.is_v4 else 40) + len(self.options)

    def _summed(self, protocol: int, message: bytes, offset: int) -> bytes:
        pseudo_header = self.source + self.destination + struct.pack("!HH", protocol, len(message))
        odd = bytes(len(message) % 2)
        summed = with_checksum(message + odd, offset, b"" if protocol == ICMP else pseudo_header)
        return summed[: len(message)]

    def udp(self, ports: tuple[int, int], data: bytes) -> bytes:
        message = self._summed(UDP, struct.pack("!HHHH", *ports, 8 + len(data), 0) + data, 6)
        return message if any(message[6:8]) else message[:6] + b"\xff\xff" + message[8:]

    def tcp(self, ports: tuple[int, int], flags: int, seq: int, ack: int, data: bytes) -> bytes:
        # We clamp the MSS and Linux does not, by design. No MTU here would lower this one.
        options = struct.pack("!BBH", 2, 4, 536) if flags & SYN else b"\1\1\1\1"
        header = struct.pack("!HHIIBBHI", *ports, seq, ack, 6 << 4, flags, 0xFFFF, 0)
        return self._summed(TCP, header + options + data, 16)

    @property
    def icmp_protocol(self) -> int:
        return ICMP if self.is_v4 else ICMPV6

    def icmp(self, types: tuple[int, int], code: int, rest: int, data: bytes) -> bytes:
        """`types` has that of each IP version."""
        header = struct.pack("!BBHI", types[not self.is_v4], code, 0, rest)
        return self._summed(self.icmp_protocol, header + data, 2)

    def packet(self, protocol: int, message: bytes, fragment: int = 0) -> bytes:
        addresses = self.source + self.destination
        if self.is_v4:
            flags = fragment or DONT_FRAGMENT * self.dont_fragment
            start = (0x40 + self.size // 4, self.tos, self.size + len(message))
            fields = (*start, identification(self.serial), flags, self.ttl, protocol, 0)
            header = struct.pack("!BBHHHBBH", *fields) + addresses + self.options
            return IPV4 + with_checksum(header, 10) + message
        if fragment:
            offset = (fragment & 0x1FFF) << 3 | bool(fragment & MORE_FRAGMENTS)
            message = struct.pack("!BxHI", protocol, offset, self.serial) + message
            protocol = FRAGMENT
        if self.options:
            protocol, message = self.options[0], bytes((protocol,)) + self.options[1:] + message
        first = 6 << 28 | self.tos << 20 | self.flow_label
        header = struct.pack("!IHBB", first, len(message), protocol, self.ttl)
        return IPV6 + header + addresses + message

    def fragments(self, protocol: int, message: bytes) -> list[bytes]:
        cut = (len(message) // 16 + 2) * 8
        return [
            self.packet(protocol, message[:cut], MORE_FRAGMENTS),
            self.packet(protocol, message[cut:], cut // 8),
        ]


def to_router(link: int, packet: bytes, serial: int = 0, mac: bytes = b"") -> Frame:
    return Frame(link, (mac or router_mac(link)) + host_mac(link, GATEWAYS[0]) + packet, serial)


def solicitation(sender: bytes, target: bytes, mac: bytes) -> bytes:
    """A whole frame, of ARP or ND."""
    if len(target) == 4:
        body = struct.pack("!H2sBBH6s4s6x4s", 1, IPV4, 6, 4, 1, mac, sender, target)
        return b"\xff" * 6 + mac + ARP + body
    group = bytes.fromhex("ff0200000000000000000001ff") + target[13:]
    message = struct.pack("!B7x16sBB6s", SOLICITATION, target, 1, 1, mac)
    return b"\x33\x33" + group[12:] + mac + icmpv6(sender, group, message)
