"""Gives a graph of any format its weights and sides. Matrices become edges here."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from dfnets.io._cells import read_times, truths_as_digits
from dfnets.io._edge_list import SKIP, GraphFile, Sides, note_skipped
from dfnets.io._graphml import read_graphml
from dfnets.io._ids import Dictionary, comparable, numbered, without_points
from dfnets.io._matrices import (
    LABEL_ARRAYS,
    Matrix,
    first_of,
    read_matrix_market,
    read_npz,
    stored_features,
    stored_sparse,
)
from dfnets.io._options import Plan
from dfnets.io._source import Source, check_count
from dfnets.io._table import as_text
from dfnets.io._values import is_gap, parse_numbers

GRAPH_FORMATS = (".npz", ".mtx", ".graphml")
"""These say themselves what the ends of an edge are."""


def read_graph_format(source: Source) -> GraphFile:
    if source.format == ".graphml":
        return read_graphml(source)
    if source.format == ".mtx":
        return _from_matrix(source, *read_matrix_market(source), first=1)
    return _from_npz(source)


def weight_values(graph: GraphFile, plan: Plan, notes: list[str]) -> np.ndarray | None:
    """Returns the numbers in the plan's `weight_column`, and NaN for a cell that holds none."""
    if plan.weight_column is None:
        return None
    if graph.edges is None:  # a matrix has one set of values, whatever the plan calls them
        values = graph.weights
        if values is not None and values.dtype.kind not in "biuf":
            raise ValueError(f"{graph.path} must hold real weights; save it anew.")
        if values is not None and values.shape != graph.pairs.shape[1:]:
            raise ValueError(f"{graph.path} must hold one real weight for each edge; save it anew.")
        return values
    column = graph.edges.find(plan.weight_column, "weight_column", by_number=False)
    found = parse_numbers(truths_as_digits(graph.edges, column), column)
    if found.doubt:
        raise ValueError(found.doubt)
    if graph.nodes is None:
        return found.values
    is_absent = is_gap(graph.edges.columns[column])  # GraphML may omit any value
    if is_absent.any():
        notes.append(f"{is_absent.sum():,} edges have no weight, and get 1")
    return np.where(is_absent, 1, found.values)


def with_weights(graph: GraphFile, plan: Plan, remedy: str, notes: list[str]) -> GraphFile:
    """Gives the edges the weights in the plan's column. `remedy` is a further way past a bad one.

    A weight may be negative only where it serves as a rating, or as a graph column.
    """
    weights = weight_values(graph, plan, notes) if plan.use_weights else None
    if weights is None:
        return graph.but(weights=None)
    is_bad = ~np.isfinite(weights)
    if not plan.graph_columns and plan.min_rating is None:
        is_bad |= weights < 0
    graph = graph.but(weights=weights)
    if is_bad.any() and not plan.skip_bad_rows:
        edge = int(is_bad.argmax())
        problem = _weight_problem(graph, plan, edge)
        raise ValueError(f"{graph.where(edge)}: {problem}; correct it, or {SKIP}{remedy}.")
    if is_bad.any():
        note_skipped(graph, is_bad, "the weight is negative or no number", notes)
        graph = graph.only(~is_bad)
    return graph.but(weights=None) if (weights[~is_bad] == 1).all() else graph


def _weight_problem(graph: GraphFile, plan: Plan, edge: int) -> str:
    assert graph.weights is not None
    weight = graph.weights[edge]
    if graph.edges is None or weight < 0:
        return f"the weight {weight:g} is {'negative' if weight < 0 else 'not finite'}"
    column = graph.edges.find(str(plan.weight_column), "weight_column", by_number=False)
    cell = graph.edges.cell(edge, column)[:40]
    return f"{cell!r} is not a finite number, as {graph.edges.name(column)!r} needs"


def edge_times(graph: GraphFile, plan: Plan) -> np.ndarray | None:
    """Returns when each edge was made, if the plan has a `time_column`. Dates are Unix times."""
    if plan.time_column is None or not plan.use_times:
        return None
    if graph.edges is None:
        raise ValueError(
            f"{graph.path} has no column {plan.time_column!r}, which time_column asks for; give an "
            "edge list, or set --data.use_times false."
        )
    column = graph.edges.find(plan.time_column, "time_column", by_number=False)
    return read_times(graph.edges.select([column]).contiguous(), 0)


def with_one_spelling(graph: GraphFile, notes: list[str]) -> GraphFile:
    """Makes one node of 5.0 and 5, and of the two ways to encode an accent."""
    if graph.is_numbered or graph.shape or graph.sides:
        return graph
    plain, merged = comparable(without_points(graph.names)), Dictionary()
    if plain is graph.names:
        return graph
    codes = merged.add(plain)
    if len(merged) == len(plain):
        return graph
    notes.append("ids such as 5.0 and 5, or two encodings of é, are one node")
    return graph.but(pairs=codes[graph.pairs], names=merged.texts())


def with_sides(graph: GraphFile, plan: Plan, notes: list[str]) -> GraphFile:
    """Numbers the sources and the targets apart, if the plan says that they are two sets."""
    if graph.shape is not None:
        return _with_stored_names(_with_sides_of_matrix(graph, graph.shape, plan))
    if not plan.bipartite:
        return _with_stored_names(graph)
    if graph.is_numbered or graph.nodes is not None:
        raise ValueError(
            f"{graph.path} has one set of ids for all nodes; set --data.bipartite false."
        )
    graph = with_one_spelling(graph, notes)
    sources, source_ids = pd.factorize(graph.pairs[0])
    targets, target_ids = pd.factorize(graph.pairs[1])
    pairs = np.stack([sources, targets + len(source_ids)], dtype=graph.pairs.dtype)
    names = graph.names.take(np.r_[source_ids, target_ids])
    kinds = str(plan.source_column), str(plan.target_column)
    if all(kind.startswith("column ") for kind in kinds):
        kinds = "source", "target"
    return graph.but(pairs=pairs, names=names, sides=Sides(len(source_ids), kinds))


def _with_sides_of_matrix(graph: GraphFile, shape: tuple[int, int], plan: Plan) -> GraphFile:
    rows, columns = shape
    if plan.bipartite:
        names = pa.concat_arrays([graph.names[:rows], graph.names[:columns]])
        pairs = graph.pairs + np.array([[0], [rows]], graph.pairs.dtype)
        sides = Sides(rows, ("row", "column"))
        return graph.but(pairs=pairs, names=names, sides=sides, is_numbered=False)
    if rows != columns:
        raise ValueError(
            f"{graph.path} must hold a square matrix, but its shape is {shape}; if its rows and "
            "columns are two sets of nodes, set --data.bipartite true."
        )
    return graph


def _with_stored_names(graph: GraphFile) -> GraphFile:
    """An `.npz` may name its nodes."""
    stored, count = first_of(graph.arrays, "node_names", "node_ids"), len(graph.names)
    if stored is None or stored.shape != (count,) or stored.dtype.kind not in "iuSU":
        return graph
    names = pc.utf8_trim_whitespace(as_text(pa.array(stored.tolist())))
    return graph.but(names=names) if len(pc.unique(names)) == count else graph


def _from_matrix(
    source: Source, matrix: scipy.sparse.coo_array, where: Callable[[int, int], str], first: int
) -> GraphFile:
    def where_edge(edge: int) -> str:
        return where(int(matrix.row[edge]), int(matrix.col[edge]))

    pairs, names = np.stack(matrix.coords), numbered(max(matrix.shape), first)
    return GraphFile(source.path, pairs, matrix.data, where_edge, names, True, shape=matrix.shape)


def _from_npz(source: Source) -> GraphFile:
    path, arrays = source.path, read_npz(source)
    features = stored_features(source, arrays)
    if (matrix := stored_sparse(source, arrays, "adj_", "adj_matrix.", "")) is not None:
        graph = _from_matrix(source, matrix, lambda *at: f"{path}, entry {at}", first=0)
    else:
        graph = _from_pairs(source, arrays, features)
    return graph.but(arrays=arrays, features=features)


def _from_pairs(
    source: Source, arrays: dict[str, np.ndarray], features: Matrix | None
) -> GraphFile:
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
