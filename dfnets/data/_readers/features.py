"""The file that `features` names."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from dfnets.data._npz import read_npz
from dfnets.data._readers.delimited import read_table
from dfnets.data._readers.formats import format_of
from dfnets.data._readers.ids import places_of, require_row_order
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.limits import check_count
from dfnets.data._readers.matrices import (
    read_matrix_market,
    read_npy,
    stored_features,
    stored_sparse,
)
from dfnets.data._readers.numbers import read_numbers
from dfnets.data._readers.table import TEXT, Dialect, Table
from dfnets.data._readers.text import read_text


class FeatureFile(NamedTuple):
    """One of `matrix` and `table`."""

    path: Path
    matrix: Any = None
    table: Table | None = None
    ids: Any = None  # of the matrix's rows, if the file has them
    is_listed: bool = False  # the file gives indices, so it does not state its width


def read_features(path: Path, dialect: Dialect, id_names: set[str]) -> FeatureFile:
    kind = format_of(path)
    if kind == ".json":
        return _read_json(path, dialect)
    if kind == ".npy":
        return FeatureFile(path, np.atleast_1d(read_npy(path)))
    if kind == ".mtx":
        matrix, where = read_matrix_market(path)
        if (bad := ~np.isfinite(matrix.data)).any():
            entry = where(*(int(side[bad.argmax()]) for side in matrix.coords))
            raise ValueError(f"{entry}: a feature is not finite; replace it.")
        return FeatureFile(path, matrix)
    if kind == ".npz":
        return FeatureFile(path, _from_npz(path))
    table = read_table(path, dialect, id_names, sheet=("feature",))
    if (
        table.names is not None
        or not any(map(NUMBER.fullmatch, table.row(0)))
        or not table.cell(0, 0)
    ):
        table = table.with_header().contiguous()
        if table.matching(id_names | {""}):
            return FeatureFile(path, table=table)
    columns = [
        read_numbers(table, column, gaps=True, remedy=", or name this column id")
        for column in range(len(table.columns))
    ]
    require_row_order(table.contiguous(), set())
    return FeatureFile(path, np.stack(columns, 1))


def _from_npz(path: Path) -> Any:
    arrays = read_npz(path)
    only = next(iter(arrays.values())) if len(arrays) == 1 else None
    for matrix in (stored_sparse(path, arrays, ""), stored_features(path, arrays), only):
        if matrix is not None and matrix.ndim:
            return matrix
    raise ValueError(f"{path} holds no features; save one array, or use scipy.sparse.save_npz.")


def _read_json(path: Path, dialect: Dialect) -> FeatureFile:
    """{"id": [indices], ...}, or a list with a list of indices for each node."""
    try:
        content = json.loads(
            read_text(path, dialect.encoding, dialect.notes), object_pairs_hook=tuple
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}); correct it.") from None
    if not isinstance(content, list | tuple) or not content:
        raise ValueError(f'{path} must give each id a list of indices, as in {{"a": [0, 5]}}.')
    pairs = content if isinstance(content, tuple) else list(enumerate(content))
    seen = set()
    for node, indices in pairs:
        if node in seen:
            raise ValueError(f"{path}: the id {node!r} is a duplicate; list each node once.")
        if not isinstance(indices, list) or any(type(i) is not int or i < 0 for i in indices):
            raise ValueError(
                f"{path}: node {node!r} must have a list of whole numbers from 0, the indices of "
                "its features; give values as a table or a matrix."
            )
        seen.add(node)
    rows = [sorted(set(indices)) for _, indices in pairs]
    offsets = np.cumsum([0, *map(len, rows)])
    width = 1 + max((row[-1] for row in rows if row), default=0)
    check_count(path, "feature columns", width, int(offsets[-1]))
    columns = np.fromiter((index for row in rows for index in row), np.int32)
    matrix = scipy.sparse.csr_array(
        (np.ones(len(columns), "f4"), columns, offsets), (len(rows), width)
    )
    ids = (
        pa.array([str(node).strip() for node, _ in pairs], TEXT)
        if isinstance(content, tuple)
        else None
    )
    return FeatureFile(path, matrix, ids=ids, is_listed=True)


def rows_by_id(file: FeatureFile, ids: Any, notes: list[str]) -> Any:
    """The file's sparse matrix in the order of `ids`. A node that it lacks gets zeros."""
    places = places_of(file.ids, ids)
    if (places < 0).any():
        unknown = file.ids[int(places.argmin())].as_py()
        raise ValueError(
            f"{file.path}: the node {unknown[:60]!r} is unknown; correct or remove it."
        )
    if missing := len(ids) - len(places):
        notes.append(f"{missing:,} nodes are not in {file.path.name}, and get zeros")
    listed = file.matrix.tocoo()
    shape = (len(ids), listed.shape[1])
    return scipy.sparse.csr_array((listed.data, (places[listed.row], listed.col)), shape)
