"""A text file's content, as UTF-8 with plain line ends."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dfnets.data._readers.limits import most_bytes, too_large

PART_BYTES = 2**23  # a part's memory is reused, which spares a long file its page faults
_NOT_TEXT = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"PAR1", b"\xfd7zXZ", b"\x80")


def kind_of(path: Path) -> str:
    """The suffix that tells the format, such as ".csv" for edges.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with open(path, "rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}); fetch it again.") from None


def _whole_lines(path: Path, file: Any, quote: Any = None) -> Iterator[Any]:
    """Parts of a binary or text file that end with a line, and not within quotes."""
    held, total, is_open = [], 0, False
    while piece := file.read(PART_BYTES):
        piece += file.readline(PART_BYTES)
        total += len(piece)
        if total > most_bytes():
            raise too_large(path)
        held.append(piece)
        is_open ^= quote is not None and quote in piece and piece.count(quote) % 2 == 1
        if not is_open and piece[-1:] in ("\n", b"\n"):
            yield piece[:0].join(held)
            held = []
    if held:
        yield held[0][:0].join(held)


def read_bytes(path: Path) -> bytes:
    with _opened(path) as file:
        return b"".join(_whole_lines(path, file))


def read_text(path: Path, encoding: str | None, notes: list[str]) -> bytes:
    return b"".join(read_text_parts(path, encoding, notes))


def read_text_parts(path: Path, encoding: str | None, notes: list[str]) -> Iterator[bytes]:
    """The text is UTF-16 if it looks so, else UTF-8, else `encoding` or Windows-1252."""
    with _opened(path) as file:
        start = file.peek(8)
        if start.startswith(_NOT_TEXT):
            raise ValueError(
                f"{path} is a workbook, an archive or another binary file; save it as CSV, or give "
                "it the suffix of its format."
            )
        wide = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
        if b"\0" in start[:2]:
            wide = "utf-16-le" if start[0] else "utf-16-be"
        try:
            if wide:
                texts = _whole_lines(path, io.TextIOWrapper(file, wide), '"')
                parts = (text.encode() for text in texts)
            else:
                parts = (
                    _as_utf8(path, raw, encoding, notes) for raw in _whole_lines(path, file, b'"')
                )
            for part in parts:
                text = part.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a")
                text = text.replace(b"\0", b"") if b"\0" in text else text
                yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
        except UnicodeDecodeError as error:
            near = error.object[max(0, error.start - 20) : error.end]
            raise ValueError(
                f"{path} is not {wide or encoding or 'UTF-8 or Windows-1252'} text at {near!r}; "
                "save it as UTF-8, or set --data.encoding."
            ) from None


def _as_utf8(path: Path, raw: bytes, encoding: str | None, notes: list[str]) -> bytes:
    try:
        if not raw.isascii():
            raw.decode()
        return raw
    except UnicodeDecodeError:
        note = f"{path.name} was read as Windows-1252; --data.encoding sets another"
        if encoding is None and note not in notes:
            notes.append(note)
        return raw.decode(encoding or "cp1252").encode()
