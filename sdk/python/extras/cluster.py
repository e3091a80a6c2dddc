"""A Ray cluster on this machine, for the tests and the benchmark. Each of its processes is ended by its id."""

import contextlib
import glob
import os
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
        node_ip_address="127.0.0.1",
    )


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


def remains():
    """List bVisor's processes, guests that sleep, and stores, but not the server of this program's own SDK."""
    found = glob.glob("/dev/shm/.bvisor-*")
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = Path(path).read_text().partition("(")[2].rpartition(")")
            if name.startswith(("bvisor", "sleep", "ray::Worker")) and int(rest.split()[1]) != os.getpid():
                found.append(f"{path} {name}")
    return found


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition never held; there remain {remains()}"
        time.sleep(0.05)
