"""One implementation of each operation serves both threads and asyncio.

An operation is a generator that yields whenever it has to wait. `block` drives it on a thread and
`suspend` in a task. If either is interrupted it closes the generator, which then tidies up.
"""

from __future__ import annotations

import contextlib
import functools
import queue
import time
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


class Watched:
    """State that the connection's reader changes. It has no lock for an interrupt to leave held."""

    def __init__(self) -> None:
        self.waiters: dict[Callable[[], object], Callable[[], object]] = {}

    def notify(self) -> None:
        for wake, ready in self.waiters.copy().items():
            if ready() and self.waiters.pop(wake, None):
                wake()


# What is yielded is the state to watch, and a test of it. A wake-up may be spurious.
Steps: TypeAlias = Generator[tuple[Watched, Callable[[], object]], None, T]


def until(watched: Watched, ready: Callable[[], object]) -> Steps[None]:
    while not ready():
        yield watched, ready


class _Run(Generic[T]):
    """An operation under way. While it waits, `wake` is called when it may be able to go on."""

    result: T

    def __init__(self, steps: Steps[T], wake: Callable[[], object]) -> None:
        self._steps, self._wake, self._watched = steps, wake, Watched()

    def advance(self) -> Callable[[], object] | None:
        """Run to the next wait and return its test, or to the end and set `result`."""
        self._watched.waiters.pop(self._wake, None)
        try:
            self._watched, ready = next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            return None
        self._watched.waiters[self._wake] = ready
        return ready

    def close(self) -> None:
        self._watched.waiters.pop(self._wake, None)
        self._steps.close()


def block(steps: Steps[T], timeout_ms: float = 0) -> T:
    deadline = time.monotonic() + timeout_ms / 1000
    bell: queue.SimpleQueue[None] = queue.SimpleQueue()
    with contextlib.closing(_Run(steps, functools.partial(bell.put, None))) as run:
        while ready := run.advance():
            try:
                if not ready():
                    bell.get(timeout=max(0, deadline - time.monotonic()) if timeout_ms else None)
            except queue.Empty:
                raise TimeoutError(f"still waiting after {timeout_ms} ms") from None
        return run.result


async def suspend(steps: Steps[T], timeout_ms: float = 0) -> T:
    import asyncio  # Slow to import, and of no use to most programs.

    if timeout_ms:
        try:
            return await asyncio.wait_for(suspend(steps), timeout_ms / 1000)
        except asyncio.TimeoutError:  # Before Python 3.11, that is no TimeoutError.
            raise TimeoutError(f"still waiting after {timeout_ms} ms") from None
    loop, bell = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(bell.set)

    with contextlib.closing(_Run(steps, wake)) as run:
        while ready := run.advance():
            bell.clear()
            await (asyncio.sleep(0) if ready() else bell.wait())
        return run.result


def then(operation: Callable[P, Steps[T]], wrap: Callable[[T], U]) -> Callable[P, Steps[U]]:
    @functools.wraps(operation)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Steps[U]:
        return wrap((yield from operation(*args, **kwargs)))

    return wrapped


def blocking(operation: Callable[P, Steps[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return block(operation(*args, **kwargs))

    return method


def awaitable(operation: Callable[P, Steps[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(*args: P.args, **kwargs: P.kwargs) -> T:
        return await suspend(operation(*args, **kwargs))

    return method
