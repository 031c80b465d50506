"""All that a seed stands for: the settings of each phase, the probes and the flows."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import TypeVar

import probes
import regressions
import rulesets
import settings
from flows import FlowPlan
from network import Subnet
from probes import Probe, Probes
from router import Setting
from rulesets import Rulesets
from settings import Settings

PROBES = 120
FLOWS = 10
RULESET_SHARE = 0.3
FEATURES = [draw.__name__ for draw in (*settings.WEIGHTS, *probes.WEIGHTS, *rulesets.WEIGHTS)]
FEATURES += ["rulesets", "routing"]

Phase = tuple[Setting, ...]
Source = TypeVar("Source")
Drawn = TypeVar("Drawn")


@dataclass(frozen=True)
class Scenario:
    phases: list[Phase]
    probes: list[Probe]
    flows: list[FlowPlan]

    def settings(self) -> list[Setting]:
        return list(dict.fromkeys(setting for phase in self.phases for setting in phase))

    def keeping(self, is_kept: Callable[[Setting], bool]) -> "Scenario":
        return replace(self, phases=[tuple(filter(is_kept, phase)) for phase in self.phases])

    def only(self, culprit: object) -> "Scenario":
        kept = [probe for probe in self.probes if probe == culprit]
        return Scenario(self.phases, kept, [flow for flow in self.flows if flow == culprit])

    def lines(self) -> list[str]:
        lines, before = [], Phase()
        for number, phase in enumerate(self.phases):
            start = f"change {number}: " if number else ""
            lines += [f"{start}{old.tool} {old.undo}" for old in before if old not in phase]
            lines += [f"{start}{new}" for new in phase if new not in before]
            before = phase
        return lines


def _draw(
    random: Random, source: Source, weights: Mapping[Callable[[Source], Drawn], int], count: int
) -> list[Drawn]:
    return [draw(source) for draw in random.choices(list(weights), list(weights.values()), k=count)]


def _with(phase: Iterable[Setting], groups: Iterable[list[Setting]]) -> Phase:
    by_key = {setting.key: setting for setting in phase}
    for group in groups:
        for setting in group:
            by_key.setdefault(setting.key, setting)
    return tuple(by_key.values())


def _routing_phases(random: Random, source: Settings) -> list[Phase]:
    sites = [route for route in settings.site_routes() if random.random() < 0.9]
    phases = [_with(sites, _draw(random, source, settings.WEIGHTS, random.randint(2, 20)))]
    for _ in range(2):
        kept = [setting for setting in phases[-1] if random.random() < 0.85]
        phases += [_with(kept, _draw(random, source, settings.WEIGHTS, random.randint(1, 5)))]
    return phases


def _ruleset_phases(random: Random, routing: Settings, source: Rulesets) -> list[Phase]:
    # Flows need one way through both routers, and links that take their packets.
    barred = (*settings.MULTIPATH, "expiry", "forwarding", "link_mtu")
    others = {draw: n for draw, n in settings.WEIGHTS.items() if draw.__name__ not in barred}
    first, later = ({d: pair[n] for d, pair in rulesets.WEIGHTS.items()} for n in (0, 1))
    groups = _draw(random, routing, others, random.randint(0, 4))
    groups += _draw(random, source, first, random.choice((0, 1, 2, 3, 3, 4, 4, 5, 6)))
    phases = [_with(settings.site_routes(), groups)]
    for _ in range(2):
        last = phases[-1]
        removable = [each for each in last if each.tool == "nft" or each.feature == "flow_route"]
        kind = random.random()
        if removable and kind < 0.2:
            removed = random.choice(removable)
            phases += [tuple(setting for setting in last if setting != removed)]
            continue
        if kind < 0.85:
            (group,) = _draw(random, source, later, 1)
        else:
            (group,) = _draw(random, routing, others, 1)
        # One at a time, or ours could rightly show a state between them.
        new = [each for each in _with(last, [group]) if each not in last and each.tool != "sysctl"]
        phases = [_with(phase, [new[:-1]]) for phase in phases]
        phases += [_with(phases[-1], [new[-1:]])]
    return phases


def draw_scenario(seed: int, without: Container[str]) -> Scenario:
    """What is left out changes nothing else about the seed."""
    if seed == 0:
        return Scenario(regressions.PHASES, regressions.PROBES, [])
    random = Random(seed)
    has_ruleset = random.random() < RULESET_SHARE
    has_ruleset = "routing" in without or (has_ruleset and "rulesets" not in without)
    sites = [1, 2, 3, random.randint(1, 5)]
    random.shuffle(sites)
    subnets = [Subnet(site, random.choice((0, 1, 128))) for site in sites]
    routing, packets = Settings(random, subnets), Probes(random, subnets)
    kinds = random.choices(list(probes.WEIGHTS), list(probes.WEIGHTS.values()), k=PROBES)
    drawn = [(kind.__name__, kind(packets)) for kind in kinds]
    flows = [rulesets.draw_flow(random, subnets, n, 3) for n in range(FLOWS * has_ruleset)]
    if has_ruleset:
        phases = _ruleset_phases(random, routing, Rulesets(random, flows))
    else:
        phases = _routing_phases(random, routing)
    scenario = Scenario(phases, [probe for name, probe in drawn if name not in without], flows)
    return scenario.keeping(lambda setting: setting.feature not in without)
