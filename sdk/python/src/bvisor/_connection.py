"""The process's one `bvisor serve`, and the frames to and from it.

Only the connection's two threads touch the socket. A caller just adds whole frames to a queue, so
an interrupt cannot tear one, an event loop never blocks, and a finalizer may send at any moment.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import queue
import socket
import struct
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ._errors import SandboxError, ServerError
from ._hooks import Hooks
from ._request import STREAM_SLOTS, Request

PROTOCOL = 1
MAX_HEADER = 16 << 20
MAX_PAYLOAD = 1 << 20
# With three streams each, this stays within what the server allows.
MAX_REQUESTS = 20_000
_EXIT_SECONDS = 10
_RECEIVE_SIZE = 64 << 10
_LENGTHS = struct.Struct(">II")
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def binary() -> str:
    override = os.environ.get("BVISOR_BINARY")
    return os.path.abspath(override or os.path.join(os.path.dirname(__file__), "bin", "bvisor"))


class Connection:
    """A subclass can reach a server in another way, by replacing _open, _write, _frames and _hang_up."""

    def __init__(self) -> None:
        self.ids = itertools.count(1)
        self.lost: str | None = None
        # Weak, so that a hook which refers to its sandbox does not keep it from being collected.
        self.hooks: weakref.WeakValueDictionary[int, Hooks] = weakref.WeakValueDictionary()
        # What to do when the server says that a sandbox has ended.
        self.on_end: dict[int, Callable[[], object]] = {}
        self._requests: dict[int, Request] = {}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._open()
        self._writer = threading.Thread(target=self._write, name="bvisor-writer", daemon=True)
        self._reader = threading.Thread(target=self._read, name="bvisor-reader", daemon=True)
        try:
            self._writer.start()
            self._reader.start()
        except BaseException:
            self._outbox.put(None)
            raise

    def _open(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                self._socket.setblocking(True)  # Whatever socket.setdefaulttimeout says.
                # In a session of its own, signals meant for this program do not cut its cleaning up short.
                self._server = subprocess.Popen(
                    [binary(), "serve"], stdin=theirs.fileno(), stdout=theirs.fileno(), cwd="/", start_new_session=True
                )
            except OSError as error:
                self._socket.close()
                raise ServerError(
                    f"cannot start the server: {error}. Install bvisor with pip, or set BVISOR_BINARY"
                ) from error

    def send(self, header: dict[str, Any], payload: bytes | memoryview = b"") -> None:
        encoded = _to_json(header).encode()
        if len(encoded) > MAX_HEADER:
            raise ValueError(f"the request takes {len(encoded)} bytes, and the limit is {MAX_HEADER}")
        if self.lost is None:
            self._outbox.put(b"".join((_LENGTHS.pack(len(encoded), len(payload)), encoded, payload)))

    def prepare(self) -> Request:
        """Return a request that is not sent yet, so that the caller can get ready to cancel it."""
        return Request(self.send, next(self.ids))

    def submit(self, request: Request, header: dict[str, Any]) -> None:
        if len(self._requests) >= MAX_REQUESTS:
            raise SandboxError(f"{MAX_REQUESTS} requests are open already")
        self._requests[request.id] = request
        try:
            self.send({"id": request.id, **header})
            if self.lost is not None:
                raise ServerError(self.lost)
        except BaseException:
            self._requests.pop(request.id, None)
            raise

    def _write(self) -> None:
        with contextlib.suppress(OSError):  # The reader reports the server's end.
            while (frame := self._outbox.get()) is not None:
                self._socket.sendall(frame, socket.MSG_NOSIGNAL)
            self._socket.shutdown(socket.SHUT_WR)

    def _frames(self) -> Iterator[tuple[dict[str, Any], bytes]]:
        held = bytearray()
        with contextlib.suppress(ConnectionError):
            while data := self._socket.recv(_RECEIVE_SIZE):
                held += data
                while len(held) >= _LENGTHS.size:
                    header_size, payload_size = _LENGTHS.unpack_from(held)
                    if header_size > MAX_HEADER or payload_size > MAX_PAYLOAD:
                        raise ValueError("what it wrote is not a frame")
                    middle = _LENGTHS.size + header_size
                    if len(held) < (end := middle + payload_size):
                        break
                    yield json.loads(held[_LENGTHS.size : middle].decode()), bytes(memoryview(held)[middle:end])
                    del held[:end]

    def _read(self) -> None:
        why = "the bvisor server has ended"
        try:
            for count, (header, payload) in enumerate(self._frames()):
                if count == 0 and header.get("protocol") != PROTOCOL:
                    raise ValueError(f"it speaks protocol {header.get('protocol')!r}, and this package {PROTOCOL}")
                self._route(header, payload)
        except Exception as error:
            why = f"cannot use the bvisor server: {error}"
        for request in self._lose(why):
            request.notify()
        self._outbox.put(None)
        self._hang_up()

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._writer.join()
        self._socket.close()
        try:
            self._server.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()

    def _route(self, header: dict[str, Any], payload: bytes) -> None:
        if "fatal" in header:
            raise ValueError(header["fatal"])
        if "ended" in header:
            if tell := self.on_end.pop(header["ended"], None):
                tell()
        elif "question" in header:
            if hooks := self.hooks.get(header["sandbox"]):
                hooks.ask(header, payload, self.send)
            else:
                self.send({"answer": header["question"], "refuse": "the sandbox is closing"})
        elif request := self._requests.get(header.get("id") or header.get("stream", 0) // STREAM_SLOTS):
            request.accept(header, payload)
            if request.done:
                self._requests.pop(request.id, None)

    def _lose(self, why: str) -> list[Request]:
        self.lost = why
        pending = list(self._requests.copy().values())
        self._requests.clear()
        for request in pending:
            request.lose(why)
        return pending

    def stop(self) -> None:
        """End the server, and give it time to remove what its sandboxes leave."""
        self._outbox.put(None)
        self._reader.join(_EXIT_SECONDS)

    def disown(self) -> None:
        """Let go in a forked child, whose copy of the socket would keep the parent's sandboxes alive."""
        self._lose("the sandbox belongs to the process that this one was forked from")
        self._socket.close()
        self._server.returncode = 0  # It is not this process's child, to wait for or to warn about.


_lock = threading.RLock()
_current: Connection | None = None


def connect() -> Connection:
    global _current
    with _lock:
        if _current is None or _current.lost is not None:
            _current = Connection()
        return _current


def use(connection: Connection) -> None:
    """Make a connection the one that new sandboxes use."""
    global _current
    with _lock:
        _current = connection


def _after_fork() -> None:
    global _current, _lock
    _lock = threading.RLock()
    if _current is not None:
        _current.disown()
        _current = None


@atexit.register
def _at_exit() -> None:
    if _current is not None:
        _current.stop()


os.register_at_fork(before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_after_fork)
