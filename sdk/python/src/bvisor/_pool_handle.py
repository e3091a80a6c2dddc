"""A pool on the server, which lasts as long as anything refers to its handle."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from . import _arguments as check
from . import _config
from ._arguments import Data, Source
from ._connection import Connection, connect
from ._errors import SandboxClosedError
from ._handle import Handle, call, when_collected
from ._hooks import Hooks
from ._steps import Steps

if TYPE_CHECKING:
    import asyncio

_MAX_SIZE = 1024


def pool_options(size: object, max_idle_ms: object) -> dict[str, Any]:
    return {"size": check.integer("size", size, 1, _MAX_SIZE), "max_idle_ms": check.amount("max_idle_ms", max_idle_ms)}


def start_pool(
    config: _config.SandboxConfig, options: dict[str, Any], archive: Data | None, loop: asyncio.AbstractEventLoop | None
) -> Steps[PoolHandle]:
    wire, functions = _config.encode(config), _config.hooks(config)
    source = None if archive is None else check.source("archive", archive)
    hooks = Hooks(functions, loop) if functions else None
    pool = PoolHandle(connect(), hooks, config.max_output, config.keep_output == "end", alerts=True)
    if hooks:
        pool.connection.hooks[pool.id] = hooks
    return (yield from pool.create({"op": "new_pool", "config": wire, **options}, source))


def fork_pool(parent: Handle, options: dict[str, Any]) -> Steps[PoolHandle]:
    pool = PoolHandle(parent.connection, parent.hooks, parent.max_output, parent.keep_end, alerts=False)
    return (yield from pool.create(parent.header("fork_pool", **options)))


class PoolHandle:
    def __init__(
        self, connection: Connection, hooks: Hooks | None, max_output: int, keep_end: bool, *, alerts: bool
    ) -> None:
        self.connection, self._hooks, self._max_output, self._keep_end = connection, hooks, max_output, keep_end
        self._alerts = alerts  # Whether the config's warnings have yet to be issued.
        self.id = number = next(connection.ids)
        self._abandon = when_collected(
            self, lambda: connection.send({"id": next(connection.ids), "op": "pool_close", "pool": number})
        )

    def create(self, header: dict[str, Any], source: Source | None = None) -> Steps[PoolHandle]:
        try:
            yield from call(self.connection, header | {"pool": self.id}, source)
        except BaseException:
            self._abandon()
            raise
        return self

    def get(self) -> Steps[Handle]:
        handle = Handle(self.connection, self._hooks, self._max_output, self._keep_end)
        alerts, self._alerts = self._alerts, False
        return (yield from handle.create(handle.header("pool_get", pool=self.id), alerts=alerts))

    def ready(self) -> Steps[int]:
        try:
            return int((yield from call(self.connection, {"op": "pool_ready", "pool": self.id}))["ready"])
        except SandboxClosedError:
            return 0

    def close(self) -> Steps[None]:
        try:
            with contextlib.suppress(SandboxClosedError):
                yield from call(self.connection, {"op": "pool_close", "pool": self.id})
        finally:
            self._abandon()  # In case an interrupt came before the request had gone.
