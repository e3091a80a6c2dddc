"""The driver's connection to a worker's server, whose frames travel in Ray's calls."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import ray

from ._connection import PROTOCOL, Connection
from ._fleet_worker import DRIVER_IDS, Frame
from ._request import Request


class Tunnel(Connection):
    """One `receive` is always open, so a worker's death shows as soon as Ray knows of it.

    `changed` is called when a sandbox has ended, or the worker has.
    """

    def __init__(self, actor: Any, changed: Callable[[], object]) -> None:
        self._actor, self._changed = actor, changed
        self._cause: str | None = None
        super().__init__()

    def _open(self) -> None:
        self.ids = itertools.count(DRIVER_IDS)

    def cut(self, why: str) -> None:
        """Fail every call, now and later."""
        self._cause = self._cause or why
        for request in self._lose(why):
            request.notify()
        self._outbox.put(None)
        self._changed()

    def _lose(self, why: str) -> list[Request]:
        return super()._lose(self._cause or why)

    def _write(self) -> None:
        # Ray may reorder the calls to an actor that has threads, so only one is under way at a time.
        while True:
            frames = [self._outbox.get()]
            frames += [self._outbox.get() for _ in range(self._outbox.qsize())]
            if None in frames or not ray.is_initialized():  # A call would start Ray again.
                return
            try:
                ray.get(self._actor.send.remote(b"".join(filter(None, frames))))
            except Exception as error:
                return self.cut(describe_loss(error))

    def _frames(self) -> Iterator[Frame]:
        yield {"protocol": PROTOCOL}, b""  # The worker has checked its server's.
        try:
            while self.lost is None and ray.is_initialized():
                yield from ray.get(self._actor.receive.remote())
        except Exception as error:
            self.cut(describe_loss(error))

    def _route(self, header: dict[str, Any], payload: bytes) -> None:
        super()._route(header, payload)
        if "ended" in header:
            self._changed()

    def _hang_up(self) -> None:
        self._changed()


def describe_loss(error: BaseException) -> str:
    return f"the fleet has lost the sandbox's worker, or its node. Ray says: {' '.join(str(error).split())}"
