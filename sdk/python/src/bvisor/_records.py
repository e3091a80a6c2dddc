"""What the server reports, as plain data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

from ._errors import CommandError

T = TypeVar("T")


@dataclass(frozen=True)
class Denial:
    """Something that the sandbox refused. `target` is the guest's own text."""

    kind: Literal["path", "network", "syscall", "exec", "http", "proxy"]
    target: str
    rule: str
    count: int


@dataclass(frozen=True)
class Result:
    """What a command did. `exit_code` is 128 plus the signal's number if a signal ended it."""

    stdout: bytes
    stderr: bytes
    exit_code: int
    reason: Literal["exit", "signal", "timeout", "canceled", "limit", "killed"]
    signal: int | None = None
    limit: Literal["memory", "disk", "pids"] | None = None
    stdout_truncated: bool = False
    stderr_truncated: bool = False
    duration_ms: float = 0
    cpu_time_ms: float = 0
    peak_memory: int = 0
    denials: list[Denial] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict, repr=False)
    stale_files: list[str] = field(default_factory=list)

    @property
    def timed_out(self) -> bool:
        """Whether the command's timeout, or the sandbox's lifetime, ended it."""
        return self.reason == "timeout"

    @property
    def stdout_text(self) -> str:
        """`stdout` as UTF-8, with U+FFFD for what is not."""
        return self.stdout.decode(errors="replace")

    @property
    def stderr_text(self) -> str:
        """`stderr` as UTF-8, with U+FFFD for what is not."""
        return self.stderr.decode(errors="replace")

    def check(self) -> Result:
        """Raise CommandError unless the command exited with 0, and otherwise return this result."""
        if self.exit_code != 0:
            raise CommandError(self)
        return self


@dataclass(frozen=True)
class CodeError:
    """An exception that Python code raised. `name` is its class's, or "InterpreterEnded"."""

    name: str
    message: str
    traceback: str

    def __str__(self) -> str:
        return self.traceback


@dataclass(frozen=True)
class CodeResult(Result):
    """What some Python code did. `text` is the repr of its last expression, and `images` are PNG files.

    `truncated` says that one of those, or the error, was cut.
    """

    text: str | None = None
    error: CodeError | None = None
    images: list[bytes] = field(default_factory=list, repr=False)
    truncated: bool = False


@dataclass(frozen=True)
class RecentOutput:
    """Part of a command's output. `next` is the offset to read on from, and `ended` says that there is no more.

    `dropped` counts the bytes just before `data` that were asked for, but had left the buffer.
    """

    data: bytes
    dropped: int
    next: int
    ended: bool

    @property
    def text(self) -> str:
        """`data` as UTF-8, with U+FFFD for what is not."""
        return self.data.decode(errors="replace")


@dataclass(frozen=True)
class FileInfo:
    """A file's metadata. `mode` holds the permission bits, and `target` is a symlink's."""

    name: str
    type: Literal["file", "dir", "symlink", "other"]
    size: int = 0
    mode: int = 0
    mtime_ms: float = 0
    target: str | None = None


@dataclass(frozen=True)
class Change:
    """An absolute path at which the sandbox differs from the host. `reason` says why `apply` skipped it.

    `moved_to` is set if that was because its data is now at a path which is not written.
    """

    path: str
    kind: Literal["added", "modified", "deleted"]
    reason: Literal["hook", "hidden", "special", "conflict", "excluded", "outside"] | None = None
    moved_to: str | None = None


@dataclass(frozen=True)
class ApplyResult:
    """What `apply` wrote to the host, and what stays in the sandbox alone.

    `outside` counts the changes outside the applied directories, except in the private /tmp and in caches.
    """

    applied: list[Change]
    skipped: list[Change]
    outside: int = 0


@dataclass(frozen=True)
class FileSummary:
    """One file of a patch. `path` is absolute, and `name` is as in the patch. A binary file counts no lines."""

    path: str
    name: str
    kind: Literal["added", "modified", "deleted"]
    insertions: int
    deletions: int
    binary: bool
    old_size: int
    new_size: int


@dataclass(frozen=True)
class Summary:
    """The lines that a patch changes. `text` is laid out like `git diff --stat`, and is safe to print."""

    files: list[FileSummary]
    insertions: int
    deletions: int
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Actor:
    """A node of a sandbox's tree: a command, a process, a thread, or a part of the supervisor."""

    id: str
    kind: str
    pid: int | None = None
    host_pid: int | None = None
    parent: str | None = None
    args: list[str] = field(default_factory=list)
    fd_table: str | None = None
    dir: str | None = None
    threads: list[str] = field(default_factory=list)
    children: list[Actor] = field(default_factory=list)

    def walk(self) -> Iterator[Actor]:
        """Yield this actor and everything beneath it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Event:
    """A change in a sandbox's tree. `missed` counts the events that were dropped just before it."""

    time_ms: float
    change: Literal["started", "executed", "failed", "stopped"]
    actor: Actor
    cause: str | None = None
    missed: int = 0


@dataclass(frozen=True)
class EngineChoice:
    """The engine that a sandbox has, and the reason in words."""

    engine: Literal["portable", "kernel"] = "portable"
    why: str = "the server has no other"


@dataclass(frozen=True)
class Feature:
    """Something that sandboxes need or can use, as `doctor` found it."""

    name: str
    required: bool = False
    present: bool = False
    detail: str = ""
    cost: str = ""
    remedy: str = ""


@dataclass(frozen=True)
class Metric:
    """One value of a counter. It only ever rises if it is `monotonic`."""

    name: str
    value: int
    attributes: dict[str, str] = field(default_factory=dict)
    monotonic: bool = True
    description: str = field(default="", repr=False)


@dataclass(frozen=True)
class ExecRequest:
    """A program that a guest is about to run. `path` has no symlinks; for a script it is the interpreter."""

    pid: int
    path: str
    dir: str = ""
    args: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ConnectRequest:
    """A connection that a guest is about to make, to "192.0.2.1:443", a path or "@name"."""

    pid: int
    network: Literal["ip", "unix", "other"]
    address: str = ""


@dataclass(frozen=True)
class HTTPRequest:
    """A request that a guest is about to make. `path` is its own text, percent-decoded and without the query."""

    method: str
    scheme: Literal["http", "https"]
    host: str
    port: int
    path: str


@dataclass(frozen=True)
class HTTPResponse(HTTPRequest):
    """The outcome of a request."""

    status: int


@dataclass(frozen=True)
class Syscall:
    """A call that the supervisor has answered. `text` is a line in strace's manner, safe to print."""

    syscall: str
    verdict: Literal["denied", "continued", "failed", "answered"]
    text: str
    time: str = ""
    duration_ns: int = 0
    pid: int = 0
    tid: int = 0
    family: str = ""
    args: list[str] = field(default_factory=list)
    result: int | None = None
    errno: str | None = None
    rule: str | None = None


def load(record: type[T], wire: dict[str, Any], **known: object) -> T:
    """Build a record, ignoring the fields of later releases."""
    for each in fields(record):  # type: ignore[arg-type]
        if each.name not in known and wire.get(each.name) is not None:
            known[each.name] = wire[each.name]
    return record(**known)


def load_actor(wire: dict[str, Any]) -> Actor:
    return load(Actor, wire, children=[load_actor(child) for child in wire.get("children") or ()])


def load_result(wire: dict[str, Any], stdout: bytes = b"", stderr: bytes = b"") -> Result:
    return load(
        Result,
        wire,
        stdout=stdout,
        stderr=stderr,
        signal=wire.get("signal") or None,
        limit=wire.get("limit") or None,
        denials=[load(Denial, denial) for denial in wire.get("denials") or ()],
    )
