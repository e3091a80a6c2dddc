"""The guest's side of a Python session. It needs only the standard library of Python 3.8.

Each request is a line of JSON: [id, method, arguments...]. Each reply is a line "id status detail".
"""

from __future__ import annotations

import sys

# A json.py or a token.py in the working directory must not be taken for the library's.
script_path, sys.path = sys.path, [entry for entry in sys.path if entry]

import ast
import binascii
import builtins
import contextlib
import fcntl
import importlib.machinery
import io
import json
import linecache
import os
import signal
import time
import traceback
import types

sys.path = script_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FIRST_PRIVATE_FD = 50
CO_COROUTINE = 0x80
# A script's handlers get this many seconds to tidy up before it is interrupted again.
INTERRUPT_INTERVAL = 1


def private(fd: int) -> int:
    """Return a copy of a descriptor that programs do not inherit."""
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD)


def printable(value: BaseException) -> str:
    try:
        return str(value)
    except Exception:
        return "<str() failed>"


class Driver:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.replies = open(private(1), "wb")  # noqa: SIM115
        self.null = os.open(os.devnull, os.O_RDWR)
        self.outputs: list[int] = []
        self.main = types.ModuleType("__main__")
        self.main.__dict__["__builtins__"] = builtins
        self.count = 0
        self.running = False
        self.next_interrupt = 0.0
        self.loop: Any = None
        self.result: dict[str, Any] = {"images": []}
        self.image_room = 0

    def serve(self) -> None:
        first = sys.stdin.buffer.readline()
        with open(private(0), "rb") as requests:
            self.handle(first)
            for line in requests:
                self.handle(line)

    def handle(self, line: bytes) -> None:
        number, method, *arguments = decode(line.decode())
        getattr(self, method)(number, *arguments)

    def reply(self, number: int, status: int = 0, detail: object = None) -> None:
        self.replies.write(f"\n{number} {status} {encode(detail)}\n".encode())
        self.replies.flush()

    def set_up(self, number: int, max_text: int, max_images: int, max_image_bytes: int) -> None:
        self.max_text, self.max_images, self.max_image_bytes = max_text, max_images, max_image_bytes
        self.redirect(self.null, self.null)
        sys.modules["__main__"], sys.argv = self.main, [""]
        sys.meta_path.insert(0, self)
        os.environ.setdefault("MPLBACKEND", "agg")
        signal.signal(signal.SIGURG, self.interrupt)
        self.reply(number, 0, sys.executable and os.path.realpath(sys.executable))

    def ping(self, number: int) -> None:
        self.reply(number, 0, {})

    def attach(self, number: int, pid: int) -> None:
        while self.outputs:
            os.close(self.outputs.pop())
        try:
            for stream in 1, 2:
                fd = os.open(f"/proc/{pid}/fd/{stream}", os.O_WRONLY)
                self.outputs.append(private(fd))
                os.close(fd)
        except OSError:
            self.reply(number, 1)
        else:
            self.reply(number)

    def redirect(self, stdout: int, stderr: int) -> None:
        for stream in sys.stdout, sys.stderr:
            with contextlib.suppress(Exception):
                stream.flush()
        for fd, target in enumerate((self.null, stdout, stderr)):
            os.dup2(target, fd)

    def interrupt(self, _signal: int, _frame: object) -> None:
        if self.running and time.monotonic() >= self.next_interrupt:
            self.next_interrupt = time.monotonic() + INTERRUPT_INTERVAL
            raise KeyboardInterrupt

    def run(self, number: int, code: str, merge: bool) -> None:
        self.result, self.image_room, self.next_interrupt = {"images": []}, self.max_image_bytes, 0
        self.redirect(self.outputs[0], self.outputs[0 if merge else 1])
        if getattr(sys.stdin, "closed", False):  # exit() closes it.
            sys.stdin = open(0, closefd=False)  # noqa: SIM115
        self.reply(number)
        for step in (lambda: self.evaluate(code)), self.show:
            try:
                try:
                    self.running = True
                    step()
                finally:
                    self.running = False
            except BaseException as error:
                self.fail(error)
            if os.getpid() != self.pid:  # The script forked, and this is the child.
                os._exit(int("error" in self.result))
        self.redirect(self.null, self.null)
        self.reply(number + 1, int("error" in self.result), self.result)

    def evaluate(self, code: str) -> None:
        self.count += 1
        name = f"<code-{self.count}>"
        linecache.cache[name] = len(code), None, code.splitlines(True), name
        importlib.invalidate_caches()  # A module may have been written since the last script.
        tree = compile(code, name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        parts = [(tree, "exec")] + ([(ast.Expression(last.value), "eval")] if last else [])
        value = None
        for part in [compile(t, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True) for t, mode in parts]:
            value = eval(part, self.main.__dict__)
            if part.co_flags & CO_COROUTINE:
                value = self.complete(value)
        if value is not None:
            builtins.__dict__["_"] = value
            self.result["text"] = self.cut(repr(value))
            self.draw(value)

    def complete(self, coroutine: Any) -> object:
        """Run a script that has `await` at its top level. All share one event loop."""
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # Or it would go on during a later script.
                self.loop.run_until_complete(asyncio.wait([task]))

    def fail(self, error: BaseException) -> None:
        if os.getpid() != self.pid and isinstance(error, SystemExit):
            os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != "<bvisor>"]
        self.result.setdefault(
            "error",
            {
                "name": type(error).__name__[:200],
                "message": self.cut(printable(error)),
                "traceback": self.cut("".join(report.format())),
            },
        )

    def cut(self, text: str) -> str:
        if len(text) > self.max_text:
            self.result["truncated"] = True
        return text[: self.max_text]

    def add_image(self, png: bytes) -> None:
        if len(png) > self.image_room or len(self.result["images"]) == self.max_images:
            self.result["truncated"] = True
        else:
            self.image_room -= len(png)
            self.result["images"].append(binascii.b2a_base64(png, newline=False).decode())

    def add_figure(self, figure: Any) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self.add_image(png.getvalue())

    def draw(self, value: Any) -> None:
        """Add the image of a script's value, if it has one. pyplot's open figures are left to `show`."""
        figures, pyplot = sys.modules.get("matplotlib.figure"), sys.modules.get("matplotlib.pyplot")
        if figures and isinstance(value, figures.Figure):
            if not (pyplot and pyplot.fignum_exists(getattr(value.canvas.manager, "num", None))):
                self.add_figure(value)
        elif hasattr(type(value), "_repr_png_") and isinstance(png := value._repr_png_(), bytes):
            self.add_image(png)

    def show(self, *_args: object, **_options: object) -> None:
        """Add pyplot's open figures to the result, and close them. This replaces pyplot.show."""
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                for number in pyplot.get_fignums():
                    self.add_figure(pyplot.figure(number))
            finally:
                pyplot.close("all")

    def find_spec(self, name: str, path: Any = None, _target: object = None) -> Any:
        """Replace pyplot.show as pyplot is imported. A backend of our own would be missing in child processes."""
        spec: Any = name == "matplotlib.pyplot" and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        load = spec.loader.exec_module

        def exec_module(module: Any) -> None:
            load(module)
            module.show = lambda *args, **options: self.show()

        spec.loader.exec_module = exec_module
        return spec


# These stay as they are if a script patches the module.
encode, decode = json.JSONEncoder().encode, json.JSONDecoder().decode

Driver().serve()
