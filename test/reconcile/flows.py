"""The pings that a file lets through, and those that its rules drop."""

from collections.abc import Iterator
from dataclasses import dataclass

from model import PEERS, PREFIXES, File, Interface, Link


@dataclass(frozen=True, order=True)
class Flow:
    """Two files that have the same flow and keep its interfaces must not disturb it."""

    link: Link
    source: str
    destination: str
    ingress: str
    egresses: tuple[str, ...]  # none for the gateway itself
    prefix: str = ""  # of the file's route that it takes
    depends_on: str = ""

    def __str__(self) -> str:
        return f"{self.source} > {self.destination}, in by {self.ingress} {self.link}"


def _from(file: File, ingress: Interface) -> Iterator[Flow]:
    for subnet in ingress.subnets:
        # Destination, egresses, prefix, and what else it depends on.
        ends: list[tuple[object, tuple[str, ...], str, object]] = []
        ends += [(own, (), "", "") for own in ingress.addresses if own.at(0) == subnet]
        for egress in file.interfaces:
            if egress.vrf != ingress.vrf or egress is ingress:
                continue
            if egress.is_ethernet:
                ends += [(s.at(PEERS[1]), (egress.name,), "", "") for s in egress.subnets]
            else:
                hosts = egress.embedded_hosts
                ends += [(host, (egress.name,), "", hosts) for host in hosts]
        for route in file.best_routes():
            ways = [file.interface_to(route.vrf, hop) for hop in route.via]
            names = tuple(way.name for way in ways if way and way.is_ethernet)
            if route.vrf == ingress.vrf and names and len(names) == len(ways):
                ends.append((PREFIXES[route.to], names, route.to, route))
        source = str(subnet.at(PEERS[0]))
        for end, egresses, prefix, more in ends:
            if (":" in str(end)) == (":" in source):
                yield Flow(
                    ingress.link, source, str(end), ingress.name, egresses, prefix, str(more)
                )


class Flows:
    def __init__(self, file: File, foreign_prefixes: set[str]) -> None:
        barred = {(rule.ingress, rule.egress) for rule in file.rules if rule.action == "drop"}
        # Only its reply shows that a ping has reached an embedded host.
        partitions = {i.name for i in file.interfaces if not i.is_ethernet}
        barred |= {(egress, ingress) for ingress, egress in barred if ingress in partitions}
        self.passing: set[Flow] = set()
        self.dropped: set[Flow] = set()
        for flow in (flow for i in file.interfaces if i.is_ethernet for flow in _from(file, i)):
            drops = [(flow.ingress, egress) in barred for egress in flow.egresses]
            if flow.prefix in foreign_prefixes:
                continue
            if not any(drops):
                self.passing.add(flow)
            elif all(drops):
                self.dropped.add(flow)
