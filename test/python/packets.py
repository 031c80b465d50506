"""Checksums, pings, and answers to ARP and ND. A packet here starts at its EtherType."""

import socket
import struct
from collections.abc import Container

ARP, IPV4, IPV6 = b"\x08\x06", b"\x08\x00", b"\x86\xdd"
ICMP, ICMPV6 = 1, 58
SOLICITATION, ADVERTISEMENT = 135, 136
ECHO_TYPES = {IPV4: (8, 0), IPV6: (128, 129)}  # request, reply


def with_checksum(data: bytes, offset: int, pseudo_header: bytes = b"") -> bytes:
    checksum = -int.from_bytes(pseudo_header + data) % 0xFFFF
    return data[:offset] + checksum.to_bytes(2) + data[offset + 2 :]


def icmpv6(source: bytes, destination: bytes, message: bytes) -> bytes:
    addresses = source + destination
    message = with_checksum(message, 2, addresses + struct.pack("!II", len(message), ICMPV6))
    return IPV6 + struct.pack("!IHBB", 6 << 28, len(message), ICMPV6, 255) + addresses + message


def ping(source: str, destination: str, payload: bytes) -> bytes:
    """The payload's length is even."""
    family, kind = (socket.AF_INET6, IPV6) if ":" in source else (socket.AF_INET, IPV4)
    ends = socket.inet_pton(family, source), socket.inet_pton(family, destination)
    message = struct.pack("!BBHHH", ECHO_TYPES[kind][0], 0, 0, 1, 1) + payload
    if kind == IPV6:
        return icmpv6(*ends, message)
    header = struct.pack("!BBHIBBH4s4s", 0x45, 0, 20 + len(message), 0, 64, ICMP, 0, *ends)
    return IPV4 + with_checksum(header, 10) + with_checksum(message, 2)


def is_echo(packet: bytes) -> bool:
    """For a packet that holds a ping: whether it is that or its reply, and no error about it."""
    kind = packet[:2]
    return packet[2 + (20 if kind == IPV4 else 40)] in ECHO_TYPES[kind]


def neighbour_answer(packet: bytes, hosts: Container[int], mac: bytes) -> bytes | None:
    """The answer, if the packet asks for an address that ends in one of those host numbers."""
    kind, body = packet[:2], packet[2:]
    if kind == ARP and body[7] == 1 and body[27] in hosts:
        return ARP + body[:7] + b"\x02" + mac + body[24:28] + body[8:18]
    if kind == IPV6 and body[6] == ICMPV6 and body[40] == SOLICITATION and body[63] in hosts:
        target = body[48:64]
        message = struct.pack("!BBHI16sBB6s", ADVERTISEMENT, 0, 0, 0x60 << 24, target, 2, 1, mac)
        return icmpv6(target, body[8:24], message)
    return None
