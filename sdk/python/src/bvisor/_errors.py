"""The exceptions, and how the server's failures map to them."""

from __future__ import annotations

import errno
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._records import Result

_STDERR_SHOWN = 500


class SandboxError(Exception):
    """A request that was refused, or a sandbox that could not start. The base of the other errors."""


class SandboxClosedError(SandboxError):
    """The sandbox has ended."""


class ServerError(SandboxClosedError):
    """The server process is out of reach, and its sandboxes with it. The next sandbox starts a new one."""


class EngineError(SandboxError):
    """The kernel engine was asked for, and cannot run here or with these settings."""


class SessionEndedError(SandboxError):
    """A session's shell, or an interpreter, has exited or has been killed or closed."""


class ConflictError(SandboxError):
    """`apply` found that the host has changed at `paths` too, and wrote nothing."""

    def __init__(self, message: str, paths: list[str]) -> None:
        super().__init__(message, paths)
        self.paths = paths

    def __str__(self) -> str:
        return str(self.args[0])


class CommandError(SandboxError):
    """A command that was run with `check=True` did not exit with 0."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        text = f"the command ended with status {result.exit_code} ({result.reason})"
        if result.limit:
            text += f", having reached the {result.limit} limit"
        if result.stderr:
            text += f": {result.stderr[-_STDERR_SHOWN:].decode(errors='replace').strip()!r}"
        return text


class ProgramNotFoundError(FileNotFoundError):
    """A command's program, or its interpreter, does not exist."""


class DirectoryNotFoundError(FileNotFoundError):
    """A command's working directory does not exist."""


_NOT_FOUND: dict[object, type[OSError]] = {"exec": ProgramNotFoundError, "chdir": DirectoryNotFoundError}


def from_failure(failure: dict[str, Any]) -> Exception:
    code, message = failure.get("code"), failure.get("message", "")
    if code in ("os", "start"):
        # OSError's constructor picks the subclass for the number.
        number, path = failure.get("errno", 0), failure.get("path")
        kind = _NOT_FOUND.get(failure.get("syscall"), OSError) if number == errno.ENOENT else OSError
        return kind(number, os.strerror(number), path) if path else OSError(number, message)
    if code == "session_ended":
        return SessionEndedError(message)
    if code == "engine":
        return EngineError(message)
    if code == "conflict":
        return ConflictError(message, failure.get("paths", []))
    return SandboxClosedError(message) if code == "closed" else SandboxError(message)
