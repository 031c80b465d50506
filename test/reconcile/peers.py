"""The hosts on every wire and VLAN, played by one packet socket. They answer ARP and ND."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

from gateway import GATEWAY_MACS
from model import PEERS, Link
from namespace import Namespace
from packets import neighbour_answer

MAC = bytes.fromhex("020000000f02")
ETH_P_ALL, TP_STATUS_VLAN_VALID = 3, 0x10
SOL_PACKET, PACKET_STATISTICS, PACKET_AUXDATA = 263, 6, 8
AUXDATA = struct.Struct("IIIHHHH")


class Peers:
    def __init__(self, far: Namespace, receive: Callable[[Link, bytes], None]) -> None:
        """Calls `receive` on a thread, with all other packets."""
        with far.entered():
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        self._socket.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self._receive = receive
        threading.Thread(target=self._serve, daemon=True).start()

    def send(self, link: Link, packet: bytes) -> None:
        wire, vlan = link
        tag = struct.pack("!HH", 0x8100, vlan) if vlan else b""
        gateway = bytes.fromhex(GATEWAY_MACS[wire].replace(":", ""))
        with contextlib.suppress(OSError):  # the wire is down or gone
            self._socket.sendto(gateway + MAC + tag + packet, (wire, 0))

    def take_missed(self) -> int:
        """How many frames our own socket had no room for, since the last call."""
        _, missed = struct.unpack("II", self._socket.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        return int(missed)

    def _serve(self) -> None:
        while True:
            frame, ancillary, _, address = self._socket.recvmsg(256, 64)
            status, *_, tci, _ = AUXDATA.unpack(ancillary[0][2])
            link = (address[0], tci & 0xFFF if status & TP_STATUS_VLAN_VALID else 0)
            packet = frame[12:]
            answer = neighbour_answer(packet, PEERS, MAC)
            if answer and link[0] in GATEWAY_MACS:
                self.send(link, answer)
            else:
                self._receive(link, packet)
