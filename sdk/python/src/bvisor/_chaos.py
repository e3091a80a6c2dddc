"""Plans of what goes wrong in a sandbox, and reports of what did."""

from __future__ import annotations

import errno as errnos
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import _arguments as check

Effect: TypeAlias = Literal["fail", "delay", "kill", "panic"]


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One way in which things go wrong. "kill" and "panic" may have no `calls`, and then happen once."""

    effect: Effect
    calls: Sequence[str] = ()
    """Syscalls. A name such as "open" covers its variants, and "all" is every call that the supervisor sees."""
    rate: float | None = None
    """The share of those calls that is hit, up to 1; by default, all of them."""
    program: str | None = None
    """Spares every process whose argv[0] has another base name."""
    errno: int | str | None = None
    """For "fail": a number, or a name such as "ENOSPC"."""
    delay_ms: float | None = None
    """For "delay"; a minute at most."""
    actor: str | None = None
    """The kind to kill or panic; by default, the seed picks a command, process, thread or fdtable."""
    after_ms: float | None = None
    """When a fault with no `calls` happens; by default, the seed picks a moment in the first second."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "calls", tuple(check.texts("calls", self.calls)))
        _fault(self)


@dataclass(frozen=True, kw_only=True)
class ChaosPlan:
    """The faults of a sandbox. They are tried in order, and the same `seed` repeats the same choices."""

    faults: Sequence[Fault]
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "faults", tuple(self.faults))
        encode(self)


@dataclass(frozen=True)
class ChaosAction:
    """One thing that a plan did. `actor` is an id, and `text` is a line that is safe to print."""

    effect: Effect
    actor: str
    text: str
    call: str | None = None


@dataclass(frozen=True)
class ChaosLog:
    """The last 4,096 things that a plan did. `missed` counts the earlier ones."""

    actions: list[ChaosAction]
    missed: int = 0


def encode(plan: object) -> dict[str, Any] | None:
    if plan is None:
        return None
    if not isinstance(plan, ChaosPlan):
        raise check.wrong_type("chaos", "a ChaosPlan", plan)
    return {"seed": check.integer("seed", plan.seed, 0, (1 << 64) - 1), "faults": [_fault(f) for f in plan.faults]}


def _fault(f: object) -> dict[str, Any]:
    if not isinstance(f, Fault):
        raise check.wrong_type("each of faults", "a Fault", f)
    return {
        "effect": check.text("effect", f.effect),
        "calls": f.calls,
        "rate": check.amount("rate", f.rate),
        "program": "" if f.program is None else check.text("program", f.program),
        "errno": 0 if f.errno is None else _errno(f.errno),
        "delay_ms": check.amount("delay_ms", f.delay_ms),
        "actor": "" if f.actor is None else check.text("actor", f.actor),
        "after_ms": check.amount("after_ms", f.after_ms),
    }


def _errno(value: object) -> int:
    if isinstance(value, str) and not isinstance(value := getattr(errnos, name := value.upper(), None), int):
        raise ValueError(f"errno must be a number or a name such as 'ENOSPC', not {name!r}")
    return check.integer("errno", value, 1, 4095)
