"""Gives a fleet's callers room on its workers, and asks Ray for more workers while any caller waits.

One thread owns all the state here. Other threads, and Ray's callbacks, only post to it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import exceptions

from ._config import SandboxConfig
from ._errors import SandboxClosedError, ServerError
from ._fleet_tunnel import Tunnel, describe_loss
from ._fleet_worker import Worker
from ._handle import Handle

CLOSED = "the fleet is closed"
# How many workers may be on order from Ray. An autoscaler sees this much demand at a time.
_MAX_ORDERED = 32
_TICK_SECONDS = 0.25
# After a failed start, the next order waits this long. An order that nobody needs is kept for the second time.
_PAUSE_SECONDS, _KEEP_ORDER_SECONDS = 1, 10
_STOP_SECONDS = 15

_log = logging.getLogger("bvisor")


@dataclass(frozen=True)
class Plan:
    config: SandboxConfig
    archive: Any  # in Ray's object store, or None
    actor_options: dict[str, Any]
    sandboxes_per_worker: int
    max_workers: float
    retries: int
    timeout: float  # in seconds


@dataclass(eq=False)
class Task:
    episode: Any  # in Ray's object store
    argument: object
    future: Future[Any] = field(default_factory=Future)
    losses: int = 0


@dataclass(eq=False)
class Member:
    """A worker that has started."""

    actor: Any
    pool: int
    tunnel: Tunnel
    tasks: set[Task] = field(default_factory=set)

    def load(self) -> int:
        return len(self.tasks) + len(self.tunnel.on_end)  # The latter has each of the driver's sandboxes, forks too.


def _settle(future: Future[Any], result: object = None, error: BaseException | None = None) -> None:
    with contextlib.suppress(InvalidStateError):  # Its caller has cancelled it.
        future.set_result(result) if error is None else future.set_exception(error)


def _cause(error: BaseException) -> BaseException:
    """Return an exception as the worker raised it. Its cause is Ray's, which has the traceback there."""
    if not isinstance(error, exceptions.RayTaskError) or not isinstance(error.cause, Exception):
        return error
    error.cause.__cause__ = Exception(f"on the worker:\n{error}")
    return error.cause


def _is_loss(error: BaseException) -> bool:
    lost = (exceptions.RayActorError, exceptions.ObjectLostError, exceptions.OutOfMemoryError)
    return isinstance(error, lost) and not isinstance(error, exceptions.RayTaskError)


class Scheduler:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # The outcome of the first worker's start.
        self.started: Future[None] = Future()
        self._closing = False
        self._posting = threading.Lock()
        self._inbox: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._actor_class: Any = ray.remote(Worker).options(**plan.actor_options)
        self._ordered: list[Any] = []
        self._members: list[Member] = []
        # Workers that could not start keep their resources, or Ray would put the next ones in the same place.
        self._unfit: list[Any] = []
        self._last_failure = ""
        self._callers: collections.deque[Future[tuple[Handle, int]]] = collections.deque()
        self._new: collections.deque[Task] = collections.deque()
        self._again: collections.deque[Task] = collections.deque()
        self._progressed = self._wanted = self._may_order = time.monotonic()
        self._order()  # Here, so that bad options fail in the caller's thread.
        self._thread = threading.Thread(target=self._serve, name="bvisor-fleet", daemon=True)
        self._thread.start()

    def reserve(self) -> Future[tuple[Handle, int]]:
        """Ask for room. The result is a sandbox that has yet to be created, and the pool to take it from."""
        future: Future[tuple[Handle, int]] = Future()
        self._post(lambda: self._callers.append(future))
        return future

    def submit(self, task: Task) -> Future[Any]:
        self._post(lambda: self._new.append(task))
        return task.future

    def close(self) -> None:
        with self._posting:
            self._closing = True
        self._wake()
        if threading.current_thread() is not self._thread:  # A future's callback runs there.
            self._thread.join()

    def check_open(self) -> None:
        if self._closing:
            raise SandboxClosedError(CLOSED)

    def no_room(self, seconds: float) -> TimeoutError:
        options = self.plan.actor_options
        return TimeoutError(
            f"the fleet had no room for {seconds:g} s. It has {len(self._members)} workers, and each new one "
            f"needs {options['num_cpus']:g} CPUs and {options['memory'] >> 20} MiB from Ray{self._last_failure}"
        )

    def _post(self, action: Callable[[], object]) -> None:
        with self._posting:
            self.check_open()
            self._inbox.put(action)

    def _wake(self) -> None:
        self._inbox.put(lambda: None)

    def _when_done(self, reference: Any, action: Callable[[Future[Any]], object]) -> None:
        reference.future().add_done_callback(lambda done: self._inbox.put(functools.partial(action, done)))

    def _serve(self) -> None:
        why = CLOSED
        try:
            while not self._closing:
                with contextlib.suppress(queue.Empty):
                    self._inbox.get(timeout=_TICK_SECONDS)()
                if not ray.is_initialized():  # Any call would start it again.
                    raise RuntimeError("it has been shut down")
                self._read_inbox()
                self._bury()
                self._place()
                self._expire()
                self._resize()
        except Exception as error:
            why = f"{CLOSED}, after an error from Ray: {error}"
        self._shut_down(why)

    def _read_inbox(self) -> None:
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _order(self) -> None:
        actor = self._actor_class.remote()
        self._ordered.append(actor)
        self._when_done(actor.start.remote(self.plan.config, self.plan.archive), functools.partial(self._join, actor))

    def _join(self, actor: Any, start: Future[int]) -> None:
        if not any(actor is each for each in self._ordered):
            return  # The order was withdrawn.
        self._ordered = [each for each in self._ordered if each is not actor]
        if (error := start.exception()) is None:
            self._members.append(Member(actor, start.result(), Tunnel(actor, self._wake)))
            return _settle(self.started)
        if not self.started.done():
            _settle(self.started, error=_cause(error))
        elif time.monotonic() >= self._may_order:  # A node's death fails many orders at once.
            _log.warning("a worker of the fleet could not start: %s", _cause(error))
        self._last_failure = f". The last one that failed to start said: {_cause(error)}"
        self._may_order = time.monotonic() + _PAUSE_SECONDS
        if not _is_loss(error):
            self._unfit.append(actor)

    def _bury(self) -> None:
        for member in [each for each in self._members if each.tunnel.lost is not None]:
            self._members.remove(member)
            ray.kill(member.actor)  # It may only be out of reach.
            for task in member.tasks:
                self._retry(task, str(member.tunnel.lost))
            member.tasks.clear()

    def _retry(self, task: Task, why: str) -> None:
        task.losses += 1
        if task.losses > self.plan.retries:
            _settle(task.future, error=ServerError(f"{why} (attempt {task.losses} of {task.losses})"))
        else:
            self._again.append(task)

    def _place(self) -> None:
        while self._callers and (member := self._roomiest(self._members)):
            config = self.plan.config
            # A handle that nobody takes is collected, which frees its room.
            handle = Handle(member.tunnel, None, config.max_output, config.keep_output == "end")
            _settle(self._callers.popleft(), (handle, member.pool))
        # A task may itself be what kills workers. Keeping retries apart lets it take no other task down twice.
        while self._again and (
            member := self._roomiest([m for m in self._members if not any(task.losses for task in m.tasks)])
        ):
            self._run(self._again.popleft(), member)
        while self._new and (member := self._roomiest(self._members)):
            if (task := self._new.popleft()).future.set_running_or_notify_cancel():
                self._run(task, member)

    def _roomiest(self, members: list[Member]) -> Member | None:
        member = min((each for each in members if each.tunnel.lost is None), key=Member.load, default=None)
        return member if member and member.load() < self.plan.sandboxes_per_worker else None

    def _run(self, task: Task, member: Member) -> None:
        try:
            call = member.actor.run.remote(task.episode, task.argument)
        except Exception as error:  # The argument cannot be pickled.
            return _settle(task.future, error=error)
        member.tasks.add(task)
        self._when_done(call, functools.partial(self._finish, task, member))

    def _finish(self, task: Task, member: Member, call: Future[Any]) -> None:
        if task not in member.tasks:
            return  # Its worker has been given up, and the task is another's now.
        error = call.exception()
        if error is not None and _is_loss(error):
            return member.tunnel.cut(describe_loss(error))
        member.tasks.remove(task)
        _settle(task.future, call.result()) if error is None else _settle(task.future, error=_cause(error))

    def _expire(self) -> None:
        """Fail the waiting tasks if none has run for the timeout. Behind running ones, they wait without limit."""
        now = time.monotonic()
        if not (self._new or self._again) or any(member.tasks for member in self._members):
            self._progressed = now
        elif now - self._progressed > self.plan.timeout:
            self._fail_waiting(lambda: self.no_room(self.plan.timeout))

    def _fail_waiting(self, error: Callable[[], Exception]) -> None:
        for waiting in (self._again, self._new):
            while waiting:
                _settle(waiting.popleft().future, error=error())

    def _resize(self) -> None:
        now, plan = time.monotonic(), self.plan
        self._callers = collections.deque(each for each in self._callers if not each.cancelled())
        waiting = len(self._callers) + len(self._again) + len(self._new)
        if waiting or not self.started.done():
            self._wanted = now
        elif now - self._wanted > _KEEP_ORDER_SECONDS:
            while self._ordered:
                ray.kill(self._ordered.pop())
        allowed = plan.max_workers - len(self._members) - len(self._unfit)
        needed = min(math.ceil(waiting / plan.sandboxes_per_worker), allowed, _MAX_ORDERED)
        while len(self._ordered) < needed and now >= self._may_order:
            self._order()

    def _shut_down(self, why: str) -> None:
        with self._posting:
            self._closing = True
        with contextlib.suppress(Exception):  # Ray may have gone.
            self._read_inbox()
        self._fail_waiting(lambda: SandboxClosedError(why))
        running = [task.future for member in self._members for task in member.tasks]
        unfinished: list[Future[Any]] = [self.started, *self._callers, *running]
        for future in unfinished:
            _settle(future, error=SandboxClosedError(why))
        for member in self._members:
            member.tunnel.cut(why)
        if not ray.is_initialized():
            return  # The workers have gone with it.
        if stops := [member.actor.stop.remote() for member in self._members]:
            ray.wait(stops, num_returns=len(stops), timeout=_STOP_SECONDS)
        for actor in (*self._ordered, *self._unfit, *(member.actor for member in self._members)):
            ray.kill(actor)
