"""A Linux router and ours, which serve many seeds."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from expect import PropertyError
from flows import Flow
from lockstep import TICK_SECONDS, Grace, Lockstep, TimingError
from network import LINKS
from probing import DisagreementError, Prober
from router import OurRouter, Router
from rulesets import PER_PACKET
from scenario import Phase, Scenario
from settings import MULTIPATH, SHORT_LIFE

FLOW_STEPS = 16
SHRINK_PATIENCE = 2.0  # seconds. Too little would only make the report less exact.


@dataclass
class Tally:
    leases: int = 0
    second_tries: int = 0


class Pair:
    def __init__(self, folder: Path | None) -> None:
        """With no folder for a daemon, both routers are Linux's."""
        self.linux = Router()
        self.ours = OurRouter(folder) if folder else Router()
        self._phase = Phase()

    def close(self) -> None:
        self.linux.close()
        self.ours.close()

    def judge(self, scenario: Scenario, patience: float) -> Tally:
        """What scheduling alone could cause must happen twice."""
        try:
            return self._play(scenario, patience)
        except TimingError:
            return replace(self._play(scenario, patience), second_tries=1)

    def shrink(self, scenario: Scenario, error: DisagreementError) -> tuple[Scenario, Exception]:
        """Leaves out as many settings as it can, while the same packet or flow still differs."""
        try:
            self._play(scenario.only(error.culprit), SHRINK_PATIENCE)
        except DisagreementError as again:
            scenario, error = scenario.only(error.culprit), again
        else:
            return scenario, error
        untried, size = scenario.settings(), len(scenario.settings())
        while size:
            for start in range(0, len(untried), size):
                left_out = untried[start : start + size]
                smaller = scenario.keeping(lambda each: each not in left_out)  # noqa: B023
                try:
                    self._play(smaller, SHRINK_PATIENCE)
                except DisagreementError as again:
                    scenario, error = smaller, again
            untried = scenario.settings()
            size = min(size // 2, len(untried))
        return scenario, error

    def _play(self, scenario: Scenario, patience: float) -> Tally:
        self.linux.reset()
        self.ours.reset()
        self._phase = Phase()
        if scenario.flows:
            return self._play_flows(scenario, patience)
        for phase in scenario.phases:
            self._apply(phase)
            self._probe(scenario, patience)
        return Tally()

    def _play_flows(self, scenario: Scenario, patience: float) -> Tally:
        grace = self._apply(scenario.phases[0])
        self._probe(scenario, patience)
        while not grace.is_over():
            time.sleep(TICK_SECONDS)
        may_merge = not any(setting.feature in PER_PACKET for setting in scenario.settings())
        lockstep, tally = Lockstep(self.linux, self.ours), Tally()
        for number, phase in enumerate(scenario.phases):
            if phase != self._phase:
                lockstep.change(lambda: self._apply(phase))  # noqa: B023
            plans = [plan for plan in scenario.flows if plan.first_phase == number]
            lockstep.add([Flow(plan, may_merge) for plan in plans])
            lockstep.run(FLOW_STEPS)
            tally.leases = max(tally.leases, self.ours.count_leases())
        lockstep.close()
        return tally

    def _apply(self, phase: Phase) -> Grace:
        changed = set(phase) ^ set(self._phase)
        self._phase = phase
        refused = self.linux.apply(phase), self.ours.apply(phase)
        grace = Grace(self.ours)
        if refused[0] != refused[1]:
            raise PropertyError(f"Linux refused {refused[0]}, and ours {refused[1]}")
        # Not otherwise: its route would also end leases that the change itself should have.
        if any(setting.do.startswith(("route", "rule", "nexthop")) for setting in changed):
            self.ours.wait_for_routes()
        if any(each.do.endswith(f"expires {SHORT_LIFE}") for each in changed & set(phase)):
            time.sleep(SHORT_LIFE)
        return grace

    def _probe(self, scenario: Scenario, patience: float) -> None:
        mtus = dict.fromkeys(LINKS, 1500)
        for words in (each.do.split() for each in self._phase if each.feature == "link_mtu"):
            mtus[words[2]] = int(words[-1])
        # What a link does with a frame over its own MTU depends on the device.
        probes = [probe for probe in scenario.probes if probe.size <= mtus[LINKS[probe.link]]]
        has_multipath = any(setting.feature in MULTIPATH for setting in self._phase)
        Prober(self.linux, self.ours, has_multipath).check(probes, patience)
