"""The `bvisor` command, which the package bundles."""

import os
import signal
import sys

from ._connection import binary


def main() -> None:
    # Python ignores these, and exec would pass that on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(binary(), ["bvisor", *sys.argv[1:]])


if __name__ == "__main__":
    main()
