"""Both ends of a UDP or TCP flow. They go by what the Linux router delivers."""

import itertools
from dataclasses import dataclass, replace
from random import Random

from frames import (
    ACK,
    FIN,
    LEAST_PAYLOAD,
    PSH,
    RST,
    SYN,
    TCP,
    UDP,
    Frame,
    Ip,
    payload,
    serials,
    to_router,
)
from network import packed
from results import headers_of
from settings import TOS_VALUES

CLIENT, SERVER = 0, 1
SMALL = 200  # fits any MTU here
HANDSHAKE = ((CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK))
CLOSES = (
    ((CLIENT, FIN | ACK), (SERVER, FIN | ACK), (CLIENT, ACK)),
    ((SERVER, FIN | ACK), (CLIENT, ACK), (CLIENT, FIN | ACK), (SERVER, ACK)),
    ((CLIENT, RST | ACK),),
    ((SERVER, RST | ACK),),
)

# Never a port that an earlier seed's leases or a probe may have.
_client_ports = itertools.cycle(range(10000, 20000))


@dataclass(frozen=True)
class FlowPlan:
    link: int
    protocol: int
    client: str
    server: str
    port: int  # no other flow or probe has it
    is_one_way: bool
    first_phase: int
    seed: int


@dataclass(frozen=True)
class End:
    link: int
    source: bytes
    destination: bytes
    ports: tuple[int, int]


class Flow:
    def __init__(self, plan: FlowPlan, may_merge: bool) -> None:
        """`may_merge`: whether no rule could tell segments from what GRO makes of them."""
        self.plan = plan
        self.is_over = False
        self._random = Random(plan.seed)
        self._may_merge = may_merge
        self._open_sides: set[int] = set()  # whose last packets were delivered, since any change
        ports = (next(_client_ports), plan.port)
        # The server answers whatever reaches it, so its end is known only then.
        self._ends = {CLIENT: End(plan.link, packed(plan.client), packed(plan.server), ports)}
        self._ports = set(ports)
        self._script = list(HANDSHAKE if plan.protocol == TCP else ())
        self._is_closing = False
        self._sequence = [1000, 0xFFFFF000]
        self._side = CLIENT
        self._is_plain = False
        self._ends_at: dict[int, int] = {}  # the sequence number after each packet just sent

    def step(self) -> list[Frame]:
        """The next packets, all from one side."""
        if self._script:
            side, flags = self._script[0]
            return self._send(side, [LEAST_PAYLOAD], flags)
        side, choice = self._any_side(), self._random.choice
        if self._random.random() < 0.75:
            return self._send(side, [choice((LEAST_PAYLOAD, SMALL, 900))] * choice((1, 1, 2, 4)))
        oddity = choice(("ttl", "tos", "large", "fragments", "error", "another link"))
        return self._send(side, [1432 if oddity in ("large", "fragments") else 64], oddity=oddity)

    def steady_side(self) -> int | None:
        """A side that can repeat `steady` for as long as a change may take."""
        self._open_sides.clear()
        return None if self._script else self._any_side()

    def steady(self, side: int) -> list[Frame]:
        return self._send(side, [LEAST_PAYLOAD])

    def close(self) -> None:
        self._is_closing = True
        self.is_over |= bool(self._script) or self.plan.protocol == UDP
        self._script = list(self._random.choice(CLOSES))

    def has_clashed(self, delivered: list[Frame]) -> bool:
        """Whether NAT has had to choose another port, which it does at random."""
        all_headers = map(headers_of, delivered)
        ours = [each for each in all_headers if each.protocol == self.plan.protocol]
        return any(each.message and each.ports[0] not in self._ports for each in ours)

    def hear(self, delivered: list[Frame]) -> None:
        self._open_sides.discard(self._side)
        for frame in delivered:
            headers = headers_of(frame)
            is_ours = headers.protocol == self.plan.protocol and headers.message
            if not is_ours or frame.serial not in self._ends_at:
                continue
            self._sequence[self._side] = self._ends_at[frame.serial]
            self._open_sides |= {self._side} if self._is_plain else set()
            if self._side == CLIENT:
                ports = headers.ports[1], headers.ports[0]
                self._ends[SERVER] = End(frame.link, headers.destination, headers.source, ports)
                self._ports.add(ports[0])
            del self._script[:1]
            self.is_over |= self._is_closing and not self._script

    def _any_side(self) -> int:
        side = self._random.choice((CLIENT, SERVER))
        return side if side in self._ends and not self.plan.is_one_way else CLIENT

    def _send(self, side: int, sizes: list[int], flags: int = 0, oddity: str = "") -> list[Frame]:
        end, protocol = self._ends[side], self.plan.protocol
        self._side, self._ends_at, self._is_plain = side, {}, not flags and not oddity
        # PSH stops GRO. Merged segments would get one ICMP error, as on a NIC that has GRO.
        is_safe = self._may_merge and side in self._open_sides and max(sizes) <= SMALL
        flags = flags or (ACK if is_safe else ACK | PSH)
        sequence, frames = self._sequence[side], []
        for size in sizes:
            serial = next(serials)
            ip = self._header(end, serial, oddity)
            data = payload(serial, size)
            if protocol == UDP:
                message = ip.udp(end.ports, data)
            else:
                ack = self._sequence[1 - side] if flags & ACK else 0
                message = ip.tcp(end.ports, flags, sequence, ack, data)
                sequence = (sequence + size + bool(flags & (SYN | FIN))) & 0xFFFFFFFF
            packets = [ip.packet(protocol, message)]
            if oddity == "fragments":
                packets = ip.fragments(protocol, message)
            elif oddity == "error":
                packets = [self._error(ip, end, data)]
            link = (end.link + 1) % 3 if oddity == "another link" else end.link
            if link == end.link:
                self._ends_at[serial] = sequence
            frames += [to_router(link, packet, serial) for packet in packets]
        return frames

    def _header(self, end: End, serial: int, oddity: str) -> Ip:
        ip = Ip(end.source, end.destination, serial)
        if oddity == "ttl":
            return replace(ip, ttl=self._random.choice((1, 2)))
        if oddity == "tos":
            return replace(ip, tos=self._random.choice(TOS_VALUES))
        if oddity == "large":
            return replace(ip, dont_fragment=self._random.choice((False, True)))
        return ip

    def _error(self, ip: Ip, end: End, data: bytes) -> bytes:
        """Time exceeded, about a packet from the other side."""
        back, ports = Ip(ip.destination, ip.source, ip.serial), end.ports[::-1]
        is_udp = self.plan.protocol == UDP
        message = back.udp(ports, data) if is_udp else back.tcp(ports, ACK, 0, 0, data)
        quote = back.packet(self.plan.protocol, message)[2:]
        return ip.packet(ip.icmp_protocol, ip.icmp((11, 3), 0, 0, quote))
