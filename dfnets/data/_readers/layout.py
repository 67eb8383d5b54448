"""Finds a text table's separator, and the line where the table starts."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

SPACES = " "
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_SEPARATORS = "\t;|,"  # the comma is last, since it may be a decimal one
_COMMENT = re.compile(r"\s*([#%]+(\s+|$)|%%|```|sep=.$)")
# A line, and those after it that a quoted cell takes in.
_RECORD = re.compile(rb'(?:[ \t]*[#%] [^\n]*+|(?:(?<![^\t;|, \n])"(?:[^"]++|"")*+"|[^\n])*+)\n?')
_SAMPLED_LINES, _SAMPLED_BYTES = 200, 2**22


class Layout(NamedTuple):
    separator: str
    line: int  # of the table's first row, from 1
    offset: int
    width: int
    is_named: bool  # the first row holds a known column name
    titles: list[int]  # the lines above it, apart from comments and blank ones


class _Line(NamedTuple):
    number: int
    offset: int
    text: str


def name_key(name: str) -> str:
    """Equal for "Node ID", "node_id" and "nodeId"."""
    return re.sub(r"[\s_.#:-]", "", unicodedata.normalize("NFKC", name).casefold())


def find_layout(text: bytes, known: Collection[str]) -> Layout | None:
    """`known` has the `name_key`s that mark a header. None if the text has no rows."""
    lines, comment = _sample(text)
    if not lines:
        return None
    separator = _separator(lines, known)
    rows = [_cells(line.text, separator) for line in lines]
    usual = _usual([_filled_width(row) for row in rows])[0]
    start = _named_row(rows, usual, known)
    if start is None and comment is not None:  # as in SNAP's "# FromNodeId ToNodeId"
        names = _cells(comment.text, separator)
        if len(names) == usual and _named_row([names], usual, known) is not None:
            lines, rows, start = [comment, *lines], [names, *rows], 0
    is_named = start is not None
    if start is None:
        start = next(i for i, row in enumerate(rows) if not _is_title(row, usual, separator))
    # A separator at the end of data rows makes them longer than the header.
    width = max(len(row) for row in rows[start:])
    titles = [line.number for line in lines[:start]]
    return Layout(separator, lines[start].number, lines[start].offset, width, is_named, titles)


def _sample(text: bytes) -> tuple[list[_Line], _Line | None]:
    """The first lines with content, and the last comment above them without its marks."""
    lines: list[_Line] = []
    comment, offset, number = None, 0, 1
    for raw in (match[0] for match in _RECORD.finditer(text)):
        line = raw.decode().rstrip("\n")
        if marks := _COMMENT.match(line):
            if not lines and line[marks.end() :]:
                comment = _Line(number, offset + len(marks[0].encode()), line[marks.end() :])
        elif line.strip().strip(f'{_SEPARATORS} "'):
            lines.append(_Line(number, offset, line))
        offset, number = offset + len(raw), number + raw.count(b"\n")
        if len(lines) == _SAMPLED_LINES or (len(lines) > 8 and offset > _SAMPLED_BYTES):
            break
    return lines, comment


def _separator(lines: list[_Line], known: Collection[str]) -> str:
    """The one that cuts most lines into the same number of cells."""
    shares = {}
    for separator in _SEPARATORS:
        width, share = _usual([len(_cells(line.text, separator)) for line in lines])
        shares[separator] = share if width > 1 else 0
    best = max(shares, key=shares.__getitem__)
    if shares[best]:
        return best
    return "\t" if name_key(lines[0].text) in known else SPACES  # one column may hold spaces


def _cells(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a very long cell
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _usual(widths: list[int]) -> tuple[int, float]:
    """The commonest width and its share. Later lines win a tie, since titles come first."""
    width, count = Counter(reversed(widths)).most_common(1)[0]
    return width, count / len(widths)


def _filled_width(row: list[str]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _named_row(rows: list[list[str]], usual: int, known: Collection[str]) -> int | None:
    """The first row with a known name, unless it is data that happens to hold one."""
    full_rows = 0
    for place, row in enumerate(rows):
        found = sum(name_key(cell) in known for cell in row)
        is_full = sum(map(bool, row)) >= usual
        if found and _filled_width(row) >= usual and (found > 1 or not full_rows):
            return place
        full_rows += is_full
        if full_rows > 2 or (is_full and any(map(NUMBER.fullmatch, row[:1]))):
            break
    return None


def _is_title(row: list[str], usual: int, separator: str) -> bool:
    """A row with a number is never one, so that a broken first row is reported and not skipped."""
    width = _filled_width(row)
    differs = width != usual if separator == SPACES else width == 1 < usual
    return differs and (row[0].startswith(("#", "%")) or not any(map(NUMBER.fullmatch, row)))
