"""What the extras share: their default engine, and commands and files as the frameworks expect them."""

from __future__ import annotations

import dataclasses
import errno
import io
import os
import posixpath
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _arguments as check
from . import _operations as ops
from ._arguments import Data
from ._config import SandboxConfig
from ._errors import ProgramNotFoundError
from ._process import Capped
from ._records import Result, load_result
from ._steps import Steps

# For the adapters' own commands, which may run as root. A guest may be able to write to the usual PATH.
SYSTEM_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_NOT_FOUND_STATUS = 127
_MAX_COMPLAINT = 4096


def with_auto_engine(config: SandboxConfig | None) -> SandboxConfig:
    config = ops.checked(config)
    return dataclasses.replace(config, engine=config.engine or "auto")


def in_empty_directory(config: SandboxConfig) -> SandboxConfig:
    """Unless the config has a working directory, give it one that the host does not have."""
    if config.dir is not None:
        return config
    return dataclasses.replace(config, dir=f"/tmp/work-{uuid.uuid4().hex[:12]}", make_dir=True)


def _stream(
    sb: ops.SandboxBase,
    argv: Sequence[str],
    input: Data,
    stdout: Callable[[bytes], object],
    stderr: Callable[[bytes], object],
    **options: Any,
) -> Steps[Result]:
    source = check.source("input", input)
    request = (yield from ops.spawn(sb, list(argv), **options)).request
    try:
        return load_result((yield from request.exchange(source, stdout, stderr)))
    finally:
        request.cancel()


def execute(
    sb: ops.SandboxBase,
    argv: Sequence[str],
    *,
    max_output: int,
    input: Data = b"",
    dir: str | None = None,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    timeout: float | None = None,
) -> Steps[Result]:
    """Run a program, and keep the end of its output. One that is missing fails as it does in a shell."""
    out, err = Capped(max_output, keep_end=True), Capped(max_output, keep_end=True)
    timeout_ms = None if timeout is None else max(1, timeout * 1000)
    try:
        result = yield from _stream(
            sb, argv, input, out.add, err.add, dir=dir, env=env, user=user, timeout_ms=timeout_ms
        )
    except ProgramNotFoundError:
        return Result(b"", f"{argv[0]}: command not found\n".encode(errors="replace"), _NOT_FOUND_STATUS, "exit")
    return dataclasses.replace(result, stdout=bytes(out.data), stderr=bytes(err.data))


def transfer(
    sb: ops.SandboxBase,
    argv: Sequence[str],
    path: str,
    *,
    user: str | None,
    input: Data = b"",
    output: check.Writable | None = None,
    max_size: int = 0,
) -> Steps[None]:
    """Run a tool that reads or writes path. Its failure is an OSError, as is more output than max_size."""
    size, complaint = 0, Capped(_MAX_COMPLAINT, keep_end=True)

    def keep(part: bytes) -> None:
        nonlocal size
        if (size := size + len(part)) > max_size or output is None:
            raise OSError(errno.EFBIG, f"More than {max_size} bytes", path)
        output.write(part)

    result = yield from _stream(
        sb, argv, input, keep, complaint.add, env=SYSTEM_ENV, user=user, timeout_ms=check.UNLIMITED
    )
    if result.exit_code != 0:
        said = complaint.data.decode(errors="replace").strip()
        number = next((each for each in errno.errorcode if said.endswith(f": {os.strerror(each)}")), errno.EIO)
        raise OSError(number, f"{argv[0]} failed: {said!r}" if number == errno.EIO else os.strerror(number), path)


def read_file(sb: ops.SandboxBase, path: str, user: str | None, max_size: int) -> Steps[bytes]:
    """Read a file with a user's rights."""
    if user is None:
        return (yield from ops.read_file(sb, path, max_size=max_size))
    contents = io.BytesIO()
    yield from transfer(
        sb, ["cat", "--", posixpath.join(".", path)], path, user=user, output=contents, max_size=max_size
    )
    return contents.getvalue()


def write_file(sb: ops.SandboxBase, path: str, data: Data, user: str | None) -> Steps[None]:
    """Write a file, and make the directories above it, with a user's rights."""
    if user is None:
        return (yield from ops.write_file(sb, path, data, parents=True))
    name = posixpath.join(".", path)
    script = 'mkdir -p -- "$1" && exec cat >"$2"'
    yield from transfer(sb, ["sh", "-c", script, "sh", posixpath.dirname(name), name], path, user=user, input=data)
