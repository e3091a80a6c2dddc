import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from support import Case, alive, eventually, sleepers

from bvisor import Sandbox, ServerError, _connection

FORKING = """
import os, sys, bvisor
sb = bvisor.Sandbox()
sb.spawn(["sleep", "60"])
if os.fork() == 0:
    try:
        sb.bash("true")
    except bvisor.ServerError:
        sb.close()
        print(bvisor.Sandbox().bash("printf child").stdout_text, flush=True)
    sys.stdin.read()
    sys.exit()
print(next(a.host_pid for a in sb.tree().walk() if a.kind == "process"), flush=True)
sys.stdin.read()
"""


class Lifecycle(Case):
    def sleeper(self, sb):
        eventually(lambda: sleepers(sb.tree()))
        return sleepers(sb.tree())[0]

    def test_threads(self):
        with ThreadPoolExecutor(16) as pool:
            outputs = pool.map(lambda n: self.sb.run(["cat"], input=str(n) * 50_000).stdout, range(64))
            self.assertTrue(list(outputs) == [str(n).encode() * 50_000 for n in range(64)])

    def test_interrupt_kills_the_command(self):
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        with ThreadPoolExecutor() as pool, self.assertRaises(KeyboardInterrupt):
            pool.submit(lambda: self.sleeper(self.sb) and os.kill(os.getpid(), signal.SIGINT))
            self.sb.run(["sleep", "60"])
        eventually(lambda: not sleepers(self.sb.tree()))
        self.assertEqual(self.sb.bash("echo ok").stdout, b"ok\n")

    def test_collected(self):
        sb = Sandbox()
        sb.spawn("head -c 5000000 /dev/zero; sleep 60")  # Output that nobody can read holds nothing up.
        pid = self.sleeper(sb)
        del sb
        eventually(lambda: not alive(pid))

    def test_server_dies(self):
        self.sb.close()
        sb = self.sandbox(store_dir=self.dir)
        with ThreadPoolExecutor() as pool:
            pending = pool.submit(sb.run, ["sleep", "60"])
            pid = self.sleeper(sb)
            _connection.connect()._server.kill()
            self.assertRaises(ServerError, pending.result, 30)
        eventually(lambda: not alive(pid))
        self.assertEqual(self.sandbox().bash("echo ok").stdout, b"ok\n")

    def test_forked_child_does_not_keep_sandboxes_alive(self):
        with subprocess.Popen([sys.executable, "-c", FORKING], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as p:
            pid, child = sorted([p.stdout.readline(), p.stdout.readline()])
            self.assertEqual((child, alive(int(pid))), (b"child\n", True))
            p.kill()
            eventually(lambda: not alive(int(pid)))

    def test_exit_leaves_nothing(self):
        script = "from bvisor import *; sb = Sandbox(SandboxConfig(store_dir='.')); sb.spawn(['yes'])"
        done = subprocess.run([sys.executable, "-Xdev", "-c", script], cwd=self.dir, capture_output=True)
        self.assertEqual((done.returncode, done.stderr), (0, b""))
        self.assertEqual([path for path in self.dir.rglob("*") if path.parent != self.dir], [])
