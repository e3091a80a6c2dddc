"""A sandbox's settings."""

from __future__ import annotations

import math
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Literal, TypeAlias

from . import _arguments as check
from . import _chaos, _mount, _secret
from ._arguments import Path
from ._mount import Mount
from ._records import ConnectRequest, ExecRequest, HTTPRequest, HTTPResponse, Syscall
from ._secret import Secret

UNLIMITED: Final = check.UNLIMITED
"""Lifts a limit that is on by default."""

Layer: TypeAlias = Literal["landlock", "namespaces", "cgroups"]
Verdict: TypeAlias = "str | bool | None"

DEFAULT_MAX_OUTPUT = 16 << 20
_MIB = 1 << 20
_LARGEST = (1 << 63) - 1


@dataclass(frozen=True, kw_only=True)
class SandboxConfig:
    """A sandbox's settings. The defaults are safe, and run most programs."""

    id: str | None = None
    """Names the sandbox, in up to 128 letters, digits, dots, hyphens and underscores; by default, at random."""
    dir: Path | None = None
    """Where commands and relative names start; by default, the working directory."""
    make_dir: bool = False
    """Make dir in the sandbox if it is missing."""
    env: Mapping[str, str] | None = None
    """Added to the few variables that are passed on, such as PATH and HOME."""
    inherit_env: bool = False
    """Pass on all of os.environ, with any secrets in it."""

    timeout_ms: float | None = None
    """How long each command may run."""
    lifetime_ms: float | None = None
    """How long until the sandbox closes itself."""
    export_on_expiry: Path | None = None
    """A host file to which the changes are exported when the lifetime ends. wait and close report a failure."""
    max_output: int = DEFAULT_MAX_OUTPUT
    """How many bytes of each stream a Result keeps."""
    keep_output: Literal["start", "end"] = "start"
    """Which part it keeps of a longer stream."""

    hide: Sequence[Path] = ()
    """Host paths, or patterns such as "**/.env", that guests cannot see, besides the credentials."""
    expose: Sequence[Path] = ()
    """Host paths that guests can see, although they would be hidden."""
    share: Sequence[Path] = ()
    """Host paths in which guests' changes are real."""
    strict: bool = False
    """Hide everything but the system directories, dir, expose and share."""
    mounts: Sequence[Mount | str] = ()
    """Host directories to show at other paths, such as "~/project:/workspace" or "data:/data:ro"."""
    root: Path | None = None
    """A host directory for guests to have as /. They then see nothing else of the host but mounts."""
    user: str | int | None = None
    """Who guests run as: a name, a uid or "uid:gid". Only root can choose."""
    engine: Literal["portable", "kernel", "auto"] | None = None
    """What serves the files; by default, the portable engine. "auto" takes the quicker one where results are alike."""
    without: Sequence[Layer] = ()
    """Layers to turn off."""
    require: Sequence[Layer] = ()
    """Layers without which the sandbox does not start."""
    store_dir: Path | None = None
    """Where changed files are kept."""
    import_dir: Path | None = None
    """Where the changes under an archive's working directory go; by default, dir if it is another checkout."""

    network_outbound: bool | None = None
    """Whether destinations that match no rule are allowed; by default, unless there is a network_allow."""
    network_allow: Sequence[str] = ()
    """Rules such as "203.0.113.0/24", "*.example.com:443" or "localhost:5432"."""
    network_deny: Sequence[str] = ()
    """Rules that beat network_allow."""
    port_mappings: Mapping[int, int | str] = field(default_factory=dict)
    """From a guest's TCP port to the host's port or "ADDRESS:PORT". Host port 0 picks a free one."""
    dns: Sequence[str] = ()
    """Name servers, as "ADDRESS[:PORT]"; by default, the host's."""

    secrets: Sequence[Secret] = ()
    """Keys that guests can use in HTTP requests, but never see."""
    allow_http: Sequence[str] = ()
    """Rules such as "GET example.com/docs/*". A host that has one accepts only the requests that match."""
    deny_http: Sequence[str] = ()
    """Rules that beat allow_http."""
    install_ca: bool = False
    """Give the sandbox its CA although it has no secret or HTTP rule yet, so that they can be added later."""
    proxy: str | None = field(default=None, repr=False)
    """The URL of an HTTP proxy for outbound connections, or "env" for HTTPS_PROXY and HTTP_PROXY."""

    memory_limit_mb: float | None = None
    """In MiB. At the limit the largest process is killed."""
    disk_limit_mb: float | None = None
    """In MiB; by default, 32 GiB or half of the free space."""
    pids_limit: int | None = None
    """Processes and threads; by default, 4096 or half of what the host allows."""
    cpu_limit: float | None = None
    """Cores' worth of time, such as 0.5."""

    on_exec: Callable[[ExecRequest], Verdict | Awaitable[Verdict]] | None = None
    """Asked before each program runs. None or True allows it; False, a reason or an exception refuses."""
    on_connect: Callable[[ConnectRequest], Verdict | Awaitable[Verdict]] | None = None
    """Asked likewise before each connect."""
    on_request: Callable[[HTTPRequest], Verdict | Awaitable[Verdict]] | None = None
    """Asked likewise before each request to a host that a secret or an HTTP rule names."""
    on_response: Callable[[HTTPResponse], object] | None = None
    """Given the status of each such request."""
    on_trace: Callable[[Syscall], object] | None = None
    """Given each intercepted call."""
    metrics: bool = False
    """Count this sandbox and its forks in `bvisor.metrics()`."""
    chaos: _chaos.ChaosPlan | None = None
    """Faults to inject. Forks do not inherit them."""

    def __post_init__(self) -> None:
        # An iterator would be empty at its second use, and a rule silently lost.
        for name in ("hide", "expose", "share", "without", "require", "network_allow", "network_deny", "dns"):
            object.__setattr__(self, name, tuple(check.texts(name, getattr(self, name))))
        for name in ("allow_http", "deny_http"):
            object.__setattr__(self, name, tuple(check.texts(name, getattr(self, name))))
        object.__setattr__(self, "secrets", _secret.checked(self.secrets))
        object.__setattr__(self, "mounts", _mount.checked(self.mounts))
        _settings(self)


def encode(config: SandboxConfig) -> dict[str, Any]:
    """Return the protocol's config, by this process's present directory and environment."""
    wire = _settings(config)
    wire["mounts"] = _mount.encode(config.mounts)
    for name in ("dir", "root", "store_dir", "export_on_expiry"):
        # Under another root, dir has nothing to do with this process's.
        if config.root is None if name == "dir" else wire[name]:
            path = os.path.expanduser(wire[name])
            wire[name] = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    wire["base_env"] = [f"{name}={value}" for name, value in os.environ.items() if name]
    return wire


def hooks(config: SandboxConfig) -> dict[str, Callable[[Any], object]]:
    found = {}
    for name in ("exec", "connect", "request", "response", "trace"):
        if (hook := getattr(config, f"on_{name}")) is not None:
            if not callable(hook):
                raise check.wrong_type(f"on_{name}", "a function", hook)
            found[name] = hook
    return found


def network_mode(name: str, outbound: object) -> str:
    if outbound is None:
        return ""
    return "outbound" if check.flag(name, outbound) else "none"


def _settings(c: SandboxConfig) -> dict[str, Any]:
    return {
        "dir": "" if c.dir is None else check.text("dir", c.dir),
        "id": "" if c.id is None else check.text("id", c.id),
        "make_dir": check.flag("make_dir", c.make_dir),
        "env": check.environment(c.env),
        "inherit_env": check.flag("inherit_env", c.inherit_env),
        "timeout_ms": check.amount("timeout_ms", c.timeout_ms),
        "lifetime_ms": check.amount("lifetime_ms", c.lifetime_ms),
        "export_on_expiry": "" if c.export_on_expiry is None else check.text("export_on_expiry", c.export_on_expiry),
        "import_dir": "" if c.import_dir is None else check.text("import_dir", c.import_dir),
        "max_output": check.integer("max_output", c.max_output, 1, _LARGEST),
        "keep_output": check.text("keep_output", c.keep_output),
        "hide": c.hide,
        "expose": c.expose,
        "share": c.share,
        "strict": check.flag("strict", c.strict),
        "root": "" if c.root is None else _root(c.root),
        "user": check.user(c.user),
        "engine": "" if c.engine is None else check.text("engine", c.engine),
        "without": c.without,
        "require": c.require,
        "store_dir": "" if c.store_dir is None else check.text("store_dir", c.store_dir),
        "network": {
            "mode": network_mode("network_outbound", c.network_outbound),
            "allow": c.network_allow,
            "deny": c.network_deny,
            "ports": _ports(c.port_mappings),
            "dns": c.dns,
            "allow_http": c.allow_http,
            "deny_http": c.deny_http,
            "install_ca": check.flag("install_ca", c.install_ca),
            "proxy": "" if c.proxy is None else check.text("proxy", c.proxy),
        },
        "secrets": _secret.encode(c.secrets),
        "limits": {
            "memory": _limit("memory_limit_mb", c.memory_limit_mb, _MIB),
            "disk": _limit("disk_limit_mb", c.disk_limit_mb, _MIB),
            "pids": _limit("pids_limit", c.pids_limit, 1),
            "cpus": 0 if c.cpu_limit == UNLIMITED else check.amount("cpu_limit", c.cpu_limit),
        },
        "hooks": list(hooks(c)),
        "metrics": check.flag("metrics", c.metrics),
        "chaos": _chaos.encode(c.chaos),
    }


def _root(root: object) -> str:
    if not (text := check.text("root", root)):
        raise ValueError("root is empty; name a directory, or use None for the host's own")
    return text


def _limit(name: str, value: object, unit: int) -> int:
    return UNLIMITED if value == UNLIMITED else math.ceil(min(check.amount(name, value) * unit, _LARGEST))


def _ports(mappings: object) -> list[str]:
    if not isinstance(mappings, Mapping):
        raise check.wrong_type("port_mappings", "a mapping from guest ports to host ports", mappings)
    ports = []
    for guest, host in mappings.items():
        check.integer("a guest port (a key of port_mappings)", guest, 1, 65535)
        if not isinstance(host, str):
            check.integer(f"port_mappings[{guest}]", host, 0, 65535)
        ports.append(f"{host}:{guest}")
    return ports
