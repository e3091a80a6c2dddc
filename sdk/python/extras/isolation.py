import os
from pathlib import Path


def require_isolation():
    """A new network namespace has no route."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
        raise SystemExit("this runs only in namespaces of its own: use the make targets")
