"""The daemon's process and its control socket."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any

import expect
from expect import NotYetError, PropertyError, eventually
from namespace import Namespace, libc

MEGABYTES = 256
PR_SET_CHILD_SUBREAPER = 36


class RefusedError(PropertyError):
    """The daemon answered a command with an error."""


def _program(name: str) -> str:
    return f"{os.environ['BUILD']}/app/{name}"


def sanitizer_reports(parent: Path) -> list[str]:
    """Those of all daemons whose folders are in that one."""
    return [report.read_text() for report in parent.glob("*/sanitizer.*")]


class Daemon:
    def __init__(self, namespace: Namespace, folder: Path) -> None:
        folder.mkdir()
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1)  # so that kill() can wait for grandchildren
        self._namespace = namespace
        self._socket = str(folder / "socket")
        self._process: subprocess.Popen[bytes] | None = None
        self.file = folder / "gateway.toml"
        self.log = folder / "log"
        self._environment = os.environ | {"RUNTIME_DIRECTORY": str(folder)}
        for name in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
            ours = f"log_path='{folder}/sanitizer':print_stacktrace=1"
            self._environment[name] = f"{os.environ.get(name, '')}:{ours}"

    def start(self) -> None:
        """Does not wait for it."""
        cpus = ",".join(map(str, os.sched_getaffinity(0)))
        command = [_program("daemon/dpdk-ipoib"), "--lcores", f"(0-1)@({cpus})", "--no-huge"]
        command += ["--no-pci", "--no-telemetry", "-m", str(MEGABYTES), "--"]
        command += ["--config", str(self.file), "--socket", self._socket]
        with self._namespace.entered(), self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdout=log, stderr=log, env=self._environment, process_group=0
            )

    def wait_until_it_answers(self) -> None:
        eventually(lambda: self.call("status"))

    def kill(self) -> None:
        """The whole group, since a restart makes new processes."""
        if not self._process:
            return
        process, self._process = self._process, None
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            while True:
                os.waitpid(-process.pid, 0)

    def stop(self) -> None:
        assert self._process
        self._process.terminate()
        status = self._process.wait(expect.patience)
        if status != 0:
            raise PropertyError(f"SIGTERM ended the daemon with status {status}")

    def seconds_kept_waiting(self) -> dict[str, float]:
        """For each of its threads, how long it has been ready to run but has had no CPU."""
        assert self._process
        waits = {}
        for thread in Path(f"/proc/{self._process.pid}/task").iterdir():
            with contextlib.suppress(OSError):  # it has ended, or the kernel does not say
                waits[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
        return waits

    def reload(self) -> None:
        problems = self.call("reload").get("problems")
        if problems:
            raise PropertyError(f"the reload had problems: {problems}")

    def restart(self) -> None:
        command = [_program("ctl/dpdk-ipoib-ctl"), "--socket", self._socket, "restart"]
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
            env=self._environment,
            timeout=2 * expect.patience,
            check=False,
        )
        if done.returncode != 0:
            raise RefusedError(f"restart: {done.stderr.strip()}")

    def call(self, command: str, *arguments: str) -> Any:
        """As `dpdk-ipoib-ctl --json COMMAND`, which under ASan would cost more than the daemon."""
        assert self._process
        if self._process.poll() is not None:
            raise PropertyError(f"the daemon has ended with status {self._process.returncode}")
        request = {"version": 1, "command": command, "arguments": arguments}
        with socket.socket(socket.AF_UNIX) as control:
            control.settimeout(expect.patience)
            try:
                control.connect(self._socket)
                control.sendall(json.dumps(request).encode() + b"\n")
                with control.makefile("rb") as lines:
                    reply = json.loads(lines.readline())
            except (OSError, ValueError) as error:
                raise NotYetError(f"no answer to {command}: {error}") from error
        if "error" in reply:
            raise RefusedError(f"{command}: {reply['error']}")
        return reply["result"]
