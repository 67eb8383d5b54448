"""Atomic writes: a reader sees the old file or the new one, never a part."""

import glob
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

if sys.platform != "win32":  # where an open file cannot be removed, and so needs no lock
    import fcntl


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` when the block ends without an error."""
    target = Path(path)
    remove_partial_files(target.parent, glob.escape(target.name))
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with _held(partial):
            with open(partial, "w+b") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(partial)):
            error.filename = str(target)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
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
    for partial in folder.glob(f".{pattern}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            if sys.platform == "win32":
                partial.unlink()
                continue
            with open(partial, "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                partial.unlink()


@contextmanager
def _held(partial: Path) -> Iterator[None]:
    """Makes a partial file, and locks it for as long as the block and this process last."""
    if sys.platform == "win32":
        yield
        return
    while True:
        with open(partial, "wb") as file:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            if partial.exists():  # another writer may have removed it just before the lock
                yield
                return
