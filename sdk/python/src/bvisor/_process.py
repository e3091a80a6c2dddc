"""A command that is running."""

from __future__ import annotations

import contextlib
import dataclasses

from . import _arguments as check
from ._errors import SandboxError
from ._handle import call
from ._records import RecentOutput, Result, load, load_result
from ._steps import Steps, awaitable, block, blocking, suspend
from ._streams import AsyncReader, AsyncWriter, Live, Reader, ReaderBase, Writer, WriterBase

_MAX_SIGNAL = 64


class Capped:
    """Keeps the start of a stream, or its end."""

    def __init__(self, limit: int, keep_end: bool) -> None:
        self.data, self.truncated, self._limit, self._keep_end = bytearray(), False, limit, keep_end

    def add(self, chunk: bytes) -> None:
        room = self._limit - len(self.data)
        self.data += chunk if self._keep_end else chunk[:room]
        del self.data[: -self._limit]
        self.truncated |= len(chunk) > room


class ProcessBase:
    stdin: WriterBase
    stdout: ReaderBase
    stderr: ReaderBase

    def __init__(self, live: Live) -> None:
        self._handle, self._request = live.handle, live.request
        self._buffer = live.buffer
        self._kept = [Capped(live.handle.max_output, live.handle.keep_end) for _ in range(2)]

    @property
    def actor_id(self) -> str:
        """The id of the command's node in the sandbox's tree."""
        return self._request.started

    def poll(self) -> Result | None:
        """Return the result if the command has ended, and otherwise None."""
        return load_result(self._request.result()) if self._request.done else None

    def _wait(self) -> Steps[Result]:
        """Wait for the command to end. Its output stays in the streams, and must be read if it is long."""
        return load_result((yield from self._request.answer()))

    def _communicate(self, input: check.Data = b"") -> Steps[Result]:
        """Send `input`, end stdin, and return the result with the output that has not been read."""
        source, (out, err) = check.source("input", input), self._kept
        self.stdout._drain(out.add)
        self.stderr._drain(err.add)
        wire = yield from self._request.exchange(source, out.add, err.add)
        result = load_result(wire, bytes(out.data), bytes(err.data))
        return dataclasses.replace(result, stdout_truncated=out.truncated, stderr_truncated=err.truncated)

    def _recent_output(self, since: int = 0, *, timeout_ms: float | None = None) -> Steps[RecentOutput]:
        """Return what `keep_recent`'s buffer holds from an offset on: 0 for all of it, or an earlier call's `next`.

        If there is nothing, wait up to `timeout_ms` for more output or the command's end. Running out of time is
        no error.
        """
        if self._buffer is None:
            raise ValueError("the command was not spawned with keep_recent")
        offset, wait = check.integer("since", since, 0, (1 << 63) - 1), check.timeout(timeout_ms)
        header = self._buffer.header("recent_output", since=offset, timeout_ms=wait)
        parts: list[bytes] = []
        wire = yield from call(self._handle.connection, header, output=parts.append)
        return load(RecentOutput, wire, data=b"".join(parts))

    def _signal(self, signal: int, *, group: bool = False) -> Steps[None]:
        """Send a signal to the first process, or to its process group."""
        number = check.integer("signal", signal, 1, _MAX_SIGNAL)
        yield from self._handle.call(
            "signal", command=self._request.id, signal=number, group=check.flag("group", group)
        )

    def _kill(self) -> Steps[None]:
        """Kill everything that the command has started, daemons too, even after it has ended."""
        with contextlib.suppress(SandboxError):  # It has gone already, or its sandbox has.
            yield from self._handle.call("kill", command=self._request.id)
            if self._request.done:
                yield from self._handle.call("kill_actor", actor=self.actor_id)

    def _resize(self, rows: int, cols: int) -> Steps[None]:
        """Change the size of the command's terminal."""
        yield from self._handle.call("resize", command=self._request.id, terminal=check.terminal((rows, cols)))

    def _finish(self) -> Steps[None]:
        self._request.output.discard()
        self._request.stderr.discard()
        yield from self._kill()
        with contextlib.suppress(SandboxError):
            yield from self._request.answer()


class Process(ProcessBase):
    """A running command, from `Sandbox.spawn`. Leaving its `with` block kills it."""

    stdin: Writer
    stdout: Reader
    stderr: Reader

    def __init__(self, live: Live) -> None:
        super().__init__(live)
        self.stdin = Writer(live)
        self.stdout, self.stderr = Reader(live, live.request.output), Reader(live, live.request.stderr)

    communicate = blocking(ProcessBase._communicate)
    recent_output = blocking(ProcessBase._recent_output)
    signal = blocking(ProcessBase._signal)
    kill = blocking(ProcessBase._kill)
    resize = blocking(ProcessBase._resize)

    def wait(self, *, timeout_ms: float | None = None) -> Result:
        """Wait for the command to end. After `timeout_ms`, raise TimeoutError and leave it running.

        Its output stays in the streams, and must be read if it is long.
        """
        return block(self._wait(), check.amount("timeout_ms", timeout_ms))

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        block(self._finish())


class AsyncProcess(ProcessBase):
    """Process, for asyncio."""

    stdin: AsyncWriter
    stdout: AsyncReader
    stderr: AsyncReader

    def __init__(self, live: Live) -> None:
        super().__init__(live)
        self.stdin = AsyncWriter(live)
        self.stdout, self.stderr = AsyncReader(live, live.request.output), AsyncReader(live, live.request.stderr)

    communicate = awaitable(ProcessBase._communicate)
    recent_output = awaitable(ProcessBase._recent_output)
    signal = awaitable(ProcessBase._signal)
    kill = awaitable(ProcessBase._kill)
    resize = awaitable(ProcessBase._resize)
    wait = awaitable(ProcessBase._wait)

    async def __aenter__(self) -> AsyncProcess:
        return self

    async def __aexit__(self, *_: object) -> None:
        await suspend(self._finish())
