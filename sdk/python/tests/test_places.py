import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from support import Case

from bvisor import Mount, Sandbox, SandboxConfig, SandboxError

EXAMPLE = Path(__file__).parent / "episode"


class Places(Case):
    def test_mounts_and_a_root_start_at_the_present_directory(self):
        if not (busybox := shutil.which("busybox")):
            self.skipTest("busybox-static is not installed")
        for name in ("root/bin", "project", "out"):
            (self.dir / name).mkdir(parents=True)
        shutil.copy(busybox, self.dir / "root/bin/sh")
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.dir)
        mounts = ["project:/workspace", Mount(Path("out"), "/out", "rw"), Mount("out", "/seen", "ro")]
        with Sandbox(SandboxConfig(root="root", mounts=mounts)) as sb:
            result = sb.bash("pwd; echo a >a; echo b >/out/b; cat /seen/b; test -e /usr || echo c >/seen/c")
            self.assertEqual(result.stdout, b"/workspace\nb\n")
            self.assertIn(b"Read-only", result.stderr)
            self.assertEqual((os.listdir("project"), os.listdir("out")), ([], ["b"]))
            sb.apply()
        self.assertEqual(os.listdir("project"), ["a"])

    def test_bad_mounts(self):
        self.assertRaises(TypeError, SandboxConfig, mounts=".:/workspace")
        self.assertRaises(TypeError, SandboxConfig, mounts=[(".", "/workspace")])
        self.assertRaises(ValueError, Mount, ".", "/workspace", "readonly")
        self.assertRaises(ValueError, SandboxConfig, root="")
        for mount in (".:/workspace:readonly", ":/workspace"):
            self.assertRaisesRegex(SandboxError, "SRC:DST", self.sandbox, mounts=[mount])

    @unittest.skipUnless(shutil.which("git"), "git is not installed")
    @unittest.skipIf(os.geteuid() == 0 and not os.getenv("BVISOR_TEST_SETTINGS"), "it is long, so it runs as a user")
    def test_the_episode(self):
        def run(*argv):
            return subprocess.check_output(argv, cwd=self.dir, text=True)

        run("sh", EXAMPLE / "sample.sh")
        patches = ["1.patch", "2.patch", "3.patch"]
        self.assertEqual(
            run(sys.executable, "-B", EXAMPLE / "episode.py", "repo", "sh setup.sh", "sh test.sh", *patches),
            '1.patch fails\n2.patch passes\n3.patch fails\nmodified "/workspace/src/shop/__init__.py"\n',
        )
        self.assertEqual(run("git", "-C", "repo", "diff"), (self.dir / "2.patch").read_text())
        self.assertEqual(run("git", "-C", "repo", "status", "--short", "--ignored"), " M src/shop/__init__.py\n")
