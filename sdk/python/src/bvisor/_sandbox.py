"""The two faces of a sandbox."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from . import _operations as ops
from . import _sessions as sessions
from ._arguments import Data
from ._config import SandboxConfig
from ._overrides import ForkOptions
from ._pool_handle import fork_pool, pool_options
from ._process import AsyncProcess, Process
from ._steps import awaitable, block, blocking, suspend, then
from ._streams import AsyncConnection, Connection

if TYPE_CHECKING:
    from ._pool import AsyncPool, Pool

doctor = blocking(ops.doctor)
metrics = blocking(ops.metrics)


class Sandbox(ops.SandboxBase):
    """A private view of the machine, whose files and background processes last until it is closed.

    `archive` is what `export` wrote, to start from. Any number of threads may use a sandbox at once.
    """

    def __init__(self, config: SandboxConfig | None = None, *, archive: Data | None = None) -> None:
        self._started = block(ops.start(ops.checked(config), archive, None))

    close = blocking(ops.close)
    reset = blocking(ops.reset)
    kill_all = blocking(ops.kill_all)
    wait = blocking(ops.wait)
    bash = blocking(ops.bash)
    run = blocking(ops.run)
    spawn = blocking(then(ops.spawn, Process))
    session = blocking(then(sessions.session, sessions.Session))
    interpreter = blocking(then(sessions.interpreter, sessions.Interpreter))
    run_code = blocking(sessions.run_code)
    restart_interpreter = blocking(sessions.restart_interpreter)
    read_file = blocking(ops.read_file)
    download = blocking(ops.download)
    write_file = blocking(ops.write_file)
    stat = blocking(ops.stat)
    list_dir = blocking(ops.list_dir)
    mkdir = blocking(ops.mkdir)
    remove = blocking(ops.remove)
    rename = blocking(ops.rename)
    changes = blocking(ops.changes)
    diff = blocking(ops.diff)
    summary = blocking(ops.summary)
    export = blocking(ops.export)
    apply = blocking(ops.apply)
    set_network = blocking(ops.set_network)
    set_secrets = blocking(ops.set_secrets)
    dial = blocking(then(ops.dial, Connection))
    publish = blocking(ops.publish)
    wait_for_port = blocking(ops.wait_for_port)
    tree = blocking(ops.tree)
    kill_actor = blocking(ops.kill_actor)
    panic_actor = blocking(ops.panic_actor)
    chaos_log = blocking(ops.chaos_log)
    events = blocking(ops.events)

    def fork(self, options: ForkOptions | None = None) -> Sandbox:
        """Return an independent sandbox with the same files, no processes, and the same settings but for `options`."""
        child = object.__new__(Sandbox)
        child._started = block(ops.fork(self, options))
        return child

    def pool(self, *, size: int, max_idle_ms: float | None = None) -> Pool:
        """Return a full pool of forks of the sandbox as it is now. The sandbox may then be changed or closed."""
        from ._pool import Pool

        pool = object.__new__(Pool)
        pool._started = block(fork_pool(self._handle, pool_options(size, max_idle_ms)))
        return pool

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSandbox(ops.SandboxBase):
    """Sandbox, for asyncio. It starts at `async with` or `await`."""

    def __init__(self, config: SandboxConfig | None = None, *, archive: Data | None = None) -> None:
        import asyncio

        self._config, self._archive = ops.checked(config), archive
        self._starting = asyncio.Lock()

    close = awaitable(ops.close)
    reset = awaitable(ops.reset)
    kill_all = awaitable(ops.kill_all)
    wait = awaitable(ops.wait)
    bash = awaitable(ops.bash)
    run = awaitable(ops.run)
    spawn = awaitable(then(ops.spawn, AsyncProcess))
    session = awaitable(then(sessions.session, sessions.AsyncSession))
    interpreter = awaitable(then(sessions.interpreter, sessions.AsyncInterpreter))
    run_code = awaitable(sessions.run_code)
    restart_interpreter = awaitable(sessions.restart_interpreter)
    read_file = awaitable(ops.read_file)
    download = awaitable(ops.download)
    write_file = awaitable(ops.write_file)
    stat = awaitable(ops.stat)
    list_dir = awaitable(ops.list_dir)
    mkdir = awaitable(ops.mkdir)
    remove = awaitable(ops.remove)
    rename = awaitable(ops.rename)
    changes = awaitable(ops.changes)
    diff = awaitable(ops.diff)
    summary = awaitable(ops.summary)
    export = awaitable(ops.export)
    apply = awaitable(ops.apply)
    set_network = awaitable(ops.set_network)
    set_secrets = awaitable(ops.set_secrets)
    dial = awaitable(then(ops.dial, AsyncConnection))
    publish = awaitable(ops.publish)
    wait_for_port = awaitable(ops.wait_for_port)
    tree = awaitable(ops.tree)
    kill_actor = awaitable(ops.kill_actor)
    panic_actor = awaitable(ops.panic_actor)
    chaos_log = awaitable(ops.chaos_log)
    events = awaitable(ops.events)

    async def fork(self, options: ForkOptions | None = None) -> AsyncSandbox:
        """Return an independent sandbox with the same files, no processes, and the same settings but for `options`."""
        child = AsyncSandbox(self._config)
        child._started = await suspend(ops.fork(self, options))
        return child

    async def pool(self, *, size: int, max_idle_ms: float | None = None) -> AsyncPool:
        """Return a full pool of forks of the sandbox as it is now. The sandbox may then be changed or closed."""
        from ._pool import AsyncPool

        pool = AsyncPool(self._config, size=size, max_idle_ms=max_idle_ms)
        pool._started = await suspend(fork_pool(self._handle, pool._options))
        return pool

    def __await__(self) -> Generator[Any, None, AsyncSandbox]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncSandbox:
        import asyncio

        async with self._starting:
            if self._started is None:
                self._started = await suspend(ops.start(self._config, self._archive, asyncio.get_running_loop()))
                self._archive = None
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
