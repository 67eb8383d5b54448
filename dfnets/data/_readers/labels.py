"""Labels and splits from a table's columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._dataset import Split
from dfnets.data._labels import (
    BadLabel,
    Labels,
    TaskChoice,
    class_places,
    guess_task,
    numeric_labels,
)
from dfnets.data._readers.ids import comparable
from dfnets.data._readers.limits import check_cells
from dfnets.data._readers.numbers import (
    has_units,
    is_gap,
    read_amounts,
    read_numbers,
    share_of_numbers,
)
from dfnets.data._readers.table import TEXT, Table, as_numpy, first_true
from dfnets.data._schema import Schema

LABEL_NAMES = {"label", "labels", "class", "target", "y"}
_MISSING = ["NA", "N/A", "NaN", "null", "<NA>", "#N/A", "\\N", "?"]  # "none" may be a real class
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SPLIT_WORDS = {"train": 0, "training": 0, "test": 2, "testing": 2, "": -1}
_SPLIT_WORDS |= {"val": 1, "valid": 1, "validation": 1, "dev": 1}


def read_labels(
    table: Table,
    columns: list[int],
    task: TaskChoice,
    separator: str | None,
    missing: list[str] | None,
    schema: Schema | None,
) -> Labels:
    """`missing` has the spellings that mean unlabelled, if the user has named them."""
    origin = f"{table.path}, column {table.listed(columns)},"
    task = schema["task"] if schema else task
    if len(columns) > 1:
        if task == "multiclass":
            raise ValueError("multiclass needs one label_column; set another task, or name one.")
        return _from_numbers(origin, table, columns, task, schema)
    table = _without_missing(table, columns[0], missing, schema)
    cells = table.columns[columns[0]]
    # All tests look at the distinct values, of which classes have few.
    encoded = comparable(cells).dictionary_encode()
    distinct, share = encoded.dictionary, share_of_numbers(cells)
    if task in ("auto", "multilabel"):
        found = (mark for mark in "|;" if _lists_labels(distinct, mark, task == "multilabel"))
        separator = separator or next(found, "," if task == "multilabel" else None)
        if separator is not None:
            return _label_lists(origin, cells, separator, schema)
    has_fractions = pc.any(pc.match_substring_regex(distinct, r"\d[.,]\d*[1-9]")).as_py()
    if task == "auto" and (share == 1 or (share > 0.5 and has_fractions)):
        remedy = ", or set --data.task multiclass"
        task = guess_task(
            origin, read_numbers(table, columns[0], gaps=True, remedy=remedy)[:, None]
        )
    if task == "regression" or (task == "auto" and len(distinct) > 20 and has_units(distinct)):
        task = "regression"
        return _from_numbers(origin, table, columns, task, schema)
    is_numbered = share == 1 and missing is None
    known = ~as_numpy(is_gap(distinct) if is_numbered else pc.equal(distinct, ""))
    places = np.full(len(distinct), -1)
    places[known], names = _numbered(origin, distinct.filter(known), schema)
    labels = places[as_numpy(encoded.indices)]
    table.note_lookalikes(columns[0], names)
    if missing is None and schema is None and {"-1", "0", "1"} <= set(names) and "-2" not in names:
        table.dialect.warn(
            f"-1 in {table.listed(columns)} is taken as a class; if it means unlabelled, set "
            "--data.missing_labels [-1]"
        )
    return Labels(labels, "multiclass", names)


def _without_missing(
    table: Table, column: int, missing: list[str] | None, schema: Schema | None
) -> Table:
    """Empties the cells that spell a gap, unless the model was trained on such a class."""
    cells, kept = table.columns[column], schema["class_names"] if schema else []
    spelled = {word.lower() for word in (_MISSING if missing is None else missing)}
    spellings = pa.array(spelled - {"", *map(str.lower, kept)}, TEXT)
    is_missing = pc.is_in(pc.utf8_lower(cells), spellings)
    if (row := first_true(is_missing)) is None:
        return table
    table.dialect.notes.append(
        f"{pc.sum(is_missing).as_py():,} labels such as {table.cell(row, column)!r} count as "
        "unlabelled" + "; --data.missing_labels [] keeps them as a class" * (missing is None)
    )
    table = table.rows(slice(None))
    table.columns[column] = pc.if_else(is_missing, "", cells)
    return table


def _lists_labels(distinct: pa.Array, mark: str, is_known: bool) -> bool:
    """A name may hold the mark, as "Arts; culture" does. In lists, some part recurs."""
    if not pc.any(pc.match_substring(distinct, mark)).as_py():
        return False
    parts = pc.utf8_trim_whitespace(pc.split_pattern(distinct, mark).flatten())
    return is_known or len(pc.unique(parts)) < len(parts)


def _numbered(origin: str, cells: pa.Array, schema: Schema | None) -> tuple[np.ndarray, list[str]]:
    encoded = comparable(cells).dictionary_encode()
    places, names = class_places(origin, encoded.dictionary.to_pylist(), schema)
    return places[as_numpy(encoded.indices)], names


def _label_lists(origin: str, cells: pa.Array, separator: str, schema: Schema | None) -> Labels:
    """A cell that holds only the separator says that none of the labels applies."""
    lists = pc.split_pattern(cells, separator)
    items = pc.utf8_trim_whitespace(lists.flatten())
    filled = as_numpy(pc.not_equal(items, ""))
    codes, names = _numbered(origin, items.filter(filled), schema)
    if not names or len(names) > max(20, len(codes) / 1.5):
        raise ValueError(
            f"{origin} has few labels that repeat; check label_column, and set --data.task."
        )
    check_cells(origin, len(cells), len(names), len(codes))
    labels = np.zeros((len(cells), len(names)), np.float32)
    labels[as_numpy(pc.list_parent_indices(lists))[filled], codes] = 1
    labels[as_numpy(pc.equal(cells, ""))] = np.nan
    return Labels(labels, "multilabel", names)


def _from_numbers(
    origin: str, table: Table, columns: list[int], task: TaskChoice, schema: Schema | None
) -> Labels:
    table = table.rows(slice(None))
    for column in columns:
        for word, digit in _TRUTHS.items():
            cells = table.columns[column]
            table.columns[column] = pc.if_else(pc.equal(pc.ascii_lower(cells), word), digit, cells)
    numbers = np.stack([read_amounts(table, column) for column in columns], 1)
    names = schema["class_names"] if schema else [table.name(column) for column in columns]
    try:
        return numeric_labels(
            origin, numbers, guess_task(origin, numbers) if task == "auto" else task, names
        )
    except BadLabel as error:
        raise table.error(error.row, f"the node has {error.problem}.") from None


def _split_places(table: Table, column: int) -> pa.Array:
    return pc.index_in(pc.ascii_lower(table.columns[column]), pa.array(list(_SPLIT_WORDS), TEXT))


def looks_like_split(table: Table, column: int) -> bool:
    """Mostly train, val and test."""
    cells = table.columns[column][:1000]
    words = [cell.lower() in _SPLIT_WORDS for cell in cells.to_pylist() if cell]
    return 2 * sum(words) > len(words)


def read_split_column(table: Table, column: int) -> Split:
    places = _split_places(table, column)
    if (row := first_true(pc.is_null(places))) is not None:
        raise table.error(
            row,
            f"{table.cell(row, column)[:40]!r} is no part of a split; write train, val, test or "
            "nothing.",
        )
    parts = np.array(list(_SPLIT_WORDS.values()))[as_numpy(places)]
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))
