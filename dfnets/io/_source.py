"""A file's bytes, read once: their format, their text, and the limits on their size."""

import codecs
import dataclasses
import gzip
import io
import mmap
import re
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from dfnets._text import printable
from dfnets.graph import MOST_NODES

_SPACE = rb"(\xef\xbb\xbf)?\s*"
# How a file starts. The formats that are read go by their suffix, and the rest by a description.
_SIGNATURES = {
    ".parquet": rb"PAR1",
    ".npy": rb"\x93NUMPY",
    ".mtx": _SPACE + rb"(?i:%%?MatrixMarket)",
    ".graphml": _SPACE + rb"(<[?!].*?)?<(\w+:)?graphml\b",
    ".json": _SPACE + rb'(\{\s*"[^"]*"\s*:|\[\s*[\[{]|\[\s*\n)',
    "XML or HTML, but not GraphML": _SPACE + rb"<(\?xml|!DOCTYPE|html\b|table\b|gexf\b)",
    "an old Excel workbook": rb"\xd0\xcf\x11\xe0",
    "packed otherwise than by gzip": rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar",
    "a pickle, which could run code": rb"\x80[\x02-\x05]",
    "Feather, ORC, Avro or R data": rb"ARROW1|ORC[\0-\x08\n\x11]|Obj\x01|(RDX\d\n)?X\n\0",
    "MATLAB, HDF5, SQLite or Stata data": rb"MATLAB \d|\x89HDF|SQLite format|<stata|[qrs]\x02\x01",
    "GML or DOT": rb"(Creator [^\n]*\s*)?(strict )?(di)?graph\b[^\n,;\t]*\s*[\[{]\s*\n",
    "Pajek or GDF": rb"(?i:\*(network|vertices) |nodedef>)",
    "DIMACS": rb"(c( [^\n]*)?\s+)*p [a-z]+ \d+ \d+",
    "an adjacency list of networkx": rb"#[^\n]*\n# GMT ",
    "Harwell-Boeing": rb"[^\n]*\n[\d ]+\r?\n[RPI][SU]A ",
    "a Markdown or LaTeX table": rb"\|[^\n]*\n\|[-:| ]*--|\\begin\{tab",
}
_BY_SUFFIX = {".pq": ".parquet", ".xml": ".graphml", ".xlsm": ".xlsx"}
_READ = {".npz", ".xlsx", *(name for name in _SIGNATURES if name.startswith("."))}
MOST_COMPRESSION = 1100  # deflate cannot exceed about 1032 to 1
_PER_VALUE = 16
_MAPPED_FROM = 2**24  # bytes; a longer file is not copied into memory


@dataclasses.dataclass
class ReadContext:
    """Holds what the user said about a set of files, and what the readers have to say of them.

    Attributes:
        encoding: Of text that is not UTF-8 and has no byte-order mark. Default: Windows-1252.
        decimal: The decimal mark, "." or ",". Default: as the numbers show.
        checks_guesses: False takes an edge list's columns and a workbook's sheet at face value.
        notes: What was used, ignored and assumed.
        sheets_read: The path and the title of each sheet that has served as a table.
    """

    encoding: str | None = None
    decimal: str | None = None
    checks_guesses: bool = True
    notes: list[str] = dataclasses.field(default_factory=list)
    sheets_read: set[tuple[Path, str]] = dataclasses.field(default_factory=set)
    _pipes: dict[Path, bytes] = dataclasses.field(default_factory=dict)

    def open(self, path: str | Path) -> "Source":
        """Reads a file, a pipe, or a folder of parts as Spark writes it."""
        if not (path := Path(path)).is_dir():
            content = self._pipes.get(path) or _unpacked(path)
            if not path.is_file():  # two options may name one pipe
                self._pipes[path] = content
            return Source(path, content, _format(path, content), self)
        parts = sorted(part for part in path.iterdir() if part.name[0] not in "._")
        if any(part.suffix == ".parquet" or "=" in part.name for part in parts):
            return Source(path, b"", ".parquet", self)
        if not parts or not all(re.search(r"part\W?\d|^\d", part.name) for part in parts):
            raise ValueError(f"{path} is a folder, but not one of numbered parts; name a file.")
        texts, size = [], 0
        for part in parts:
            texts.append(self.open(part).text()[:].rstrip(b"\n") + b"\n")
            check_size(path, size := size + len(texts[-1]))
        starts = {text[: text.index(b"\n") + 1] for text in texts} - {b"\n"}
        header = starts.pop() if len(starts) == 1 else b""
        content = header + b"".join(text.removeprefix(header) for text in texts)
        return Source(path, content, ".csv", self)

    def warn(self, doubt: str) -> None:
        """Notes and warns of what is too likely a mistake to be only a note."""
        self.notes.append(doubt)
        warnings.warn(printable(f"{doubt}."), stacklevel=1)


@dataclasses.dataclass
class Source:
    """Holds a file's unpacked `content`, as bytes or mapped into memory.

    `format` is the format's usual suffix, and ".csv" for any other text.
    """

    path: Path
    content: Any
    format: str
    context: ReadContext

    def text(self) -> Any:
        """Returns the content as UTF-8 with plain line ends."""
        page, text = codecs.lookup(self.context.encoding or "cp1252").name, self.content
        is_ascii = np.frombuffer(text, np.int8).min(initial=1) > 0 and not page.startswith("utf")
        text = text if is_ascii or not text else self._decoded(page)
        if text.find(b"\r") >= 0 or text[-1:] == b"\x1a":  # looking is quicker than replacing
            text = text[:].rstrip(b"\x1a").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return text

    def _decoded(self, page: str) -> bytes:
        from bs4 import UnicodeDammit

        allowed = [page] if page.startswith("utf") else ["utf-8", page]
        found = UnicodeDammit(self.content[:], user_encodings=allowed)
        used = found.original_encoding
        is_sound = used in (*allowed, found.detector.sniffed_encoding)
        if not is_sound or found.contains_replacement_characters:
            raise ValueError(
                f"{self.path} is not {' or '.join(allowed)} text; save it as UTF-8, or set "
                "--data.encoding."
            )
        if used == page and self.context.encoding is None:
            note = f"{self.path.name} was read as Windows-1252; --data.encoding sets another"
            self.context.notes.append(note)
        text = (found.unicode_markup or "").encode()
        if re.search(rb"[^\0]\0[^\0]\0", text[:4096]):
            raise ValueError(
                f"{self.path} seems to be UTF-16 without a byte-order mark; save it as UTF-8 or, "
                "if all the files are so, set --data.encoding "
                f"utf-16-{'le' if self.content[:4096].find(0) % 2 else 'be'}."
            )
        return text.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")


def _unpacked(path: Path) -> Any:
    check_size(path, size := path.stat().st_size)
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
    suffix, start = Path(path.name.lower().removesuffix(".gz")).suffix, content[:4096]
    suffix = _BY_SUFFIX.get(suffix, suffix)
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
    found = next((name for name, sign in _SIGNATURES.items() if re.match(sign, start, re.S)), None)
    if found is not None and found not in _READ:
        raise wrong_format(path, found)
    return found or (suffix if suffix in _READ else ".csv")


def wrong_format(path: Path, found: str) -> ValueError:
    found = f"in the {found} format" if found in _READ else found
    return ValueError(f"{path} is {found}, and cannot serve here; save it as CSV, a plain table.")


def most_bytes() -> int:
    """A file may expand to a quarter of the memory that this process may use."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    if (container := Path("/sys/fs/cgroup/memory.max")).is_file():
        limits += map(int, re.findall(r"\d+", container.read_text()))
    return min(limit for limit in limits if limit > 0) // 4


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
