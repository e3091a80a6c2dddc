"""What runs on a node: one `bvisor serve`, shared by the episodes here and the driver's own sandboxes.

The driver speaks the serve protocol to that server, through `send` and `receive`. Its ids start at
DRIVER_IDS, which tells its frames from those of this process.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import queue
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from . import _connection
from ._config import SandboxConfig
from ._errors import SandboxClosedError
from ._pool import Pool
from ._request import STREAM_SLOTS, Request
from ._sandbox import AsyncSandbox

DRIVER_IDS = 1 << 48
# How many calls a worker needs at once besides its episodes: send, receive and stop.
OWN_CALLS = 3
# One spare sandbox hides a start behind an episode, and a second stands in for a template that dies.
_SPARES = 2

Frame: TypeAlias = tuple[dict[str, Any], bytes]


def _die(why: object) -> NoReturn:
    """End the worker, so that Ray reports this as it does any other death."""
    print(f"bvisor: {why}", file=sys.stderr, flush=True)
    os._exit(1)


class _SharedConnection(_connection.Connection):
    def __init__(self) -> None:
        # The protocol's credit bounds what waits here.
        self.for_driver: queue.SimpleQueue[Frame] = queue.SimpleQueue()
        self.needed = False
        super().__init__()

    def forward(self, frames: bytes) -> None:
        self._outbox.put(frames)

    def _route(self, header: dict[str, Any], payload: bytes) -> None:
        if (header.get("id") or header.get("ended") or header.get("stream", 0) // STREAM_SLOTS) >= DRIVER_IDS:
            self.for_driver.put((header, payload))
        else:
            super()._route(header, payload)

    def _lose(self, why: str) -> list[Request]:
        if self.needed:
            _die(why)  # Before any episode can take this for a result.
        return super()._lose(why)

    def disown(self) -> None:
        self.needed = False
        super().disown()


class Worker:
    """A Ray actor, whose methods run on threads."""

    def start(self, config: SandboxConfig, archive: bytes | None) -> int:
        """Return the id of the pool that every sandbox here comes from."""
        self._connection = _SharedConnection()
        _connection.use(self._connection)
        self._pool = Pool(config, size=_SPARES, archive=archive)
        self._connection.needed = True
        return self._pool._handle.id

    def send(self, frames: bytes) -> None:
        self._connection.forward(frames)

    def receive(self) -> list[Frame]:
        waiting = self._connection.for_driver
        frames = [waiting.get()]
        return frames + [waiting.get() for _ in range(waiting.qsize())]

    def run(self, episode: Callable[[Any, Any], object], task: object) -> object:
        try:
            sb = self._pool.get()
        except SandboxClosedError as error:
            if self._connection.needed:
                _die(error)  # Without its template, this worker would fail every task.
            raise
        with sb:
            if not inspect.iscoroutinefunction(episode):
                return episode(sb, task)
            twin = AsyncSandbox()
            twin._started = sb._handle
            return asyncio.run(episode(twin, task))

    def stop(self) -> None:
        """Close every sandbox, and return when their files have gone."""
        self._connection.needed = False
        self._connection.stop()
