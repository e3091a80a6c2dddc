"""Everything that a sandbox does, written once for Sandbox and AsyncSandbox."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _arguments as check
from . import _config, _secret, _streams
from ._arguments import Data, Path, Writable
from ._chaos import ChaosAction, ChaosLog
from ._config import SandboxConfig
from ._connection import connect
from ._errors import SandboxClosedError, SandboxError
from ._handle import Handle, Held, call, when_collected
from ._hooks import Hooks
from ._overrides import ForkOptions, overrides
from ._records import (
    Actor,
    ApplyResult,
    Change,
    EngineChoice,
    Feature,
    FileInfo,
    FileSummary,
    Metric,
    Result,
    Summary,
    load,
    load_actor,
    load_result,
)
from ._steps import Steps
from ._streams import Events, Live

if TYPE_CHECKING:
    import asyncio

_MAX_RECENT = 64 << 20


class SandboxBase:
    _started: Handle | None = None

    @property
    def _handle(self) -> Handle:
        if self._started is None:
            raise SandboxError("the sandbox has not started: use `async with AsyncSandbox()` or `await AsyncSandbox()`")
        return self._started

    @property
    def id(self) -> str:
        """The sandbox's name, which is the config's `id` or else random."""
        return self._handle.name

    @property
    def engine(self) -> EngineChoice:
        """Which engine serves the sandbox, and why. A fork has its parent's."""
        return self._handle.engine

    @property
    def closed(self) -> bool:
        """Whether the sandbox has ended, by `close` or in any other way. `wait` says why."""
        return self._started is not None and self._started.ended

    @property
    def ports(self) -> dict[int, int]:
        """The host's port for each guest port in `port_mappings` or given to `publish`."""
        return dict(self._handle.ports)

    @property
    def warnings(self) -> list[str]:
        """The settings that may not do what was meant. All but absent paths were also issued as RuntimeWarning."""
        return list(self._handle.warnings)

    def __reduce__(self) -> str:
        raise TypeError("a sandbox cannot be pickled or copied: use its fork or export method")


def checked(config: object) -> SandboxConfig:
    if config is None:
        return SandboxConfig()
    if not isinstance(config, SandboxConfig):
        raise check.wrong_type("config", "a SandboxConfig", config)
    return config


def start(config: SandboxConfig, archive: Data | None, loop: asyncio.AbstractEventLoop | None) -> Steps[Handle]:
    wire, functions = _config.encode(config), _config.hooks(config)
    source = None if archive is None else check.source("archive", archive)
    hooks = Hooks(functions, loop) if functions else None
    handle = Handle(connect(), hooks, config.max_output, config.keep_output == "end")
    if handle.hooks:
        handle.connection.hooks[handle.id] = handle.hooks
    return (yield from handle.create(handle.header("new", config=wire), source, alerts=True))


def fork(self: SandboxBase, options: ForkOptions | None) -> Steps[Handle]:
    parent, config = self._handle, {} if options is None else overrides(options)
    child = Handle(parent.connection, parent.hooks, parent.max_output, parent.keep_end)
    return (yield from child.create(parent.header("fork", fork=child.id, config=config)))


def close(self: SandboxBase) -> Steps[None]:
    """Kill every guest and discard the sandbox's files. It may be called again."""
    if self._started:
        yield from self._started.close()


def reset(self: SandboxBase) -> Steps[None]:
    """Kill every guest and discard all changes to files."""
    yield from self._handle.call("reset")


def kill_all(self: SandboxBase) -> Steps[None]:
    """Kill every command and background process. The files stay."""
    yield from self._handle.call("kill_all")


def wait(self: SandboxBase) -> Steps[str]:
    """Wait until the sandbox has ended, and return why it did."""
    try:
        return str((yield from self._handle.call("wait"))["cause"])
    except SandboxClosedError as error:
        return str(error)


def _command(
    handle: Handle,
    program: dict[str, Any],
    env: object,
    dir: object,
    user: object,
    timeout_ms: object,
    terminal: object,
) -> dict[str, Any]:
    return handle.header(
        "run",
        env=check.environment(env),
        dir="" if dir is None else check.text("dir", dir),
        user=check.user(user),
        timeout_ms=check.timeout(timeout_ms),
        terminal=None if terminal is None else check.terminal(terminal),
        **program,
    )


def _argv(argv: object) -> dict[str, Any]:
    if isinstance(argv, str | bytes):
        raise TypeError("argv must be a list, such as ['ls', '-l']; a script goes to bash()")
    if not (words := check.texts("argv", argv)):
        raise ValueError("argv is empty")
    return {"argv": words}


def _script(script: object) -> dict[str, Any]:
    return {"script": check.text("script", script)}


def _capture(handle: Handle, header: dict[str, Any], input: object, merge: bool, must_pass: bool) -> Steps[Result]:
    source = None if input is None else check.source("input", input)
    out: list[bytes] = []
    err: list[bytes] = []
    wire = yield from call(handle.connection, header | {"capture": True}, source, out.append, err.append, merge=merge)
    result = load_result(wire, b"".join(out), b"".join(err))
    return result.check() if must_pass else result


def bash(
    self: SandboxBase,
    script: str,
    *,
    input: Data | None = None,
    env: Mapping[str, str] | None = None,
    dir: Path | None = None,
    user: str | int | None = None,
    timeout_ms: float | None = None,
    terminal: tuple[int, int] | None = None,
    merge_stderr: bool = False,
    check: bool = False,
) -> Steps[Result]:
    """Run a script with bash, or with sh where there is no bash.

    A failure, a timeout or a limit is in the result, and raises CommandError only with `check`.
    If the call is interrupted or cancelled, all that the script started is killed.
    """
    header = _command(self._handle, _script(script), env, dir, user, timeout_ms, terminal)
    return (yield from _capture(self._handle, header, input, merge_stderr, check))


def run(
    self: SandboxBase,
    argv: Sequence[Path],
    *,
    input: Data | None = None,
    env: Mapping[str, str] | None = None,
    dir: Path | None = None,
    user: str | int | None = None,
    timeout_ms: float | None = None,
    terminal: tuple[int, int] | None = None,
    merge_stderr: bool = False,
    check: bool = False,
) -> Steps[Result]:
    """Run a program as `bash` runs a script. One that cannot start raises FileNotFoundError or the like."""
    header = _command(self._handle, _argv(argv), env, dir, user, timeout_ms, terminal)
    return (yield from _capture(self._handle, header, input, merge_stderr, check))


def spawn(
    self: SandboxBase,
    command: str | Sequence[Path],
    *,
    env: Mapping[str, str] | None = None,
    dir: Path | None = None,
    user: str | int | None = None,
    timeout_ms: float | None = None,
    terminal: tuple[int, int] | None = None,
    merge_stderr: bool = False,
    keep_recent: int | None = None,
) -> Steps[Live]:
    """Start a script (a str) or a program (a list), with live streams. `terminal` is a pty's (rows, cols).

    With `keep_recent`, the output goes to a buffer of that many bytes instead, which `recent_output` reads.
    """
    program = _script(command) if isinstance(command, str) else _argv(command)
    header = _command(self._handle, program, env, dir, user, timeout_ms, terminal)
    if keep_recent is not None:
        return (yield from _spawn_buffered(self._handle, header, keep_recent))
    request = yield from self._handle.begin(header, input=True, stderr=True, merge=merge_stderr)
    if merge_stderr:
        request.stderr.ended = True
    return Live(self._handle, request)


def _spawn_buffered(handle: Handle, header: dict[str, Any], size: object) -> Steps[Live]:
    header["keep_recent"] = check.integer("keep_recent", size, 1, _MAX_RECENT)
    buffer = Held(handle)
    when_collected(buffer, buffer.release)
    request = yield from handle.begin(header | {"handle": buffer.id}, input=True, output=False)
    request.output.ended = request.stderr.ended = True
    return Live(handle, request, buffer)


def _collect(handle: Handle, op: str, path: object, limit: int | None, **fields: object) -> Steps[bytes]:
    name, size = check.text("path", path), 0
    parts: list[bytes] = []

    def keep(part: bytes) -> None:
        nonlocal size
        if (size := size + len(part)) > (limit or _streams.MAX_READ):
            raise _streams.too_large(name)
        parts.append(part)

    yield from call(handle.connection, handle.header(op, path=name, **fields), output=keep)
    return b"".join(parts)


def read_file(self: SandboxBase, path: Path, *, max_size: int | None = None) -> Steps[bytes]:
    """Return a file's contents. One of over `max_size` bytes, by default 1 GiB, raises OSError with EFBIG."""
    limit = None if max_size is None else check.integer("max_size", max_size, 1, (1 << 63) - 1)
    return (yield from _collect(self._handle, "read_file", path, limit, max_size=limit or 0))


def download(self: SandboxBase, path: Path, file: Writable) -> Steps[None]:
    """Copy a file of any size into an open binary file."""
    header = self._handle.header("read_file", path=check.text("path", path))
    yield from call(self._handle.connection, header, output=check.sink("file", file))


def write_file(
    self: SandboxBase, path: Path, data: Data, *, mode: int = 0o644, append: bool = False, parents: bool = False
) -> Steps[None]:
    """Write text (as UTF-8), bytes or an open binary file's contents.

    A new file gets `mode`. With `parents`, the directories that are missing above it are made first.
    """
    header = self._handle.header(
        "write_file",
        path=check.text("path", path),
        mode=check.integer("mode", mode, 0, 0o777),
        append=check.flag("append", append),
        parents=check.flag("parents", parents),
    )
    yield from call(self._handle.connection, header, check.source("data", data))


def stat(self: SandboxBase, path: Path, *, follow_symlinks: bool = True) -> Steps[FileInfo]:
    """Describe a file."""
    wire = yield from self._handle.call("stat", path=check.text("path", path), no_follow=not follow_symlinks)
    return load(FileInfo, wire)


def list_dir(self: SandboxBase, path: Path = ".") -> Steps[list[FileInfo]]:
    """Describe a directory's entries in order of name, without following symlinks."""
    entries = yield from self._handle.call("list", path=check.text("path", path))
    return [load(FileInfo, entry) for entry in entries or ()]


def mkdir(self: SandboxBase, path: Path, *, mode: int = 0o755) -> Steps[None]:
    """Make a directory and any that are missing above it. One that exists is no error."""
    yield from self._handle.call("mkdir", path=check.text("path", path), mode=check.integer("mode", mode, 0, 0o777))


def remove(self: SandboxBase, path: Path, *, recursive: bool = False) -> Steps[None]:
    """Remove a file or an empty directory; or if `recursive`, whatever is there, if anything."""
    yield from self._handle.call("remove", path=check.text("path", path), recursive=check.flag("recursive", recursive))


def rename(self: SandboxBase, path: Path, to: Path) -> Steps[None]:
    """Move a file or directory, replacing what is at the new name."""
    yield from self._handle.call("rename", path=check.text("path", path), to=check.text("to", to))


def _changes(wire: list[dict[str, Any]] | None) -> list[Change]:
    return [load(Change, change) for change in wire or ()]


def _choice(dirs: object, gitignore: object, exclude: object) -> dict[str, Any]:
    return {
        "dirs": check.texts("dirs", dirs),
        "gitignore": check.flag("gitignore", gitignore),
        "exclude": check.texts("exclude", exclude),
    }


def changes(
    self: SandboxBase, *dirs: Path, gitignore: bool = False, exclude: Sequence[str] = ()
) -> Steps[list[Change]]:
    """List where the sandbox differs from the host, in `dirs`, which may be single files, or else everywhere.

    `gitignore` leaves out what git would ignore, and `exclude` what these lines of a .gitignore would match.
    """
    return _changes((yield from self._handle.call("changes", **_choice(dirs, gitignore, exclude))))


def diff(
    self: SandboxBase,
    path: Path = ".",
    *,
    dirs: Sequence[Path] = (),
    gitignore: bool = False,
    exclude: Sequence[str] = (),
) -> Steps[bytes]:
    """Return the changes in a directory as a patch for `git apply`. The keywords narrow it, as in `changes`."""
    return (yield from _collect(self._handle, "diff", path, None, **_choice(dirs, gitignore, exclude)))


def summary(
    self: SandboxBase,
    path: Path = ".",
    *,
    dirs: Sequence[Path] = (),
    gitignore: bool = False,
    exclude: Sequence[str] = (),
) -> Steps[Summary]:
    """Count the lines of the patch that `diff` would return."""
    wire = yield from self._handle.call("summary", path=check.text("path", path), **_choice(dirs, gitignore, exclude))
    return load(Summary, wire, files=[load(FileSummary, file) for file in wire["files"]])


def export(
    self: SandboxBase, file: Writable, *dirs: Path, gitignore: bool = False, exclude: Sequence[str] = ()
) -> Steps[None]:
    """Write what `changes` lists to an open binary file, for a new sandbox's `archive`."""
    header = self._handle.header("export", **_choice(dirs, gitignore, exclude))
    yield from call(self._handle.connection, header, output=check.sink("file", file))


def apply(
    self: SandboxBase,
    *dirs: Path,
    allow_hooks: bool = False,
    gitignore: bool = False,
    exclude: Sequence[str] = (),
    on_conflict: Literal["fail", "skip", "overwrite"] = "fail",
) -> Steps[ApplyResult]:
    """Write the changes in `dirs`, or else in the working directory, to the host.

    If the host has changed at the same paths, raise ConflictError and write nothing, unless `on_conflict`
    says to skip or overwrite those. Changes that would make the host run code later, such as git's
    hooks, need `allow_hooks`. `gitignore` and `exclude` are as in `changes`.
    """
    if on_conflict not in ("fail", "skip", "overwrite"):
        raise ValueError(f"on_conflict must be 'fail', 'skip' or 'overwrite', not {on_conflict!r}")
    wire = yield from self._handle.call(
        "apply",
        allow_hooks=check.flag("allow_hooks", allow_hooks),
        on_conflict=on_conflict,
        **_choice(dirs, gitignore, exclude),
    )
    return ApplyResult(_changes(wire.get("applied")), _changes(wire.get("skipped")), wire.get("outside", 0))


def set_network(
    self: SandboxBase,
    *,
    outbound: bool | None = None,
    allow: Sequence[str] = (),
    deny: Sequence[str] = (),
    allow_http: Sequence[str] = (),
    deny_http: Sequence[str] = (),
) -> Steps[None]:
    """Replace the network and HTTP rules, and reset the connections that the new ones refuse."""
    mode = _config.network_mode("outbound", outbound)
    rules = {"mode": mode, "allow": check.texts("allow", allow), "deny": check.texts("deny", deny)}
    rules |= {"allow_http": check.texts("allow_http", allow_http), "deny_http": check.texts("deny_http", deny_http)}
    yield from self._handle.call("set_network", network=rules)


def set_secrets(self: SandboxBase, secrets: Sequence[_secret.Secret]) -> Steps[None]:
    """Replace the secrets, so that one which is left out is revoked."""
    yield from self._handle.call("set_secrets", secrets=_secret.encode(secrets))


def dial(self: SandboxBase, port: int) -> Steps[Live]:
    """Connect to a TCP server in the sandbox, with no port of the host."""
    header = self._handle.header("dial", port=check.integer("port", port, 1, 65535))
    return Live(self._handle, (yield from self._handle.begin(header, input=True)))


def publish(self: SandboxBase, port: int, host: int | str = 0) -> Steps[int]:
    """Lead a port of the host to a guest's TCP port, and return the host's. `host` is as in `port_mappings`."""
    (mapping,) = _config._ports({check.integer("port", port, 1, 65535): host})
    self._handle.ports[port] = published = int((yield from self._handle.call("publish", mapping=mapping))["port"])
    return published


def wait_for_port(self: SandboxBase, port: int, *, timeout_ms: float | None = None) -> Steps[None]:
    """Wait until a guest listens on a TCP port, without connecting. After `timeout_ms`, raise TimeoutError."""
    number, timeout = check.integer("port", port, 1, 65535), check.amount("timeout_ms", timeout_ms)
    yield from self._handle.call("wait_for_port", port=number, timeout_ms=timeout)


def tree(self: SandboxBase) -> Steps[Actor]:
    """Return the sandbox's live commands, processes and threads."""
    return load_actor((yield from self._handle.call("tree")))


def kill_actor(self: SandboxBase, actor_id: str) -> Steps[None]:
    """Stop an actor of the tree, and all that goes with it."""
    yield from self._handle.call("kill_actor", actor=check.text("actor_id", actor_id))


def panic_actor(self: SandboxBase, actor_id: str) -> Steps[None]:
    """Make an actor of the tree panic, in any sandbox."""
    yield from self._handle.call("panic_actor", actor=check.text("actor_id", actor_id))


def chaos_log(self: SandboxBase) -> Steps[ChaosLog]:
    """Return what the config's `chaos` has done. It works until `close`, even if a fault has ended the sandbox."""
    wire = yield from self._handle.call("chaos_log")
    return load(ChaosLog, wire, actions=[load(ChaosAction, action) for action in wire["actions"]])


def events(self: SandboxBase) -> Steps[Events]:
    """Subscribe to the changes in the tree from now on. Guests never wait for a subscriber."""
    return Events(Live(self._handle, (yield from self._handle.begin(self._handle.header("events")))))


def doctor(store_dir: Path | None = None) -> Steps[list[Feature]]:
    """Report what this machine can give its sandboxes."""
    path = _config.encode(SandboxConfig(store_dir=store_dir))["store_dir"]
    return [load(Feature, feature) for feature in (yield from call(connect(), {"op": "doctor", "path": path}))]


def metrics() -> Steps[list[Metric]]:
    """Return the counters of all this program's sandboxes that have `metrics` set, closed ones too."""
    return [load(Metric, metric) for metric in (yield from call(connect(), {"op": "metrics"}))]
