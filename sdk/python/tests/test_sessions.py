import asyncio

from support import Case, eventually, sleepers

import bvisor
from bvisor import AsyncSandbox, SandboxConfig


class Sessions(Case):
    def test_a_shell_keeps_its_state(self):
        with self.sandbox(max_output=4, keep_output="end").session(env={"A": "a"}) as sh:
            sh.run("mkdir d; cd d; x=1", check=True)
            result = sh.run("echo ${PWD##*/}$x$A; echo 123456 >&2; false")
            self.assertEqual((result.stdout, result.stderr, result.exit_code), (b"d1a\n", b"456\n", 1))
            self.assertTrue(result.stderr_truncated)
            self.assertTrue(sh.run("sleep 100", timeout_ms=20).timed_out)
            self.assertEqual(sh.run("echo $x >&2; echo 2", merge_stderr=True).stdout, b"1\n2\n")
            self.assertRaises(bvisor.CommandError, sh.run, "exit 3", check=True)
            self.assertRaisesRegex(bvisor.SessionEndedError, "status 3", sh.run, "true")
            old = sh.actor_id
            sh.restart()
            self.assertNotEqual(sh.actor_id, old)
            self.assertEqual(sh.run("echo $x$A").stdout, b"a\n")
        self.assertRaisesRegex(bvisor.SessionEndedError, "closed", sh.run, "true")
        sh.close()
        self.assertRaises(bvisor.DirectoryNotFoundError, self.sb.session, dir="missing")
        self.assertRaises(bvisor.ProgramNotFoundError, self.sb.interpreter, python="missing")

    def test_each_can_have_a_user(self):
        self.assertEqual(self.sb.bash("id -u", user="root").stdout, b"0\n")
        self.assertEqual(self.sb.run(["id", "-g"], user="4321:8765", dir="/").stdout, b"8765\n")
        with self.sb.session(user=4321, dir="/") as sh:
            self.assertEqual(sh.run("id -u").stdout, b"4321\n")
        self.assertRaisesRegex(bvisor.SandboxError, "no such user", self.sb.bash, "true", user="no-such-user")
        self.assertRaises(TypeError, self.sb.bash, "true", user=True)

    def test_run_code(self):
        png = b"\x89PNG\r\n\x1a\n\xff"
        self.assertIsNone(self.sb.run_code(f"class P:\n _repr_png_ = lambda _: {png}\n __repr__ = lambda _: 'p'").text)
        out = self.sb.run_code("print('é'); P()")
        self.assertEqual((out.text, out.stdout_text, out.images, out.error), ("p", "é\n", [png], None))
        self.sb.restart_interpreter()
        error = self.sb.run_code("P").error
        self.assertEqual(error.name, "NameError")
        self.assertIn("Traceback", str(error))
        self.assertRaises(TypeError, self.sb.run_code, b"1")

    def test_cancelling_keeps_the_state(self):
        async def main():
            async with AsyncSandbox(SandboxConfig(dir=self.dir)) as sb, await sb.session() as sh:
                await sh.run("x=1")
                task = asyncio.create_task(sh.run("sleep 100; x=2"))
                while not sleepers(await sb.tree()):
                    await asyncio.sleep(0.01)
                task.cancel()
                self.assertEqual((await sh.run("echo $x")).stdout, b"1\n")
                async with await sb.interpreter() as python:
                    self.assertEqual((await python.run_code("6 * 7")).text, "42")
                async with await sb.spawn("printf a; read x; echo b") as p:
                    with self.assertRaises(TimeoutError):
                        await p.stdout.readline(timeout_ms=20)
                    p.stdin.close()
                    self.assertEqual(await p.stdout.readline(timeout_ms=60_000), b"ab\n")

        asyncio.run(main())

    def test_recent_output(self):
        script = "echo one >&2; read x; head -c 3000000 /dev/zero; echo end"
        p = self.sandbox(timeout_ms=1).spawn(script, keep_recent=4, timeout_ms=bvisor.UNLIMITED)
        first = p.recent_output(timeout_ms=60_000)
        self.assertEqual(first, bvisor.RecentOutput(b"one\n", dropped=0, next=4, ended=False))
        self.assertEqual(p.recent_output(first.next, timeout_ms=20).data, b"")
        p.stdin.close()
        self.assertEqual((p.wait().exit_code, p.stdout.read()), (0, b""))
        self.assertEqual(p.recent_output(first.next), bvisor.RecentOutput(b"end\n", 3000000, 3000008, True))

    def test_reads_take_a_timeout(self):
        with self.sb.spawn("printf a; read x; echo b") as p:
            self.assertRaises(TimeoutError, p.stdout.readline, timeout_ms=20)
            self.assertRaises(TimeoutError, p.stdout.read, timeout_ms=20)
            self.assertRaises(ValueError, p.recent_output)
            p.stdin.close()
            eventually(p.poll)
            self.assertEqual(p.stdout.read(timeout_ms=60_000), b"ab\n")
