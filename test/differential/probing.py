"""Sends probes through both routers until they agree, or until lateness cannot be the cause."""

import bisect
import time
from collections import defaultdict
from dataclasses import dataclass

from expect import PropertyError
from frames import Frame, serials
from network import CLIENTS
from probes import Probe
from results import (
    contrast,
    headers_of,
    is_for_reserved_neighbour,
    is_more_exact,
    is_rate_limited,
    is_rightly_refused,
    way_of,
)
from router import Router
from settings import ROUTE_MTUS

# At two fragments each, less than any queue holds, and than the engine's burst of ICMP errors.
BATCH = 24
ERRORS_PER_SECOND = 800
PASSES = 5


class DisagreementError(PropertyError):
    def __init__(self, culprit: object, lines: list[str]) -> None:
        super().__init__("\n".join(lines))
        self.culprit = culprit  # a probe or a flow


@dataclass(frozen=True)
class Trial:
    probe: Probe
    sent: list[Frame]
    linux: list[Frame]  # these two grow with what comes out late
    ours: list[Frame]

    @property
    def agrees(self) -> bool:
        if self.linux == self.ours or is_rightly_refused(self.sent[0], self.ours):
            return True
        if is_more_exact(self.linux, self.ours, ROUTE_MTUS[6]):
            return True
        return not self.ours and all(map(is_for_reserved_neighbour, self.linux))


class Prober:
    def __init__(self, linux: Router, ours: Router, has_multipath: bool) -> None:
        self._routers = (linux, ours)
        self._has_multipath = has_multipath
        self._results: list[dict[int, list[Frame]]] = [defaultdict(list), defaultdict(list)]

    def check(self, probes: list[Probe], patience: float) -> None:
        """All must agree in one pass, since what was right too early may be wrong by now."""
        for _ in range(PASSES):
            first = wrong = self._disagreeing(probes)
            if not wrong:
                return
            deadline, pause = time.monotonic() + patience, 0.02
            while wrong:
                is_last = time.monotonic() > deadline
                time.sleep(pause)
                pause = min(pause * 2, 0.5)
                self._exchange([])
                if all(trial.agrees for trial in first):
                    return
                wrong = self._disagreeing([trial.probe for trial in wrong])
                if wrong and is_last:
                    raise self._error(wrong, f"{len(wrong)} of {len(probes)} packets differ")
        raise self._error(first, f"each of {PASSES} passes had packets that differed only at first")

    @staticmethod
    def _error(wrong: list[Trial], summary: str) -> DisagreementError:
        trial = wrong[0]
        note = f", this one with {trial.probe.note}" if trial.probe.note else ""
        lines = contrast(trial.sent, trial.linux, trial.ours)
        return DisagreementError(trial.probe, [summary + note, *lines])

    def _disagreeing(self, probes: list[Probe]) -> list[Trial]:
        wrong = [trial for trial in self._try(probes) if not trial.agrees]
        if not self._has_multipath:
            return wrong
        return [trial for each in wrong for trial in self._off_every_path(each)[:1]]

    def _off_every_path(self, first: Trial) -> list[Trial]:
        """The routers hash differently. Ours may take any way that Linux takes for some client."""
        both = [*first.linux, *first.ours]
        is_one_error = len(both) == 2 and len({headers_of(each).message for each in both}) == 1
        if is_one_error and first.linux and first.ours and is_rate_limited(both[0]):
            return []  # Linux would not send it so often. Other errors show the way back.
        trials = [first, *self._try([first.probe] * len(CLIENTS))]
        allowed = {way_of(trial.linux) for trial in trials}
        return [
            trial
            for trial in trials
            if not trial.agrees and way_of(trial.ours) not in allowed - {way_of(trial.linux)}
        ]

    def _try(self, probes: list[Probe]) -> list[Trial]:
        trials = []
        for start in range(0, len(probes), BATCH):
            batch = {next(serials): probe for probe in probes[start : start + BATCH]}
            sent = {serial: probe.frames(serial) for serial, probe in batch.items()}
            frames = [frame for each in sent.values() for frame in each]
            self._exchange(frames)
            linux, ours = self._results
            trials += [Trial(batch[n], sent[n], linux[n], ours[n]) for n in batch]
            errors = sum(headers_of(frame).is_error for n in batch for frame in ours[n])
            time.sleep(errors / ERRORS_PER_SECOND)
        self._exchange([])  # some answers to ARP come from a thread, which no sentinel passes
        return trials

    def _exchange(self, frames: list[Frame]) -> None:
        for router, results in zip(self._routers, self._results, strict=True):
            for frame in router.hosts.exchange(frames):
                bisect.insort(results[frame.serial], frame, key=lambda f: (f.link, f.data))
