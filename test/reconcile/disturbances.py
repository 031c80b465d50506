"""What faults and administrators do to a running gateway."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from model import DEFAULT_VRF, File, Interface
from state import Linux, address_fact


@dataclass(frozen=True)
class Disturbance:
    commands: tuple[str, ...]  # for `ip`
    interfaces: tuple[str, ...] = ()  # these may lose traffic, and what others added to them
    versions: tuple[int, ...] = (4, 6)  # of what others added, and may lose
    prefix: str | None = None  # this may lose traffic
    deleted: tuple[str, ...] = ()  # these get a new index
    unplugged: str | None = None  # a wire to make again
    # An administrator's doing stays until a reload: facts that begin so are absent.
    # With None it is a fault, which heals.
    absent: str | None = None
    is_reported: bool = True  # by `doctor`


@dataclass(frozen=True)
class Scene:
    random: Random
    file: File
    linux: Linux
    interface: Interface  # a host interface


def _delete_address(scene: Scene) -> Disturbance | None:
    if not scene.interface.addresses:
        return None
    name, address = scene.interface.name, scene.random.choice(scene.interface.addresses).with_length
    command = f"address delete {address} dev {name}"
    return Disturbance((command,), (name,), absent=address_fact(name, address))


def _flush_addresses(scene: Scene) -> Disturbance | None:
    if not scene.interface.addresses:
        return None
    name, first = scene.interface.name, scene.interface.addresses[0].with_length
    return Disturbance((f"address flush dev {name}",), (name,), absent=address_fact(name, first))


def _delete_route(scene: Scene) -> Disturbance | None:
    """Of the routes that Linux must have, one that is alone for its prefix."""
    file = scene.file
    prefixes = [route.to for route in file.routes]
    choice = [
        route.to
        for route in file.routes
        if route.vrf == DEFAULT_VRF and route.via and prefixes.count(route.to) == 1
        if all(i and i.host for i in (file.interface_to(route.vrf, hop) for hop in route.via))
        if not route.to.endswith("/0")  # `ip` shows both versions as "default"
    ]
    if not choice:
        return None
    to = scene.random.choice(choice)
    shown = to.removesuffix("/32").removesuffix("/128")
    absent = f"Linux: route to {shown} in main type=unicast protocol=73"
    return Disturbance((f"route delete {to} proto 73",), prefix=to, absent=absent)


def _set_down(scene: Scene) -> Disturbance:
    name = scene.interface.name
    return Disturbance((f"link set {name} down",), (name,), absent=f"Linux: {name} is UP")


def _change_mtu(scene: Scene) -> Disturbance:
    name = scene.interface.name
    command = f"link set {name} mtu {scene.random.choice((1100, 1290))}"
    absent = f"Linux: {name} has mtu={scene.linux.links[name]['mtu']}"
    return Disturbance((command,), (name,), versions=(6,), absent=absent, is_reported=False)


def _dip_mtu(scene: Scene) -> Disturbance:
    name = scene.interface.name
    mtus = (1100, scene.linux.links[name]["mtu"])
    return Disturbance(tuple(f"link set {name} mtu {mtu}" for mtu in mtus), (name,), versions=(6,))


def _delete_interface(scene: Scene) -> Disturbance:
    name = scene.interface.name
    return Disturbance((f"link delete {name}",), (name,), deleted=(name,))


def _delete_vrf(scene: Scene) -> Disturbance | None:
    vrf = scene.interface.vrf
    if vrf == DEFAULT_VRF:
        return None
    members = tuple(i.name for i in scene.file.interfaces if i.vrf == vrf)
    return Disturbance((f"link delete {vrf}",), members, deleted=(vrf,))


def _delete_wire(scene: Scene) -> Disturbance | None:
    wires = [i.link[0] for i in scene.file.interfaces if i.is_ethernet]
    if not wires:
        return None
    wire = scene.random.choice(wires)
    return Disturbance((f"link delete {wire}",), deleted=(wire,), unplugged=wire)


DISTURBANCES: dict[str, Callable[[Scene], Disturbance | None]] = {
    "delete-address": _delete_address,
    "flush-addresses": _flush_addresses,
    "delete-route": _delete_route,
    "set-down": _set_down,
    "change-mtu": _change_mtu,
    "dip-mtu": _dip_mtu,
    "delete-interface": _delete_interface,
    "delete-vrf": _delete_vrf,
    "delete-wire": _delete_wire,
}
