"""A network namespace, which lasts while this object or anything in it does."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000
CURRENT = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None, use_errno=True)  # os has setns and unshare only from Python 3.12


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _returning() -> Iterator[None]:
    with open(CURRENT, "rb") as home:
        try:
            yield
        finally:
            _check(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    def __init__(self) -> None:
        with _returning():
            _check(libc.unshare(CLONE_NEWNET))
            self._descriptor = os.open(CURRENT, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def close(self) -> None:
        os.close(self._descriptor)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets and processes that this thread makes meanwhile are in the namespace."""
        with _returning():
            _check(libc.setns(self._descriptor, CLONE_NEWNET))
            yield

    def run(self, *command: str, text: str = "", may_fail: bool = False) -> str:
        with self.entered():
            done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
        if done.returncode != 0 and not may_fail:
            raise ChildProcessError(f"{' '.join(command)}: {done.stderr}{text}")
        return done.stdout

    def ip(self, *commands: str, may_fail: bool = False) -> str:
        if not commands:
            return ""
        options = ("-json", "-details", "-force", "-batch", "-")
        return self.run("ip", *options, text="\n".join([*commands, ""]), may_fail=may_fail)
