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
from typing import Any, ParamSpec, TypeAlias, TypeVar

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


def block(steps: Steps[T], timeout_ms: float = 0) -> T:
    deadline = time.monotonic() + timeout_ms / 1000
    bell: queue.SimpleQueue[None] = queue.SimpleQueue()
    wake = functools.partial(bell.put, None)
    try:
        while True:
            watched, ready = next(steps)
            try:
                watched.waiters[wake] = ready
                if not ready():
                    bell.get(timeout=max(0, deadline - time.monotonic()) if timeout_ms else None)
            except queue.Empty:
                raise TimeoutError(f"still waiting after {timeout_ms} ms") from None
            finally:
                watched.waiters.pop(wake, None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        steps.close()


async def suspend(steps: Steps[T]) -> T:
    import asyncio  # Slow to import, and of no use to most programs.

    loop, bell = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(bell.set)

    try:
        while True:
            watched, ready = next(steps)
            try:
                bell.clear()
                watched.waiters[wake] = ready
                await (asyncio.sleep(0) if ready() else bell.wait())
            finally:
                watched.waiters.pop(wake, None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    finally:
        steps.close()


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
