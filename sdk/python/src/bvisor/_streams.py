"""Live byte streams: a command's, a connection's, and the events of a sandbox."""

from __future__ import annotations

import errno
import json
import os
import threading
from collections.abc import Callable
from typing import Protocol, TypeVar

from . import _arguments as check
from ._handle import Handle, Held, when_collected
from ._records import Event, load, load_actor
from ._request import Inbound, Request
from ._steps import Steps, awaitable, block, blocking, suspend, until

MAX_READ = 1 << 30
MAX_LINE = 16 << 20

Self = TypeVar("Self")


def too_large(path: str | None = None) -> OSError:
    message = f"More than {MAX_READ >> 20} MiB to hold in memory"
    return OSError(errno.EFBIG, message, path) if path else OSError(errno.EFBIG, message)


class Live:
    """A request that has started. It keeps its sandbox from being collected."""

    def __init__(self, handle: Handle, request: Request, buffer: Held | None = None) -> None:
        self.handle, self.request, self.buffer = handle, request, buffer


class ReaderBase:
    def __init__(self, live: Live, stream: Inbound) -> None:
        self._live, self._stream = live, stream
        # Data stays here until it is returned, so an interrupted read loses none.
        self._held = bytearray()
        self._lock = threading.RLock()
        self._closed = False
        when_collected(self, stream.discard)

    def _take(self, measure: Callable[[], int]) -> Steps[bytes]:
        """Return as much as `measure` says once that is not zero, or else what is left at the end."""
        request, stream = self._live.request, self._stream

        def ended() -> bool:
            return stream.ended or request.done or self._closed

        while True:
            with self._lock:
                if self._closed:
                    raise ValueError("read from a closed stream")
                last = ended()
                if not (count := measure()):
                    stream.drain(self._held.extend)
                    count = measure()
                if count or last:
                    data = bytes(self._held[: count or None])
                    del self._held[: count or None]
                    if not data and not stream.ended:
                        request.result()  # A stream that was cut short must not pass for whole.
                    return data
            yield from until(request, lambda: stream.chunks or ended())

    def _read(self, size: int = -1) -> Steps[bytes]:
        def everything() -> int:
            if len(self._held) > MAX_READ:
                raise too_large()
            if self._live.request.done and not self._stream.ended:
                self._live.request.result()
            return 0

        if check.integer("size", size, -1, 1 << 63) == 0:
            return b""
        return (yield from self._take(everything if size < 0 else lambda: min(size, len(self._held))))

    def _readline(self) -> Steps[bytes]:
        held = self._held
        return (yield from self._take(lambda: held.find(b"\n", 0, MAX_LINE) + 1 or MAX_LINE * (len(held) >= MAX_LINE)))

    def _drain(self, into: Callable[[bytes], object]) -> None:
        with self._lock:
            into(bytes(self._held))
            self._held.clear()
            self._stream.drain(into)

    def close(self) -> None:
        """Read no more. A command that goes on writing gets SIGPIPE."""
        self._closed = True
        self._stream.close()
        self._live.request.notify()


class WriterBase:
    def __init__(self, live: Live) -> None:
        self._live = live
        when_collected(self, live.request.input.end)

    def _write(self, data: check.Buffer) -> Steps[int]:
        """Send all of `data`, waiting while the guest is behind. Raise BrokenPipeError if it has gone."""
        request, rest = self._live.request, check.buffer("data", data)
        size = len(rest)
        while rest:
            yield from until(request, lambda: request.input.room() or not request.input.open)
            if not request.input.open:
                if request.done:
                    request.result()
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
            rest = rest[request.input.offer(rest) :]
        return size

    def flush(self) -> None:
        """Do nothing, since writes are not buffered."""

    def close(self) -> None:
        """End the stream, after all that has been written."""
        self._live.request.input.end()
        self._live.request.notify()


class Source(Protocol):
    def _read(self, size: int = -1) -> Steps[bytes]: ...
    def _readline(self) -> Steps[bytes]: ...


class Reads:
    def read(self: Source, size: int = -1, *, timeout_ms: float | None = None) -> bytes:
        """Return up to `size` bytes as soon as there are any, or with no size, all of them. b"" is the end.

        After `timeout_ms`, raise TimeoutError. What has arrived stays for the next read.
        """
        return block(self._read(size), check.amount("timeout_ms", timeout_ms))

    def readline(self: Source, *, timeout_ms: float | None = None) -> bytes:
        """Return the next line with its newline, or the next 16 MiB of a longer one. The rest is as in `read`."""
        return block(self._readline(), check.amount("timeout_ms", timeout_ms))


class AsyncReads:
    async def read(self: Source, size: int = -1, *, timeout_ms: float | None = None) -> bytes:
        """Reader.read, for asyncio."""
        return await suspend(self._read(size), check.amount("timeout_ms", timeout_ms))

    async def readline(self: Source, *, timeout_ms: float | None = None) -> bytes:
        """Reader.readline, for asyncio."""
        return await suspend(self._readline(), check.amount("timeout_ms", timeout_ms))


class Reader(ReaderBase, Reads):
    """Bytes from a guest. Iterating gives lines."""

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> bytes:
        if line := self.readline():
            return line
        raise StopIteration


class AsyncReader(ReaderBase, AsyncReads):
    """Reader, for asyncio."""

    def __aiter__(self) -> AsyncReader:
        return self

    async def __anext__(self) -> bytes:
        if line := await self.readline():
            return line
        raise StopAsyncIteration


class Writer(WriterBase):
    """Bytes to a guest."""

    write = blocking(WriterBase._write)


class AsyncWriter(WriterBase):
    """Writer, for asyncio."""

    write = awaitable(WriterBase._write)


class Subscription:
    """A request that goes on until it is closed or collected."""

    def __init__(self, live: Live) -> None:
        self._reader = ReaderBase(live, live.request.output)
        self._cancel = when_collected(self, live.request.cancel)

    def close(self) -> None:
        """End it at once."""
        self._cancel()
        self._reader.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class ConnectionBase(Subscription):
    def __init__(self, live: Live) -> None:
        super().__init__(live)
        self._writer = WriterBase(live)

    def _read(self, size: int = -1) -> Steps[bytes]:
        return self._reader._read(size)

    def _readline(self) -> Steps[bytes]:
        return self._reader._readline()

    def _write(self, data: check.Buffer) -> Steps[int]:
        """Send all of `data`."""
        return self._writer._write(data)

    def write_eof(self) -> None:
        """Tell the guest that no more is coming. Reading goes on."""
        self._writer.close()


class Connection(ConnectionBase, Reads):
    """A TCP connection to a server in a sandbox. Closing it drops what the guest has not yet received."""

    write = blocking(ConnectionBase._write)


class AsyncConnection(ConnectionBase, AsyncReads):
    """Connection, for asyncio."""

    write = awaitable(ConnectionBase._write)


class Events(Subscription):
    """The changes in a sandbox's tree, for `for` or `async for`. They end with the sandbox, or at `close`."""

    def _next(self) -> Steps[Event | None]:
        try:
            line = yield from self._reader._readline()
        except ValueError:  # Closed.
            return None
        if not line:
            return None
        wire = json.loads(line)
        return load(Event, wire, actor=load_actor(wire["actor"]))

    def __iter__(self) -> Events:
        return self

    def __next__(self) -> Event:
        if event := block(self._next()):
            return event
        raise StopIteration

    def __aiter__(self) -> Events:
        return self

    async def __anext__(self) -> Event:
        if event := await suspend(self._next()):
            return event
        raise StopAsyncIteration
