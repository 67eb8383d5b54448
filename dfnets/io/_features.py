"""Reads a file of features: a matrix, lists of indices, or a table with ids."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from dfnets.io._ids import numbered, places_of, require_row_order
from dfnets.io._matrices import (
    read_matrix_market,
    read_npy,
    read_npz,
    stored_features,
    stored_sparse,
)
from dfnets.io._source import Source, check_count
from dfnets.io._table import NUMBER, TEXT, Table
from dfnets.io._tables import Sheet, read_table
from dfnets.io._values import read_numbers

_FREE_COLUMNS = 2**20  # the usual width of hashed features; each column costs a row of weights


class FeatureFile(NamedTuple):
    """Holds either a `matrix` or a `table`.

    Attributes:
        ids: Those of the matrix's rows, if the file has them.
        is_listed: The file gives indices, so it does not state its width.
    """

    path: Path
    matrix: Any = None
    table: Table | None = None
    ids: Any = None
    is_listed: bool = False

    def in_order_of(self, ids: Any, notes: list[str]) -> Any:
        """Returns the matrix with a row for each of these nodes. One that it lacks gets zeros."""
        if self.ids is None:
            for rows in (places_of(ids, numbered(len(ids), first)) for first in (0, 1)):
                if rows.min() >= 0 and (np.diff(rows) != 1).any():
                    raise ValueError(
                        f"the rows of {self.path} could follow the order in which the nodes are "
                        "listed, or their numbers, and the two differ; put both in the order of "
                        "the numbers."
                    )
            return self.matrix
        if ((places := places_of(self.ids, ids)) < 0).any():
            name = self.ids[int(places.argmin())].as_py()
            raise ValueError(
                f"{self.path}: the node {name[:60]!r} is unknown; correct or remove it."
            )
        if missing := len(ids) - len(places):
            notes.append(f"{missing:,} nodes are not in {self.path.name}, and get zeros")
        listed, shape = self.matrix.tocoo(), (len(ids), self.matrix.shape[1])
        return scipy.sparse.csr_array((listed.data, (places[listed.row], listed.col)), shape)


def read_features(source: Source, id_names: set[str], sheet: str | int | None) -> FeatureFile:
    """A table that has a column with one of the `name_key`s in `id_names` stays a table."""
    path = source.path
    if source.format == ".json":
        return _read_json(source)
    if source.format == ".npy":
        return FeatureFile(path, np.atleast_1d(read_npy(source)))
    if source.format == ".mtx":
        matrix, where = read_matrix_market(source)
        if (bad := ~np.isfinite(matrix.data)).any():
            entry = where(*(int(side[bad.argmax()]) for side in matrix.coords))
            raise ValueError(f"{entry}: a feature is not finite; replace it.")
        return FeatureFile(path, matrix)
    if source.format == ".npz":
        arrays = read_npz(source)
        only = next(iter(arrays.values())) if len(arrays) == 1 else None
        for matrix in (stored_sparse(source, arrays, ""), stored_features(source, arrays), only):
            if matrix is not None and matrix.ndim:
                return FeatureFile(path, matrix)
        raise ValueError(f"{path} holds no features; save one array, or use scipy.sparse.save_npz.")
    table = read_table(source, id_names, Sheet(sheet, "feature_sheet", ("feature",))).contiguous()
    if table.names or not any(map(NUMBER.fullmatch, table.row(0))) or not table.cell(0, 0):
        table = table.with_header()
        if table.matching(id_names | {""}):
            return FeatureFile(path, table=table)
    plain = [column for column in range(table.width) if not table.lists.get(column)]
    columns = [read_numbers(table, c, gaps=True, remedy=", or name this column id") for c in plain]
    require_row_order(table, set(), "add a column of ids, named id")
    return FeatureFile(path, np.stack(columns, 1))


def _read_json(source: Source) -> FeatureFile:
    """{"id": [indices], ...}, or a list with a list of indices for each node."""
    path = source.path
    try:
        content = json.loads(source.text()[:], object_pairs_hook=tuple)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON ({error}); correct it.") from None
    if not isinstance(content, list | tuple) or not content:
        raise ValueError(f'{path} must give each id a list of indices, as in {{"a": [0, 5]}}.')
    rows: dict[str, list[int]] = {}
    for node, indices in content if isinstance(content, tuple) else enumerate(content):
        if (name := str(node).strip()) in rows:
            raise ValueError(f"{path}: the id {node!r} is a duplicate; list each node once.")
        if not isinstance(indices, list) or any(type(i) is not int or i < 0 for i in indices):
            raise ValueError(
                f"{path}: node {node!r} must have a list of whole numbers from 0, the indices of "
                "its features; give values as a table or a matrix."
            )
        rows[name] = sorted(set(indices))
    offsets = np.cumsum([0, *map(len, rows.values())])
    width = 1 + max((row[-1] for row in rows.values() if row), default=0)
    used = len({index for row in rows.values() for index in row})
    check_count(path, "feature columns", width, used, _FREE_COLUMNS)
    columns = np.fromiter((index for row in rows.values() for index in row), np.int32)
    parts = np.ones(len(columns), np.float32), columns, offsets
    ids = pa.array(list(rows), TEXT) if isinstance(content, tuple) else None
    return FeatureFile(path, scipy.sparse.csr_array(parts, (len(rows), width)), None, ids, True)
