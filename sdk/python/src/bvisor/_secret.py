"""Keys that guests can use, but not see."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from . import _arguments as check


@dataclass(frozen=True)
class Secret:
    """The guests' variable `name` holds a placeholder, which becomes `value` in their requests to `hosts`."""

    name: str
    value: str = field(repr=False)
    hosts: Sequence[str]
    """Each "HOST[:PORT]". The value goes only over verified TLS, unless the host is written with "http://"."""
    _: KW_ONLY
    headers: Sequence[str] = ()
    """With `query`, where the placeholder is replaced; by default, in Authorization and the usual key headers."""
    query: Sequence[str] = ()
    """Names of query parameters."""

    def __post_init__(self) -> None:
        for name in ("name", "value"):
            object.__setattr__(self, name, check.text(f"a secret's {name}", getattr(self, name)))
        for name in ("hosts", "headers", "query"):
            object.__setattr__(self, name, tuple(check.texts(f"a secret's {name}", getattr(self, name))))


def checked(secrets: object) -> tuple[Secret, ...]:
    if isinstance(secrets, str | bytes) or not isinstance(secrets, Iterable):
        raise check.wrong_type("secrets", "a list", secrets)
    found = tuple(secrets)
    for index, secret in enumerate(found):
        if not isinstance(secret, Secret):
            raise check.wrong_type(f"secrets[{index}]", "a Secret", secret)
    return found


def encode(secrets: object) -> list[dict[str, Any]]:
    return [
        {"name": s.name, "value": s.value, "hosts": s.hosts, "headers": s.headers, "query": s.query}
        for s in checked(secrets)
    ]
