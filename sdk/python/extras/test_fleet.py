import asyncio
import collections
import concurrent.futures
import io
import os
import signal
import subprocess
import sys

import cluster as local
import pytest
import ray
from cluster import eventually, remains

import bvisor
from bvisor import Sandbox, SandboxConfig
from bvisor.ray import AsyncFleet, Fleet

ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])

EPISODES = int(os.environ.get("EPISODES", "1000"))
CONFIG = SandboxConfig(dir="/var/tmp")


@pytest.fixture(scope="module")
def cluster():
    with local.running(1, 1, 1) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def nothing_is_left(cluster):
    yield
    eventually(lambda: not remains(), 30)


def node():
    return ray.get_runtime_context().get_node_id()


def test_a_remote_sandbox_has_the_methods_of_a_local_one():
    with Fleet(CONFIG, max_workers=1, sandboxes_per_worker=2) as fleet:
        with fleet.sandbox() as sb:
            assert sb.engine.why != "it is the default"
            token = os.path.expanduser("~/.ray/auth_token")
            assert os.path.exists(token)
            with pytest.raises(FileNotFoundError):
                sb.stat(token)
            data = os.urandom(5 << 20)
            sb.write_file("large", data)
            assert sb.run(["cat", "large"]).stdout == data
            with pytest.raises(FileNotFoundError):
                sb.read_file(os.urandom(8).hex())
            with sb.spawn(["cat"]) as cat, sb.session() as shell:
                cat.stdin.write("line\n")
                assert cat.stdout.readline() == b"line\n"
                shell.run("rm large; x=1; echo made >file")
                assert shell.run("echo $x").stdout == b"1\n"
            sb.export(archive := io.BytesIO())
            with Sandbox(CONFIG, archive=archive.getvalue()) as here:
                assert here.read_file("file") == b"made\n"

            with sb.fork():
                with pytest.raises(TimeoutError, match=r"no room for 0\.3 s"):
                    fleet.sandbox(timeout_ms=300)
                waiting = fleet.submit(lambda sb, task: task, "ran")
                assert not concurrent.futures.wait([waiting], 0.3).done
            assert waiting.result(60) == "ran"

        def picky(sb, task):
            return 1 // task

        assert fleet.map(picky, []) == []
        with pytest.raises(ZeroDivisionError):
            fleet.map(picky, [1, 0, 1])
        one, error, unsent = fleet.map(picky, [1, 0, sys.stdin.buffer.__iter__], return_exceptions=True)
        assert (one, type(error)) == (1, ZeroDivisionError) and "picky" in str(error.__cause__)
        assert isinstance(unsent, Exception)
        left, running = fleet.sandbox(), fleet.submit(lambda sb, _: sb.bash("sleep 600"), None)
        eventually(lambda: any("sleep" in each for each in remains()))
        assert any(each.startswith("/dev/shm") for each in remains())
    assert not [each for each in remains() if "Worker" not in each]
    with pytest.raises(bvisor.SandboxClosedError):
        running.result()
    for call in (lambda: left.bash("true"), fleet.sandbox, lambda: fleet.map(picky, [1])):
        with pytest.raises(bvisor.SandboxClosedError, match="the fleet is closed"):
            call()


def test_asyncio():
    async def episode(sb, task):
        return (await sb.bash(f"echo {task}")).stdout

    async def main():
        async with AsyncFleet(CONFIG, max_workers=1, sandboxes_per_worker=1) as fleet:
            async with fleet.sandbox() as sb:
                with pytest.raises(TimeoutError, match="no room"):
                    await fleet.sandbox(timeout_ms=100)
                assert await episode(sb, "driver") == b"driver\n"
            assert await fleet.map(episode, "ab") == [b"a\n", b"b\n"]

    asyncio.run(main())


def test_a_task_that_kills_workers_fails_alone(tmp_path):
    def episode(sb, task):
        with open(tmp_path / task, "a") as attempts:
            attempts.write("x")
        if task == "deadly":
            sb.spawn("sleep 600")
            os.kill(sb._handle.connection._server.pid, signal.SIGKILL)
            sb.wait()
        while task == "bystander" and not (tmp_path / "deadly").exists():
            sb.bash("true")
        return sb.bash("sleep 1; echo fine").stdout

    with Fleet(CONFIG, max_workers=1, retries=1) as fleet:
        bystander, deadly = fleet.map(episode, ["bystander", "deadly"], return_exceptions=True)
    assert bystander == b"fine\n"
    assert isinstance(deadly, bvisor.ServerError) and "attempt 2 of 2" in str(deadly)
    assert (tmp_path / "deadly").read_text() == "xx"


def test_relative_paths_start_at_the_drivers_directory(tmp_path, monkeypatch):
    for name in ("project", "data", "stores"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "name").write_text(name)
    monkeypatch.chdir(tmp_path)
    mounts = ["project:/workspace", bvisor.Mount("data", "/data", "ro")]
    with Fleet(SandboxConfig(dir="project", mounts=mounts, store_dir="stores")) as fleet, fleet.sandbox() as sb:
        assert sb.bash("pwd; cat name /data/name").stdout == b"/workspace\nprojectdata"
        assert list(tmp_path.glob("stores/.bvisor-*"))


def test_bad_settings():
    with pytest.raises(bvisor.SandboxError, match="no-such-directory"):
        Fleet(SandboxConfig(dir="/no-such-directory"))
    with pytest.raises(TimeoutError, match="needs 999 CPUs"):
        Fleet(cpus_per_worker=999, timeout_ms=300)
    for options in ({"sandboxes_per_worker": 0}, {"retries": -1}, {"ray_options": {"lifetime": "detached"}}):
        with pytest.raises(ValueError):
            Fleet(**options)
    with pytest.raises(TypeError):
        Fleet(template=3)


def test_without_a_cluster_a_local_one_starts(tmp_path):
    program = "import bvisor.ray; print(bvisor.ray.Fleet().map(lambda sb, n: sb.bash(f'exit {n}').exit_code, [1, 2]))"
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"RAY_TMPDIR": "/tmp/other", "RAY_ADDRESS": "local"},
        cwd=tmp_path,
        stdout=subprocess.PIPE,
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, b"[1, 2]")


@pytest.mark.parametrize("ending", ["killed", "exit", "ray.shutdown()"])
def test_sandboxes_end_with_their_driver(cluster, ending):
    program = f"""if True:
        import sys, ray, bvisor, bvisor.ray
        fleet = bvisor.ray.Fleet(bvisor.SandboxConfig(dir="/var/tmp"))
        sleeper = fleet.sandbox().spawn(["sleep", "600"])
        print("ready", flush=True)
        sys.stdin.readline()
        if {ending!r} == "ray.shutdown()":
            ray.shutdown()
            try:
                sleeper.wait(timeout_ms=60_000)
            except bvisor.SandboxClosedError:
                fleet.close()
                sys.exit(ray.is_initialized())
            sys.exit("the sandbox lives on")
    """
    env = os.environ | {"RAY_ADDRESS": cluster.address}
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
    ) as driver:
        assert b"ready\n" in driver.stdout
        assert any("sleep" in each for each in remains())
        if ending == "killed":
            driver.kill()
        driver.communicate()
    assert driver.returncode == (-signal.SIGKILL if ending == "killed" else 0)


# It is the last, since Ray goes on choosing a dead node until its health checks have failed.
def test_episodes_outlast_a_node(cluster, tmp_path):
    victim = next(iter(cluster.worker_nodes))
    victim_id = victim.node_id

    def episode(sb, task):
        if task >= EPISODES // 4 and node() == victim_id:  # So some are sure to be running when it dies.
            (tmp_path / str(task)).touch()
            sb.bash("sleep 600")
        # A sandbox that was used twice would have two lines.
        return sb.bash(f"echo {task} >>log; cat prepared log", check=True).stdout_text, node()

    def hold(sb):
        sb.bash("true")
        return sb.spawn("sleep 600")

    with Sandbox(CONFIG) as template:
        template.write_file("prepared", "task ")
        fleet = Fleet(CONFIG, template=template, sandboxes_per_worker=4)
    with fleet:
        # Fill every node, so that each has a worker, and keep one sandbox on each.
        held = [fleet.sandbox() for _ in range(12)]
        by_worker = {sb._handle.connection: sb for sb in held}
        for sb in set(held) - set(by_worker.values()):
            sb.close()
        sleepers = [hold(sb) for sb in by_worker.values()]
        assert len(sleepers) == 3

        arrivals, futures = collections.Counter(), []

        def submit(count):
            for task in range(len(futures), len(futures) + count):
                futures.append(fleet.submit(episode, task))
                futures[-1].add_done_callback(lambda _, task=task: arrivals.update([task]))

        submit(EPISODES // 4)
        assert not concurrent.futures.wait(futures, 300).not_done
        submit(EPISODES // 4)
        eventually(lambda: os.listdir(tmp_path))
        local.kill_node(cluster, victim)
        newcomer = local.add_node(cluster)

        eventually(lambda: sum(sb.closed for sb in by_worker.values()) == 1)
        for sb, sleeper in zip(by_worker.values(), sleepers, strict=True):
            if sb.closed:
                with pytest.raises(bvisor.ServerError, match="lost the sandbox's worker"):
                    sleeper.wait()
            else:
                assert sleeper.poll() is None and sb.read_file("prepared") == b"task "

        # The seventh of these has room only on the new node, however soon the first half has ended.
        for sb in [fleet.sandbox() for _ in range(7)]:
            sb.close()
        submit(EPISODES - len(futures))
        results = [future.result(timeout=300) for future in futures]
    assert [text for text, _ in results] == [f"task {task}\n" for task in range(EPISODES)]
    assert arrivals == collections.Counter(range(EPISODES))
    nodes = collections.Counter(where for _, where in results)
    assert len(nodes) == 4 and nodes[newcomer.node_id] > 0
    print("episodes by node:", sorted(nodes.values()))
