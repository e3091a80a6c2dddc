"""Host directories at other paths."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from . import _arguments as check
from ._arguments import Path


@dataclass(frozen=True)
class Mount:
    """Shows the host's directory or file `source` at the absolute path `target`. A file must have a mode."""

    source: Path
    target: Path
    mode: Literal["ro", "rw"] | None = None
    """Read-only, or shared with the host. By default changes stay in the sandbox, until apply() writes them."""

    def __post_init__(self) -> None:
        for name in ("source", "target"):
            object.__setattr__(self, name, check.text(f"a mount's {name}", getattr(self, name)))
        if self.mode not in ("ro", "rw", None):
            raise ValueError(f'a mount\'s mode must be "ro", "rw" or None, not {self.mode!r}')


def checked(mounts: object) -> tuple[Mount | str, ...]:
    if isinstance(mounts, str | bytes | Mapping) or not isinstance(mounts, Iterable):
        raise check.wrong_type("mounts", "a list", mounts)
    found = tuple(mounts)
    for index, mount in enumerate(found):
        if not isinstance(mount, Mount | str):
            raise check.wrong_type(f"mounts[{index}]", 'a Mount or "SRC:DST"', mount)
    return found


def encode(mounts: object) -> list[dict[str, str] | str]:
    """Return the protocol's mounts, by this process's present directory."""
    return [
        m if isinstance(m, str) else {"source": str(m.source), "target": str(m.target), "mode": m.mode or ""}
        for m in from_here(mounts)
    ]


def from_here(mounts: object) -> list[Mount | str]:
    """Start each relative source at this process's present directory."""
    return [_absolute(m) if isinstance(m, str) else replace(m, source=_absolute(m.source)) for m in checked(mounts)]


def parse(mount: Mount | str) -> Mount:
    """Read "SRC:DST[:ro|:rw]". The server is what checks it."""
    if isinstance(mount, Mount):
        return mount
    mode: Literal["ro", "rw"] | None = "ro" if mount.endswith(":ro") else "rw" if mount.endswith(":rw") else None
    source, _, target = (mount[:-3] if mode else mount).rpartition(":")
    return Mount(source, target, mode)


def _absolute(start: Path) -> str:
    text = str(start)
    return (
        text
        if text == "" or text.startswith(("/", "~/", "~:", ":")) or text == "~"
        else os.path.join(os.getcwd(), text)
    )
