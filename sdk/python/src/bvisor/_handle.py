"""A sandbox on the server, which lasts as long as anything refers to its handle."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from ._arguments import Source
from ._connection import Connection
from ._errors import SandboxClosedError
from ._hooks import Hooks
from ._records import EngineChoice, load
from ._request import Request
from ._steps import Steps, until


def when_collected(owner: object, action: Callable[[], object]) -> Callable[[], object]:
    """Run action when owner is collected, or once if the result is called before that."""
    finalizer = weakref.finalize(owner, action)
    finalizer.atexit = False  # The server closes everything then.
    return finalizer


def call(
    connection: Connection,
    header: dict[str, Any],
    source: Source | None = None,
    output: Callable[[bytes], object] | None = None,
    stderr: Callable[[bytes], object] | None = None,
    *,
    merge: bool = False,
) -> Steps[Any]:
    """Make a request and return its result. If that is interrupted, the request is cancelled."""
    request = connection.prepare()
    try:
        connection.submit(request, header | _streams(request, bool(source), bool(output), bool(stderr), merge))
        return (yield from request.exchange(source, output, stderr))
    finally:
        request.cancel()


def _streams(request: Request, input: bool, output: bool, stderr: bool, merge: bool) -> dict[str, int]:
    return {
        "input": request.input.id if input else 0,
        "output": request.output.id if output else 0,
        "stderr": request.output.id if merge else request.stderr.id if stderr else 0,
    }


class Handle:
    def __init__(self, connection: Connection, hooks: Hooks | None, max_output: int, keep_end: bool) -> None:
        self.connection, self.hooks, self.max_output, self.keep_end = connection, hooks, max_output, keep_end
        self.id = number = next(connection.ids)
        self.ports: dict[int, int] = {}
        self.warnings: list[str] = []
        self.closed = False
        self.name = ""
        self.engine = EngineChoice()
        self._ended = threading.Event()
        connection.on_end[number] = self._ended.set

        def abandon() -> None:
            connection.on_end.pop(number, None)
            connection.send({"id": next(connection.ids), "op": "close", "sandbox": number})

        self._abandon = when_collected(self, abandon)

    @property
    def ended(self) -> bool:
        return self.closed or self._ended.is_set() or self.connection.lost is not None

    def create(self, header: dict[str, Any], source: Source | None = None, *, alerts: bool = False) -> Steps[Handle]:
        try:
            created = yield from call(self.connection, header | {"announce_end": True}, source)
            self.name = created.get("id", "")
            self.engine = load(EngineChoice, created.get("engine", {}))
            self.warnings = created.get("warnings", [])
            if alerts:
                for text in created.get("alerts") or []:
                    warnings.warn(f"bvisor: {text}", RuntimeWarning, stacklevel=1)  # A filter may make it raise.
        except BaseException:
            self._abandon()
            raise
        self.ports = {port["guest"]: port["port"] for port in created.get("ports") or ()}
        return self

    def call(self, op: str, **fields: object) -> Steps[Any]:
        return (yield from call(self.connection, self.header(op, **fields)))

    def header(self, op: str, **fields: object) -> dict[str, Any]:
        return {"op": op, "sandbox": self.id, **fields}

    def begin(
        self,
        header: dict[str, Any],
        *,
        input: bool = False,
        output: bool = True,
        stderr: bool = False,
        merge: bool = False,
    ) -> Steps[Request]:
        """Make a request whose streams the caller will use, and return once it has started."""
        request = self.connection.prepare()
        try:
            self.connection.submit(request, header | _streams(request, input, output, stderr, merge))
            yield from until(request, lambda: request.started or request.done)
            if not request.started:
                request.result()
        except BaseException:
            request.cancel()
            raise
        return request

    def close(self) -> Steps[None]:
        if self.closed:
            return
        try:
            yield from self.call("close")
        except SandboxClosedError:
            pass
        finally:
            self.closed = True
            self._abandon()  # In case an interrupt came before the request had gone.


class Held:
    """A session or a buffer of output, which the server keeps until it is released or its sandbox is closed."""

    def __init__(self, sandbox: Handle) -> None:
        connection = sandbox.connection
        self.sandbox, self.id = sandbox, next(connection.ids)
        header = self.header("release")
        # This waits for nothing, and does not refer to self, so a finalizer can call it.
        self.release: Callable[[], object] = lambda: connection.send(header | {"id": next(connection.ids)})

    def header(self, op: str, **fields: object) -> dict[str, Any]:
        return self.sandbox.header(op, handle=self.id, **fields)
