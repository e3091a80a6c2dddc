"""Sandboxes on the nodes of a Ray cluster. It takes the `ray` extra.

with Fleet(config) as fleet:
    results = fleet.map(episode, tasks)
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import dataclasses
import functools
import io
import math
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

import ray

from . import _arguments as check
from . import _config, _mount
from . import _operations as ops
from ._adapter import with_auto_engine
from ._config import SandboxConfig
from ._errors import SandboxError, ServerError
from ._fleet_scheduler import Plan, Scheduler, Task
from ._fleet_worker import OWN_CALLS
from ._handle import Handle
from ._sandbox import AsyncSandbox, Sandbox
from ._steps import Steps, block, suspend

__all__ = ["AsyncFleet", "Fleet"]

T = TypeVar("T")
R = TypeVar("R")
Episode: TypeAlias = Callable[[AsyncSandbox, T], Awaitable[R]] | Callable[[Sandbox, T], R]

_MAX_SANDBOXES_PER_WORKER = 1024
_MAX_WORKERS = 1 << 20
_MAX_RETRIES = 100


class _FleetBase:
    def __init__(
        self,
        config: SandboxConfig | None = None,
        *,
        template: Sandbox | AsyncSandbox | check.Data | None = None,
        sandboxes_per_worker: int = 8,
        cpus_per_worker: float = 1,
        memory_per_worker_mb: float = 1024,
        max_workers: int | None = None,
        retries: int = 3,
        timeout_ms: float = 300_000,
        ray_options: Mapping[str, Any] | None = None,
    ) -> None:
        config = with_auto_engine(config)
        if config.export_on_expiry is not None:
            raise ValueError("a fleet cannot have export_on_expiry, since its workers would write the same files")
        size = check.integer("sandboxes_per_worker", sandboxes_per_worker, 1, _MAX_SANDBOXES_PER_WORKER)
        self._template = template
        self._running: Scheduler | None = None
        self._plan = Plan(
            config=_for_workers(config),
            archive=None,
            actor_options={
                "scheduling_strategy": "SPREAD",
                **(ray_options or {}),
                "num_cpus": check.amount("cpus_per_worker", cpus_per_worker),
                "memory": int(check.amount("memory_per_worker_mb", memory_per_worker_mb) * (1 << 20)),
                "max_concurrency": size + OWN_CALLS,
            },
            sandboxes_per_worker=size,
            max_workers=math.inf if max_workers is None else check.integer("max_workers", max_workers, 1, _MAX_WORKERS),
            retries=check.integer("retries", retries, 0, _MAX_RETRIES),
            timeout=check.timeout(timeout_ms) / 1000 or math.inf,
        )
        for name in ray_options or ():
            if name in ("num_cpus", "memory", "max_concurrency", "lifetime", "name", "max_restarts"):
                raise ValueError(f"ray_options cannot have {name!r}, which the fleet decides")
        self._prepared()

    def _prepared(self) -> None:
        raise NotImplementedError

    @property
    def _scheduler(self) -> Scheduler:
        if self._running is None:
            raise SandboxError("the fleet has not started: use `async with AsyncFleet()` or `await AsyncFleet()`")
        return self._running

    def _start(self) -> None:
        """Wait for the first worker, so that a bad setting fails now."""
        archive, self._template = _archive(self._template), None
        if not ray.is_initialized():
            ray.init()
        plan = dataclasses.replace(self._plan, archive=None if archive is None else ray.put(archive))
        self._running = scheduler = Scheduler(plan)
        try:
            self._result(scheduler.started, plan.timeout)
        except BaseException:
            scheduler.close()
            raise

    def _result(self, future: Future[T], seconds: float) -> T:
        try:
            concurrent.futures.wait([future], _finite(seconds))
        finally:
            timed_out = future.cancel()
        if timed_out:
            raise self._scheduler.no_room(seconds)
        return future.result()

    def _seconds(self, timeout_ms: float | None) -> float:
        return check.timeout(timeout_ms) / 1000 or self._plan.timeout

    def _submit(self, episode: object, tasks: Iterable[object]) -> list[Future[Any]]:
        if not callable(episode):
            raise check.wrong_type("episode", "a function", episode)
        scheduler, tasks = self._scheduler, list(tasks)
        scheduler.check_open()
        stored = ray.put(episode)
        return [scheduler.submit(Task(stored, task)) for task in tasks]

    def __reduce__(self) -> str:
        raise TypeError("a fleet cannot be pickled or copied")


def _for_workers(config: SandboxConfig) -> SandboxConfig:
    """Make paths absolute, since each worker has a working directory of its own."""
    wire = _config.encode(config)
    return dataclasses.replace(
        config,
        dir=wire["dir"] or None,
        root=wire["root"] or None,
        store_dir=wire["store_dir"] or None,
        mounts=_mount.from_here(config.mounts),
        hide=(*config.hide, "~/.ray"),  # Ray's token would let a guest out, through Ray.
    )


def _finite(seconds: float) -> float | None:
    return seconds if seconds < 1e9 else None


def _archive(template: object) -> bytes | None:
    if template is None:
        return None
    archive = io.BytesIO()
    if isinstance(template, ops.SandboxBase):
        block(ops.export(template, archive))
    else:
        source = check.source("template", template)
        while part := source(1 << 20):
            archive.write(part)
    return archive.getvalue()


def _create(handle: Handle, pool: int) -> Steps[Handle]:
    return handle.create(handle.header("pool_get", pool=pool))


class Fleet(_FleetBase):
    """Sandboxes of one config on the current Ray cluster, or else on a local one. Threads may share a fleet.

    `template` is a prepared sandbox, or what its `export` wrote; every sandbox starts with its files.
    A worker is a Ray actor that holds `sandboxes_per_worker` sandboxes, and reserves `cpus_per_worker` and
    `memory_per_worker_mb`. Workers are added, up to `max_workers`, while any caller waits for room, which it
    does for `timeout_ms`. A task whose worker dies is run again, up to `retries` times.
    `ray_options` are further options of the actors, such as `resources` or `runtime_env`.
    """

    def _prepared(self) -> None:
        self._start()

    def sandbox(self, *, timeout_ms: float | None = None) -> Sandbox:
        """Return a new sandbox on some node. If there is no room for `timeout_ms`, raise TimeoutError."""
        sb = object.__new__(Sandbox)
        sb._started = self._new_sandbox(self._seconds(timeout_ms), self._plan.retries)
        return sb

    def _new_sandbox(self, seconds: float, retries: int) -> Handle:
        room = self._result(self._scheduler.reserve(), seconds)
        try:
            return block(_create(*room))
        except ServerError:
            if not retries:
                raise
        return self._new_sandbox(seconds, retries - 1)

    def submit(self, episode: Episode[T, R], task: T) -> Future[R]:
        """Have `episode(sb, task)` run beside a new sandbox, which is closed afterwards. It may be a coroutine."""
        return self._submit(episode, [task])[0]

    def map(self, episode: Episode[T, R], tasks: Iterable[T], *, return_exceptions: bool = False) -> list[R]:
        """Submit each task, and return the results in the same order.

        The first failure is raised, and cancels the tasks that have not begun. With `return_exceptions`,
        each failure takes its result's place instead.
        """
        futures = self._submit(episode, tasks)
        try:
            if not return_exceptions:
                for future in concurrent.futures.as_completed(futures):
                    future.result()
            results: list[Any] = [future.exception() or future.result() for future in futures]
            return results
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Close every sandbox, and give the workers' resources back to Ray. It may be called again."""
        self._scheduler.close()

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _RemoteAsyncSandbox(AsyncSandbox):
    def __init__(self, start: Callable[[], Awaitable[Handle]]) -> None:
        super().__init__()
        self._start = start

    async def __aenter__(self) -> AsyncSandbox:
        async with self._starting:
            self._started = self._started or await self._start()
        return self


class AsyncFleet(_FleetBase):
    """Fleet, for asyncio. It starts at `async with` or `await`."""

    def _prepared(self) -> None:
        self._starting = asyncio.Lock()

    def sandbox(self, *, timeout_ms: float | None = None) -> AsyncSandbox:
        """Return a sandbox that starts on some node at `async with` or `await`."""
        return _RemoteAsyncSandbox(functools.partial(self._new_sandbox, self._seconds(timeout_ms), self._plan.retries))

    async def _new_sandbox(self, seconds: float, retries: int) -> Handle:
        try:
            room = await asyncio.wait_for(asyncio.wrap_future(self._scheduler.reserve()), _finite(seconds))
        except asyncio.TimeoutError:
            raise self._scheduler.no_room(seconds) from None
        try:
            return await suspend(_create(*room))
        except ServerError:
            if not retries:
                raise
        return await self._new_sandbox(seconds, retries - 1)

    def submit(self, episode: Episode[T, R], task: T) -> asyncio.Future[R]:
        """As Fleet's."""
        return asyncio.wrap_future(self._submit(episode, [task])[0])

    async def map(self, episode: Episode[T, R], tasks: Iterable[T], *, return_exceptions: bool = False) -> list[R]:
        """As Fleet's."""
        futures = [asyncio.wrap_future(future) for future in self._submit(episode, tasks)]
        try:
            results: list[Any] = await asyncio.gather(*futures, return_exceptions=return_exceptions)
            return results
        finally:
            for future in futures:
                future.cancel()

    async def close(self) -> None:
        """As Fleet's."""
        if self._running:
            await asyncio.to_thread(self._running.close)

    def __await__(self) -> Generator[Any, None, AsyncFleet]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncFleet:
        async with self._starting:
            if self._running is None:
                if not ray.is_initialized():
                    ray.init()  # Its handlers of signals need the main thread.
                starting = asyncio.ensure_future(asyncio.to_thread(self._start))
                try:
                    await asyncio.shield(starting)
                except asyncio.CancelledError:
                    starting.add_done_callback(lambda done: None if done.exception() else self._scheduler.close())
                    raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
