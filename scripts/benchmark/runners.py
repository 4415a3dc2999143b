"""Runs one command natively, under Valgrind or traced, with its output in a file."""

from __future__ import annotations

import ctypes
import re
import struct
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import IO

from benchmark.remote import Remote, RemoteError

Runner = Callable[[list[str], IO[bytes]], None]

ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "PYTHONHASHSEED": "0"}
AT_ENTRY = 9
PSB = b"\x02\x82" * 8


def native(command: list[str], output: IO[bytes]) -> None:
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, env=ENVIRONMENT, check=True)


def valgrind(binary: str, command: list[str], output: IO[bytes]) -> None:
    native([binary, "--tool=none", "--quiet", *command], output)


def traced(server: Path, trace_size: int, command: list[str], output: IO[bytes]) -> None:
    with subprocess.Popen(
        [server, ":0", "--", *command],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.PIPE,
        env=ENVIRONMENT,
        text=True,
    ) as process:
        assert process.stderr
        try:
            with closing(Remote(listening_port(process.stderr))) as remote:
                trace_and_fetch(remote, trace_size)
        except BaseException:
            process.kill()
            print(process.stderr.read(), end="")
            raise
        process.communicate()


def listening_port(messages: IO[str]) -> int:
    for line in messages:
        if listening := re.match(r"Listening on .*:(\d+)", line):
            return int(listening[1])
        print(line, end="")
    raise RemoteError("the server did not start")


def run_traced_to_exit(remote: Remote, trace_size: int) -> None:
    pid = remote.pid()
    remote.pass_signals()
    remote.trace_process(trace_size)
    # A trace ends with its thread, so it is fetched at `_exit`. By the entry point, libc is loaded.
    remote.run_to(entry_point(pid))
    remote.run_to(libc_base(pid) + exit_offset())


def trace_and_fetch(remote: Remote, trace_size: int) -> None:
    run_traced_to_exit(remote, trace_size)
    traces = remote.fetch_traces()
    if not traces or not all(PSB in trace for trace in traces):
        raise RemoteError("a trace is missing or empty")
    remote.expect("vCont;c", b"W00")


def entry_point(pid: int) -> int:
    auxv = Path(f"/proc/{pid}/auxv").read_bytes()
    return dict(struct.iter_unpack("<QQ", auxv))[AT_ENTRY]


def libc_base(pid: int | str) -> int:
    mappings = Path(f"/proc/{pid}/maps").read_text().splitlines()
    first = next(line for line in mappings if line.endswith("/libc.so.6"))
    return int(first.split("-")[0], 16)


def exit_offset() -> int:
    """Where `_exit` lies in libc. The workloads use the same one as this interpreter."""
    address = ctypes.cast(ctypes.CDLL("libc.so.6")._exit, ctypes.c_void_p).value
    assert address
    return address - libc_base("self")
