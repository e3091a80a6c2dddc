import asyncio
import io
import os
import signal
import socket
import warnings
from unittest import mock

from support import Case, alive, eventually, sleepers

import bvisor
from bvisor import AsyncSandbox, Sandbox, SandboxConfig

ECHO = """
import socket
s = socket.create_server(("", 8080))
print(flush=True)
while True:
    with s.accept()[0] as c:
        c.sendall(c.recv(99).upper())
"""


class API(Case):
    def test_results(self):
        r = self.sb.bash(r"cat; printf '\xff'; echo $A >&2; exit 3", input="é", env={"A": "b"})
        self.assertEqual((r.stdout, r.stderr_text, r.exit_code, r.timed_out), (b"\xc3\xa9\xff", "b\n", 3, False))
        self.assertTrue(self.sb.run(["sleep", "60"], timeout_ms=20).timed_out)
        self.assertEqual(self.sb.bash("echo a; echo b >&2; echo c", merge_stderr=True).stdout, b"a\nb\nc\n")
        r = self.sandbox(max_output=3).bash("seq 9")
        self.assertEqual((r.stdout, r.stdout_truncated), (b"1\n2", True))
        with self.assertRaisesRegex(bvisor.CommandError, "status 2.*oops"):
            self.sb.bash("echo oops >&2; exit 2", check=True)
        self.assertRaises(FileNotFoundError, self.sb.run, ["no-such-program"])

    def test_present_environment(self):
        with mock.patch.dict(os.environ, LATE="1"):
            self.assertEqual(self.sandbox(inherit_env=True).bash("echo $LATE").stdout, b"1\n")
            self.assertEqual(self.sandbox().bash("echo $LATE").stdout, b"\n")

    def test_an_absent_path_to_hide_is_listed_but_not_issued(self):
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            with Sandbox(SandboxConfig(hide=["/absent/path"])) as sb:
                self.assertEqual(len(sb.warnings), 1)

    def test_hiding_by_pattern_and_warnings(self):
        (self.dir / "key.pem").touch()
        with self.assertWarnsRegex(RuntimeWarning, "a comma does not separate"):
            sb = self.sandbox(hide=["**/*.pem", "a,b"])
        self.assertEqual((sb.bash("ls").stdout, len(sb.warnings), self.sb.warnings), (b"", 1, []))

    def test_tilde(self):
        with mock.patch.dict(os.environ, HOME=str(self.dir)), Sandbox(SandboxConfig(dir="~", store_dir="~")) as sb:
            sb.write_file("file", "text")
            self.assertEqual(sb.bash("cat file; pwd").stdout_text, f"text{self.dir}\n")
            self.assertEqual(len(list(self.dir.glob(".bvisor-store-*"))), 1)

    def test_files(self):
        self.sb.mkdir("a/b")
        self.sb.write_file("a/f", "x", mode=0o600)
        self.sb.write_file("a/f", io.BytesIO(b"y"), append=True)
        self.sb.rename("a/f", b"a/\xff")
        self.assertEqual([(e.name, e.type) for e in self.sb.list_dir("a")], [("b", "dir"), ("\udcff", "file")])
        self.assertEqual((self.sb.read_file("a/\udcff"), self.sb.stat(b"a/\xff").mode), (b"xy", 0o600))
        self.assertRaises(IsADirectoryError, self.sb.read_file, "a")
        self.sb.remove("a", recursive=True)
        self.assertRaises(FileNotFoundError, self.sb.read_file, "a")

    def test_100_mb(self):
        data = os.urandom(1_000_003) * 100
        self.sb.write_file("big", data)
        self.assertTrue(self.sb.read_file("big") == data)
        self.assertTrue(self.sb.run(["cat"], input=data[: 8 << 20]).stdout == data[: 8 << 20])

    def test_download(self):
        self.sb.bash("seq 500000 >numbers", check=True)  # More than a stream's credit.
        with open(self.dir / "copy", "wb") as file:
            self.sb.download("numbers", file)
        self.assertTrue((self.dir / "copy").read_text().split() == [str(n) for n in range(1, 500_001)])
        self.assertRaises(FileNotFoundError, self.sb.download, "absent", io.BytesIO())
        with open("/dev/full", "wb", buffering=0) as full, self.assertRaisesRegex(OSError, "No space"):
            self.sb.download("numbers", full)
        self.assertEqual(self.sb.bash("echo ok").stdout, b"ok\n")

    def test_changes(self):
        (self.dir / "f").write_text("host\n")
        self.sb.bash("echo guest >f")
        self.assertEqual(self.sb.changes("."), [bvisor.Change(str(self.dir / "f"), "modified")])
        self.assertIn(b"-host\n+guest\n", self.sb.diff())
        self.sb.export(archive := io.BytesIO())
        self.assertEqual(self.sandbox(archive.getvalue()).read_file("f"), b"guest\n")
        with self.sb.fork() as fork:
            fork.bash("echo fork >>f")
            self.assertEqual(len(self.sb.apply().applied), 1)
            self.assertEqual((self.dir / "f").read_text(), "guest\n")
            self.assertRaises(bvisor.ConflictError, fork.apply)
            fork.reset()
            self.assertEqual(fork.changes(), [])

    def test_spawn(self):
        with self.sb.spawn(["cat"]) as p:
            p.stdin.write("a\n")
            self.assertEqual(p.stdout.readline(), b"a\n")
            self.assertRaises(TimeoutError, p.wait, timeout_ms=1)
            self.assertEqual(p.communicate(b"b" * 3_000_000).stdout.count(b"b"), 3_000_000)
            self.assertRaises(BrokenPipeError, p.stdin.write, "c")
        self.assertEqual(list(self.sb.spawn("seq 2").stdout), [b"1\n", b"2\n"])

    def test_signals_have_their_default_effect(self):
        with self.sb.spawn(["sleep", "5"]) as p:
            p.signal(signal.SIGINT)
            self.assertEqual(p.wait().signal, signal.SIGINT)
        with self.sb.spawn(["yes"]) as p:
            p.stdout.close()
            self.assertEqual(p.wait().signal, signal.SIGPIPE)

    def test_terminal(self):
        with self.sb.spawn("read; stty size", terminal=(24, 80)) as p:
            p.resize(30, 100)
            p.stdin.write("\n")
            self.assertIn(b"30 100", p.stdout.read())

    def test_slow_reader_stalls_nothing_else(self):
        with self.sb.spawn("head -c 9000000 /dev/zero") as p, self.sb.spawn(["yes"]) as never_read:
            self.assertEqual(p.stdout.read(1), b"\0")
            self.assertEqual(len(self.sb.bash("head -c 9000000 /dev/zero").stdout), 9_000_000)
            self.assertIsNone(p.poll())
            self.assertEqual(len(p.stdout.read()), 8_999_999)
        self.assertEqual(never_read.poll().reason, "killed")

    def test_network(self):
        sb = self.sandbox(port_mappings={8080: 0})
        with sb.spawn(["python3", "-c", ECHO]) as server:
            server.stdout.readline()
            with socket.create_connection(("127.0.0.1", sb.ports[8080])) as c:
                c.sendall(b"a")
                self.assertEqual(c.recv(9), b"A")
            with sb.dial(8080) as c:
                c.write("b")
                self.assertEqual(c.read(), b"B")
        with socket.create_server(("127.0.0.1", 0)) as decoy:
            port = decoy.getsockname()[1]
            self.assertIn("network", [d.kind for d in sb.bash(f": </dev/tcp/127.0.0.1/{port}").denials])
            sb.set_network(allow=[f"127.0.0.1:{port}"])
            sb.bash(f": </dev/tcp/127.0.0.1/{port}", check=True)

    def test_stale_files(self):
        # With no descriptor to spare, a process cannot be made to map the copy.
        program = """import mmap, os, resource, sys
memory = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
os.truncate(sys.argv[1], 1)"""
        file = self.dir.resolve() / "file"
        file.write_text("old")
        self.assertEqual(self.sb.bash("true").stale_files, [])
        self.assertEqual(self.sb.run(["python3", "-c", program, str(file)]).stale_files, [str(file)])

    def test_hooks(self):
        def on_exec(request):
            if request.args[0] == "id":
                raise KeyError("broken")
            return sb.read_file("why").decode() if request.args[0] == "ls" else None

        calls = []
        sb = self.sandbox(on_exec=on_exec, on_trace=calls.append)
        sb.write_file("why", "no listing")
        self.assertIn("no listing", str(sb.bash("ls").denials))
        with self.assertLogs("bvisor"):
            self.assertRaises(PermissionError, sb.run, ["id"])
        self.assertIn("execve", [call.syscall for call in calls])

    def test_on_connect(self):
        asked, verdicts = [], ["not now", None]

        def on_connect(request):
            asked.append((request.network, request.address))
            return verdicts.pop(0)

        with socket.create_server(("127.0.0.1", 0)) as decoy:
            decoy.setblocking(False)
            port = decoy.getsockname()[1]
            sb = self.sandbox(on_connect=on_connect, network_allow=[f"127.0.0.1:{port}"])
            connect = ["python3", "-Ic", f"import socket; socket.socket().connect(('127.0.0.1', {port}))"]
            self.assertIn("not now", str(sb.run(connect).denials))
            self.assertRaises(BlockingIOError, decoy.accept)
            sb.run(connect, check=True)
            decoy.accept()[0].close()
        self.assertEqual(asked, [("ip", f"127.0.0.1:{port}")] * 2)

    def test_kill_all(self):
        self.sb.bash("echo kept >f; setsid sleep 60 &")
        with self.sb.spawn(["sleep", "60"]) as p:
            eventually(lambda: len(sleepers(self.sb.tree())) == 2)
            pids = sleepers(self.sb.tree())
            self.sb.kill_all()
            self.assertEqual([pid for pid in pids if alive(pid)], [])
            self.assertEqual(p.wait().reason, "killed")
        self.assertEqual(self.sb.bash("cat f").stdout, b"kept\n")

    def test_supervision(self):
        with self.sb.events() as events:
            p = self.sb.spawn(["sleep", "60"])
            self.sb.kill_actor(p.actor_id)
            self.assertTrue(any(e.change == "stopped" and e.actor.id == p.actor_id for e in events))
        self.assertIn("lifetime", self.sandbox(lifetime_ms=300).wait())
        self.assertTrue(all(f.present for f in bvisor.doctor() if f.required))

    def test_export_on_expiry_and_import_dir(self):
        archive = self.dir / "work.tar"
        sb = self.sandbox(lifetime_ms=2000, export_on_expiry=archive)
        sb.write_file("f", b"kept")
        self.assertIn(str(archive), sb.wait())
        self.assertEqual(self.sandbox(archive.read_bytes(), import_dir="sub").read_file("sub/f"), b"kept")

        failing = self.sandbox(lifetime_ms=1000, export_on_expiry=self.dir / "taken")
        (self.dir / "taken").mkdir()
        self.assertIn("lost", failing.wait())
        self.assertRaisesRegex(Exception, "lost", failing.close)

    def test_bad_arguments(self):
        for message, attempt in {
            "hide must be a list": lambda: SandboxConfig(hide="/a"),
            "timeout_ms must be positive": lambda: SandboxConfig(timeout_ms=float("nan")),
            "config must be": lambda: Sandbox({}),
            "argv must be a list": lambda: self.sb.run("ls -l"),
            "script has a NUL": lambda: self.sb.bash("\0"),
            "the limit is": lambda: self.sb.bash("x" * (17 << 20)),
            "data must be": lambda: self.sb.write_file("f", 1),
            "no-such-dir": lambda: Sandbox(SandboxConfig(dir="/no-such-dir")),
        }.items():
            with self.subTest(message), self.assertRaisesRegex((TypeError, ValueError, bvisor.SandboxError), message):
                attempt()
        self.assertEqual(self.sb.changes(), [])
        self.sb.close()
        self.assertRaises(bvisor.SandboxClosedError, self.sb.bash, "true")

    def test_async(self):
        async def on_exec(request):
            return request.args[0] != "id"

        async def main():
            async with AsyncSandbox(SandboxConfig(on_exec=on_exec)) as sb:
                self.assertEqual((await sb.bash("id")).exit_code, 126)
                async with await sb.spawn("seq 2") as p:
                    self.assertEqual([line async for line in p.stdout], [b"1\n", b"2\n"])
                task = asyncio.create_task(sb.run(["sleep", "60"]))
                while not (pids := sleepers(await sb.tree())):
                    await asyncio.sleep(0.01)
                task.cancel()
                await asyncio.to_thread(eventually, lambda: not alive(pids[0]))

        asyncio.run(main())

    def test_200_sandboxes(self):
        async def main():
            boxes = await asyncio.gather(*(AsyncSandbox() for _ in range(200)))
            await asyncio.gather(*(sb.write_file("/tmp/n", str(n)) for n, sb in enumerate(boxes)))
            results = await asyncio.gather(*(sb.run(["cat", "/tmp/n"]) for sb in boxes))
            await asyncio.gather(*(sb.close() for sb in boxes))
            return [int(r.stdout) for r in results]

        self.assertEqual(asyncio.run(main()), list(range(200)))
