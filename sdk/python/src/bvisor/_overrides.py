"""How a fork differs from its parent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from . import _arguments as check
from . import _config


@dataclass(frozen=True, kw_only=True)
class ForkOptions:
    """How a fork differs from its parent. The names are SandboxConfig's, and what is left out is inherited."""

    id: str | None = None
    """It is never inherited."""
    env: Mapping[str, str] | None = None
    """Added to the parent's."""

    network_outbound: bool | None = None
    network_allow: Sequence[str] = ()
    """If either this or network_outbound is set, the two replace the parent's two."""
    network_deny: Sequence[str] = ()
    """Added to the parent's."""
    allow_http: Sequence[str] = ()
    """Replaces the parent's."""
    deny_http: Sequence[str] = ()
    """Added to the parent's."""
    port_mappings: Mapping[int, int | str] | None = None
    """Replaces the parent's."""

    memory_limit_mb: float | None = None
    disk_limit_mb: float | None = None
    pids_limit: int | None = None
    cpu_limit: float | None = None

    def __post_init__(self) -> None:
        for name in ("network_allow", "network_deny", "allow_http", "deny_http"):
            object.__setattr__(self, name, tuple(check.texts(name, getattr(self, name))))
        overrides(self)


def overrides(options: object) -> dict[str, Any]:
    """Return the protocol's config for a fork."""
    if not isinstance(options, ForkOptions):
        raise check.wrong_type("options", "a ForkOptions", options)
    given = {f.name: value for f in fields(options) if (value := getattr(options, f.name)) is not None}
    wire = _config._settings(_config.SandboxConfig(**given))
    network = {name: wire["network"][name] for name in ("mode", "allow", "deny", "allow_http", "deny_http")}
    if options.port_mappings is not None:
        network["ports"] = wire["network"]["ports"]
    if options.cpu_limit == _config.UNLIMITED:
        wire["limits"]["cpus"] = _config.UNLIMITED  # Zero would inherit.
    return {"id": wire["id"], "env": wire["env"], "limits": wire["limits"], "network": network}
