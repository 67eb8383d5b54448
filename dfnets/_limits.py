"""The limit that a container, or a batch system, puts on this process's memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def container_limit(root: Path = Path("/")) -> int | None:
    """Returns the lowest limit, in bytes, of this process's cgroup and those that enclose it."""
    limits = []
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
            limits.append(int(file.read_text()))
    return min(limits, default=None)


def _limit_files(root: Path) -> Iterator[Path]:
    """A container mounts its own group as the top one, so the files of the top are always tried."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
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
