"""A machine for one daemon: a namespace, with veths that lead to another."""

import socket
from pathlib import Path

from daemon import Daemon
from model import WIRES
from namespace import Namespace

# What others use on the machine.
BUSY_DEVICE = "busy0"
TAKEN_NAME = "taken0"
TAKEN_PORT = 9000
GATEWAY_MACS = {wire: f"02:00:00:00:0{n}:01" for n, wire in enumerate(WIRES)}


class Gateway:
    def __init__(self, folder: Path) -> None:
        self.namespace = Namespace()
        self.far = Namespace()  # has the other end of each wire, under the same name
        self.daemon = Daemon(self.namespace, folder)
        with self.far.entered():
            Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
        self.namespace.ip(
            "link set lo up",
            f"link add {BUSY_DEVICE} type veth peer name {TAKEN_NAME}",
            f"address add 192.0.2.1/24 dev {BUSY_DEVICE}",
        )
        self.plug(*WIRES)
        with self.namespace.entered():
            self._listener = socket.create_server(("127.0.0.1", TAKEN_PORT))

    def plug(self, *wires: str) -> None:
        far = f"mtu 9000 netns {self.far.path}"
        self.namespace.ip(
            *(
                f"link add {w} address {GATEWAY_MACS[w]} type veth peer name {w} {far}"
                for w in wires
            )
        )
        self.far.ip(*(f"link set {wire} up" for wire in wires))

    def close(self) -> None:
        self.daemon.kill()
        self._listener.close()
        self.namespace.close()
        self.far.close()
