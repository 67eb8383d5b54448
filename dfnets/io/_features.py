"""Reads the further files about the nodes: their features, and their split."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse

from dfnets.io._cells import holds_split_words, name_in_plan, truths_as_digits
from dfnets.io._ids import numbered, places_of, require_row_order
from dfnets.io._matrices import (
    Matrix,
    read_matrix_market,
    read_npy,
    read_npz,
    stored_features,
    stored_sparse,
)
from dfnets.io._names import IDS, SPLITS
from dfnets.io._nodes import by_id
from dfnets.io._options import Plan
from dfnets.io._source import Source, check_count
from dfnets.io._table import NUMBER, TEXT, Cells, Table, as_list, name_key, name_keys
from dfnets.io._table_formats import Sheet, read_table
from dfnets.io._values import read_numbers

_FREE_COLUMNS = 2**20  # the usual width of hashed features; each column costs a row of weights


class FeatureFile(NamedTuple):
    """Holds either a `matrix` or a `table`.

    Attributes:
        ids: Those of the matrix's rows, if the file has them.
        is_listed: The file gives indices, so it does not state its width.
        names: Those of the matrix's columns, if it was a table with a header.
        header: All the names in that header, those of ignored columns too.
    """

    path: Path
    matrix: Matrix | None = None
    table: Table | None = None
    ids: pa.Array | None = None
    is_listed: bool = False
    names: list[str] | None = None
    header: list[str] | None = None

    def in_order_of(self, ids: Cells, notes: list[str]) -> Matrix:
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
        listed = scipy.sparse.coo_array(self.matrix)
        shape = len(ids), listed.shape[1]
        return scipy.sparse.csr_array((listed.data, (places[listed.row], listed.col)), shape)


def read_features(source: Source, plan: Plan) -> FeatureFile:
    """A table that has a column of ids stays a table."""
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
    return _read_table(source, plan)


def id_columns(table: Table, plan: Plan) -> list[int]:
    """Finds the ids in a further table about the nodes, by the node table's name or a usual one."""
    own = table.matching(name_keys(plan.id_column or "id"))
    return own or table.matching(IDS | {""})


def _read_table(source: Source, plan: Plan) -> FeatureFile:
    sheet = Sheet(plan.feature_sheet, "feature_sheet", ("feature",))
    table = read_table(source, IDS | name_keys(plan.id_column), sheet).contiguous()
    if table.names or not any(map(NUMBER.fullmatch, table.row(0))) or not table.cell(0, 0):
        table = table.with_header()
        if id_columns(table, plan):
            return FeatureFile(source.path, table=table)
    ignored = table.matching(name_key(str(name)) for name in as_list(plan.ignore_columns))
    used = [c for c in range(table.width) if not table.lists.get(c) and c not in ignored]
    if not used:
        raise ValueError(f"{source.path} has no column left; omit --data.features.")
    columns = [_feature_values(table, column) for column in used]
    require_row_order(table, set(ignored), "add a column of ids, named id")
    names = [name_in_plan(table, column) for column in used] if table.names else None
    return FeatureFile(source.path, np.stack(columns, 1), names=names, header=table.names)


def _feature_values(table: Table, column: int) -> np.ndarray:
    if len(table) and not NUMBER.fullmatch(table.cell(0, column)):  # pandas' dummies are booleans
        table = truths_as_digits(table, column)
    return read_numbers(table, column, gaps=True, remedy=", or name this column id")


def read_split_table(source: Source, plan: Plan, ids: Cells) -> Table:
    """Returns a split file's one column of train, val and test, in the order of these nodes."""
    sheet = Sheet(plan.split_sheet, "split_sheet", ("split",))
    table = read_table(source, IDS | SPLITS | name_keys(plan.id_column), sheet).contiguous()
    words = [column for column, cells in enumerate(table.columns) if holds_split_words(cells)]
    words = [column for column in table.matching(SPLITS) if column in words] or words
    others = id_columns(table, plan) or [c for c in range(table.width) if c not in words]
    if len(words) != 1 or (len(others) != 1 and not id_columns(table, plan)):
        raise ValueError(f"{table.path} must have the columns id and split; name them so.")
    if table.names is None and not holds_split_words(table.columns[words[0]][:1]):
        is_header = places_of(table.columns[others[0]][:1], ids)[0] < 0
        table = table.with_header() if is_header else table
    return by_id(table, others[0], ids).select(words)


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
