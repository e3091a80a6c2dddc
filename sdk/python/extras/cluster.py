"""A Ray cluster on this machine, for the tests and the benchmark. Each of its processes is ended by its id."""

import contextlib
import glob
import os
import signal
import time
from pathlib import Path

import ray
from isolation import require_isolation
from ray.cluster_utils import Cluster


def add_node(cluster, cpus=1):
    return cluster.add_node(
        num_cpus=cpus,
        memory=8 << 30,
        object_store_memory=100 << 20,
        include_dashboard=False,
        no_monitor=True,
        node_ip_address="127.0.0.1",
    )


def kill_node(cluster, node):
    """Kill a node's raylet and its workers together. Without it, they would live on until Ray's health checks fail."""
    (raylet,) = (each.process.pid for each in node.all_processes["raylet"])
    for pid in [raylet, *(pid for pid, parent, _ in processes() if parent == raylet)]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    cluster.remove_node(node, allow_graceful=False)


@contextlib.contextmanager
def running(*cpus):
    """Start a node for each count of CPUs, and connect to the first."""
    require_isolation()
    cluster = Cluster()
    try:
        for count in cpus:
            add_node(cluster, count)
        ray.init(cluster.address, logging_level="error")
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


def processes():
    """Yield the id, the parent's id and the name of each process in this PID namespace."""
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            name, _, rest = (path / "stat").read_text().partition("(")[2].rpartition(")")
            yield int(path.name), int(rest.split()[1]), name


def remains():
    """List bVisor's processes, guests that sleep, and stores, but not the server of this program's own SDK."""
    return glob.glob("/dev/shm/.bvisor-*") + [
        f"{pid} {name}"
        for pid, parent, name in processes()
        if name.startswith(("bvisor", "sleep", "ray::Worker")) and parent != os.getpid()
    ]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition never held; there remain {remains()}"
        time.sleep(0.05)
