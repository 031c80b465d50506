"""Sends pings through the gateway, and judges all that comes out of it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

import expect
from expect import NotYetError, PropertyError, eventually
from flows import Flow, Flows
from model import File, Link
from namespace import Namespace
from packets import is_echo, ping
from peers import Peers

MARK = b"reconcile:"
# A round waits for the one before, and is smaller than any queue. So load alone loses nothing.
ROUND = 16
STRAYS = 8


@dataclass(frozen=True)
class Sent:
    flow: Flow
    link: Link
    first_file: int  # the oldest that may have been in force


class Traffic:
    def __init__(self, far: Namespace) -> None:
        self._random = Random(0)
        self._files: list[File] = []
        self._first_file = 0
        self._sent: list[Sent] = []
        self._arrived: set[int] = set()
        self._news = threading.Condition()
        self._faults: list[str] = []
        self._peers = Peers(far, self._receive)

    def expect_file(self, file: File) -> None:
        """From now on the gateway may forward by this file too."""
        self._files.append(file)

    def check(self, flows: Flows) -> None:
        """The latest file is in force: its flows come to pass, and nothing else does."""
        self._first_file = len(self._files) - 1
        forbidden = {self._send(flow, flow.link): flow for flow in flows.dropped}
        self._send_strays(sorted(flows.passing), 4 * STRAYS)
        waiting = sorted(flows.passing)
        while waiting:
            self._come_to_pass(waiting[:ROUND])
            del waiting[:ROUND]
        for number, flow in forbidden.items():
            if number in self._arrived:
                raise PropertyError(f"a rule did not drop {flow}")
        self.check_faults()

    def check_faults(self) -> None:
        if self._faults:
            raise PropertyError(self._faults[0])

    def during(self, action: Callable[[], object], lossless: set[Flow], strays: set[Flow]) -> None:
        """Sends throughout the action, and for a round after it."""
        steady, astray = sorted(lossless), sorted(strays)
        self._peers.take_missed()
        with ThreadPoolExecutor(1) as thread:
            outcome = thread.submit(action)
            is_last = False
            while not is_last:
                is_last = outcome.done()
                self._send_strays(astray, STRAYS)
                flows = self._random.sample(steady, min(ROUND, len(steady)))
                lost = self._round(flows, expect.patience)
                if lost and not self._peers.take_missed():
                    outcome.result()
                    raise PropertyError(f"a packet was lost on what did not change: {lost[0]}")
                time.sleep(0.001)
            outcome.result()

    def _come_to_pass(self, flows: list[Flow]) -> None:
        def attempt() -> None:
            flows[:] = self._round(flows, 0.2)
            if flows:
                raise NotYetError(f"no ping passes: {flows[0]}")

        eventually(attempt)

    def _round(self, flows: list[Flow], seconds: float) -> list[Flow]:
        """Sends a packet of each, and returns those whose packet has not arrived in time."""
        numbers = {self._send(flow, flow.link): flow for flow in flows}
        with self._news:
            self._news.wait_for(lambda: self._arrived.issuperset(numbers), seconds)
            return [flow for number, flow in numbers.items() if number not in self._arrived]

    def _send_strays(self, flows: list[Flow], count: int) -> None:
        """A flow's packet on another link. If it reaches an embedded host, the reply shows it."""
        files = self._files[self._first_file :]
        links = [i.link for file in files for i in file.interfaces if i.is_ethernet]
        for _ in range(count if flows and links else 0):
            self._send(self._random.choice(flows), self._random.choice(links))

    def _send(self, flow: Flow, link: Link) -> int:
        number = len(self._sent)
        self._sent.append(Sent(flow, link, self._first_file))
        self._peers.send(link, ping(flow.source, flow.destination, MARK + number.to_bytes(4)))
        return number

    def _vrfs(self, link: Link, first_file: int) -> set[str]:
        files = self._files[first_file:]
        return {i.vrf for file in files for i in file.interfaces if i.link == link}

    def _receive(self, link: Link, packet: bytes) -> None:
        _, mark, rest = packet.partition(MARK)
        if not mark or len(rest) < 4:
            return
        number = int.from_bytes(rest[:4])
        sent = self._sent[number]
        came, went = self._vrfs(sent.link, sent.first_file), self._vrfs(link, sent.first_file)
        if not came & went:
            self._faults.append(
                f"{sent.flow.source} > {sent.flow.destination} crossed from {sent.link} "
                f"in VRF {sorted(came)} to {link} in VRF {sorted(went)}"
            )
        if not is_echo(packet):
            return
        with self._news:
            self._arrived.add(number)
            self._news.notify()
