"""What a gateway's state must be: that of a fresh start, with what others have added."""

from pathlib import Path

from expect import NotYetError, eventually, expect, expect_same
from foreign import Foreign
from gateway import Gateway
from model import DEFAULT_VRF, File
from state import Engine, Linux, address_fact


def _facts(gateway: Gateway, file: File, foreign: list[Foreign]) -> set[str]:
    """Once it has what the file says. This also finds the faults that a fresh start shares."""
    engine = Engine(gateway.daemon)
    states = {interface["name"]: interface["state"] for interface in engine.interfaces}
    for interface in file.all_interfaces:
        state = states.get(interface.name, "absent")
        expect(state == "up", f"{interface.name} is {state}")
    facts = engine.facts() | Linux(gateway.namespace).facts()
    for interface in (i for i in file.interfaces if i.host):
        wanted = [address_fact(interface.name, a.with_length) for a in interface.addresses]
        for fact in (*wanted, f"Linux: {interface.name} is LOWER_UP"):
            expect(fact in facts, f"it is not so that {fact}")
    used = {(r["vrf"] or DEFAULT_VRF, r["to"]): (r["type"], set(r["via"])) for r in engine.routes}
    for route in file.best_routes():
        found = used.get((route.vrf, route.to))
        if all(other.key != route.to for other in foreign):
            best = (route.type, set(map(str, route.via)))
            expect(found == best, f"{route.to} in VRF {route.vrf} goes by {found}, not by {best}")
    return facts


class Reference:
    def __init__(self, folder: Path, file: File) -> None:
        self._file = file
        self.gateway = Gateway(folder)
        self._foreign: list[Foreign] = []
        self.gateway.daemon.file.write_text(file.toml())
        self.gateway.daemon.start()

    def _fresh_facts(self) -> set[str]:
        try:
            return _facts(self.gateway, self._file, self._foreign)
        except NotYetError as error:
            raise NotYetError(f"even after a fresh start, {error}") from error

    def can_show(self, file: File, foreign: list[Foreign]) -> bool:
        gone = (thing for thing in self._foreign if thing not in foreign)
        return file == self._file and not any(thing.is_risky_to_remove for thing in gone)

    def compare(self, subject: Gateway, foreign: list[Foreign]) -> None:
        """Waits until the subject is in this state."""
        if foreign != self._foreign:
            eventually(self._fresh_facts)
            gone = [thing.removal for thing in self._foreign if thing not in foreign]
            new = [thing.addition for thing in foreign if thing not in self._foreign]
            self.gateway.namespace.ip(*gone, *new)
            self._foreign = list(foreign)

        def check() -> None:
            wanted = self._fresh_facts()
            expect_same(_facts(subject, self._file, foreign), wanted, "that of a fresh start")

        self.gateway.daemon.wait_until_it_answers()
        eventually(check)
