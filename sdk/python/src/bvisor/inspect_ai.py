"""Inspect AI's sandbox="bvisor". It takes the `inspect` extra, and Inspect finds it by an entry point."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
from collections.abc import Iterator
from typing import ClassVar, Literal, overload

import anyio
import yaml
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from . import _adapter
from ._config import SandboxConfig
from ._errors import DirectoryNotFoundError, SandboxClosedError, SandboxError
from ._sandbox import AsyncSandbox
from ._steps import suspend

__all__ = ["BVisorEnvironment"]

_POLLING_SECONDS = 0.2
_CANNOT_START_STATUS = 126


@contextlib.contextmanager
def _inspect_errors() -> Iterator[None]:
    try:
        yield
    except SandboxClosedError as error:
        raise SandboxUnavailableError(str(error)) from error
    except SandboxError as error:
        if str(error).startswith("cannot run as user"):
            raise SandboxUserUnsupportedError(str(error)) from error
        raise


def _read_settings(path: SandboxEnvironmentConfigType, base: SandboxConfig) -> SandboxConfig:
    if not isinstance(path, str):
        raise TypeError(f"the config of a bvisor sandbox is the name of a YAML file, not a {type(path).__name__}")
    with open(path, "rb") as file:
        settings = yaml.safe_load(file) or {}
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: it must map the names of SandboxConfig's settings to their values")
    try:
        return dataclasses.replace(base, **settings)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


@sandboxenv(name="bvisor")
class BVisorEnvironment(SandboxEnvironment):
    """One sample's sandbox. A subclass with a `sandboxenv` name of its own can have other `settings`."""

    # Strict, since the directory of an evaluation holds its answers, its logs and often its keys.
    settings: ClassVar[SandboxConfig] = SandboxConfig(strict=True)

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        return ["bvisor.yaml"]

    def default_polling_interval(self) -> float:
        return _POLLING_SECONDS

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = cls.settings if config is None else _read_settings(config, cls.settings)
        return {"default": cls(await AsyncSandbox(_adapter.in_empty_directory(_adapter.with_auto_engine(settings))))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await environment.as_type(BVisorEnvironment).sandbox.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        command = _adapter.execute(
            self.sandbox, cmd, max_output=limit, input=input or b"", dir=cwd, env=env, user=user, timeout=timeout
        )
        try:
            with _inspect_errors():
                result = await suspend(command)
        except DirectoryNotFoundError as error:
            return ExecResult(False, _CANNOT_START_STATUS, "", f"{error}\n")
        if result.timed_out:
            so_far = result.stdout_text + result.stderr_text
            raise SandboxTimeoutError(
                f"the command timed out after {result.duration_ms / 1000:.0f} s", so_far, reason="command"
            )
        return ExecResult(result.exit_code == 0, result.exit_code, result.stdout_text, result.stderr_text)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _inspect_errors():
            await suspend(_adapter.write_file(self.sandbox, file, contents, user))

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        try:
            with _inspect_errors():
                limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
                contents = await suspend(_adapter.read_file(self.sandbox, file, user, limit))
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return contents.decode() if text else contents
