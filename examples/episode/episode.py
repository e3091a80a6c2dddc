"""Mount a git repository at /workspace, set it up once, try each patch in a fork, and apply the first that passes.

sample.sh makes one to try it on: episode.py repo 'sh setup.sh' 'sh test.sh' 1.patch 2.patch 3.patch
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from bvisor import Mount, Sandbox, SandboxConfig


def attempt(sb: Sandbox, patch: Path, test: str) -> bool:
    sb.write_file("/tmp/attempt.patch", patch.read_bytes())
    return sb.bash(f"git apply /tmp/attempt.patch || exit\n{test}").exit_code == 0


def episode(repository: str, set_up: str, test: str, patches: list[Path]) -> None:
    config = SandboxConfig(mounts=[Mount(repository, "/workspace")], dir="/workspace", timeout_ms=600_000)
    with Sandbox(config) as base, ExitStack() as stack, ThreadPoolExecutor() as threads:
        if (result := base.bash(set_up)).exit_code != 0:
            sys.exit(f"the setup failed: {result.stderr!r}")

        forks = [stack.enter_context(base.fork()) for _ in patches]
        passed = list(threads.map(lambda fork, patch: attempt(fork, patch, test), forks, patches))
        for patch, passes in zip(patches, passed, strict=True):
            print(patch.name, "passes" if passes else "fails")
        if not any(passed):
            sys.exit("no patch passes")

        # What the setup and the tests have built stays in the sandbox.
        for change in forks[passed.index(True)].apply(gitignore=True).applied:
            print(change.kind, json.dumps(change.path))


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit("usage: episode.py REPOSITORY SETUP TEST PATCH...")
    episode(sys.argv[1], sys.argv[2], sys.argv[3], [Path(name) for name in sys.argv[4:]])
