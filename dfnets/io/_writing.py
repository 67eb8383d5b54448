"""Writes tables in which users' text stays text."""

import csv
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from dfnets._files import atomic_write

if TYPE_CHECKING:
    from pandas import DataFrame, Series

# Text that already starts with apostrophes gets one more, so that the marking can be undone.
_FORMULA = re.compile(r"(?![-+]?\d+(\.\d+)?$)'*\s*[=+\-@\t\r]", re.ASCII)
# A workbook spells a character as _xHHHH_, and needs that for a return and for such text itself.
_NEEDS_ESCAPE = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}[_\r])")
_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 2**20, 2**14, 2**15 - 1


def as_plain_text(text: str) -> str:
    """Returns the text with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def prepare_table_path(path: str | os.PathLike[str]) -> None:
    """Refuses a suffix that `write_table` would belie, and makes the file's folder."""
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ValueError(
            f"{path} has the suffix of another format; use .csv, .tsv, .parquet or .xlsx."
        )
    Path(path).parent.mkdir(parents=True, exist_ok=True)


def write_table(
    path: str | os.PathLike[str], frame: "DataFrame", *, header: bool = True, verbatim: bool = False
) -> int:
    """Writes a pandas frame as Parquet, a workbook, TSV or CSV, by the suffix.

    `.gz` compresses the last two. In those, text that a spreadsheet would run as a formula gets a
    leading apostrophe, unless `verbatim`. Parquet and workbooks store text as it is.

    Returns:
        The number of cells that got an apostrophe, those of the header included.
    """
    name = Path(path).name.lower()
    with atomic_write(path) as file:
        if name.endswith((".parquet", ".pq")):
            frame.rename(columns=str).to_parquet(file, index=False)
            return 0
        if name.endswith(".xlsx"):
            _write_workbook(path, file, frame, header)
            return 0
        return _write_delimited(name, file, frame, header, verbatim)


def _write_delimited(
    name: str, file: BinaryIO, frame: "DataFrame", header: bool, verbatim: bool
) -> int:
    changed = 0

    def guarded(cell: Any) -> Any:
        nonlocal changed
        safe = as_plain_text(cell) if isinstance(cell, str) else cell
        changed += safe is not cell
        return safe

    # Ids repeat, and few columns need any care, so the distinct texts are looked at first.
    texts = [_distinct_texts(cells) for _, cells in frame.items()]
    if not verbatim:
        frame = frame.copy(deep=False)
        for place, distinct in enumerate(texts):
            if any(map(_FORMULA.match, distinct)):
                frame.isetitem(place, frame.iloc[:, place].map(guarded))
        if header:
            frame = frame.rename(columns=guarded)
    # A lone return ends a row for most readers, but Python quotes it only from 3.13 on.
    names = [str(column) for column in frame.columns]
    has_return = any("\r" in "".join(distinct) for distinct in (names, *texts))
    frame.to_csv(
        file,
        sep="\t" if name.endswith((".tsv", ".tsv.gz")) else ",",
        index=False,
        header=header,
        lineterminator="\n",
        quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL,
        compression="gzip" if name.endswith(".gz") else None,
    )
    return changed


def _distinct_texts(cells: "Series") -> list[str]:
    return cells.astype(str).dropna().unique().tolist() if cells.dtype.kind in "OU" else []


def _escaped(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _write_workbook(
    path: str | os.PathLike[str], file: BinaryIO, frame: "DataFrame", header: bool
) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    remedy = "write a .csv or a .parquet instead."
    if len(frame) + header > _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
        raise ValueError(
            f"{path}: a sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns, but the "
            f"table has {len(frame) + header:,} and {frame.shape[1]:,}; {remedy}"
        )
    names = [str(name) for name in frame.columns]
    for cells in (names, *(column for _, column in frame.items() if column.dtype.kind == "O")):
        for text in (cell for cell in cells if isinstance(cell, str)):
            if len(_escaped(text)) > _CELL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
                raise ValueError(f"{path}: a workbook cannot hold the text {text[:40]!r}; {remedy}")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def stored(value: Any) -> Any:
        if not isinstance(value, str):
            return value if value == value else None  # NaN is an empty cell
        cell = WriteOnlyCell(sheet, _escaped(value))
        cell.data_type = "s"  # openpyxl takes "=A1" for a formula, and "#N/A" for an error
        return cell

    if header:
        sheet.append([stored(name) for name in names])
    for row in frame.itertuples(index=False, name=None):
        sheet.append([stored(value) for value in row])
    book.save(file)
