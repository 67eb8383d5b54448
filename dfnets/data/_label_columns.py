"""Makes labels and a split from the columns that a plan names."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets import io
from dfnets.data._dataset import Split
from dfnets.data._labels import BadLabel, Labels, class_places, numeric_labels
from dfnets.data._parts import note_lookalikes
from dfnets.data._schema import Schema

_FREE_CELLS, _CELLS_PER_LABEL = 2**27, 16


def read_labels(
    origin: str, table: io.Table, columns: list[int], plan: io.Plan, schema: Schema | None
) -> Labels:
    """With a trained model's `schema`, the classes are those that it knows."""
    table = table.select(io.label_places(table, columns, plan.task))
    if table.width > 1:
        return _from_numbers(origin, table, plan.task, schema)
    table = _without_missing(table, plan, schema)
    if plan.task == "regression":
        return _from_numbers(origin, table, plan.task, schema)
    [cells] = table.columns
    if plan.task == "multilabel":
        assert plan.label_separator is not None
        return _label_lists(origin, cells, plan.label_separator, schema)
    is_known = io.as_numpy(pc.not_equal(cells, ""))
    labels = np.full(len(table), -1)
    labels[is_known], names = _numbered(origin, cells.filter(is_known), schema)
    note_lookalikes(table, 0, names)
    return Labels(labels, "multiclass", names)


def _without_missing(table: io.Table, plan: io.Plan, schema: Schema | None) -> io.Table:
    """Empties the cells that spell a gap, unless the model was trained on such a class."""
    [cells] = table.columns
    is_missing = io.spell_missing(cells, plan.missing_labels or ())
    if schema and is_missing.any():
        is_missing &= io.places_among(cells, schema["class_names"]) < 0
    if is_missing.any():
        word = table.cell(int(is_missing.argmax()), 0)
        table.context.notes.append(
            f"{is_missing.sum():,} labels such as {word!r} count as unlabelled; "
            "--data.missing_labels lists those that do"
        )
    return io.emptied(table, is_missing)


def _numbered(origin: str, cells: pa.Array, schema: Schema | None) -> tuple[np.ndarray, list[str]]:
    """The class of each cell, and the classes' names. 1.0 is the class 1, and TRUE is True."""
    encoded = io.comparable(cells).dictionary_encode()
    found = encoded.dictionary
    trained_names = schema["class_names"] if schema else None
    if trained_names is not None:
        names = pa.array(trained_names, io.TEXT)
        places = io.places_among(found, trained_names)
    else:
        names = found
        places = io.places_of(io.plain_truths(io.without_points(found)), io.plain_truths(found))
    found = pc.coalesce(names.take(pa.array(places, mask=places < 0)), found)
    places, class_names = class_places(origin, found.to_pylist(), trained_names)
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
    names = schema["class_names"] if schema else [table.name(c) for c in range(table.width)]
    try:
        return numeric_labels(origin, io.label_numbers(table), task, names)
    except BadLabel as error:
        raise table.error(error.row, f"the node has {error.problem}.") from None


def read_split_column(table: io.Table, column: int) -> Split:
    cells = table.columns[column]
    places = pc.index_in(pc.ascii_lower(cells), pa.array(list(io.SPLIT_WORDS), io.TEXT))
    parts = np.array([*io.SPLIT_WORDS.values(), -1])[io.as_numpy(places.fill_null(-1))]
    if (bad := (parts < 0) & ~io.is_gap(cells)).any():
        row = int(bad.argmax())
        word = table.cell(row, column)[:40]
        raise table.error(
            row, f"{word!r} is no part of a split; write train, val, test or nothing."
        )
    return Split(*(np.flatnonzero(parts == part) for part in range(3)))
