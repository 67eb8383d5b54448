"""Atomic writes, by which a reader sees the old file or the new one, and locks between processes.

Every temporary file here ends in `.partial`, so that a folder's real content can be told from them.
"""

import glob
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

_PARTIAL, _LOCK = ".partial", ".lock.partial"
_PAUSES_BEFORE_RETRYING = (0.01, 0.05, 0.2, 0.75)  # seconds


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` when the block ends without an error."""
    target = Path(path)
    remove_partial_files(target.parent, glob.escape(target.name))
    stem = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    partial = Path(f"{stem}{_PARTIAL}")
    with holding_lock(stem, waits=True):
        try:
            with open(partial, "w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, target)
        except OSError as error:
            if error.errno is not None and error.filename in (None, str(partial)):
                error.filename = str(target)
                del error.filename2  # of a replacement, which would name the target twice
            raise
        finally:
            _remove(partial)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Writes UTF-8, and leaves line ends as they are on every system."""
    with atomic_write(path) as file:
        file.write(text.encode())


def save_tensors(content: dict[str, Any], path: str | os.PathLike[str]) -> None:
    with atomic_write(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch hides a failed write, such as a full disk's
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def remove_partial_files(folder: Path, pattern: str = "*") -> None:
    """Removes what killed writers left of the files that match. A live one holds a lock."""
    for suffix in (_PARTIAL, _LOCK):
        for left in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}{suffix}"):
            stem = left.with_name(left.name.removesuffix(suffix))
            with suppress(TimeoutError), holding_lock(stem) as is_held:
                if is_held:
                    _remove(Path(f"{stem}{_PARTIAL}"))


@contextmanager
def holding_lock(stem: Path, *, waits: bool = False) -> Iterator[bool]:
    """Holds the lock named `stem` until the block or the process ends. Its file lasts as long.

    It yields False where there can be no lock, as in a folder that is missing or read-only, and
    on some network file systems.

    Raises:
        TimeoutError: If another holds the lock, and this one is not to wait.
    """
    from filelock import FileLock  # here, since it would slow `import dfnets`

    file = Path(f"{stem}{_LOCK}")
    lock = FileLock(file)
    try:
        if os.path.isdir(file.parent):  # which filelock would make
            lock.acquire(blocking=waits)
    except TimeoutError:
        raise
    except (OSError, NotImplementedError):
        pass
    try:
        yield lock.is_locked
    finally:
        # It goes before the release, so that it cannot be the next holder's. Windows removes only
        # a closed file, and so never another's.
        is_gone = _remove(file)
        lock.release()
        if not is_gone:
            _remove(file)


def _replace(partial: Path, target: Path) -> None:
    """Windows refuses while the target is open, as it briefly is for a reader or a virus scan."""
    for pause in _PAUSES_BEFORE_RETRYING:
        try:
            return os.replace(partial, target)
        except PermissionError:
            time.sleep(pause)
    os.replace(partial, target)


def _remove(path: Path) -> bool:
    """Removes a file if that is possible, and says whether it is gone."""
    try:
        path.unlink(missing_ok=True)
    except OSError:
        return False
    return True
