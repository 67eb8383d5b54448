"""The limits that a container, a batch system or `ulimit` puts on this process's memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def address_limit() -> int | None:
    """Returns how many bytes this process may map, if `ulimit -v` limits that."""
    import psutil

    if not hasattr(psutil, "RLIMIT_AS"):  # Windows has no such limit, and macOS enforces none
        return None
    limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
    return None if limit == psutil.RLIM_INFINITY else limit


def container_limit(root: Path = Path("/")) -> int | None:
    """Returns the lowest limit, in bytes, of this process's cgroup and those that enclose it."""
    limits = []
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
            limits.append(int(file.read_bytes()))
    return min(limits, default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    """A container mounts its own group as the top one, so the files of the top are always tried."""
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    mount = root / "sys/fs/cgroup"
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:  # version 2
                yield mount / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield mount / controllers / level / "memory.limit_in_bytes"
