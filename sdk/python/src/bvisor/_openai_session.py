"""A sandbox as a session of the OpenAI Agents SDK."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, cast

from agents.sandbox import errors
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.types import ExecResult, ExposedPortEndpoint, User

from . import _adapter
from ._arguments import Readable
from ._config import SandboxConfig
from ._errors import SandboxClosedError, SandboxError
from ._openai_jobs import KEPT_BYTES, Jobs
from ._openai_places import Places
from ._sandbox import AsyncSandbox
from ._steps import suspend
from ._streams import MAX_READ

# The largest archive of a workspace. A guest decides what tar writes.
MAX_WORKSPACE = 32 << 30
_TERMINAL_SIZE = (24, 80)


class BVisorSessionState(SandboxSessionState):
    """It has none of the sandbox's settings, so that a saved state can neither widen them nor leak a secret."""

    type: Literal["bvisor"] = "bvisor"


def _name(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user or None


def _excluding(paths: set[Path]) -> list[str]:
    """Return GNU tar's options that leave out paths of the workspace."""
    return ["--no-wildcards", "--anchored", *(f"--exclude={'./' * bool(each.parts)}{each}" for each in sorted(paths))]


@contextlib.contextmanager
def _starting(command: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except (SandboxError, OSError) as error:
        raise errors.ExecTransportError(command=command, cause=error, message=str(error), retryable=False) from error


class BVisorSession(BaseSandboxSession):
    def __init__(self, state: SandboxSessionState, config: SandboxConfig) -> None:
        self.state, self._config = state, config
        self._sandbox: AsyncSandbox | None = None
        self._jobs = Jobs()
        self._places = Places(config, self._root)

    @property
    def sandbox(self) -> AsyncSandbox:
        if self._sandbox is None:
            raise SandboxClosedError("the session has not started, or has been shut down")
        return self._sandbox

    @property
    def _root(self) -> str:
        return str(self.state.manifest.root)

    @property
    def _owner(self) -> str | None:
        """Who can manage all of the workspace."""
        return "root" if self.state.manifest.users or self.state.manifest.groups else None

    async def _ensure_backend_started(self) -> None:
        running = await self.running()
        self._set_start_state_preserved(running)
        if running:
            return
        if any(grant.host_path for grant in self.state.manifest.extra_path_grants):
            raise ValueError("a path grant cannot have a host_path: give the client a SandboxConfig with mounts")
        config = self._config
        if Path() in self._places.hosts | self._places.copy_on_write:
            config = dataclasses.replace(config, dir=config.dir or self._root, make_dir=True)
        elif config.dir is None or os.path.abspath(os.path.expanduser(os.fsdecode(config.dir))) != self._root:
            # The workspace starts empty, whatever the host has there.
            config = dataclasses.replace(_adapter.in_empty_directory(config), hide=(*config.hide, self._root))
        self._sandbox = await AsyncSandbox(config)

    async def _prepare_backend_workspace(self) -> None:
        try:
            await self.sandbox.mkdir(self._root)
        except PermissionError:
            owner = (await self.sandbox.bash("echo $(id -u):$(id -g)", check=True)).stdout_text.strip()
            argv = ["sh", "-c", 'mkdir -p -- "$1" && chown "$2" "$1"', "sh", self._root, owner]
            await suspend(_adapter.transfer(self.sandbox, argv, self._root, user="root"))

    async def _after_start_failed(self) -> None:
        if not self._workspace_state_preserved_on_start():
            await self._shutdown_backend()

    async def _shutdown_backend(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.close()

    async def running(self) -> bool:
        return self._sandbox is not None and not self._sandbox.closed

    async def _environment(self) -> dict[str, str]:
        return dict(await self.state.manifest.environment.resolve())

    async def exec(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
    ) -> ExecResult:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)  # It would put sudo in front.
        return await self._run(argv, await self._environment(), _name(user), timeout)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        return await self.exec(*command, timeout=timeout, shell=False)

    async def _exec_checked_nonzero(self, *command: str | Path) -> ExecResult:
        """The SDK makes the manifest's accounts, and sets its entries' owners and modes, with this."""
        result = await self._run([str(word) for word in command], _adapter.SYSTEM_ENV, self._owner, None)
        if not result.ok():
            raise errors.ExecNonZeroError(result, command=command)
        return result

    async def _run(self, argv: list[str], env: dict[str, str], user: str | None, timeout: float | None) -> ExecResult:
        with _starting(argv):
            size = self._config.max_output
            result = await suspend(
                _adapter.execute(
                    self.sandbox, argv, max_output=size, dir=self._root, env=env, user=user, timeout=timeout
                )
            )
        if result.timed_out:
            raise errors.ExecTimeoutError(command=argv, timeout_s=timeout)
        return ExecResult(stdout=result.stdout, stderr=result.stderr, exit_code=result.exit_code)

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=None)
        with _starting(argv):
            process = await self.sandbox.spawn(
                # Through sh, a program that is missing is a failed command, and not an error of the run.
                ["/bin/sh", "-c", 'exec "$@"', "sh", *argv],
                dir=self._root,
                env=await self._environment(),
                timeout_ms=timeout * 1000 if timeout else None,
                terminal=_TERMINAL_SIZE if tty else None,
                keep_recent=KEPT_BYTES,
                user=_name(user),
            )
        return await self._jobs.add(process, tty, yield_time_s, max_output_tokens)

    async def pty_write_stdin(
        self, *, session_id: int, chars: str, yield_time_s: float | None = None, max_output_tokens: int | None = None
    ) -> PtyExecUpdate:
        return await self._jobs.write(session_id, chars, yield_time_s, max_output_tokens)

    async def pty_terminate_all(self) -> None:
        await self._jobs.kill_all()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        return ExposedPortEndpoint("127.0.0.1", self.sandbox.ports.get(port) or await self.sandbox.publish(port))

    async def _validate_path_access(self, path: Path | str, *, for_write: bool = False) -> Path:
        # The symlinks to follow are the sandbox's.
        return Path(await self._validate_remote_path_access(path, for_write=for_write))

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        name = str(await self._validate_path_access(path))
        try:
            return io.BytesIO(await suspend(_adapter.read_file(self.sandbox, name, _name(user), MAX_READ)))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except (OSError, SandboxError) as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        name = str(await self._validate_path_access(path, for_write=True))
        stream = cast(Readable, coerce_write_payload(path=path, data=data).stream)
        try:
            await suspend(_adapter.write_file(self.sandbox, name, stream, _name(user)))
        except (OSError, SandboxError) as error:
            raise errors.WorkspaceArchiveWriteError(path=path, cause=error) from error

    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False  # It spares the restoring of a sandbox that outlives its session, and none does.

    async def persist_workspace(self) -> io.IOBase:
        skipped = _excluding(self._persist_workspace_skip_relpaths() | self._places.hosts)
        # GNU tar exits with 1 if a background process changes a file, and the archive is then still good.
        script = 'tar --sparse "$@" || [ $? = 1 ]'
        argv = ["sh", "-c", script, "sh", *skipped, "-C", self._root, "-cf", "-", "."]
        with contextlib.ExitStack() as on_failure:
            archive = on_failure.enter_context(tempfile.TemporaryFile())
            try:
                await suspend(
                    _adapter.transfer(
                        self.sandbox, argv, self._root, user=self._owner, output=archive, max_size=MAX_WORKSPACE
                    )
                )
            except (OSError, SandboxError) as error:
                raise errors.WorkspaceArchiveReadError(path=Path(self._root), cause=error) from error
            on_failure.pop_all()
        archive.seek(0)
        return cast(io.IOBase, archive)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        # tar runs as a guest, so an archive can do no more than its author's commands could.
        argv, stream = ["tar", *_excluding(self._places.hosts), "-C", self._root, "-xpf", "-"], cast(Readable, data)
        try:
            await suspend(_adapter.transfer(self.sandbox, argv, self._root, user=self._owner, input=stream))
        except (OSError, SandboxError) as error:
            raise errors.WorkspaceArchiveWriteError(path=Path(self._root), cause=error) from error

    async def _restore_snapshot_and_reapply_ephemeral_on_resume(self) -> None:
        # The accounts come first, so that tar finds the files' owners by name.
        if self.should_provision_manifest_accounts_on_resume():
            await self.provision_manifest_accounts()
        if Path() not in self._places.hosts:
            await self._restore_snapshot_into_workspace_on_resume()
        await self._reapply_ephemeral_manifest_on_resume()

    async def _clear_workspace_root_on_resume(self) -> None:
        places = self._places
        kept = self._workspace_resume_mount_skip_relpaths() | places.hosts | places.copy_on_write
        for top in {Path(), *places.copy_on_write} - places.hosts:
            await self._clear_workspace_dir_on_resume_pruned(current_dir=Path(self._root, top), skip_rel_paths=kept)

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        return is_running  # A live workspace is newer than its snapshot.
