"""A file's bytes, read once: their format, their text, and the limits on their size."""

import codecs
import dataclasses
import gzip
import io
import mmap
import os
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from dfnets._limits import address_limit, container_limit
from dfnets._text import printable
from dfnets.graph import MOST_NODES

_SPACE = rb"(\xef\xbb\xbf)?\s*"
# How a file of each format starts. Whether XML is GraphML shows only when it is parsed.
_SIGNATURES = {
    ".parquet": rb"PAR1",
    ".npy": rb"\x93NUMPY",
    ".mtx": _SPACE + rb"(?i:%%?MatrixMarket)",
    ".graphml": _SPACE + rb"<(\?xml|!--|!DOCTYPE|((\w+:)?graphml|html|table|gexf)\b)",
    ".json": _SPACE + rb'(\{\s*"[^"]*"\s*:|\[\s*[\[{]|\[\s*\n)',
}
# Text that is no table but parses as one, and would give a wrong graph without an error.
_LOOKALIKES = {
    "GDF": rb"(?i:nodedef>)",
    "DIMACS": rb"(c( [^\n]*)?\s+)*p [a-z]+ \d+ \d+",
    "an adjacency list of networkx": rb"#[^\n]*\n# GMT ",
    "a Markdown table": rb"\|[^\n]*\n\|[-:| ]*--",
}
_BY_SUFFIX = {".pq": ".parquet", ".xml": ".graphml", ".xlsm": ".xlsx"}
_READ = {".npz", ".xlsx", *_SIGNATURES}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
MOST_COMPRESSION = 1100  # deflate cannot exceed about 1032 to 1
_PER_VALUE = 16
_MAPPED_FROM = 2**24  # bytes; a longer file is not copied into memory


@dataclasses.dataclass
class ReadContext:
    """Holds what the user said about a set of files, and what the readers have to say of them.

    Attributes:
        encoding: Of text that is not UTF-8 and has no byte-order mark. Default: Windows-1252.
        decimal: The decimal mark, "." or ",". Default: as the numbers show.
        notes: What was used, ignored and assumed.
        sheets_read: The path and the title of each sheet that has served as a table.
    """

    encoding: str | None = None
    decimal: str | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    sheets_read: set[tuple[Path, str]] = dataclasses.field(default_factory=set)
    _pipes: dict[Path, bytes] = dataclasses.field(default_factory=dict)

    def open(self, given: Any, name: str = "data", separator: str | None = None) -> "Source":
        """Reads a file, a pipe, or a folder of parts as Spark writes it, or takes a table.

        Args:
            given: A path, a pandas DataFrame or an Arrow table.
            name: The argument that `given` came by. Messages name a table in memory by it.
            separator: What parts the cells of delimited text, such as ";", "::" or "tab". " " and
                "space" mean any run of spaces and tabs. Default: as the first lines show.
        """
        if isinstance(given, str | os.PathLike):
            source = self._open_path(Path(given))
            source.separator = _checked_separator(source.path, separator)
            return source
        if not is_table(given):
            raise TypeError(
                f"{name} must be a path, a pandas DataFrame or an Arrow table, but its type is "
                f"{type(given).__name__}; convert it, as with pandas.DataFrame."
            )
        return Source(Path(f"the table given as {name}"), b"", ".parquet", self, frame=given)

    def _open_path(self, path: Path) -> "Source":
        if not path.is_dir():
            content = self._pipes.get(path) or _unpacked(path)
            if not path.is_file():  # two options may name one pipe
                self._pipes[path] = content
            return Source(path, content, _format(path, content), self)
        parts = sorted(part for part in path.iterdir() if part.name[0] not in "._")
        if any(part.suffix == ".parquet" or "=" in part.name for part in parts):
            return Source(path, b"", ".parquet", self)
        if not parts or not all(re.search(r"part\W?\d|^\d", part.name) for part in parts):
            raise ValueError(f"{path} is a folder, but not one of numbered parts; name a file.")
        return Source(path, self._joined(path, parts), ".csv", self)

    def _joined(self, folder: Path, parts: list[Path]) -> bytes:
        """Joins parts of text. A first line that all of them have is a header, and is kept once."""
        texts, size = [], 0
        for part in parts:
            text = self.open(part).text()[:].rstrip(b"\n") + b"\n"
            size += len(text)
            check_size(folder, size)
            texts.append(text)
        starts = {text[: text.index(b"\n") + 1] for text in texts} - {b"\n"}
        header = starts.pop() if len(starts) == 1 else b""
        return header + b"".join(text.removeprefix(header) for text in texts)

    def warn(self, doubt: str) -> None:
        """Notes and warns of what is too likely a mistake to be only a note."""
        self.notes.append(doubt)
        warnings.warn(printable(f"{doubt}."), stacklevel=1)


@dataclasses.dataclass
class Source:
    """Holds a file's unpacked `content`, as bytes or mapped into memory.

    `format` is the format's usual suffix, and ".csv" for any other text. `separator` is the one
    that the user stated. A table in memory is held as `frame`. It counts as ".parquet", which is
    read by the same code, and its `path` only serves to name it in messages.
    """

    path: Path
    content: Any
    format: str
    context: ReadContext
    separator: str | None = None
    frame: Any = None

    def text(self) -> Any:
        """Returns the content as UTF-8 with plain line ends."""
        page = codecs.lookup(self.context.encoding or "cp1252").name
        text = self.content
        is_ascii = np.frombuffer(text, np.int8).min(initial=1) > 0 and not page.startswith("utf")
        if text and not is_ascii:
            text = self._decoded(page)
        if text.find(b"\r") >= 0 or text[-1:] == b"\x1a":  # looking is quicker than replacing
            text = text[:].rstrip(b"\x1a").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return text

    def _decoded(self, page: str) -> bytes:
        from bs4 import UnicodeDammit

        allowed = [page] if page.startswith("utf") else ["utf-8", page]
        # Latin-1 fits any bytes. As the last resort it keeps the library from guessing.
        found = UnicodeDammit(self.content[:], user_encodings=[*allowed, "latin-1"])
        text = (found.unicode_markup or "").strip("\ufeff\0")
        used = found.original_encoding
        marked = found.detector.sniffed_encoding
        if marked and used != marked:
            raise ValueError(
                f"{self.path} has the byte-order mark of {marked}, but some of its bytes are not "
                f"{marked}; export it anew, in one encoding."
            )
        if used == "latin-1" or "\0" in text:
            raise ValueError(
                f"{self.path} is binary, or text in another encoding than {' or '.join(allowed)}; "
                "unpack it or save it as CSV in UTF-8, or name its encoding, as in "
                "--data.encoding utf-16-le."
            )
        if used == page and self.context.encoding is None:
            note = f"{self.path.name} was read as Windows-1252; --data.encoding sets another"
            self.context.notes.append(note)
        return text.encode()


def is_table(given: Any) -> bool:
    """Tells whether this is a table in memory, such as a pandas DataFrame or an Arrow table."""
    kind = type(given)  # a DataFrame would also answer with its columns
    return hasattr(kind, "__arrow_c_stream__") and hasattr(kind, "columns")


def _checked_separator(path: Path, separator: str | None) -> str | None:
    if separator is None:
        return None
    if not separator or re.search(r'["\r\n]', separator):
        raise ValueError(
            f"{separator!r} cannot be the separator of {path}; give the text between two cells, "
            "such as ';', '::' or 'tab'."
        )
    return _SEPARATOR_NAMES.get(separator, separator)


def _unpacked(path: Path) -> Any:
    size = path.stat().st_size
    check_size(path, size)
    with open(path, "rb") as file:
        if size >= _MAPPED_FROM and not file.peek(2).startswith((b"\x1f\x8b", b"PK")):
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        kept = io.BytesIO()
        while kept.write(file.read(max(size, 2**20))):  # a pipe does not tell its size
            check_size(path, kept.tell())
    if not (content := kept.getvalue()).startswith(b"\x1f\x8b"):
        return content
    try:
        if len(content) * MOST_COMPRESSION > most_bytes():  # measured without being kept
            check_size(path, gzip.GzipFile(fileobj=io.BytesIO(content)).seek(most_bytes() + 1))
        return gzip.GzipFile(fileobj=io.BytesIO(content)).read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}); fetch it again.") from None


def _format(path: Path, content: Any) -> str:
    """The content decides, since a suffix can be wrong."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    suffix = _BY_SUFFIX.get(suffix, suffix)
    start = content[:4096]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        start = start[2:].replace(b"\0", b"")  # the signatures are ASCII
    if start.startswith(b"PK"):
        try:
            members = zipfile.ZipFile(io.BytesIO(content)).infolist()
            check_size(path, sum(member.file_size for member in members))
            if any(member.filename == "xl/workbook.xml" for member in members):
                return ".xlsx"
            if all(member.filename.endswith(".npy") for member in members):
                return ".npz"
        except zipfile.BadZipFile:
            if suffix in (".npz", ".xlsx"):  # for its reader to say what is wrong
                return suffix
    for description, sign in _LOOKALIKES.items():
        if re.match(sign, start):
            raise wrong_format(path, description)
    found = next((name for name, sign in _SIGNATURES.items() if re.match(sign, start)), None)
    return found or (suffix if suffix in _READ else ".csv")


def wrong_format(path: Path, found: str) -> ValueError:
    if found in _READ:
        found = "XML or HTML" if found == ".graphml" else f"in the {found} format"
    return ValueError(f"{path} is {found}, and cannot serve here; save it as CSV, a plain table.")


def most_bytes() -> int:
    """A file may expand to a quarter of the memory that this process may use."""
    import psutil

    limits = psutil.virtual_memory().total, address_limit(), container_limit()
    return min(limit for limit in limits if limit) // 4


def check_size(path: Path, size: int) -> None:
    """Refuses a file that expands to this many bytes, if that is past the limit."""
    if size > most_bytes():
        raise ValueError(
            f"{path} expands to more than {most_bytes() / 2**30:.1f} GiB, a quarter of the memory; "
            "remove the columns that are not needed, or store the graph as an .npz of integers."
        )


def check_count(path: Path, what: str, count: int, values: int, free: int = 2**22) -> None:
    """Rows and columns cost memory even when empty, so stored values must back all but `free`."""
    most = min(free + _PER_VALUE * values, MOST_NODES)
    if not 0 <= count <= most:
        raise ValueError(
            f"{path} asks for {count:,} {what}, but its {values:,} values allow at most {most:,}; "
            "correct the size or the stray number, and number from 0 without large gaps."
        )
