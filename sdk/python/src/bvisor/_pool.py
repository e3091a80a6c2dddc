"""Pools of sandboxes that are ready to be handed out."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from ._arguments import Data
from ._config import SandboxConfig
from ._errors import SandboxError
from ._operations import checked
from ._pool_handle import PoolHandle, pool_options, start_pool
from ._sandbox import AsyncSandbox, Sandbox
from ._steps import Steps, awaitable, block, blocking, suspend


class PoolBase:
    _started: PoolHandle | None = None

    @property
    def _handle(self) -> PoolHandle:
        if self._started is None:
            raise SandboxError("the pool has not started: use `async with AsyncPool(...)` or `await AsyncPool(...)`")
        return self._started

    def _ready(self) -> Steps[int]:
        """Return how many sandboxes are waiting."""
        return (yield from self._handle.ready())

    def _close(self) -> Steps[None]:
        """Close the sandboxes that are waiting, but not those that `get` has returned. It may be called again."""
        if self._started:
            yield from self._started.close()

    def __reduce__(self) -> str:
        raise TypeError("a pool cannot be pickled or copied")


class Pool(PoolBase):
    """Keeps `size` unused sandboxes ready, and starts more in the background. `Sandbox.pool` makes one of forks.

    One that has waited for `max_idle_ms`, by default a minute, is replaced. Threads may share a pool.
    """

    def __init__(
        self,
        config: SandboxConfig | None = None,
        *,
        size: int,
        max_idle_ms: float | None = None,
        archive: Data | None = None,
    ) -> None:
        self._started = block(start_pool(checked(config), pool_options(size, max_idle_ms), archive, None))

    ready = blocking(PoolBase._ready)
    close = blocking(PoolBase._close)

    def get(self) -> Sandbox:
        """Return a sandbox that nobody else has had, whose lifetime starts now. If none is ready, start one."""
        sb = object.__new__(Sandbox)
        sb._started = block(self._handle.get())
        return sb

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncPool(PoolBase):
    """Pool, for asyncio. It fills at `async with` or `await`."""

    def __init__(
        self,
        config: SandboxConfig | None = None,
        *,
        size: int,
        max_idle_ms: float | None = None,
        archive: Data | None = None,
    ) -> None:
        import asyncio

        self._config, self._options, self._archive = checked(config), pool_options(size, max_idle_ms), archive
        self._starting = asyncio.Lock()

    ready = awaitable(PoolBase._ready)
    close = awaitable(PoolBase._close)

    async def get(self) -> AsyncSandbox:
        """Return a sandbox that nobody else has had, whose lifetime starts now. If none is ready, start one."""
        sb = AsyncSandbox(self._config)
        sb._started = await suspend(self._handle.get())
        return sb

    def __await__(self) -> Generator[Any, None, AsyncPool]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncPool:
        import asyncio

        async with self._starting:
            if self._started is None:
                loop = asyncio.get_running_loop()
                self._started = await suspend(start_pool(self._config, self._options, self._archive, loop))
                self._archive = None
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
