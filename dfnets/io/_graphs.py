"""Reads a graph in any format. The formats that are matrices become edges here."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._edge_columns import EdgeOptions
from dfnets.io._edge_list import GraphFile, Sides, read_edge_list
from dfnets.io._graphml import read_graphml
from dfnets.io._ids import numbered
from dfnets.io._matrices import (
    LABEL_ARRAYS,
    first_of,
    read_matrix_market,
    read_npz,
    stored_features,
    stored_sparse,
)
from dfnets.io._source import Source, check_count
from dfnets.io._table import as_text


def read_graph(
    source: Source, asked: EdgeOptions | None = None, ids: Any = None, *, signed: bool = False
) -> GraphFile:
    """Reads an edge list, Matrix Market, GraphML or an `.npz`.

    `ids` has the texts that may be the ids of a node table. They help to find an edge's ends.
    A negative weight is refused, unless `signed`.
    """
    asked = asked or EdgeOptions()
    if source.format == ".npz":
        graph = _from_npz(source, asked)
    elif source.format == ".mtx":
        graph = _from_matrix(source, asked, *read_matrix_market(source), first=1)
    elif source.format == ".graphml":
        graph = read_graphml(source, asked)
    else:
        graph = read_edge_list(source, asked, ids)
    if asked.bipartite and graph.sides is None:
        raise ValueError(f"{graph.path} has one set of ids for all nodes; omit --data.bipartite.")
    if (weights := graph.weights if asked.use_weights else None) is not None:
        if weights.dtype.kind not in "biuf" or weights.shape != graph.pairs.shape[1:]:
            raise ValueError(f"{graph.path} must hold one real weight for each edge; save it anew.")
        if (bad := ~np.isfinite(weights) | ((weights < 0) & (not signed))).any():
            weight = weights[edge := int(bad.argmax())]
            raise ValueError(
                f"{graph.where(edge)}: the weight {weight:g} is "
                f"{'negative' if weight < 0 else 'not finite'}; use weights of at least 0, or set "
                "--data.use_weights false."
            )
    graph.weights = None if weights is None or (weights == 1).all() else weights
    return graph


def _from_matrix(
    source: Source, asked: EdgeOptions, matrix: Any, where: Callable[[int, int], str], first: int
) -> GraphFile:
    (rows, columns), pairs, sides = matrix.shape, np.stack(matrix.coords), None
    names = numbered(rows, first)
    if asked.bipartite:
        names = pa.concat_arrays([names, numbered(columns, first)])
        pairs[1], sides = pairs[1] + rows, Sides(rows, ("row", "column"))
    elif rows != columns:
        raise ValueError(
            f"{source.path} must hold a square matrix, but its shape is {matrix.shape}; if its "
            "rows and columns are two sets of nodes, set --data.bipartite true."
        )

    def where_edge(edge: int) -> str:
        return where(int(matrix.row[edge]), int(matrix.col[edge]))

    return GraphFile(source.path, pairs, matrix.data, where_edge, names, not sides, sides=sides)


def _from_npz(source: Source, asked: EdgeOptions) -> GraphFile:
    path, arrays = source.path, read_npz(source)
    features = stored_features(source, arrays)
    if (matrix := stored_sparse(source, arrays, "adj_", "adj_matrix.", "")) is not None:
        graph = _from_matrix(source, asked, matrix, lambda *at: f"{path}, entry {at}", first=0)
    else:
        graph = _from_pairs(source, arrays, features)
    stored, count = first_of(arrays, "node_names", "node_ids"), len(graph.names)
    if stored is not None and stored.shape == (count,) and stored.dtype.kind in "iuSU":
        names = pc.utf8_trim_whitespace(as_text(pa.array(stored.tolist())))
        graph.names = names if len(pc.unique(names)) == count else graph.names
    graph.arrays, graph.features = arrays, features
    return graph


def _from_pairs(source: Source, arrays: dict[str, np.ndarray], features: Any) -> GraphFile:
    path, pairs = source.path, first_of(arrays, "edge_index", "edges")
    if pairs is None:
        raise ValueError(
            f"{path} has the arrays {', '.join(arrays) or 'none'}; it needs edge_index, edges, "
            "adj_data and its fellows, or those of scipy.sparse.save_npz. Pickles are not read."
        )
    if pairs.ndim != 2 or 2 not in pairs.shape or (pairs.size and pairs.dtype.kind not in "iu"):
        raise ValueError(f"{path}: the edges must be integers of shape [2, E] or [E, 2].")
    if pairs.shape[1] == 2 and ("edge_index" not in arrays or len(pairs) != 2):
        pairs = pairs.T
    per_node = (features, first_of(arrays, *LABEL_ARRAYS))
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
    return GraphFile(path, pairs, weights, lambda e: f"{path}, edge {e}", numbered(count), True)
