"""A backend for LangChain's deepagents. It takes the `deepagents` extra.

with BVisorBackend(config) as backend:
    create_deep_agent(model, backend=backend).invoke(...)
"""

from __future__ import annotations

import errno
import posixpath

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from . import _operations as ops
from ._adapter import with_auto_engine
from ._arguments import UNLIMITED
from ._config import SandboxConfig
from ._sandbox import Sandbox
from ._steps import Steps, block, suspend

__all__ = ["BVisorBackend"]

# As the timeout command's.
_TIMED_OUT_STATUS = 124
_FILE_ERRORS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ELOOP: "invalid_path",
}


def _absolute(path: str) -> str:
    if not posixpath.isabs(path):
        raise ValueError(f"{path!r} is not absolute")
    return path


def _file_error(error: OSError | ValueError) -> str:
    return _FILE_ERRORS.get(error.errno, str(error)) if isinstance(error, OSError) else "invalid_path"


class BVisorBackend(BaseSandbox):
    """Gives an agent a new sandbox of a config, or one that you have. Either is the attribute `sandbox`.

    `timeout` is the seconds that a command may take, unless the agent asks for others. 0 is no limit.
    """

    def __init__(self, sandbox: Sandbox | SandboxConfig | None = None, *, timeout: float = 120) -> None:
        self.sandbox = sandbox if isinstance(sandbox, Sandbox) else Sandbox(with_auto_engine(sandbox))
        # The agent cannot lift a limit that the config sets.
        self._limit_ms = sandbox.timeout_ms if isinstance(sandbox, SandboxConfig) else None
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self.sandbox.id

    def _execute(self, command: str, timeout: float | None) -> Steps[ExecuteResponse]:
        asked_ms = (self._timeout if timeout is None else timeout) * 1000
        timeout_ms = min((each for each in (asked_ms, self._limit_ms) if each), default=UNLIMITED)
        result = yield from ops.bash(self.sandbox, command, timeout_ms=timeout_ms, merge_stderr=True)
        output, status = result.stdout_text, result.exit_code
        if result.timed_out:
            output, status = f"{output}\nThe command timed out after {timeout_ms / 1000:g} s.", _TIMED_OUT_STATUS
        elif result.limit:
            output += f"\nThe command reached the sandbox's {result.limit} limit."
        return ExecuteResponse(output=output, exit_code=status, truncated=result.stdout_truncated)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block(self._execute(command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Unlike a thread's, this command is killed when its task is cancelled."""
        return await suspend(self._execute(command, timeout))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.sandbox.write_file(_absolute(path), content, parents=True)
        except (OSError, ValueError) as error:
            return FileUploadResponse(path=path, error=_file_error(error))
        return FileUploadResponse(path=path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path=path, content=self.sandbox.read_file(_absolute(path)))
        except (OSError, ValueError) as error:
            return FileDownloadResponse(path=path, error=_file_error(error))

    def close(self) -> None:
        """Close the sandbox."""
        self.sandbox.close()

    def __enter__(self) -> BVisorBackend:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
