"""Atomic writes: a reader sees the old file or the new one, never a part."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import torch


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` when the block ends without an error."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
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


def remove_partial_files(folder: Path, name: str = "*") -> None:
    """Those that a killed process left. Only for a caller that holds a lock on the targets."""
    for partial in folder.glob(f".{name}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink(missing_ok=True)
