"""Shells and Python interpreters that keep their state between calls."""

from __future__ import annotations

import binascii
import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

from . import _arguments as check
from ._arguments import Path
from ._errors import SandboxClosedError
from ._handle import Handle, Held, call
from ._operations import SandboxBase
from ._records import CodeError, CodeResult, Result, load, load_result
from ._steps import Steps, awaitable, block, blocking, suspend

Self = TypeVar("Self")


class Started(Held):
    actor_id = ""


def _start(sandbox: Handle, op: str, env: object, dir: object, user: object, **program: object) -> Steps[Started]:
    held = Started(sandbox)
    paths = {name: check.text(name, value) for name, value in (program | {"dir": dir}).items() if value is not None}
    header = held.header(op, env=check.environment(env), user=check.user(user), **paths)
    try:
        held.actor_id = (yield from call(sandbox.connection, header))["actor"]
    except BaseException:
        held.release()
        raise
    return held


def session(
    self: SandboxBase,
    *,
    shell: Path | None = None,
    env: Mapping[str, str] | None = None,
    dir: Path | None = None,
    user: str | int | None = None,
) -> Steps[Started]:
    """Start a shell that keeps its directory, variables, functions and jobs. `shell` is bash or a POSIX shell."""
    return (yield from _start(self._handle, "session", env, dir, user, shell=shell))


def interpreter(
    self: SandboxBase,
    *,
    python: Path | None = None,
    env: Mapping[str, str] | None = None,
    dir: Path | None = None,
    user: str | int | None = None,
) -> Steps[Started]:
    """Start a Python interpreter that keeps its variables and modules. `python` may be a venv's."""
    return (yield from _start(self._handle, "interpreter", env, dir, user, python=python))


def _run(sandbox: Handle, header: dict[str, Any], timeout_ms: object, merge: object) -> Steps[tuple[Result, Any]]:
    header |= {"capture": True, "timeout_ms": check.timeout(timeout_ms)}
    out: list[bytes] = []
    err: list[bytes] = []
    merge = check.flag("merge_stderr", merge)
    wire = yield from call(sandbox.connection, header, None, out.append, err.append, merge=merge)
    return load_result(wire, b"".join(out), b"".join(err)), wire


def _code(code: object) -> str:
    if not isinstance(code, str):
        raise check.wrong_type("code", "a str", code)
    return check.text("code", code)


def _code_result(result: Result, wire: Any) -> CodeResult:
    return CodeResult(
        **vars(result),
        text=wire["text"] or None,
        error=load(CodeError, wire["error"]) if wire.get("error") else None,
        images=[binascii.a2b_base64(image) for image in wire["images"]],
        truncated=wire["truncated"],
    )


def run_code(
    self: SandboxBase, code: str, *, timeout_ms: float | None = None, merge_stderr: bool = False
) -> Steps[CodeResult]:
    """Run Python code in the sandbox's own interpreter. That starts at the first call, and again after it has ended."""
    header = self._handle.header("run_code", code=_code(code))
    return _code_result(*(yield from _run(self._handle, header, timeout_ms, merge_stderr)))


def restart_interpreter(self: SandboxBase) -> Steps[None]:
    """Give `run_code` a new interpreter. Kill the old one, and all that that started."""
    yield from self._handle.call("restart")


class Stateful:
    def __init__(self, held: Started) -> None:
        self._held = held

    @property
    def actor_id(self) -> str:
        """The id of its command's node in the sandbox's tree."""
        return self._held.actor_id

    def _restart(self) -> Steps[None]:
        """Kill it and all that it started, and start a new one with the same options."""
        self._held.actor_id = (yield from call(self._held.sandbox.connection, self._held.header("restart")))["actor"]

    def _close(self) -> Steps[None]:
        """Kill it and all that it started, for good. It may be called again."""
        with contextlib.suppress(SandboxClosedError):
            yield from call(self._held.sandbox.connection, self._held.header("release"))


class SessionBase(Stateful):
    def _run(
        self, script: str, *, timeout_ms: float | None = None, merge_stderr: bool = False, check: bool = False
    ) -> Steps[Result]:
        """Run a script with no input, and return what it did, as `Sandbox.bash` does.

        A timeout or an interruption ends the script and the processes that it started, and keeps the session.
        Once the shell has ended, as by `exit`, this raises SessionEndedError until `restart`.
        """
        result, _ = yield from _run(self._held.sandbox, self._header(script), timeout_ms, merge_stderr)
        return result.check() if check else result

    def _header(self, script: object) -> dict[str, Any]:
        return self._held.header("session_run", script=check.text("script", script))


class InterpreterBase(Stateful):
    def _run_code(self, code: str, *, timeout_ms: float | None = None, merge_stderr: bool = False) -> Steps[CodeResult]:
        """Run Python code with no input. An exception or a timeout is in the result, and keeps the variables.

        Once the interpreter has ended, this raises SessionEndedError until `restart`.
        """
        header = self._held.header("run_code", code=_code(code))
        return _code_result(*(yield from _run(self._held.sandbox, header, timeout_ms, merge_stderr)))


class Blocking(Stateful):
    restart = blocking(Stateful._restart)
    close = blocking(Stateful._close)

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        block(self._close())


class Awaiting(Stateful):
    restart = awaitable(Stateful._restart)
    close = awaitable(Stateful._close)

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await suspend(self._close())


class Session(SessionBase, Blocking):
    """A shell, from `Sandbox.session`. It runs one script at a time. Leaving its `with` block closes it."""

    run = blocking(SessionBase._run)


class AsyncSession(SessionBase, Awaiting):
    """Session, for asyncio."""

    run = awaitable(SessionBase._run)


class Interpreter(InterpreterBase, Blocking):
    """A Python interpreter, from `Sandbox.interpreter`. Leaving its `with` block closes it."""

    run_code = blocking(InterpreterBase._run_code)


class AsyncInterpreter(InterpreterBase, Awaiting):
    """Interpreter, for asyncio."""

    run_code = awaitable(InterpreterBase._run_code)
