"""Lets the readers open a pipe several times, as they do a file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from dfnets.data._readers.limits import most_bytes

_NEED_A_FILE = b"PK\x03\x04", b"PAR1", b"\x93NUMPY"  # their libraries open the path themselves
_contents: ContextVar[dict[Path, bytes]] = ContextVar("contents")


@contextmanager
def keeping_pipes() -> Iterator[None]:
    """Keeps what pipes held for one reading alone, since the next may find other data in them."""
    token = _contents.set({})
    try:
        yield
    finally:
        _contents.reset(token)


def open_from_start(path: Path) -> BinaryIO:
    """Of a pipe it gives at most one byte more than a file may hold."""
    if path.is_file():
        return open(path, "rb", buffering=0)  # a buffer would copy the whole content again
    contents = _contents.get({})
    if path not in contents:
        with open(path, "rb") as pipe:
            contents[path] = pipe.read(most_bytes() + 1)
    if contents[path].startswith(_NEED_A_FILE):
        raise ValueError(f"{path} is a pipe, from which only text is read; save it to a file.")
    return io.BytesIO(contents[path])
