"""A file's content, unpacked, and as UTF-8 with plain line ends."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from dfnets.data._readers.limits import most_bytes, too_large
from dfnets.data._readers.pipes import open_from_start

PART_BYTES = 2**23  # a part's memory is reused, which spares a long file its page faults
_MOST_COMPRESSION = 1100


def read_bytes(path: Path, count: int = -1) -> bytes:
    """The first `count` bytes, or all. A file past the limit is refused before it fills memory."""
    with open_from_start(path) as file:
        content = gzip.GzipFile(fileobj=file) if file.read(2) == b"\x1f\x8b" else file
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            if content is not file and count < 0 and size * _MOST_COMPRESSION > most_bytes():
                size = content.seek(most_bytes() + 1)
                content.seek(0)
            if size > most_bytes():
                raise too_large(path)
            return content.read(count)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}); fetch it again.") from None


def read_text(path: Path, encoding: str | None, notes: list[str]) -> str:
    """The text is Unicode, or else in `encoding` or Windows-1252."""
    page = codecs.lookup(encoding or "cp1252").name
    found = from_bytes(
        read_bytes(path),
        cp_isolation=["utf_8", "utf_16", "utf_16_le", "utf_16_be", page],
        threshold=100,  # a table looks nothing like prose
        preemptive_behaviour=False,
    )
    # A few letters of valid UTF-8 can look better in a code page.
    is_utf8 = any("utf_8" in match.could_be_from_charset for match in found)
    best = next((m for m in found if m.encoding.startswith("utf") or not is_utf8), None)
    if best is None:
        raise ValueError(
            f"{path} is neither Unicode nor {page} text; save it as UTF-8, or set --data.encoding."
        )
    if encoding is None and not best.encoding.startswith("utf"):
        notes.append(f"{path.name} was read as Windows-1252; --data.encoding sets another")
    text = str(best).removeprefix("\ufeff").rstrip("\x1a")
    text = text.replace("\0", "") if "\0" in text else text  # looking is much quicker
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parts_of(text: str) -> Iterator[bytes]:
    """Parts that end with a line, and not within quotes."""
    start = end = quotes = 0
    while end < len(text):
        counted, end = end, text.find("\n", end + PART_BYTES) + 1 or len(text)
        quotes += text.find('"', counted, end) >= 0 and text.count('"', counted, end)
        if quotes % 2 == 0 or end == len(text):
            yield text[start:end].encode()
            start = end
