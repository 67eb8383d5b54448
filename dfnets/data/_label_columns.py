"""Makes labels and a split from a table's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets import io
from dfnets.data._dataset import Split
from dfnets.data._feature_columns import note_lookalikes
from dfnets.data._labels import BadLabel, Labels, class_places, guess_task, numeric_labels
from dfnets.data._schema import Schema

LABEL_NAMES = {"label", "labels", "class", "target", "y"}
_MISSING = ["NA", "N/A", "NaN", "null", "<NA>", "\\N", "?"]  # "none" may be a real class
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SPLIT_WORDS = {"train": 0, "training": 0, "test": 2, "testing": 2}
_SPLIT_WORDS |= {"val": 1, "valid": 1, "validation": 1, "dev": 1}
_FREE_CELLS, _CELLS_PER_LABEL = 2**27, 16


def read_labels(
    table: io.Table, columns: list[int], settings: Mapping[str, Any], schema: Schema | None
) -> Labels:
    """`settings` has the `task`, `label_separator` and `missing_labels` of `Files`."""
    origin = f"{table.path}, column {table.listed(columns)},"
    task, separator = schema["task"] if schema else settings["task"], settings["label_separator"]
    if elements := table.lists.get(columns[0]):  # a vector, unless it lists the labels' numbers
        is_listed = io.matches(table.columns[columns[0]], r"[2-9]|\d\d").any()
        columns = columns if is_listed and task != "regression" else [*elements, *columns[1:]]
    if len(columns) > 1:
        if task == "multiclass":
            raise ValueError("multiclass needs one label_column; set another task, or name one.")
        return _from_numbers(origin, table.select(columns), task, schema)
    table = _without_missing(table.select(columns), task, settings["missing_labels"], schema)
    [cells] = table.columns
    # All tests look at the distinct values, of which classes have few.
    encoded = io.comparable(cells).dictionary_encode()
    distinct, share = encoded.dictionary, io.share_of_numbers(cells)
    if task in ("auto", "multilabel"):
        found = (mark for mark in "|;" if _lists_labels(distinct, mark, task == "multilabel"))
        if separator := separator or next(found, "," if task == "multilabel" else None):
            return _label_lists(origin, cells, separator, schema)
    is_varied = len(distinct) > 20
    if task == "auto" and share > 0.5:
        numbers = io.parse_numbers(table, 0)
        has_fractions = io.matches(distinct, r"\d[.,]\d*[1-9]").any()
        if numbers.unit:
            task = "regression" if is_varied or has_fractions else task
        elif share == 1 or has_fractions or (is_varied and share > 0.9):
            values = io.with_odd_as_gaps(table, 0, numbers, ", or set --data.task multiclass")
            task = guess_task(origin, values[:, None])
    if task == "regression":
        return _from_numbers(origin, table, task, schema)
    is_numbered = share == 1 and settings["missing_labels"] is None
    known = ~io.is_gap(distinct) if is_numbered else io.as_numpy(pc.not_equal(distinct, ""))
    places = np.full(len(distinct), -1)
    places[known], names = _numbered(origin, distinct.filter(known), schema)
    note_lookalikes(table, 0, names)
    return Labels(places[io.as_numpy(encoded.indices)], "multiclass", names)


def _without_missing(
    table: io.Table, task: str, missing: list[Any] | None, schema: Schema | None
) -> io.Table:
    """Empties the cells that spell a gap, unless the model was trained on such a class."""
    [cells], kept = table.columns, schema["class_names"] if schema else []
    spelled = [*map(str, _MISSING if missing is None else missing)]
    if missing is None and task in ("auto", "multiclass"):
        found = io.without_points(pc.unique(cells))
        found = set(found.filter(~io.is_gap(found)).to_pylist())
        # Beside the classes 0, 1, 2 and so on, -1 means unlabelled. With -1, 0 and 1 it may not.
        if len(found) > 2 and found == set(map(str, range(-1, len(found) - 1))):
            if len(found) == 3 and schema is None:
                raise ValueError(
                    f"{table.path}: -1 in {table.listed()} could be a class; set "
                    "--data.missing_labels [-1] if it means unlabelled, or else to []."
                )
            spelled.append("-1")
    spellings = {word.lower() for word in spelled} | set(io.SPREADSHEET_ERRORS.to_pylist())
    spellings -= {"", *map(str.lower, kept)}
    is_missing = pc.is_in(pc.utf8_lower(io.without_points(cells)), pa.array(spellings, io.TEXT))
    if (row := io.first_true(is_missing)) is not None:
        word = table.cell(row, 0)
        table.context.notes.append(
            f"{pc.sum(is_missing).as_py():,} labels such as {word!r} count as unlabelled"
            + "; --data.missing_labels [] keeps them as a class"
            * (missing is None and word[0] != "#")
        )
        table.columns[0] = pc.if_else(is_missing, "", cells)
        table.numbers = {
            c: np.where(io.as_numpy(is_missing), np.nan, v) for c, v in table.numbers.items()
        }
    return table


def _lists_labels(distinct: pa.Array, mark: str, is_known: bool) -> bool:
    """A name may hold the mark, as "Arts; culture" does. In lists, some part recurs."""
    if not pc.any(pc.match_substring(distinct, mark)).as_py():
        return False
    parts = pc.utf8_trim_whitespace(pc.split_pattern(distinct, mark).flatten())
    return is_known or len(pc.unique(parts)) < len(parts)


def _numbered(origin: str, cells: pa.Array, schema: Schema | None) -> tuple[np.ndarray, list[str]]:
    """The class of each cell, and the classes' names. 1.0 is the class 1, where there is one."""
    encoded = io.comparable(cells).dictionary_encode()
    found = encoded.dictionary
    names = pa.array(schema["class_names"], io.TEXT) if schema else found
    places = io.places_of(found if schema else io.without_points(found), names)
    found = pc.coalesce(names.take(pa.array(places, mask=places < 0)), found)
    places, class_names = class_places(origin, found.to_pylist(), schema)
    return places[io.as_numpy(encoded.indices)], class_names


def _label_lists(origin: str, cells: pa.Array, separator: str, schema: Schema | None) -> Labels:
    """A cell that holds only the separator says that none of the labels applies."""
    lists = pc.split_pattern(cells, separator)
    items = pc.utf8_trim_whitespace(lists.flatten())
    filled = io.as_numpy(pc.not_equal(items, ""))
    codes, names = _numbered(origin, items.filter(filled), schema)
    if not names or len(names) > max(20, len(codes) / 1.5):
        raise ValueError(
            f"{origin} has few labels that repeat; check label_column, and set --data.task."
        )
    # The matrix is dense, so the labels that are given must back its size.
    if len(cells) * len(names) > (most := _FREE_CELLS + _CELLS_PER_LABEL * len(codes)):
        raise ValueError(
            f"{origin} has {len(names):,} labels for {len(cells):,} nodes, but at most {most:,} "
            "such pairs are held; keep only the commonest labels."
        )
    labels = np.zeros((len(cells), len(names)), np.float32)
    labels[io.as_numpy(pc.list_parent_indices(lists))[filled], codes] = 1
    labels[io.as_numpy(pc.equal(cells, ""))] = np.nan
    return Labels(labels, "multilabel", names)


def _from_numbers(origin: str, table: io.Table, task: Any, schema: Schema | None) -> Labels:
    for word, digit in _TRUTHS.items():
        table.columns = [
            pc.if_else(pc.equal(pc.ascii_lower(c), word), digit, c) for c in table.columns
        ]
    columns = range(table.width)
    numbers = np.stack(
        [io.with_odd_as_gaps(table, c, io.parse_numbers(table, c)) for c in columns], 1
    )
    names = schema["class_names"] if schema else [table.name(column) for column in columns]
    try:
        task = guess_task(origin, numbers) if task == "auto" else task
        return numeric_labels(origin, numbers, task, names)
    except BadLabel as error:
        raise table.error(error.row, f"the node has {error.problem}.") from None


def looks_like_split(table: io.Table, column: int) -> bool:
    """Tells whether a column holds mostly train, val and test."""
    cells = table.columns[column].filter(~io.is_gap(table.columns[column]))[:1000]
    return 2 * sum(cell.lower() in _SPLIT_WORDS for cell in cells.to_pylist()) > len(cells)


def read_split_column(table: io.Table, column: int) -> Split:
    cells = table.columns[column]
    places = pc.index_in(pc.ascii_lower(cells), pa.array(list(_SPLIT_WORDS), io.TEXT))
    parts = np.array([*_SPLIT_WORDS.values(), -1])[io.as_numpy(places.fill_null(-1))]
    if (bad := (parts < 0) & ~io.is_gap(cells)).any():
        word = table.cell(row := int(bad.argmax()), column)[:40]
        raise table.error(
            row, f"{word!r} is no part of a split; write train, val, test or nothing."
        )
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))
