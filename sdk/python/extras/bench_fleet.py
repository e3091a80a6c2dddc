"""Times a command and whole episodes through a fleet and through the plain SDK, by turns, on the same cores."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import cluster

from bvisor import Pool, Sandbox, SandboxConfig
from bvisor.ray import Fleet

COMMANDS, ROUNDS, PER_WORKER = 300, 3, 4
CORES = len(os.sched_getaffinity(0))
EPISODES = {
    "one `true`": (300, lambda sb, _: sb.run(["true"], check=True).exit_code),
    "ten scripts that write and read a file": (
        80,
        lambda sb, _: [sb.bash(f"echo {step} >>log; cat log", check=True).stdout for step in range(10)],
    ),
}


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def by_turns(rounds, *trials):
    return [
        statistics.median(each) for each in zip(*[[trial() for trial in trials] for _ in range(rounds)], strict=True)
    ]


def plain_map(pool, episode, tasks):
    def run(task):
        with pool.get() as sb:
            return episode(sb, task)

    with ThreadPoolExecutor(CORES * PER_WORKER) as threads:
        return list(threads.map(run, tasks))


def measure(engine):
    config = SandboxConfig(dir="/var/tmp", engine=engine)
    with Fleet(config, sandboxes_per_worker=PER_WORKER) as fleet, Pool(config, size=2 * CORES) as pool:
        for sb in [fleet.sandbox() for _ in range(CORES * PER_WORKER)]:  # Starts every worker.
            sb.close()
        with Sandbox(config) as near, fleet.sandbox() as far:
            times = by_turns(COMMANDS, lambda: seconds(near.run, ["true"]), lambda: seconds(far.run, ["true"]))
        print(f"| {engine} | a command, in ms | {times[0] * 1000:.2f} | {times[1] * 1000:.2f} |")
        for name, (count, episode) in EPISODES.items():
            work = (episode, range(count))
            times = by_turns(ROUNDS, lambda w=work: seconds(plain_map, pool, *w), lambda w=work: seconds(fleet.map, *w))
            print(f"| {engine} | episodes a second: {name} | {count / times[0]:.0f} | {count / times[1]:.0f} |")
        began = time.process_time()
        fleet.map(lambda sb, task: task, range(300))
        print(f"| {engine} | the driver's CPU for each episode, in ms | | {(time.process_time() - began) / 0.3:.2f} |")


with cluster.running(CORES):
    print("| Engine | | Plain SDK | Fleet |\n|---|---|---|---|")
    for engine in ("portable", "kernel"):
        measure(engine)
