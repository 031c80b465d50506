"""One seed's steps. The seed and the options decide them all; only their timing varies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from random import Random

from daemon import RefusedError
from disturbances import DISTURBANCES, Disturbance, Scene
from editor import Editor
from expect import PropertyError, eventually, expect, expect_same
from flows import Flow, Flows
from foreign import Foreign, some_foreign
from gateway import Gateway
from model import File, kept_interfaces
from reference import Reference
from refusals import ONLY_BY_RELOAD, REFUSALS
from state import Linux, findings
from traffic import Traffic

# How a file comes into force, and how often.
TRANSITIONS = {"reload": 6, "kill": 1, "restart": 1}
FEATURES = ("foreign",)


@dataclass(frozen=True)
class Options:
    steps: int
    without: frozenset[str]
    has_host_vrfs: bool


class Story:
    def __init__(self, seed: int, options: Options, folder: Path) -> None:
        self.lines: list[str] = []
        self._options = options
        self._folder = folder
        self._random = Random(seed)
        self._editor = Editor(self._random, options.without, options.has_host_vrfs)
        self._file = self._editor.first_file()
        self._file_count = 0
        self._fresh_count = 0
        self._gateway = Gateway(folder / "subject")
        self._daemon = self._gateway.daemon
        self._ip = self._gateway.namespace.ip
        self._traffic = Traffic(self._gateway.far)
        self._reference = Reference(folder / "fresh0", self._file)
        self._foreign: list[Foreign] = []
        self._forfeited: list[Foreign] = []  # these may have gone, or not
        self._indexes: dict[str, int] = {}  # these must stay
        self._drift: Disturbance | None = None  # since the last reload

    def close(self) -> None:
        self._gateway.close()
        self._reference.gateway.close()

    def log(self) -> str:
        return self._daemon.log.read_text(errors="replace") if self._daemon.log.exists() else ""

    def play(self) -> None:
        at_first = Linux(self._gateway.namespace).facts()
        self._write("start with", self._file.toml())
        self._traffic.expect_file(self._file)
        self._daemon.start()
        self._daemon.wait_until_it_answers()
        self._check()
        for _ in range(self._options.steps):
            self._step()
        self._stop(at_first)

    def _step(self) -> None:
        chance = self._random.random
        if chance() < 0.6 and "foreign" not in self._options.without:
            self._add_foreign()
        if chance() < 0.5:
            self._disturb()
        if chance() < 0.4:
            self._offer_bad_file()
        file, edits = self._editor.edited(self._file) if chance() < 0.7 else (self._file, [])
        names = self._allowed(TRANSITIONS)
        transition = self._random.choices(names, [TRANSITIONS[name] for name in names])[0]
        self._change_to(file, transition, ", ".join(edits) or "no edit")

    def _allowed(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._options.without]

    def _write(self, what: str, text: str) -> None:
        name = f"{self._file_count}.toml"
        self._file_count += 1
        self.lines.append(f"{what} {name}")
        (self._folder / name).write_text(text)
        self._daemon.file.write_text(text)

    def _run_ip(self, *commands: str) -> None:
        self.lines += [f"ip {command}" for command in commands]
        self._ip(*commands)

    def _flows(self, file: File) -> Flows:
        return Flows(file, {thing.key for thing in self._foreign + self._forfeited})

    def _undisturbed_flows(self, file: File) -> set[Flow]:
        """Those that a change to this file must leave alone."""
        kept = kept_interfaces(self._file, file)
        drift = self._drift or Disturbance(())
        return {
            flow
            for flow in self._flows(self._file).passing & self._flows(file).passing
            if kept.difference(drift.interfaces).issuperset((flow.ingress, *flow.egresses))
            and flow.prefix != drift.prefix
        }

    def _forfeit(self, is_lost: Callable[[Foreign], bool]) -> None:
        self._forfeited += filter(is_lost, self._foreign)
        self._foreign = [thing for thing in self._foreign if thing not in self._forfeited]

    def _renew_reference(self) -> None:
        if not self._reference.can_show(self._file, self._foreign):
            self._reference.gateway.close()
            self._fresh_count += 1
            self._reference = Reference(self._folder / f"fresh{self._fresh_count}", self._file)

    def _remove_forfeited(self) -> None:
        """Whether these are still there is the daemon's choice, so the comparison is without."""
        risky = [thing.key for thing in self._forfeited if thing.is_risky_to_remove]
        needs_reload = risky and Linux(self._gateway.namespace).addresses().intersection(risky)
        self._ip(*(thing.removal for thing in self._forfeited), may_fail=True)
        self._forfeited = []
        if needs_reload:
            self.lines.append(f"delete {', '.join(risky)}, and reload")
            self._daemon.reload()

    def _check(self) -> None:
        self._renew_reference()
        self._remove_forfeited()
        self._reference.compare(self._gateway, self._foreign)
        self._traffic.check(self._flows(self._file))
        self._indexes = self._check_indexes()

    def _check_indexes(self) -> dict[str, int]:
        now = Linux(self._gateway.namespace).indexes()
        for name, index in self._indexes.items():
            expect(now.get(name) == index, f"{name}'s index went from {index} to {now.get(name)}")
        return now

    def _add_foreign(self) -> None:
        for _ in range(self._random.randint(1, 4)):
            new = some_foreign(self._random, self._file)
            if all(new.key != thing.key for thing in self._foreign):
                self._foreign.append(new)
                self._run_ip(new.addition)

    def _disturb(self) -> None:
        hosts = [interface for interface in self._file.interfaces if interface.host]
        names = self._allowed(DISTURBANCES)
        if not hosts or not names:
            return
        linux = Linux(self._gateway.namespace)
        scene = Scene(self._random, self._file, linux, self._random.choice(hosts))
        self._random.shuffle(names)
        disturbance = next(filter(None, (DISTURBANCES[name](scene) for name in names)), None)
        if not disturbance:
            return
        known = findings(self._daemon)
        self._run_ip(*disturbance.commands)
        harmed, versions = disturbance.interfaces, disturbance.versions
        self._forfeit(lambda thing: thing.interface in harmed and thing.version in versions)
        for name in disturbance.deleted:
            del self._indexes[name]
        if disturbance.unplugged:
            self.lines.append(f"make {disturbance.unplugged} again")
            self._gateway.plug(disturbance.unplugged)
        if disturbance.absent is None:
            self.lines.append("wait for it to heal")
            self._check()
            return
        self._drift = disturbance
        if disturbance.is_reported:
            eventually(lambda: expect(findings(self._daemon) - known, "doctor shows no drift"))
        self._check_drift_stays()

    def _check_drift_stays(self) -> None:
        assert self._drift and self._drift.absent
        for fact in Linux(self._gateway.namespace).facts():
            is_back = f"{fact} ".startswith(f"{self._drift.absent} ")
            expect(not is_back, f"with no reload, it is again so that {fact}")

    def _offer_bad_file(self) -> None:
        causes = self._allowed(REFUSALS)
        if not causes:
            return
        cause = self._random.choice(causes)
        may_restart = cause not in ONLY_BY_RELOAD and "restart" not in self._options.without
        command = "restart" if self._random.random() < 0.15 and may_restart else "reload"
        file, edits = self._editor.edited(self._file)
        self._write(
            f"{command}, to be refused ({', '.join([*edits, cause])}):", REFUSALS[cause](file)
        )

        def offer() -> None:
            try:
                self._daemon.restart() if command == "restart" else self._daemon.reload()
            except RefusedError as error:
                self.lines.append(f"  {error}")
            else:
                raise PropertyError("the file was accepted")

        strays = self._flows(self._file).passing | self._flows(file).passing
        self._traffic.during(offer, self._undisturbed_flows(self._file), strays)
        if self._drift:
            self._check_drift_stays()
            self._check_indexes()
        else:
            self._check()

    def _change_to(self, file: File, transition: str, edits: str) -> None:
        lossless = self._undisturbed_flows(file)
        strays = self._flows(self._file).passing | self._flows(file).passing
        kept = kept_interfaces(self._file, file)
        self._forfeit(lambda thing: not thing.must_stay(file, kept))
        kept_vrfs = {i.vrf for i in file.interfaces if i.host and i.name in kept}
        may_go = {name for i in self._file.interfaces for name in (i.name, i.vrf)}
        for name in may_go - kept - kept_vrfs:
            self._indexes.pop(name, None)
        self._file = file
        self._traffic.expect_file(file)
        self._write(f"{transition} ({edits}):", file.toml())
        self._renew_reference()
        if transition == "reload":
            self._traffic.during(self._daemon.reload, lossless, strays)
        else:
            if transition == "kill":
                self._daemon.kill()
                self._daemon.start()
            else:
                self._daemon.restart()
            self._daemon.wait_until_it_answers()
            if self._drift:
                self.lines.append("reload")
                self._daemon.reload()
        self._drift = None
        self._check()

    def _stop(self, at_first: set[str]) -> None:
        self.lines.append("stop")
        self._daemon.stop()
        self._traffic.check_faults()
        self._ip(*(thing.removal for thing in self._foreign if thing.interface is None))

        def check() -> None:
            expect_same(Linux(self._gateway.namespace).facts(), at_first, "as before the start")

        eventually(check)
