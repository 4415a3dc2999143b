"""Just enough of a gdb-remote client to trace a program from start to exit."""

from __future__ import annotations

import json
import re
import signal
import socket


class RemoteError(Exception):
    """The server refused a request or answered it unexpectedly."""


class Remote:
    """A connection to a server on a loopback port."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.expect("QStartNoAckMode", b"OK")
        self._socket.sendall(b"+")
        self.expect("QEnableErrorStrings", b"OK")

    def close(self) -> None:
        self._socket.close()

    def request(self, payload: str) -> bytes:
        """Returns the reply, still escaped."""
        body = re.sub(rb"[$#}*]", lambda m: b"}" + flip(m[0]), payload.encode())
        self._socket.sendall(b"$%s#%02x" % (body, sum(body) % 256))
        packet = bytearray()
        while packet[-3:-2] != b"#":
            chunk = self._socket.recv(1 << 20)
            if not chunk:
                raise RemoteError(f"the server hung up on {payload}")
            packet += chunk
        reply = bytes(packet[packet.index(b"$") + 1 : -3])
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
        state = re.sub(rb"}(.)", lambda m: flip(m[1]), self._trace("GetState"))
        return [
            self._trace("GetBinaryData", kind="iptTrace", tid=thread["tid"])
            for thread in json.loads(state)["tracedThreads"]
        ]

    def _trace(self, verb: str, **fields: object) -> bytes:
        return self.request(f"jLLDBTrace{verb}:" + json.dumps({"type": "intel-pt", **fields}))


def flip(byte: bytes) -> bytes:
    """Turns a byte into what follows the escape character, or back."""
    return bytes([byte[0] ^ 0x20])
