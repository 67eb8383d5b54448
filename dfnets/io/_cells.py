"""Reads the cells of a column in the role that a plan gives it."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._ids import comparable, places_of, without_points
from dfnets.io._options import Column
from dfnets.io._table import TEXT, Cells, Table, as_numpy
from dfnets.io._values import (
    DATABASE_GAPS,
    SPREADSHEET_ERRORS,
    date_format,
    is_gap,
    parse_dates,
    parse_numbers,
    plain_truths,
    share_of_numbers,
    with_odd_as_gaps,
)

MISSING_LABELS = ["NA", "N/A", "NaN", "<NA>", "?"]  # "none" may be a real class
MISSING_LABELS += [gap.replace("\\n", "\\N") for gap in DATABASE_GAPS]  # as MySQL spells it
SPLIT_WORDS = {"train": 0, "training": 0, "test": 2, "testing": 2}
SPLIT_WORDS |= {"val": 1, "valid": 1, "validation": 1, "dev": 1}
_DIGITS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def place_name(column: int) -> str:
    """Returns what a plan calls a column that has no name of its own."""
    return f"column {column + 1}"


def name_in_plan(table: Table, column: int) -> str:
    name = table.name(column)
    name = "class path" if name == "class_path" else name  # in a config, that key names code
    return name if table.lookup(name) == [column] else place_name(column)


def is_place_name(name: Column | None) -> bool:
    return re.fullmatch(r"column [1-9]\d*", str(name)) is not None


def without_errors(cells: Cells) -> Cells:
    """Returns the cells as comparable text, with a spreadsheet's errors as empty ones."""
    return comparable(pc.if_else(pc.is_in(pc.ascii_lower(cells), SPREADSHEET_ERRORS), "", cells))


def truths_as_digits(table: Table, column: int) -> Table:
    """Returns the table with 1 for true or yes in that column, and 0 for false or no."""
    if share_of_numbers(cells := table.columns[column]) == 1:
        return table
    spelled = pc.ascii_lower(plain_truths(cells))
    for word, digit in _DIGITS.items():
        cells = pc.if_else(pc.equal(spelled, word), digit, cells)
    columns = [*table.columns[:column], cells, *table.columns[column + 1 :]]
    return dataclasses.replace(table, columns=columns)


def places_among(cells: Cells, values: list[str]) -> np.ndarray:
    """Returns each cell's place among categories or classes, or -1. TRUE and 1 match True."""
    known = pa.array(values, TEXT)
    places, truths = places_of(cells, known), plain_truths(known)
    if truths is not known and (lacking := places < 0).any():
        rest = plain_truths(without_points(cells.filter(lacking)))
        if set(truths.to_pylist()) <= {"true", "false"}:
            rest = pc.if_else(pc.equal(rest, "1"), "true", rest)
            rest = pc.if_else(pc.equal(rest, "0"), "false", rest)
        places[lacking] = places_of(rest, truths)
    return places


def read_times(table: Table, column: int) -> np.ndarray:
    """Reads numbers as they are, and dates as Unix times. A gap is NaN."""
    if share_of_numbers(table.columns[column]) > 0.5:
        return with_odd_as_gaps(table, column, parse_numbers(table, column))
    form, is_twofold = date_format(table.columns[column])
    if form is None or is_twofold:
        raise ValueError(
            f"{table.path}: the order in time needs numbers or clear dates in "
            f"{table.name(column)!r}; write them like 2026-01-31."
        )
    return with_odd_as_gaps(table, column, parse_dates(table, column, form))


def label_places(table: Table, columns: list[int], task: str) -> list[int]:
    """A list in a cell is a vector of targets, unless it gives the numbers of labels."""
    if not (elements := table.lists.get(columns[0])):
        return columns
    gives_numbers = pc.any(pc.match_substring_regex(table.columns[columns[0]], r"[2-9]|\d\d"))
    return columns if gives_numbers.as_py() and task != "regression" else [*elements, *columns[1:]]


def spell_missing(cells: Cells, missing: Collection[str | int]) -> np.ndarray:
    """Tells which labels are one of `missing`, in any letter case, or a spreadsheet's error."""
    spellings = {str(word).lower() for word in missing} | set(SPREADSHEET_ERRORS.to_pylist())
    encoded = cells.dictionary_encode()
    distinct = pc.utf8_lower(without_points(encoded.dictionary))
    is_missing = pc.is_in(distinct, pa.array(spellings - {""}, TEXT))
    return as_numpy(is_missing)[as_numpy(encoded.indices)]


def emptied(table: Table, rows: np.ndarray) -> Table:
    """Returns the table with nothing in the rows that are marked."""
    if not rows.any():
        return table
    columns = [pc.if_else(rows, "", cells) for cells in table.columns]
    numbers = {column: np.where(rows, np.nan, values) for column, values in table.numbers.items()}
    return dataclasses.replace(table, columns=columns, numbers=numbers)


def label_numbers(table: Table) -> np.ndarray:
    """Returns all of a table's columns as `[N, K]` numbers, with NaN for a gap."""
    columns = []
    for column in range(table.width):
        digits = truths_as_digits(table, column)
        columns.append(with_odd_as_gaps(digits, column, parse_numbers(digits, column)))
    return np.stack(columns, 1)


def holds_split_words(cells: Cells) -> bool:
    """Tells whether a column holds mostly train, val and test."""
    filled = cells.filter(~is_gap(cells))[:1000].to_pylist()
    return 2 * sum(cell.lower() in SPLIT_WORDS for cell in filled) > len(filled)
