"""What comes out of a router, and the few ways in which two routers may differ in it."""

import ipaddress
from collections.abc import Container
from dataclasses import dataclass

from frames import ASKER_MAC_PREFIX, FRAGMENT, TCP, UDP, Frame, identification
from network import ASKERS, CLIENTS, LINKS
from packets import ARP, ICMP, ICMPV6, IPV4

LEAST_FRAME = 60
TOO_BIG = 2
EXTENSION_HEADERS = (0, 43, FRAGMENT, 60)
REDIRECTS = ((ICMP, 5), (ICMPV6, 137))
ERRORS = {ICMP: (3, 11, 12), ICMPV6: (1, 2, 3, 4)}
NAMES = {ICMP: "icmp", TCP: "tcp", UDP: "udp", ICMPV6: "icmp"}


@dataclass(frozen=True)
class Headers:
    source: bytes
    destination: bytes
    protocol: int  # 0 for ARP
    message: bytes  # empty in a later fragment

    @property
    def is_error(self) -> bool:
        return bool(self.message) and self.message[0] in ERRORS.get(self.protocol, ())

    @property
    def ports(self) -> tuple[int, int]:
        return int.from_bytes(self.message[:2]), int.from_bytes(self.message[2:4])


def headers_of(frame: Frame) -> Headers:
    kind, ip = frame.data[12:14], frame.data[14:]
    if kind == ARP:
        return Headers(ip[14:18], ip[24:28], 0, b"")
    if kind == IPV4:
        is_later = int.from_bytes(ip[6:8]) & 0x1FFF
        return Headers(ip[12:16], ip[16:20], ip[9], b"" if is_later else ip[(ip[0] & 15) * 4 :])
    protocol, rest = ip[6], ip[40:]
    while protocol in EXTENSION_HEADERS and len(rest) >= 8:
        is_later = protocol == FRAGMENT and int.from_bytes(rest[2:4]) >> 3
        protocol, rest = rest[0], b"" if is_later else rest[(rest[1] + 1) * 8 :]
    return Headers(ip[8:24], ip[24:40], protocol, rest)


def unpadded(data: bytes) -> bytes:
    """Whether a short frame is padded depends on the device."""
    if len(data) != LEAST_FRAME or data[12:14] not in (ARP, IPV4):
        return data
    return data[: 14 + (28 if data[12:14] == ARP else int.from_bytes(data[16:18]))]


def comparable(frame: Frame) -> Frame | None:
    """The frame without what may differ."""
    data = bytearray(frame.data)
    kind, headers = data[12:14], headers_of(frame)
    # Kept on purpose: the engine sends no redirects. They are advice, and the packet is forwarded.
    if headers.message and (headers.protocol, headers.message[0]) in REDIRECTS:
        return None
    if kind == IPV4:
        is_own = int.from_bytes(data[18:20]) != identification(frame.serial)
        is_sound = int.from_bytes(data[14 : 14 + (data[14] & 15) * 4]) % 0xFFFF == 0
        if headers.protocol == ICMP and is_own and is_sound:
            data[18:20] = data[24:26] = bytes(2)  # Linux draws the ID at random
            # Kept on purpose: our errors have no ID, so they must set DF (RFC 6864 section 4.1).
            data[20] &= 0xBF if headers.is_error else 0xFF
    elif kind != ARP:
        at = 54 if data[20] == FRAGMENT else 62 if data[20] == 0 and data[54] == FRAGMENT else 0
        if at and int.from_bytes(data[at + 4 : at + 8]) != frame.serial:
            data[at + 4 : at + 8] = bytes(4)  # at random too, when Linux makes the fragments
        # Linux's too-big errors quote the hop limit before or after it falls, by whether the MTU
        # is locked. Nobody reads it. It moves into the checksum, which is still compared.
        if data[20] == ICMPV6 and data[54] == TOO_BIG:
            data[56:58] = ((int.from_bytes(data[56:58]) + data[69]) % 0xFFFF).to_bytes(2)
            data[69] = 0
    return Frame(frame.link, bytes(data), frame.serial)


def is_rate_limited(frame: Frame) -> bool:
    """Linux sends one source only so many errors about IPv4 routes. No namespace can lift that."""
    headers = headers_of(frame)
    return headers.protocol == ICMP and headers.message[:2] in (b"\3\0", b"\3\1", b"\3\x0d")


def is_rightly_refused(sent: Frame, ours: list[Frame]) -> bool:
    """Kept on purpose: Linux forwards some IPv6 addresses that RFC 4291 and RFC 6890 forbid."""
    headers = headers_of(sent)
    if len(headers.source) == 4:
        return False
    source, destination = map(ipaddress.IPv6Address, (headers.source, headers.destination))
    is_forbidden = source.is_link_local or any(
        end.is_unspecified or end.ipv4_mapped for end in (source, destination)
    )
    return is_forbidden and all(headers_of(frame).is_error for frame in ours)


def is_more_exact(linux: list[Frame], ours: list[Frame], route_mtus: Container[int]) -> bool:
    """Kept on purpose: over both a link's MTU and a route's, our IPv6 error names the lesser."""
    if len(linux) != 1 or len(ours) != 1 or linux[0].link != ours[0].link:
        return False
    wanted, found = linux[0].data, ours[0].data
    if found[20] != ICMPV6 or found[54:55] != bytes((TOO_BIG,)):
        return False
    theirs, mtu = int.from_bytes(wanted[58:62]), int.from_bytes(found[58:62])
    checksum = (int.from_bytes(found[56:58]) + mtu - theirs) % 0xFFFF
    as_theirs = found[:56] + checksum.to_bytes(2) + wanted[58:62] + found[62:]
    return mtu in route_mtus and theirs not in route_mtus and as_theirs == wanted


def is_for_reserved_neighbour(frame: Frame) -> bool:
    """Kept on purpose: the engine has no addresses or neighbours in 0.0.0.0/8 and 240.0.0.0/4."""
    to = headers_of(frame).destination
    return len(to) == 4 and not 0 < to[0] < 240 and frame.data[5] == to[3]


def way_of(frames: list[Frame]) -> tuple[object, ...]:
    """Where and as what they left. Packets that differ only in their client take equal ways."""

    def any_client(address: bytes) -> bytes:
        if address.startswith(ASKER_MAC_PREFIX):
            return ASKER_MAC_PREFIX
        return address[:-1] if address[-1] in CLIENTS or address[-1] in ASKERS else address

    def way(frame: Frame) -> object:
        headers = headers_of(frame)
        addresses = map(any_client, (frame.data[:6], headers.source, headers.destination))
        error = headers.message[:2] + headers.message[4:8] if headers.is_error else b""
        return frame.link, len(frame.data), *addresses, headers.protocol, error

    return tuple(map(way, frames))


def describe(frame: Frame) -> str:
    headers, ip = headers_of(frame), frame.data[14:]
    ends = [str(ipaddress.ip_address(end)) for end in (headers.source, headers.destination)]
    start = f"{LINKS[frame.link]} to {frame.data[:6].hex(':')}"
    if frame.data[12:14] == ARP:
        return f"{start} arp {'request' if ip[7] == 1 else 'reply'} {ends[0]} > {ends[1]}"
    name = NAMES.get(headers.protocol, f"protocol {headers.protocol}")
    if not headers.message:
        name += " (later fragment)"
    elif headers.protocol in (TCP, UDP):
        ends = [f"{end}.{port}" for end, port in zip(ends, headers.ports, strict=True)]
        name += f" flags {headers.message[13]:#x}" if headers.protocol == TCP else ""
    else:
        name += f" {headers.message[0]}/{headers.message[1]}"
        detail = int.from_bytes(headers.message[4:8])
        name += f" ({detail})" if headers.is_error and detail else ""
    is_v4 = len(headers.source) == 4
    ttl, tos = (ip[8], ip[1]) if is_v4 else (ip[7], int.from_bytes(ip[:2]) >> 4 & 0xFF)
    rest = f"{len(ip)} bytes, ttl {ttl}" + (f", tos {tos:#x}" if tos else "")
    return f"{start} {name} {ends[0]} > {ends[1]}, {rest}{', DF' if is_v4 and ip[6] & 64 else ''}"


def contrast(sent: list[Frame], linux: list[Frame], ours: list[Frame]) -> list[str]:
    lines = []
    for name, frames in (("sent", sent), ("Linux", linux), ("ours", ours)):
        lines += [f"{name + ':':7}{text}" for text in list(map(describe, frames)) or ["nothing"]]
    if way_of(linux) != way_of(ours):
        return lines
    for wanted, found in zip(linux, ours, strict=True):
        pairs = enumerate(zip(wanted.data, found.data, strict=True))
        differences = [f"[{at}] {a:02x} {b:02x}" for at, (a, b) in pairs if a != b]
        if differences:
            return [*lines, f"bytes, Linux's and ours: {', '.join(differences[:8])}"]
    return lines
