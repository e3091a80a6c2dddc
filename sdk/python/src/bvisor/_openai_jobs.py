"""Commands that outlast one call of the OpenAI Agents SDK's shell tool, which it calls PTY sessions."""

from __future__ import annotations

import codecs
import contextlib
import time

from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session import pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate

from ._process import AsyncProcess

# How much of a command's output is kept between two calls.
KEPT_BYTES = 1 << 20
_START_WAIT_SECONDS = 10


class _Job:
    def __init__(self, process: AsyncProcess, has_terminal: bool) -> None:
        self.process, self.has_terminal, self.offset = process, has_terminal, 0
        self.decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")


class Jobs:
    """At the SDK's limit on their number, the one that has been left alone longest is killed."""

    def __init__(self) -> None:
        self._jobs: dict[int, _Job] = {}

    async def add(
        self, process: AsyncProcess, has_terminal: bool, wait: float | None, max_tokens: int | None
    ) -> PtyExecUpdate:
        number = pty_types.allocate_pty_process_id(set(self._jobs))
        self._jobs[number] = _Job(process, has_terminal)
        if not has_terminal:
            process.stdin.close()
        if len(self._jobs) > pty_types.PTY_PROCESSES_MAX:
            await self._jobs.pop(next(iter(self._jobs))).process.kill()
        wait_ms = int((_START_WAIT_SECONDS if wait is None else wait) * 1000)
        return await self._report(number, pty_types.clamp_pty_yield_time_ms(wait_ms), max_tokens)

    async def write(self, number: int, text: str, wait: float | None, max_tokens: int | None) -> PtyExecUpdate:
        if number not in self._jobs:
            raise PtySessionNotFoundError(session_id=number)
        self._jobs[number] = job = self._jobs.pop(number)
        if text and not job.has_terminal:
            raise RuntimeError("stdin is not available for this process")  # The shell tool looks for these words.
        if text:
            with contextlib.suppress(BrokenPipeError):  # The report has the command's end.
                await job.process.stdin.write(text)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(yield_time_ms=int((wait or 0) * 1000), input_empty=not text)
        return await self._report(number, wait_ms, max_tokens)

    async def kill_all(self) -> None:
        while self._jobs:
            await self._jobs.popitem()[1].process.kill()

    async def _report(self, number: int, wait_ms: float, max_tokens: int | None) -> PtyExecUpdate:
        job, deadline = self._jobs[number], time.monotonic() + wait_ms / 1000
        # The output stays in the server's buffer until the wait is over, so a cancelled call loses none.
        ended, seen = False, job.offset
        while not ended and (left := deadline - time.monotonic()) > 0:
            recent = await job.process.recent_output(seen, timeout_ms=left * 1000)
            ended, seen = recent.ended, recent.next
        recent = await job.process.recent_output(job.offset)
        status = (await job.process.wait()).exit_code if recent.ended else None
        job.offset = recent.next
        text = job.decoder.decode(recent.data, final=recent.ended)
        if recent.dropped:
            text = f"[{recent.dropped} earlier bytes were dropped]\n{text}"
        if recent.ended:
            self._jobs.pop(number, None)
        text, tokens = pty_types.truncate_text_by_tokens(text, max_tokens)
        return PtyExecUpdate(None if recent.ended else number, text.encode(), status, tokens)
