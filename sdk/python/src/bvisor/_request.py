"""One request in flight, and its streams.

The connection's reader and the caller never write the same field, so neither waits for the other.
The locks here only keep callers apart.
"""

from __future__ import annotations

import collections
import json
import threading
from collections.abc import Callable
from typing import Any, Protocol

from ._arguments import Source
from ._errors import ServerError, from_failure
from ._steps import Steps, Watched, until

WINDOW = 1 << 20
CHUNK = WINDOW // 4
# A stream's id is its request's times STREAM_SLOTS, plus one of these.
STREAM_SLOTS = 4
INPUT, OUTPUT, STDERR = 1, 2, 3


class Send(Protocol):
    def __call__(self, header: dict[str, Any], payload: bytes | memoryview = b"") -> None: ...


class Inbound:
    """A stream from the server."""

    def __init__(self, send: Send, stream: int) -> None:
        self.id, self._send = stream, send
        self.chunks: collections.deque[bytes] = collections.deque()
        self.ended = False
        self._discarding = False
        self._received = self._taken = self._credited = 0

    def accept(self, header: dict[str, Any], payload: bytes) -> None:
        if payload and self._discarding:
            self._send({"stream": self.id, "credit": len(payload)})
        elif payload:
            self.chunks.append(payload)
            self._received += len(payload)
        if header.get("end"):
            self.ended = True

    def filling(self) -> bool:
        return self._received - self._taken >= CHUNK and bool(self.chunks)

    def drain(self, into: Callable[[bytes], object]) -> None:
        """Hand over what has arrived, and let the server send as much again."""
        for _ in range(len(self.chunks)):
            chunk = self.chunks.popleft()
            self._taken += len(chunk)
            into(chunk)
        if (owed := self._taken - self._credited) >= CHUNK and not self.ended:
            self._send({"stream": self.id, "credit": owed})
            self._credited += owed

    def discard(self) -> None:
        """Drop all further data, without holding up its writer."""
        if not self._discarding and not self.ended:
            self._discarding = True
            self._send({"stream": self.id, "credit": WINDOW})

    def close(self) -> None:
        if not self.ended:
            self._send({"stream": self.id, "close": True})


class Outbound:
    """A stream to the server."""

    def __init__(self, send: Send, stream: int) -> None:
        self.id, self._send = stream, send
        self.open = True
        self._granted, self._sent = WINDOW, 0
        self._lock = threading.RLock()

    def accept(self, header: dict[str, Any], _payload: bytes) -> None:
        self._granted += header.get("credit", 0)
        if header.get("close"):
            self.open = False

    def room(self) -> int:
        return min(self._granted - self._sent, CHUNK) if self.open else 0

    def offer(self, data: bytes | memoryview) -> int:
        """Send as much as the credit allows, and return how much that was."""
        with self._lock:
            if count := min(len(data), self.room()):
                self._sent += count
                self._send({"stream": self.id}, data[:count])
            return count

    def end(self) -> None:
        if self.open:
            self.open = False
            self._send({"stream": self.id, "end": True})


class Request(Watched):
    """What has come back for a request so far."""

    def __init__(self, send: Send, number: int) -> None:
        super().__init__()
        self.id, self._send = number, send
        self.input = Outbound(send, number * STREAM_SLOTS + INPUT)
        self.output = Inbound(send, number * STREAM_SLOTS + OUTPUT)
        self.stderr = Inbound(send, number * STREAM_SLOTS + STDERR)
        self.started = ""
        self.done = False
        self._parts: list[bytes] = []
        self._failure: dict[str, Any] | None = None
        self._lost: str | None = None

    def accept(self, header: dict[str, Any], payload: bytes) -> None:
        if "stream" in header:
            slot = header["stream"] % STREAM_SLOTS
            stream = self.input if slot == INPUT else self.output if slot == OUTPUT else self.stderr
            stream.accept(header, payload)
        elif "started" in header:
            self.started = header["started"]
        else:
            self._parts.append(payload)
            if not header.get("more"):
                self._failure, self.done, self.input.open = header.get("error"), True, False
        self.notify()

    def lose(self, why: str) -> None:
        if not self.done:
            self._lost, self.done, self.input.open = why, True, False

    def cancel(self) -> None:
        if not self.done:
            self._send({"cancel": self.id})
            self.output.discard()
            self.stderr.discard()

    def result(self) -> Any:
        if self._lost is not None:
            raise ServerError(self._lost)
        if self._failure is not None:
            raise from_failure(self._failure)
        return json.loads(b"".join(self._parts) or b"null")

    def answer(self) -> Steps[Any]:
        yield from until(self, lambda: self.done)
        return self.result()

    def exchange(
        self,
        source: Source | None = None,
        output: Callable[[bytes], object] | None = None,
        stderr: Callable[[bytes], object] | None = None,
    ) -> Steps[Any]:
        """Feed the input and drain the outputs together, until the answer comes."""
        unsent: bytes | memoryview = b""

        def ready() -> object:
            return self.done or self.output.filling() or self.stderr.filling() or (source and self.input.room())

        while True:
            while source and (room := self.input.room()):
                if unsent := unsent or source(room):
                    unsent = unsent[self.input.offer(unsent) :]
                else:
                    self.input.end()
            done = self.done
            if output:
                self.output.drain(output)
            if stderr:
                self.stderr.drain(stderr)
            if done:
                return self.result()
            yield self, ready
