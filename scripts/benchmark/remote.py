"""Just enough of a gdb-remote client to time a server, and to trace a program to its exit."""

from __future__ import annotations

import json
import mmap
import re
import signal
import socket

LARGEST_REPLY = 1 << 28


class RemoteError(Exception):
    """The server refused a request or answered it unexpectedly."""


class Remote:
    """A connection to a server on a loopback port."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = memoryview(mmap.mmap(-1, LARGEST_REPLY))
        self.expect("QStartNoAckMode", b"OK")
        self._socket.sendall(b"+")
        self.request("QEnableErrorStrings")

    def close(self) -> None:
        self._socket.close()

    def exchange(self, framed: bytes) -> bytes:
        """Returns the reply, still escaped."""
        self._socket.sendall(framed)
        length = 0
        while self._input[max(length - 3, 0) : length][:1] != b"#":
            count = self._socket.recv_into(self._input[length:])
            if not count:
                raise RemoteError(f"the server hung up on {framed[:80]!r}")
            length += count
        return bytes(self._input[self._input.obj.find(b"$", 0) + 1 : length - 3])

    def request(self, payload: str) -> bytes:
        """The same, but an error reply is raised."""
        reply = self.exchange(frame(payload.encode()))
        if error := re.fullmatch(rb"E[0-9a-fA-F]{2};([0-9a-fA-F]*)", reply):
            raise RemoteError(f"{payload}: {bytes.fromhex(error[1].decode()).decode()}")
        return reply

    def expect(self, payload: str, prefix: bytes) -> None:
        reply = self.request(payload)
        if not reply.startswith(prefix):
            raise RemoteError(f"{payload}: expected {prefix!r}, got {reply[:80]!r}")

    def pid(self) -> int:
        info = self.request("qProcessInfo").decode().split(";")
        return int(dict(field.split(":", 1) for field in info if field)["pid"], 16)

    def pass_signals(self) -> None:
        passed = sorted(signal.valid_signals() - {signal.SIGTRAP, signal.SIGSTOP})
        self.expect("QPassSignals:" + ";".join(f"{n:02x}" for n in passed), b"OK")

    def run_to(self, address: int) -> None:
        self.expect(f"Z0,{address:x},1", b"OK")
        self.expect("vCont;c", b"T05")
        self.expect(f"z0,{address:x},1", b"OK")

    def trace_process(self, size: int) -> None:
        limit = 1 << 40
        self._trace("Start", iptTraceSize=size, enableTsc=False, processBufferSizeLimit=limit)

    def fetch_traces(self) -> list[bytes]:
        """Returns the trace of each live thread, still escaped."""
        state = unescape(self._trace("GetState"))
        return [
            self._trace("GetBinaryData", kind="iptTrace", tid=thread["tid"])
            for thread in json.loads(state)["tracedThreads"]
        ]

    def _trace(self, verb: str, **fields: object) -> bytes:
        return self.request(f"jLLDBTrace{verb}:" + json.dumps({"type": "intel-pt", **fields}))


def frame(payload: bytes) -> bytes:
    body = re.sub(rb"[$#}*]", lambda m: b"}" + flip(m[0]), payload)
    return b"$%s#%02x" % (body, sum(body) % 256)


def unescape(reply: bytes) -> bytes:
    def expand(match: re.Match[bytes]) -> bytes:
        return match[1] * (match[2][0] - 28)

    repeated = re.sub(rb"(?s)([^*])\*(.)", expand, reply) if b"*" in reply else reply
    return re.sub(rb"(?s)}(.)", lambda m: flip(m[1]), repeated)


def flip(byte: bytes) -> bytes:
    """Turns a byte into what follows the escape character, or back."""
    return bytes([byte[0] ^ 0x20])
