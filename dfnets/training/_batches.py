"""Makes one table of what a module's `predict_step` returned for each batch."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

_FORMS = "a tensor, a tuple of them, a dict of columns, a list of rows or a pandas frame"


def table_of_loaders(loaders: Sequence[Sequence[object]]) -> pd.DataFrame:
    """Joins the batches in their order. With several loaders, `dataloader` numbers each row's."""
    tables = []
    for number, batches in enumerate(loaders):
        for batch in batches:
            tables.append(table := _table_of(batch))
            if len(loaders) > 1 and "dataloader" not in table:
                table.insert(0, "dataloader", number)
    if not tables:
        raise ValueError("there are no batches to predict; give the predict_dataloader some.")
    return pd.concat(tables, ignore_index=True)


def _table_of(batch: object) -> pd.DataFrame:
    if batch is None:
        raise ValueError("predict_step returned nothing; let it return each batch's predictions.")
    if isinstance(batch, pd.DataFrame):
        return batch.copy(deep=False)
    columns: dict[str, np.ndarray] = {}
    for name, column in _columns("", batch):
        if name in columns:
            raise ValueError(f"predict_step gives two columns the name {name}; rename one.")
        columns[name] = column
    lengths = {name: len(column) for name, column in columns.items() if column.ndim}
    if len(set(lengths.values())) > 1:
        one_of_each = {length: name for name, length in lengths.items()}
        listed = " and ".join(f"{length:,} in {name}" for length, name in one_of_each.items())
        raise ValueError(
            f"predict_step returned columns of unequal lengths, {listed}; give each one row for "
            "each prediction."
        )
    # A single value, such as a batch's loss, stands in each of its rows.
    rows = max(lengths.values(), default=1)
    return pd.DataFrame({name: np.broadcast_to(cells, rows) for name, cells in columns.items()})


def _columns(name: str, part: object) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the columns of a batch, or of its part of that name. A single value has no axis."""
    if (parts := _named_parts(part, is_whole_batch=not name)) is not None:
        for key, each in parts.items():
            if each is not None:
                yield from _columns(f"{name}_{key}" if name else str(key), each)
        return
    name, cells = name or "prediction", _as_array(part)
    if cells.ndim < 2:
        yield name, cells
        return
    matrix = cells.reshape(len(cells), np.prod(cells.shape[1:]))
    for number, column in enumerate(matrix.T):
        yield f"{name}_{number}", column


def _named_parts(part: object, *, is_whole_batch: bool) -> Mapping[object, object] | None:
    """Takes apart what holds several named things. Returns None for an array, or its like."""
    if isinstance(part, tuple) and hasattr(part, "_asdict"):
        return part._asdict()
    if isinstance(part, tuple) and is_whole_batch:
        return {f"output_{number}": each for number, each in enumerate(part)}
    if isinstance(part, list) and part and all(isinstance(row, Mapping) for row in part):
        keys = dict.fromkeys(key for row in part for key in row)
        return {key: [row.get(key) for row in part] for key in keys}
    has_arrays = isinstance(part, list) and any(getattr(each, "ndim", 0) for each in part)
    if has_arrays and is_whole_batch:
        raise ValueError(
            "predict_step returned a list of arrays, which may be rows or columns; return a tuple "
            'for columns, or {"prediction": rows}.'
        )
    if hasattr(part, "items") and not isinstance(part, pd.Series):  # PyG's Data is no Mapping
        return dict(part.items())
    return None


def _as_array(values: object) -> np.ndarray:
    if isinstance(values, Tensor):
        dense = values.to_dense()
        return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)
    if isinstance(values, list | tuple):
        return _stacked(values)
    array = np.asarray(values)
    if array.dtype == object and not array.ndim and _has_no_text(values):
        raise ValueError(f"predict_step returned a {type(values).__name__}; return {_FORMS}.")
    return array


def _has_no_text(value: object) -> bool:
    """A path or a date can fill a cell, but not an object that would be written as its address."""
    return value is not None and type(value).__str__ is object.__str__


def _stacked(rows: Sequence[object]) -> np.ndarray:
    """Stacks rows. Those that are shorter than the longest end in empty cells."""
    arrays = [_as_array(row) for row in rows]
    if len({(array.shape, array.dtype.kind) for array in arrays}) == 1:
        return np.stack(arrays)
    # Objects, so that a gap or a text among them does not change how whole numbers are written.
    cells = np.full((len(arrays), max((array.size for array in arrays), default=1)), None)
    for row, array in zip(cells, arrays, strict=True):
        row[: array.size] = array.ravel()
    return cells if any(array.ndim for array in arrays) else cells[:, 0]
