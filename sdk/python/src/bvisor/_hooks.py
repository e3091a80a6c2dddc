"""Runs the caller's hooks, each on a thread of its own, so that one may be slow or use the sandbox."""

from __future__ import annotations

import json
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from ._records import ConnectRequest, ExecRequest, HTTPRequest, HTTPResponse, Syscall, load
from ._request import Send

if TYPE_CHECKING:
    import asyncio

MAX_RUNNING = 1024
_MAX_REASON = 1024
_QUESTIONS: dict[str, type[object]] = {
    "exec": ExecRequest,
    "connect": ConnectRequest,
    "request": HTTPRequest,
    "response": HTTPResponse,
    "trace": Syscall,
}


class Hooks:
    """The hooks of a sandbox and its forks. Coroutines run on `loop`."""

    def __init__(self, functions: dict[str, Callable[[Any], object]], loop: asyncio.AbstractEventLoop | None) -> None:
        self._functions, self._loop = functions, loop
        self._slots = threading.Semaphore(MAX_RUNNING)

    def ask(self, header: dict[str, Any], payload: bytes, send: Send) -> None:
        def answer(refusal: str) -> None:
            send({"answer": header["question"], "refuse": refusal[:_MAX_REASON]})

        def run() -> None:
            refusal = "the hook failed"
            try:
                refusal = self._decide(header["hook"], payload)
            except Exception as error:
                import logging

                logging.getLogger("bvisor").exception("the on_%s hook failed", header["hook"])
                refusal = f"the hook raised {error!r}"
            finally:
                self._slots.release()
                answer(refusal)

        if not self._slots.acquire(blocking=False):
            answer(f"{MAX_RUNNING} hooks are running already")
            return
        try:
            threading.Thread(target=run, name="bvisor-hook", daemon=True).start()
        except RuntimeError as error:
            self._slots.release()
            answer(f"the hook could not run: {error}")

    def _decide(self, hook: str, payload: bytes) -> str:
        verdict = self._functions[hook](load(_QUESTIONS[hook], json.loads(payload.decode(errors="replace"))))
        if isinstance(verdict, Awaitable):
            verdict = self._await(verdict)
        if verdict is None or verdict is True or hook in ("response", "trace"):
            return ""
        if verdict is False or isinstance(verdict, str):
            return verdict or f"refused by on_{hook}"
        raise TypeError(f"on_{hook} must return None, a bool or a reason, not {type(verdict).__name__}")

    def _await(self, verdict: Awaitable[object]) -> object:
        import asyncio

        async def outcome() -> object:
            return await verdict

        if self._loop is None:
            return asyncio.run(outcome())
        return asyncio.run_coroutine_threadsafe(outcome(), self._loop).result()
