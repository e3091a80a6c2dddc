import contextlib
import errno

from support import Case, eventually

import bvisor
from bvisor import ChaosPlan, Fault, Sandbox, SandboxConfig


class Options(Case):
    def test_id_and_closed(self):
        named, brief = self.sandbox(id="job-7"), self.sandbox(lifetime_ms=200)
        with named.fork() as fork:
            self.assertEqual((named.id, fork.closed), ("job-7", False))
            self.assertEqual(len({named.id, fork.id, self.sb.id, brief.id}), 4)
        self.assertEqual((fork.closed, named.closed), (True, False))
        eventually(lambda: brief.closed)
        with contextlib.suppress(bvisor.SandboxClosedError):
            named.panic_actor("vfs")
        self.assertRaises(bvisor.SandboxClosedError, named.bash, "true")
        self.assertTrue(named.closed)
        self.assertIn("vfs", named.wait())

    def test_files(self):
        self.assertRaises(FileNotFoundError, self.sb.write_file, "a/b/c", "12345")
        self.sb.write_file("a/b/c", "12345", parents=True)
        self.assertEqual(self.sb.read_file("a/b/c", max_size=5), b"12345")
        with self.assertRaises(OSError) as caught:
            self.sb.read_file("a/b/c", max_size=4)
        self.assertEqual(caught.exception.errno, errno.EFBIG)
        self.assertRaises(ValueError, self.sb.read_file, "a/b/c", max_size=0)

    def test_keeping_the_end(self):
        sb = self.sandbox(max_output=13, keep_output="end")
        script = "seq 100000; echo short >&2"
        for result in (sb.bash(script), sb.spawn(script).communicate()):
            self.assertEqual((result.stdout, result.stderr), (b"99999\n100000\n", b"short\n"))
            self.assertEqual((result.stdout_truncated, result.stderr_truncated), (True, False))
        self.assertEqual(sb.bash(script, merge_stderr=True).stdout, b"100000\nshort\n")

    def test_what_is_missing(self):
        self.assertRaises(bvisor.DirectoryNotFoundError, self.sb.run, ["true"], dir="missing")
        self.assertRaises(bvisor.ProgramNotFoundError, self.sb.run, ["missing"])
        with Sandbox(SandboxConfig(dir=self.dir / "new", make_dir=True)) as sb:
            self.assertEqual(sb.bash("pwd").stdout_text, f"{self.dir}/new\n")

    def test_metrics(self):
        def totals():
            return {(m.name, m.attributes.get("syscall")): m.value for m in bvisor.metrics()}

        self.sb.bash("mkdir uncounted")
        self.assertEqual(totals(), {})
        with self.sandbox(metrics=True) as sb:
            calls = sb.bash("true").calls
            self.assertEqual(totals()["bvisor.sandboxes.live", None], 1)
        self.assertEqual(totals()["bvisor.sandboxes.live", None], 0)
        self.assertEqual({call: n for (name, call), n in totals().items() if name == "bvisor.calls"}, calls)

    def test_chaos(self):
        fault = Fault(effect="fail", calls=["mkdir"], errno="enospc", program="mkdir")
        sb = self.sandbox(chaos=ChaosPlan(seed=7, faults=[fault]))
        self.assertIn(b"No space left", sb.bash("LC_ALL=C mkdir new").stderr)
        (action,) = sb.chaos_log().actions
        self.assertRegex(action.text, r"failed mkdir\w* with ENOSPC in process-")
        self.assertRaisesRegex(bvisor.SandboxError, "no chaos plan", self.sb.chaos_log)
        self.assertRaisesRegex(ValueError, "EWHAT", Fault, effect="fail", errno="EWHAT")
        with self.assertRaisesRegex(bvisor.SandboxError, "names no calls"):
            self.sandbox(chaos=ChaosPlan(faults=[Fault(effect="delay", delay_ms=1)]))
