"""Where a config's mounts and shared paths lie, as seen from a workspace of the OpenAI Agents SDK."""

from __future__ import annotations

import os
from pathlib import Path

from . import _config, _mount
from ._config import SandboxConfig


def _expanded(path: object) -> Path:
    return Path(os.path.normpath(os.path.expanduser(str(path))))


def _within(paths: set[Path], top: Path) -> set[Path]:
    """Return the paths relative to top, with "." for one that holds it."""
    inside = {path.relative_to(top) for path in paths if path.is_relative_to(top)}
    return inside | {Path() for path in paths if top.is_relative_to(path)}


class Places:
    """Each set has paths relative to the workspace. "." stands for all of it."""

    def __init__(self, config: SandboxConfig, workspace: str) -> None:
        mounts = [_mount.parse(each) for each in _mount.from_here(config.mounts)]
        start = _config.encode(config)["dir"] or workspace
        shared = {_expanded(start / _expanded(each)) for each in config.share}
        shared |= {path.resolve() for path in shared}
        for mount in mounts:
            shared |= {_expanded(mount.target) / rest for rest in _within(shared, _expanded(mount.source).resolve())}
        # The host keeps what is here. Restoring a snapshot there would fail, or destroy the host's newer files.
        self.hosts = _within(shared | {_expanded(each.target) for each in mounts if each.mode}, Path(workspace))
        # These cannot be removed, but can be emptied.
        self.copy_on_write = _within({_expanded(each.target) for each in mounts if not each.mode}, Path(workspace))
