"""Files that a reload must refuse. Each is a good file with one mistake."""

from collections.abc import Callable
from dataclasses import replace

from gateway import BUSY_DEVICE, TAKEN_NAME, TAKEN_PORT
from model import FABRIC, WIRES, Address, File, Interface, table


def _plus(file: File, *interfaces: Interface) -> str:
    return replace(file, interfaces=file.interfaces + interfaces).toml()


def _mistyped_device(file: File) -> str:
    *others, last = file.interfaces
    return replace(file, interfaces=(*others, Interface(last.name, ("wire9", 0)))).toml()


def _overlapping_subnets(file: File) -> str:
    addresses = (Address(4, 99, 1),)
    return _plus(file, *(Interface(f"new{n}", (FABRIC, n), addresses=addresses) for n in (8, 9)))


def _too_many_rules(file: File) -> str:
    rules = (table("[[rule]]", name=f"r{n}", ports=f"{n}-99", action="count") for n in range(1, 71))
    return file.toml() + "".join(rules)


def _too_little_memory(file: File) -> str:
    """Each of these ports holds 10 MB of buffers."""
    ports = (Interface(f"null{n}", (f"net_null{n}", 0), host=False) for n in range(28))
    return _plus(replace(file, crowd=range(0)), *ports)


REFUSALS: dict[str, Callable[[File], str]] = {
    "bad-syntax": lambda file: file.toml() + "[[route\n",
    "unknown-key": lambda file: file.toml() + table("[[route]]", too="default"),
    "overlapping-subnets": _overlapping_subnets,
    "too-many-rules": _too_many_rules,
    "mistyped-device": _mistyped_device,
    "absent-device": lambda file: _plus(file, Interface("new", ("wire9", 0))),
    "busy-device": lambda file: _plus(file, Interface("new", (BUSY_DEVICE, 0))),
    "absent-adapter": lambda file: file.toml() + table("[[infiniband]]", name="new", device="x9"),
    "taken-name": lambda file: _plus(file, Interface(TAKEN_NAME, (WIRES[1], 99))),
    "taken-port": lambda file: file.toml() + table("[metrics]", port=TAKEN_PORT),
    "too-little-memory": _too_little_memory,
}

# A start waits for an absent adapter, so a restart may take that file.
ONLY_BY_RELOAD = ("absent-adapter",)
