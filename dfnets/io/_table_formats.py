"""Reads a table in any format. Workbooks are read here."""

import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._arrow import read_typed
from dfnets.io._delimited import read_delimited
from dfnets.io._source import Source, check_count, check_size, wrong_format
from dfnets.io._table import TEXT, Table, concatenate, filled_width, find_start, name_key

_DAMAGE = (zipfile.BadZipFile, zlib.error, SyntaxError, KeyError, IndexError, TypeError, EOFError)
_SAMPLED_ROWS = 200


class Sheet(NamedTuple):
    """Says which sheet of a workbook to read.

    Attributes:
        title: The one that the user named, if any.
        option: The option that names it.
        words: Otherwise a sheet with one of these in its title is preferred.
    """

    title: str | int | None
    option: str
    words: tuple[str, ...]


def read_table(source: Source, known: Collection[str], sheet: Sheet) -> Table:
    """Reads delimited text, Parquet, a sheet of a workbook, or a table in memory.

    The table has names only if its header holds one of the `name_key`s in `known`, or is part of
    the format. Otherwise the caller decides whether the first row is a header.
    """
    return concatenate(list(read_parts(source, known, sheet)))


def read_parts(source: Source, known: Collection[str], sheet: Sheet) -> Iterator[Table]:
    """Reads a table in parts, of which the first has the header. Only text has several."""
    if source.format == ".xlsx":
        try:
            with warnings.catch_warnings(action="ignore"):  # about styles
                return iter([_read_workbook(source, known, sheet)])
        except _DAMAGE as error:
            problem = f"{source.path} is not a usable workbook ({error}); save it anew."
            raise ValueError(problem) from None
    if source.format == ".parquet":
        return iter([read_typed(source)])
    if source.format != ".csv":
        raise wrong_format(source.path, source.format)
    return read_delimited(source, known)


def table_of_values(source: Source, columns: list[Any], records: np.ndarray, unit: str) -> Table:
    """Makes a table from columns of Python values, with None for an empty cell."""
    texts = sum(len(cell) for cells in columns for cell in cells if isinstance(cell, str))
    check_size(source.path, texts)  # so far, a text that repeats is in memory once
    table = Table(source.path, None, [], records, unit, source.context)
    for column, cells in enumerate(columns):
        table.columns.append(pa.array([_text(cell) for cell in cells], TEXT))
        if {int, float} & set(map(type, cells)):
            numbers = [cell if type(cell) in (int, float) else None for cell in cells]
            table.numbers[column] = np.array(numbers, np.float64)
    return table


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _read_workbook(source: Source, known: Collection[str], wanted: Sheet) -> Table:
    with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
        # A workbook stores repeated text once, and cells give its number.
        names = archive.namelist()
        shared = b"".join(archive.read(name) for name in names if "sharedStrings" in name)
        sizes = dict(
            enumerate(map(len, re.sub(rb"<(?!si\b)[^>]*>", b"", shared).split(b"<si")[1:]))
        )
        sheets = (archive.read(name) for name in names if name.startswith("xl/worksheets/"))
        used = (n for xml in sheets for n in re.findall(rb't="s"[^<]*<v>(\d{1,9})', xml))
        check_size(source.path, sum(sizes.get(int(number), 0) for number in used))
    book = _open_workbook(source)
    sheet, start, is_named = _choose_sheet(source, book.worksheets, known, wanted)
    source.context.sheets_read.add((source.path, sheet.title))
    # One list for each column. An object for each row would keep the garbage collector busy.
    records, columns, values = list[int](), list[list[Any]](), 0
    for number, row in itertools.islice(_filled_rows(source, sheet), start, None):
        values += len(row) - row.count(None)
        check_count(source.path, "cells", len(records) * max(len(row), len(columns)), values)
        columns += ([None] * len(records) for _ in row[len(columns) :])
        for cells, cell in itertools.zip_longest(columns, row):
            cells.append(cell)
        records.append(number)
    table = table_of_values(source, columns, np.array(records), "row")
    table = table.select(table.filled_columns())
    table.sheet = sheet.title if len(book.worksheets) > 1 else None
    table.columns = [pc.replace_substring_regex(cells, r"\r?\n", " ") for cells in table.columns]
    return table.with_header() if is_named else table


def _open_workbook(source: Source) -> Any:
    """The workbook, with its text still escaped."""
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            # openpyxl's own drops the mark that tells the text _x000D_ from the escape.
            if (part := self.package.find(SHARED_STRINGS)) is None:
                return
            for _, node in iterparse(self.archive.open(part.PartName[1:])):
                if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                    self.shared_strings.append(Text.from_tree(node).content)
                    node.clear()

    reader = Reader(io.BytesIO(source.content), read_only=True, data_only=True)
    reader.read()
    return reader.wb


def _unescaped(cell: object) -> object:
    """A workbook may write any UTF-16 code unit as _xHHHH_, and so two for one emoji."""
    if not isinstance(cell, str) or "_x" not in cell:
        return cell
    from openpyxl.utils.escape import unescape

    return unescape(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _filled_rows(source: Source, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    cells = values = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells, values = cells + len(row), values + len(row) - row.count(None)
        check_count(source.path, "cells", cells, values)
        row = tuple(map(_unescaped, row))
        if any(map(_text, row)):
            yield number, row


def _choose_sheet(
    source: Source, sheets: list[Any], known: Collection[str], wanted: Sheet
) -> tuple[Any, int, bool]:
    """The sheet, and what `find_start` says of it."""
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if wanted.title is None or len(sheets) == 1:  # a later file may hold only that table
        sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    elif not (sheets := [s for s in sheets if s.title.lower() == str(wanted.title).lower()]):
        raise ValueError(
            f"{source.path} has no sheet {wanted.title!r}, which {wanted.option} asks for; its "
            f"sheets are {titles}."
        )
    found = []
    for sheet in sheets:
        head = itertools.islice(_filled_rows(source, sheet), _SAMPLED_ROWS)
        if rows := [[_text(cell) for cell in row] for _, row in head]:
            start, is_named = find_start(rows, known, spaced=False)
            rank = (
                any(word in sheet.title.casefold() for word in wanted.words),
                (source.path, sheet.title) not in source.context.sheets_read,
                is_named and sum(name_key(cell) in known for cell in rows[start]),
                len(rows) > start + 1 and filled_width(rows[start]) > 1,
            )
            found.append((rank, rows[start], sheet, start, is_named))
    if not found:
        raise ValueError(f"{source.path} holds no rows; check that it was saved whole.")
    best = max(found, key=lambda candidate: candidate[0])
    if sum(other[:2] == best[:2] for other in found) > 1:
        raise ValueError(
            f"{source.path} has several sheets with the same columns, among {titles}; put their "
            f"rows in one, or choose one with --data.{wanted.option}."
        )
    return best[2:]
