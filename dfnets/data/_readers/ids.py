"""Ids are text. This compares them, and finds the column that holds them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._readers.interning import Dictionary
from dfnets.data._readers.table import TEXT, Table, as_numpy, as_text, first_true, joined

ID_NAMES = {"id", "nodeid", "node", "vertex", "vertexid"}
_FLOAT = r"^-?(0|[1-9]\d*)\.\d+(e[-+]\d+)?$"


def comparable(texts: Any) -> Any:
    """Accents as one character each, since macOS stores them as two."""
    other = pc.invert(pc.string_is_ascii(texts))
    if not pc.any(other).as_py():
        return texts
    composed = texts.filter(other).to_pandas().str.normalize("NFC")
    return pc.replace_with_mask(texts, other, joined(as_text(pa.array(composed))))


def places_of(names: Any, ids: Any) -> np.ndarray:
    """The place of each name among the ids, or -1."""
    dictionary = Dictionary()
    id_codes, codes = dictionary.add(comparable(ids)), dictionary.add(comparable(names))
    places = np.full(len(dictionary), -1, np.int32)
    places[id_codes] = np.arange(len(ids), dtype=np.int32)
    return places[codes]


def numbered(count: int, first: int = 0) -> Any:
    return pa.array(np.arange(first, first + count)).cast(TEXT)


def check_ids(table: Table, column: int) -> None:
    ids = comparable(table.columns[column])
    if (row := first_true(pc.equal(ids, ""))) is not None:
        raise table.error(
            row, f"the id in {table.name(column)!r} is empty; fill it in, or remove the row."
        )
    first = Dictionary().add(ids)  # up to the first duplicate, a code is a row
    if (repeated := first != np.arange(len(ids))).any():
        row = int(repeated.argmax())
        earlier = f"{table.unit} {table.records[first[row]]}"
        raise table.error(
            row,
            f"the id {table.cell(row, column)[:60]!r} is a duplicate of {earlier}; list each node "
            "once, or choose other ids with --data.id_column.",
        )


def without_points(texts: Any) -> Any:
    """5.0 as 5. pandas and numpy write whole numbers so once a column has a gap."""
    is_float = pc.match_substring_regex(texts, _FLOAT)
    if not pc.any(is_float).as_py():
        return texts
    values = as_numpy(pc.if_else(is_float, texts, "0.5").cast(pa.float64()))
    is_whole = (abs(values) < 2**53) & (values == values.round())
    return pc.if_else(
        is_whole, as_text(pa.array(np.where(is_whole, values, 0).astype("i8"))), texts
    )


def choose_ids(table: Table, names: Any, aside: set[int]) -> int | None:
    """The column with a usual name, or else the one that holds `names`, or None for the rows."""
    usual = [column for column in table.matching(ID_NAMES) if column not in aside]
    if len(usual) == 1:
        return usual[0]
    sample = without_points(names[:: max(1, len(names) // 1000)])
    found = {
        column: int((places_of(sample, without_points(table.columns[column])) >= 0).sum())
        for column in usual or range(len(table.columns))
        if column not in aside
    }
    most = max(found.values(), default=0)
    best = [column for column in found if found[column] == most and 2 * most >= len(sample)]
    distinct = [c for c in best if len(pc.unique(table.columns[c])) == len(table)]
    best = distinct or best
    if best and all(table.columns[column].equals(table.columns[best[0]]) for column in best):
        return best[-1]
    if not best and not usual and places_of(without_points(names), numbered(len(table))).min() == 0:
        require_row_order(table, aside)
        return None
    problem = f"it could be any of {table.listed(best or usual)}"
    if not best and not usual:
        problem = f"none of {table.listed(found)} holds the ids that the edges use"
    raise ValueError(
        f"{table.path}: the id column is ambiguous: {problem}; choose it with --data.id_column."
    )


def require_row_order(table: Table, aside: set[int]) -> None:
    """Rows are about to be taken in order, so no column may number them in another."""
    for column in sorted(set(range(len(table.columns))) - aside):
        cells = table.columns[column]
        numbers = _numbers_in(cells) if _numbers_in(cells[:1]) is not None else None
        if numbers is not None and len(numbers) > 3 and (np.diff(numbers) < 0).any():
            first = min(numbers.min(), 1)
            if np.array_equal(np.sort(numbers), np.arange(first, first + len(numbers))):
                raise ValueError(
                    f"{table.path}: {table.name(column)!r} numbers the nodes, but not in the order "
                    "of the rows; if it holds the ids, name it id and spell them as the graph "
                    "does, or else list it in --data.ignore_columns or --data.feature_columns."
                )


def _numbers_in(cells: Any) -> Any:
    """The number in each cell, as in 5, 005, 5.0 or n5; None unless each has one."""
    found = pc.extract_regex(without_points(cells), r"^[^\d.-]*-?(?P<digits>\d{1,18})$")
    return None if found.null_count else as_numpy(pc.struct_field(found, "digits").cast(pa.int64()))
