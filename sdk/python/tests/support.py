import os
import tempfile
import time
import unittest
from pathlib import Path

from bvisor import Sandbox, SandboxConfig


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def sleepers(tree):
    return [a.host_pid for a in tree.walk() if a.kind == "process" and a.args[:1] == ["sleep"]]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Case(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(dir=os.environ["HOME"])
        self.addCleanup(directory.cleanup)
        self.dir = Path(directory.name)
        self.sb = self.sandbox()

    def sandbox(self, archive=None, **settings):
        sb = Sandbox(SandboxConfig(dir=self.dir, **settings), archive=archive)
        self.addCleanup(sb.close)
        return sb
