"""Checks on arguments, which turn them into what the protocol carries. Each error names the argument."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Final, Protocol, TypeAlias

Path: TypeAlias = "str | bytes | os.PathLike[str] | os.PathLike[bytes]"
Buffer: TypeAlias = "str | bytes | bytearray | memoryview"

UNLIMITED: Final = -1
_NEVER = (1 << 53) - 1


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


Data: TypeAlias = "Buffer | Readable"
Source: TypeAlias = "Callable[[int], bytes | memoryview]"


def wrong_type(name: str, wanted: str, value: object) -> TypeError:
    return TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def text(name: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if not isinstance(value, str):
        raise wrong_type(name, "str, bytes or a path", value)
    if "\0" in value:
        raise ValueError(f"{name} has a NUL character")
    try:
        value.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} is not valid text: {error}") from None
    return value


def texts(name: str, values: object) -> list[str]:
    # A lone string is iterable too, and hide="/a" would then hide "/" and "a".
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise wrong_type(name, "a list", values)
    return [text(f"{name}[{index}]", value) for index, value in enumerate(values)]


def environment(values: object) -> list[str]:
    if values is None:
        return []
    if not isinstance(values, Mapping):
        raise wrong_type("env", "a mapping", values)
    entries = []
    for key, value in values.items():
        name = text("a name in env", key)
        if not name or "=" in name:
            raise ValueError(f"env has the name {name!r}, which is empty or holds '='")
        entries.append(f"{name}={text(f'env[{name!r}]', value)}")
    return entries


def user(value: object) -> str:
    return "" if value is None else text("user", str(value) if type(value) is int else value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise wrong_type(name, "True or False", value)
    return value


def integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise wrong_type(name, "an int", value)
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return int(value)


def amount(name: str, value: object) -> float:
    """Check a positive number. None becomes zero, which the protocol takes for the default."""
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise wrong_type(name, "a number", value)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, or None for the default, not {value}")
    return value


def timeout(value: object) -> float:
    """Check a command's timeout, which may be UNLIMITED."""
    return _NEVER if value == UNLIMITED else amount("timeout_ms", value)


def terminal(size: object) -> dict[str, int]:
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise TypeError(f"a terminal's size must be (rows, cols), not {size!r}")
    return {"rows": integer("rows", size[0], 1, 65535), "cols": integer("cols", size[1], 1, 65535)}


def buffer(name: str, data: object, wanted: str = "str or bytes") -> memoryview:
    if isinstance(data, str):
        data = data.encode(errors="surrogateescape")
    if not isinstance(data, bytes | bytearray | memoryview):
        raise wrong_type(name, wanted, data)
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


def source(name: str, data: object) -> Source:
    """Return a function that gives up to so many more bytes of data, and none at its end."""
    if hasattr(data, "read") and not isinstance(data, io.TextIOBase):
        read = data.read
        read(0)  # A closed or write-only file fails now, before the request has emptied its target.
        return lambda size: buffer(f"what {name}.read returns", read(size))
    rest = buffer(name, data, "str, bytes or a binary file")

    def take(size: int) -> memoryview:
        nonlocal rest
        part, rest = rest[:size], rest[size:]
        return part

    return take


def sink(name: str, file: object) -> Callable[[bytes], object]:
    if not hasattr(file, "write") or isinstance(file, io.TextIOBase):
        raise wrong_type(name, "a binary file", file)
    write = file.write

    def write_all(data: bytes) -> None:
        # An unbuffered file may take only a part.
        while isinstance(count := write(data), int) and 0 < count < len(data):
            data = data[count:]

    return write_all
