import subprocess
import sys

import greet


def test_installed():
    assert greet.__file__.startswith(sys.prefix)


def test_command(tmp_path, capfd):
    subprocess.run("greet", cwd=tmp_path, check=True)
    assert capfd.readouterr().out == "hello\n"


def test_wrong():
    assert greet.main() == "hello"
