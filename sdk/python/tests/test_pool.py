import asyncio
import io
import socket

from support import Case, eventually

import bvisor
from bvisor import AsyncPool, ForkOptions, Pool, SandboxConfig


class Pools(Case):
    def test_a_pool_hands_out_sandboxes_that_outlast_it(self):
        config = SandboxConfig(dir=self.dir, hide=["*.pem"], on_exec=lambda e: not e.path.endswith("/id"))
        with Pool(config, size=2) as pool:
            self.assertEqual(pool.ready(), 2)
            with self.assertWarnsRegex(RuntimeWarning, "pem"):
                taken = [pool.get() for _ in range(3)]
            eventually(lambda: pool.ready() == 2)
        self.assertRaisesRegex(bvisor.SandboxClosedError, "pool is closed", pool.get)
        for sb in taken:
            with sb:
                self.assertEqual(sb.bash("echo *; : >used; id").stdout, b"*\n")
        self.assertRaisesRegex(bvisor.SandboxError, "host port", Pool, SandboxConfig(port_mappings={80: 8080}), size=1)
        self.assertRaises(ValueError, Pool, size=0)

    def test_pools_of_prepared_sandboxes(self):
        self.sb.write_file("prepared", "yes")
        self.sb.export(archive := io.BytesIO())
        with self.sb.pool(size=1) as pool:
            self.sb.close()
            for _ in range(2):
                with pool.get() as sb:
                    self.assertEqual(sb.read_file("prepared"), b"yes")

        async def main():
            pool = AsyncPool(SandboxConfig(dir=self.dir), size=1, archive=archive.getvalue())
            async with pool, await pool.get() as parent, await parent.pool(size=1) as forks, await forks.get() as sb:
                return await sb.read_file("prepared")

        self.assertEqual(asyncio.run(main()), b"yes")

    def test_fork_options(self):
        parent = self.sandbox(env={"A": "1"}, port_mappings={80: 0})
        with parent.fork(ForkOptions(id="child", env={"B": "2"}, disk_limit_mb=1, port_mappings={})) as child:
            self.assertEqual(
                (child.id, child.ports, child.bash("echo $A$B; ulimit -f").stdout), ("child", {}, b"12\n1024\n")
            )
        with parent.fork(ForkOptions(cpu_limit=bvisor.UNLIMITED)) as child:
            self.assertEqual(list(child.ports), [80])
        self.assertRaises(TypeError, ForkOptions, network_deny="example.com")

    def test_publishing_and_waiting(self):
        self.assertRaises(TimeoutError, self.sb.wait_for_port, 8080, timeout_ms=10)
        with self.sb.spawn(
            ["python3", "-ISc", "import socket; socket.create_server(('', 8080)).accept()[0].send(b'hi')"]
        ):
            self.sb.wait_for_port(8080, timeout_ms=60_000)
            port = self.sb.publish(8080)
            self.assertEqual(self.sb.ports, {8080: port})
            with socket.create_connection(("127.0.0.1", port)) as conn:
                self.assertEqual(conn.recv(2), b"hi")
