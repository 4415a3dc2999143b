"""Starts tracestub and its peers on loopback."""

from __future__ import annotations

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmark.remote import RemoteError
from benchmark.runners import ENVIRONMENT
from benchmark.workloads import tool


@dataclass(frozen=True)
class Server:
    name: str
    binary: str
    serves_lldb: bool
    serves_gdb: bool
    options: tuple[str, ...] = ()

    @contextmanager
    def debugging(self, command: list[str]) -> Iterator[tuple[int, int]]:
        """Yields the server's port and process id."""
        if not self.serves_lldb:
            arguments = ["--once", "--no-startup-with-shell", "127.0.0.1:0", *command]
            with self._running(arguments, stderr=subprocess.PIPE, text=True) as process:
                assert process.stderr
                ports = (re.match(r"Listening on port (\d+)", line) for line in process.stderr)
                yield int(next(filter(None, ports))[1]), process.pid
            return
        reader, writer = os.pipe()
        arguments = ["gdbserver", *self.options, f"--pipe={writer}", "127.0.0.1:0", "--", *command]
        with self._running(arguments, pass_fds=[writer], stderr=subprocess.DEVNULL) as process:
            os.close(writer)
            port = os.read(reader, 16).rstrip(b"\0")
            os.close(reader)
            if not port:
                raise RemoteError(f"{self.name} did not start")
            yield int(port), process.pid

    @contextmanager
    def platform(self, folder: Path, ports: list[str]) -> Iterator[None]:
        """Runs platform mode in `folder`. `ports` are its options for them."""
        arguments = ["platform", *self.options, *ports]
        # Debian's lldb-server does not find itself in platform mode.
        environment = {**ENVIRONMENT, "LLDB_DEBUGSERVER_PATH": self.binary}
        with self._running(arguments, cwd=folder, env=environment, stderr=subprocess.DEVNULL):
            yield

    @contextmanager
    def _running(self, arguments: list[str], **options: object) -> Iterator[subprocess.Popen[str]]:
        command = [self.binary, *arguments]
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "env": ENVIRONMENT}
        with subprocess.Popen(command, **quiet | options) as process:
            try:
                yield process
            finally:
                # lldb-server leaves its children running.
                for path in Path(f"/proc/{process.pid}/task").glob("*/children"):
                    with suppress(OSError):
                        for child in path.read_text().split():
                            os.kill(int(child), signal.SIGKILL)
                process.kill()


def ours(binary: Path, traced: bool) -> Server:
    name, options = ("traced", ("--trace",)) if traced else ("tracestub", ())
    return Server(name, str(binary), serves_lldb=True, serves_gdb=True, options=options)


def lldb_server() -> Server:
    return Server("lldb-server", tool("lldb-server-19"), serves_lldb=True, serves_gdb=False)


def gdbserver() -> Server:
    return Server("gdbserver", tool("gdbserver"), serves_lldb=False, serves_gdb=True)
