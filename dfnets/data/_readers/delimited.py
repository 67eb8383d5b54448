"""Reads a table's file, part by part."""

import dataclasses
import io
import re
from collections.abc import Callable, Collection, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dfnets.data._readers.formats import TEXT_TABLE, format_of, wrong_format
from dfnets.data._readers.layout import SPACES, Layout, find_layout
from dfnets.data._readers.parquet import read_parquet
from dfnets.data._readers.table import (
    TEXT,
    Dialect,
    Table,
    as_numpy,
    as_text,
    concatenate,
    first_true,
)
from dfnets.data._readers.text import parts_of, read_text

_COMMENT_LINE = re.compile(rb"^[ \t]*([#%]+([ \t].*)?|```)$", re.M)
_TOO_LONG = "more values than the rows above; put quotes around text that holds the separator."


def read_table(path: Path, dialect: Dialect, known: Collection[str], **options: Any) -> Table:
    """All of `read_parts` as one table."""
    return concatenate(list(read_parts(path, dialect, known, **options)))


def read_parts(
    path: Path,
    dialect: Dialect,
    known: Collection[str],
    *,
    sheet: Collection[str] = ("node", "vert"),
    rewrite: Callable[[str], str] = str,
) -> Iterator[Table]:
    """Delimited text, Parquet or a workbook, in parts of which the first has the header.

    Args:
        known: The `name_key`s by which a header is recognised.
        sheet: Words by which the right sheet of a workbook is recognised.
        rewrite: Turns the file's text into that of a plain table, line for line.
    """
    kind = format_of(path)
    if kind == ".parquet":
        yield read_parquet(path, dialect)
        return
    if kind == ".xlsx":
        from dfnets.data._readers.workbook import read_sheet

        texts = parts_of(read_sheet(path, sheet, dialect.notes))
    elif kind == TEXT_TABLE:
        texts = parts_of(rewrite(read_text(path, dialect.encoding, dialect.notes)))
    else:
        raise wrong_format(path, kind)
    start, layout = b"", None
    while layout is None:
        if (text := next(texts, None)) is None:
            raise ValueError(f"{path} holds no rows; check that it was saved whole.")
        start += text
        layout = find_layout(start, known)
    if layout.titles:
        dialect.notes.append(f"{path.name} starts at line {layout.line}, below a title")
    head, next_line = _read_part(path, dialect, start[layout.offset :], layout)
    filled = {place for place, column in enumerate(head.columns) if _has_text(column)}
    head = _with_columns(head, filled, layout)
    yield head.with_header() if layout.is_named else head
    for text in filter(None, texts):
        part, next_line = _read_part(path, dialect, text, layout._replace(line=next_line))
        yield _with_columns(part, filled, layout)


def _read_part(path: Path, dialect: Dialect, text: bytes, layout: Layout) -> tuple[Table, int]:
    """Its rows, and the number of the line after it."""
    comments = set()
    if any(mark in text for mark in (b"#", b"%", b"`")):
        if layout.separator == SPACES:
            text = _COMMENT_LINE.sub(b"", text)
        lines = (line[0].decode() for line in _COMMENT_LINE.finditer(text))
        comments = {line.strip() for line in lines if layout.separator not in line}
    columns = _parse_regular(text, layout) or _parse(path, text, layout)
    count = len(columns[0])
    records: Any = range(layout.line, layout.line + count)
    if b'"' in text and text.count(b"\n", 0, -1) >= count:  # some cell holds a line break
        heights = 1 + sum(as_numpy(pc.count_substring(column, "\n")) for column in columns)
        records, count = layout.line + np.cumsum(heights) - heights, int(np.sum(heights))
        _require_no_swallowed_rows(path, columns, records, np.flatnonzero(heights > 1), layout)
    if not text.isascii() or any(pad.encode() in text for pad in ' \t"' if pad != layout.separator):
        columns = [pc.utf8_trim_whitespace(column) for column in columns]
    table = Table(path, None, columns, records, "line", dialect, layout)
    return _without_blank_rows(table, comments), layout.line + count


def _require_no_swallowed_rows(
    path: Path, columns: list[Any], lines: np.ndarray, rows: np.ndarray, layout: Layout
) -> None:
    """A cell of several lines must not read as whole rows, as it does between stray quotes."""
    separator = layout.separator
    cells = pc.binary_join_element_wise(
        *(column.take(rows) for column in columns), pa.scalar(separator, TEXT)
    )
    # In prose a space follows a comma.
    row = rf"[^\n{separator}]+([{separator}]([^\n {separator}][^\n{separator}]*)?)"
    row += f"{{{len(columns) - 1}}}"
    pattern = re.compile(rf"{row}(\n+{row})+")
    for line, text in zip(lines[rows], cells.to_pylist(), strict=True):
        if pattern.fullmatch(text):
            raise ValueError(
                f"{path}, line {line}: a quote opens here, and takes in the rows up to line "
                f"{line + text.count(chr(10))}; remove it, or double it within quotes."
            )


def _with_columns(table: Table, filled: set[int], layout: Layout) -> Table:
    for place, column in enumerate(table.columns):
        if place not in filled and (row := first_true(pc.not_equal(column, ""))) is not None:
            raise table.error(row, _TOO_LONG)
    table = dataclasses.replace(table, columns=[table.columns[place] for place in sorted(filled)])
    if layout.separator == SPACES and len(table):
        _require_full_rows(table)
    return table


def _has_text(column: Any) -> bool:
    return bool(any(column[:1].to_pylist()) or pc.any(pc.not_equal(column, "")).as_py())


def _parse_regular(text: bytes, layout: Layout) -> list[Any] | None:
    """With Arrow's parser, on several threads. None if the rows are ragged or padded."""
    has_quotes = b'"' in text
    if has_quotes and (b' "' in text or text.count(b'"') % 2):
        return None
    if layout.separator == SPACES and (b"\t" in text or b"  " in text[:4096]):
        return None
    names = [str(column) for column in range(layout.width)]
    try:
        content = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=has_quotes, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return content.columns


def _parse(path: Path, text: bytes, layout: Layout) -> list[Any]:
    try:
        frame = pd.read_csv(
            io.BytesIO(text),
            sep=r"\s+" if layout.separator == SPACES else layout.separator,
            header=None,
            names=range(layout.width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,  # so that rows can be counted as lines
            skipinitialspace=True,
            low_memory=False,  # which would cut a long row short at the start of each part
        )
    except pd.errors.ParserError as error:
        found = re.search(r"(line|row) (\d+)", str(error))
        line = layout.line + (int(found[2]) - (found[1] == "line") if found else 0)
        problem = (
            "a quote is never closed; close it, or double it within quotes."
            if "EOF" in str(error)
            else _TOO_LONG
        )
        raise ValueError(f"{path}, line {line}: {problem}") from None
    if not isinstance(frame.index, pd.RangeIndex):  # what pandas makes of a long first row
        raise ValueError(f"{path}, line {layout.line}: {_TOO_LONG}")
    return [as_text(column) for column in pa.Table.from_pandas(frame, preserve_index=False).columns]


def _without_blank_rows(table: Table, comments: set[str]) -> Table:
    """A comment is a whole line in the first cell, unlike the id in "# 1,,"."""
    first, *rest = table.columns
    blank = pc.equal(first, "")
    if comments:
        blank = pc.or_(blank, pc.is_in(first, pa.array(comments, TEXT)))
    if not pc.any(blank).as_py():
        return table
    return table.rows(~as_numpy(reduce(pc.and_, (pc.equal(column, "") for column in rest), blank)))


def _require_full_rows(table: Table) -> None:
    short = as_numpy(pc.equal(table.columns[-1], ""))
    if short.any():
        raise table.error(
            int(np.argmax(short if short.mean() <= 0.5 else ~short)),
            "the number of values differs from that of other rows, and spaces cannot mark a gap; "
            "complete the row, or separate the values with commas. An adjacency list is not read.",
        )
