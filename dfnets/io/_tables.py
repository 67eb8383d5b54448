"""Reads a table in any format. Parquet and workbooks, whose cells have types, are read here."""

import contextlib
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

from dfnets.io._delimited import read_delimited
from dfnets.io._source import Source, check_count, check_size, wrong_format
from dfnets.io._table import (
    TEXT,
    Table,
    as_numpy,
    as_text,
    concatenate,
    filled_width,
    find_start,
    name_key,
)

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
    """Reads delimited text, Parquet or a sheet of a workbook.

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
        try:
            return iter([_read_parquet(source)])
        except (pa.ArrowException, OSError) as error:
            problem = f"{source.path} is not a usable Parquet file ({error}); save it anew."
            raise ValueError(problem) from None
    if source.format != ".csv":
        raise wrong_format(source.path, source.format)
    return read_delimited(source, known)


def table_of_values(source: Source, columns: list[Any], records: Any, unit: str) -> Table:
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


def _text(cell: Any) -> str:
    return "" if cell is None else str(cell).strip()


def _read_workbook(source: Source, known: Collection[str], wanted: Sheet) -> Table:
    import openpyxl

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
    book = openpyxl.load_workbook(io.BytesIO(source.content), read_only=True, data_only=True)
    sheet, start, is_named = _choose_sheet(source, book.worksheets, known, wanted)
    source.context.sheets_read.add((source.path, sheet.title))
    if len(book.worksheets) > 1:
        source.context.notes.append(
            f"of {source.path.name}, the sheet {sheet.title!r} was read; --data.{wanted.option} "
            "names another"
        )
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
    table.columns = [pc.replace_substring(cells, "\n", " ") for cells in table.columns]
    return table.with_header() if is_named else table


def _filled_rows(source: Source, sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    cells = values = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells, values = cells + len(row), values + len(row) - row.count(None)
        check_count(source.path, "cells", cells, values)
        if any(map(_text, row)):
            yield number, row


def _choose_sheet(
    source: Source, sheets: list[Any], known: Collection[str], wanted: Sheet
) -> tuple[Any, int, bool]:
    """The sheet, and what `find_start` says of it."""
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    if wanted.title is None:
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
    if source.context.checks_guesses and sum(other[:2] == best[:2] for other in found) > 1:
        raise ValueError(
            f"{source.path} has several sheets with the same columns, among {titles}; put their "
            f"rows in one, or choose one with --data.{wanted.option}."
        )
    return best[2:]


def _read_parquet(source: Source) -> Table:
    import pyarrow.parquet

    def dataset(**options: Any) -> Any:
        given = source.path if source.path.is_dir() else pa.BufferReader(source.content)
        return pyarrow.parquet.ParquetDataset(given, **options)

    _check_expansion(source, dataset)
    content = dataset().read()
    table = Table(source.path, None, [], range(1, len(content) + 1), "row", source.context)
    names = [
        "" if name.startswith("__index_level_") else name.strip() for name in content.schema.names
    ]
    given = list(zip(names, content.columns, strict=True))
    # pandas stores an index that counts evenly as its bounds alone.
    for index in (content.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict):
            counted = range(index["start"], index["stop"], index["step"])
            if len(counted) == len(content) and (index["name"] or counted != range(len(content))):
                given.append((str(index["name"] or ""), pa.chunked_array([pa.array(counted)])))
    table.names = []
    for name, values in given:
        _add_column(table, name, values.combine_chunks())
    return table


def _add_column(table: Table, name: str, values: Any) -> None:
    """A column of vectors also gives a column for each place in them."""
    column, kind, text = table.width, values.type, None
    is_list = hasattr(kind, "value_field") and not pa.types.is_map(kind)
    lengths = pc.unique(pc.list_value_length(values)).drop_null().to_pylist() if is_list else []
    length = lengths[0] if len(lengths) == 1 and _is_numeric(kind.value_type) else 0
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not is_list:
            text = pc.utf8_trim_whitespace(as_text(values))
        elif not pa.types.is_floating(kind.value_type):
            text = as_text(pc.binary_join(values.cast(pa.list_(pa.string())), "|"))
    if text is None and not length:
        table.context.notes.append(f"{name!r} is left out, since it holds {str(kind)[:60]}")
    table.names = [*(table.names or []), name]
    table.columns.append(pa.repeat(pa.scalar("", TEXT), len(table)) if text is None else text)
    if _is_numeric(kind):
        # A float32 stands for its shortest decimal, as in a CSV of the same table.
        exact = values if kind != pa.float32() else pc.if_else(values.is_valid(), text, None)
        table.numbers[column] = as_numpy(exact.cast(pa.float64(), safe=False))
    elif is_list:
        table.lists[column] = range(column + 1, column + 1 + length)
        for place in range(length):
            _add_column(table, f"{name}[{place}]", pc.list_element(values, place))


def _is_numeric(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _check_expansion(source: Source, dataset: Any) -> None:
    """Parquet stores repeated text once, so its size is added up before it is spelled out."""
    size, texts, prefixed = 0, set[str](), set[str]()
    for metadata in (fragment.metadata for fragment in dataset().fragments):
        for group, place in np.ndindex(metadata.num_row_groups, metadata.num_columns):
            chunk = metadata.row_group(group).column(place)
            each = max(8, metadata.schema.column(place).length)
            size += max(chunk.total_uncompressed_size, each * chunk.num_values)
            if chunk.physical_type == "BYTE_ARRAY":
                is_delta = any(name.startswith("DELTA") for name in chunk.encodings)
                (prefixed if is_delta else texts).add(chunk.path_in_schema)
    check_size(source.path, size)
    if texts or prefixed:
        rows = 64 if prefixed else 2**20  # Arrow cannot keep prefixed text as a dictionary
        for fragment in dataset(read_dictionary=sorted(texts - prefixed)).fragments:
            for batch in fragment.to_batches(batch_size=rows, batch_readahead=0, use_threads=False):
                check_size(source.path, size := size + sum(map(_text_bytes, batch.columns)))


def _text_bytes(values: Any) -> int:
    kind = values.type
    if pa.types.is_struct(kind):
        return sum(map(_text_bytes, values.flatten()))
    if hasattr(kind, "value_field") or pa.types.is_map(kind):
        return _text_bytes(values.values)
    if pa.types.is_dictionary(kind) and not pa.types.is_primitive(kind.value_type):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    return 0 if pa.types.is_primitive(kind) else values.nbytes
