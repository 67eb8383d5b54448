"""Picks the reader for a graph file, and reads the formats that are matrices."""

from pathlib import Path
from typing import Any

import numpy as np

from dfnets.data._npz import read_npz
from dfnets.data._readers.edge_list import EdgeColumns, read_edge_list
from dfnets.data._readers.formats import format_of
from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.limits import check_count
from dfnets.data._readers.matrices import (
    first_of,
    read_matrix_market,
    stored_features,
    stored_sparse,
)
from dfnets.data._readers.table import Dialect

LABEL_ARRAYS = ("node_labels", "labels", "y", "label", "node_label")


def read_graph(path: Path, dialect: Dialect, asked: EdgeColumns) -> GraphFile:
    kind = format_of(path)
    if kind == ".npz":
        graph = _from_npz(path)
    elif kind == ".mtx":
        graph = _from_matrix(path, *read_matrix_market(path))
        graph.first_number = 1
    elif kind == ".graphml":
        from dfnets.data._readers.graphml import read_graphml

        graph = read_graphml(path, dialect, asked)
    else:
        graph = read_edge_list(path, dialect, asked)
    if not asked.use_weights:
        graph.weights = None
    graph.check_weights()
    if graph.weights is not None and (graph.weights == 1).all():
        graph.weights = None
    return graph


def _from_matrix(path: Path, matrix: Any, where: Any) -> GraphFile:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{path} must hold a square matrix, but its shape is {matrix.shape}.")
    pairs = np.stack(matrix.coords)
    return GraphFile(
        path,
        pairs,
        matrix.data,
        lambda edge: where(*pairs[:, edge].tolist()),
        count=matrix.shape[0],
    )


def _from_npz(path: Path) -> GraphFile:
    arrays = read_npz(path)
    for prefix in ("adj_", "adj_matrix.", ""):
        if (matrix := stored_sparse(path, arrays, prefix)) is not None:
            graph = _from_matrix(path, matrix, lambda *entry: f"{path}, entry {entry}")
            break
    else:
        graph = _from_pairs(path, arrays)
    graph.arrays = arrays
    return graph


def _from_pairs(path: Path, arrays: dict[str, np.ndarray]) -> GraphFile:
    pairs = first_of(arrays, "edge_index", "edges")
    if pairs is None:
        raise ValueError(
            f"{path} has the arrays {', '.join(arrays) or 'none'}; it needs edge_index, edges, "
            "adj_data and its fellows, or those of scipy.sparse.save_npz. Pickles are not read."
        )
    if pairs.ndim != 2 or 2 not in pairs.shape or (pairs.size and pairs.dtype.kind not in "iu"):
        raise ValueError(f"{path}: the edges must be integers of shape [2, E] or [E, 2].")
    if pairs.shape[1] == 2 and ("edge_index" not in arrays or len(pairs) != 2):
        pairs = pairs.T
    per_node = (stored_features(path, arrays), first_of(arrays, *LABEL_ARRAYS))
    rows = [array.shape[0] for array in per_node if array is not None and array.ndim]
    count = rows[0] if rows else int(pairs.max(initial=0)) + 1
    check_count(path, "nodes", count, sum(array.size for array in arrays.values()))
    if pairs.size and not 0 <= pairs.min() <= pairs.max() < count:
        edge = int(((pairs < 0) | (pairs >= count)).any(0).argmax())
        raise ValueError(
            f"{path}, edge {edge}: {tuple(pairs[:, edge].tolist())} names an unknown node; the "
            f"nodes are 0 to {count - 1}."
        )
    pairs = pairs if pairs.size else pairs.astype(np.int64)
    weights = first_of(arrays, "edge_weight", "edge_weights", "weights")
    return GraphFile(path, pairs, weights, lambda edge: f"{path}, edge {edge}", count=count)
