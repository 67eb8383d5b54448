"""Reads a text table of numbers as people save it."""

import codecs
import csv
import gzip
import math
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = {"nan", "na", "n/a", "null", "none", "inf", "-inf", "+inf", "infinity", "-infinity"}
_ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # a spreadsheet's, and no comment
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Table(NamedTuple):
    header: list[str] | None
    values: np.ndarray
    lines: list[int]  # of each row, for errors


def read_numbers(
    path: Path, choose: Callable[[list[str]], list[int] | None] | None = None
) -> Table:
    """Commas, semicolons (with decimal commas), tabs, bars or spaces part the columns.

    Blank lines and those that start with # or % are skipped. Lines of text may come first; the last
    of them is the header if it is as wide as the table. `choose` may pick, from the header, the
    only columns to read.
    """
    lines = re.split(r"\r\n|\r|\n", _text(path).rstrip("\x1a"))
    kept = [(n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;|"')]
    kept = [
        (n, line) for n, line in kept if line.lstrip()[0] not in "#%" or _ERROR_CELL.match(line)
    ]
    if not kept:
        raise ValueError(f"{path} holds no rows of numbers.")
    delimiter = next((d for d in "\t;|," if d in kept[-1][1]), " ")
    rows = [(n, _cells(line, delimiter, path, n)) for n, line in kept]
    header = None
    while rows and _is_text(rows[0][1], has_header=header is not None):
        header = rows.pop(0)[1]
    if not rows:
        raise ValueError(f"{path} holds no rows of numbers; node names must be numbers from 0.")
    if header and choose and (chosen := choose(header)):
        for number, cells in rows:
            if len(cells) > len(header):
                raise ValueError(f"{path}, line {number}: more values than the header has names.")
        rows = [(n, [cells[i] if i < len(cells) else "" for i in chosen]) for n, cells in rows]
        header = [header[i] for i in chosen]
    width = len(rows[0][1])
    if header is not None and len(header) not in (1, width):
        raise ValueError(f"{path}, line {rows[0][0]}: {width} values under {len(header)} names.")
    if header is not None and len(header) == 1 and width == 2 and delimiter == ",":
        raise ValueError(f"{path} has one name over two columns; name both, or use decimal points.")
    uses_comma = delimiter != "," and any(
        "," in cell and not _THOUSANDS.fullmatch(cell) for _, cells in rows for cell in cells
    )
    values = np.empty((len(rows), width))
    for row, (number, cells) in enumerate(rows):
        if len(cells) != width:
            raise ValueError(
                f"{path}, line {number}: {len(cells)} values, but others have {width}."
            )
        for column, cell in enumerate(cells):
            text = cell.replace(".", "?").replace(",", ".") if uses_comma else cell
            if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
                raise ValueError(
                    f"{path}, line {number}: {cell[:40]!r} is not a finite number, or could be "
                    "read in two ways; write it like 1234.5."
                )
            values[row, column] = float(text)
    return Table(header if header and len(header) == width else None, values, [n for n, _ in rows])


def _text(path: Path) -> str:
    raw = path.read_bytes()
    if raw.startswith(b"\x1f\x8b"):
        try:
            raw = gzip.decompress(raw)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file ({error}); fetch it again.") from None
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def _cells(line: str, delimiter: str, path: Path, number: int) -> list[str]:
    try:
        cells = (
            line.split()
            if delimiter == " " and '"' not in line
            else next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        )
    except csv.Error as error:
        raise ValueError(f"{path}, line {number}: {error}; save it as plain CSV.") from None
    cells = [cell.strip().replace("\N{MINUS SIGN}", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_text(cells: list[str], has_header: bool) -> bool:
    """A row with any number in it is data, so that a typing error is not taken for a header."""
    if not has_header and cells[0] == "" and cells[1:] == [str(i) for i in range(len(cells) - 1)]:
        return True  # pandas, with its index and unnamed columns
    return not any(
        _NUMBER.fullmatch(cell.replace(",", "."))
        or cell.lower() in _NOT_FINITE
        or _ERROR_CELL.match(cell)
        for cell in cells
    )
