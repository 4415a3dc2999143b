"""Real LLDB and GDB over a simulated link. Each must show the same with every server."""

from __future__ import annotations

import re
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmark.inputs import Inputs
from benchmark.link import MARK, Link
from benchmark.packets import subject
from benchmark.runners import ENVIRONMENT
from benchmark.servers import Server
from benchmark.workloads import tool

FAR = (0.020, float("inf"))
NARROW = (0.001, 10e6)
LOOPBACK = (0.0, float("inf"))


def each(option: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    requests: int
    shown: list[str]


@dataclass(frozen=True)
class Session:
    client: str
    link: tuple[float, float]
    threads: int
    # What is measured, once the program has stopped at `ready`; nothing to measure that instead.
    commands: tuple[str, ...]

    def run(self, server: Server, inputs: Inputs) -> Outcome:
        program = subject(inputs)
        link = Link(*self.link)
        script = self._lldb if self.client == "lldb" else self._gdb
        with (
            server.debugging([program, str(self.threads), "40"]) as (port, _),
            link.to(port) as entrance,
        ):
            output = subprocess.check_output(
                script(program, entrance),
                env=ENVIRONMENT,
                cwd=inputs.directory,
                stderr=subprocess.STDOUT,
                text=True,
            )
        frames = re.findall(r"#\d+:? +0x.*|\b(?:depth|sum) = .*", output)
        return Outcome(*link.between_marks(), [f for f in frames if "subject.c" in f or " = " in f])

    def _lldb(self, program: str, port: int) -> list[str]:
        mark = f"process plugin packet send {MARK}"
        opening = [f"gdb-remote {port}", "breakpoint set --name ready", "continue"]
        commands = [*opening, mark, *self.commands, mark, "kill"]
        return [tool("lldb-19"), "--batch", "--no-lldbinit", program, *each("-o", commands)]

    def _gdb(self, program: str, port: int) -> list[str]:
        mark = f"maintenance packet {MARK}"
        opening = ["break ready", "continue"]
        commands = [*opening, mark, *self.commands] if self.commands else [mark, *opening]
        commands = [f"target remote :{port}", *commands, mark, "kill"]
        return [tool("gdb"), "--batch", "--nx", program, *each("-ex", commands)]


class PlatformLaunch:
    """A first launch through platform mode, so that LLDB must fetch every library."""

    client = "lldb"

    def run(self, server: Server, inputs: Inputs) -> Outcome:
        program = inputs.with_many_libraries()
        device = inputs.directory / "device"
        (device / Path(program).name).unlink(missing_ok=True)
        link = Link(*FAR)
        main, debug, entrance = free_ports(3)
        ports = [f"--listen=127.0.0.1:{main}", f"--gdbserver-port={debug}", "--server"]
        with (
            server.platform(device, [*ports, f"--port-offset={entrance - debug}"]),
            link.to(main) as port,
            link.to(debug, entrance),
            tempfile.TemporaryDirectory() as home,
        ):
            commands = [
                "platform select remote-linux",
                f"platform connect connect://127.0.0.1:{port}",
                f"platform shell : {MARK}",
                f"target create {program}",
                "breakpoint set --name ready",
                "process launch -- 0 0",
                f"platform shell : {MARK}",
                "bt",
                "kill",
            ]
            lldb = [tool("lldb-19"), "--batch", "--no-lldbinit", *each("-o", commands)]
            # LLDB would read the libraries from the disk, so it gets a view without them.
            hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', device]
            output = subprocess.check_output(
                [*hide, *lldb], env={**ENVIRONMENT, "HOME": home}, text=True
            )
        return Outcome(*link.between_marks(), re.findall(r"`(\w+)", output))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return sorted(it.getsockname()[1] for it in sockets)


STEPS = (
    "breakpoint set --name tick --one-shot true",
    "continue",
    "finish",
    *("next", "bt", "frame variable") * 8,
)

ROWS = {
    "lldb-step": Session("lldb", FAR, 0, STEPS),
    "lldb-bt-all": Session("lldb", FAR, 64, ("stepi", "bt all")),
    "lldb-step-64": Session("lldb", FAR, 64, STEPS),
    "lldb-step-loopback": Session("lldb", LOOPBACK, 0, STEPS),
    "lldb-step-10Mbit": Session("lldb", NARROW, 0, STEPS),
    "lldb-1000-loopback": Session("lldb", LOOPBACK, 1000, STEPS),
    "lldb-1000-10Mbit": Session("lldb", NARROW, 1000, STEPS),
    "lldb-platform": PlatformLaunch(),
    "gdb-connect": Session("gdb", FAR, 0, ()),
    "gdb-bt-all": Session("gdb", FAR, 8, ("thread apply all bt",)),
    "gdb-next": Session("gdb", FAR, 0, ("finish", "next", "next", "bt")),
    "gdb-file": Session("gdb", FAR, 0, ("remote get /usr/bin/bash fetched",)),
    "gdb-memory": Session("gdb", FAR, 0, ("dump binary memory fetched noise noise+sizeof(noise)",)),
}
