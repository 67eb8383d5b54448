"""Reads the graphs and sparse matrices that users pass, as checked lists of entries."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._checks import whole_number
from dfnets._dispatch import as_array
from dfnets.graph._adjacency import MOST_NODES


class Edges(NamedTuple):
    """A graph as a list of edges, whose ends are on the host."""

    sources: np.ndarray
    targets: np.ndarray
    weights: Tensor | None  # None where all are 1
    num_nodes: int
    device: torch.device


class Entries(NamedTuple):
    """A sparse matrix as a list of entries, whose indices are on the host."""

    rows: np.ndarray
    columns: np.ndarray
    values: Tensor
    shape: tuple[int, int]


def is_sparse(matrix: Any) -> bool:
    if isinstance(matrix, Tensor):
        return matrix.layout != torch.strided
    return bool(scipy.sparse.issparse(matrix))


def to_scipy(entries: Entries) -> scipy.sparse.csr_array:
    values = as_array(entries.values)
    return scipy.sparse.csr_array((values, (entries.rows, entries.columns)), entries.shape)


def read_edges(
    graph: Any, edge_weight: Any = None, num_nodes: int | None = None, *, directed: bool = False
) -> Edges:
    """Another library's graph has the weights that its own adjacency matrix gives it."""
    if num_nodes is not None:
        num_nodes = whole_number("num_nodes", num_nodes, 0)
    own_nodes = None
    own_weights: Any = None
    device = graph.device if isinstance(graph, Tensor) else torch.device("cpu")
    if hasattr(graph, "lap_type"):  # PyGSP's, whose Laplacian averages the two directions
        graph = graph.W if directed else (graph.W + graph.W.T) / 2
    if is_sparse(graph):
        if edge_weight is not None:
            raise ValueError("graph is a sparse matrix and has its own weights; omit edge_weight.")
        sources, targets, own_weights, shape = sparse_entries("graph", graph)
        if shape[0] != shape[1]:
            raise ValueError(f"graph must be a square matrix, but its shape is {shape}.")
        own_nodes = shape[0]
    elif hasattr(graph, "edge_index"):  # PyG's Data, without importing PyG
        sources, targets = _endpoints(graph.edge_index)
        own_nodes, own_weights = graph.num_nodes, getattr(graph, "edge_weight", None)
        device = getattr(graph.edge_index, "device", device)
    elif hasattr(graph, "is_multigraph"):
        sources, targets, own_weights = _networkx_edges(graph, edge_weight is not None)
        own_nodes = len(graph)
    else:
        sources, targets = _endpoints(graph)

    if own_nodes is not None and num_nodes not in (None, own_nodes):
        raise ValueError(f"num_nodes is {num_nodes} but graph has {own_nodes} nodes; omit it.")
    count = _count_nodes(sources, targets, num_nodes if own_nodes is None else own_nodes)
    weights = _weights(own_weights if edge_weight is None else edge_weight, sources, targets)
    return Edges(sources, targets, None if weights is None else weights.to(device), count, device)


def _endpoints(edge_index: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(edge_index, Tensor):
        if edge_index.numel() and (edge_index.is_floating_point() or edge_index.is_complex()):
            raise _not_integers(edge_index.dtype)
        index = as_array(edge_index)
    elif isinstance(edge_index, (np.ndarray, list, tuple)):
        try:
            index = np.asarray(edge_index)
        except ValueError:
            raise ValueError("edge_index must have shape [2, E], but its rows differ.") from None
    else:
        raise TypeError(
            "graph must be a [2, E] edge_index, a scipy or torch sparse matrix, a PyG Data, or a "
            f"networkx or PyGSP graph, but it is a {type(edge_index).__name__}."
        )
    if index.ndim != 2 or index.shape[0] != 2:
        raise ValueError(
            f"edge_index must have shape [2, E], but it has {list(index.shape)}; transpose a list "
            "of pairs, and pass an adjacency matrix as a sparse one."
        )
    if index.size == 0:
        index = index.astype(np.int64)
    if index.dtype.kind not in "iu":
        raise _not_integers(index.dtype)
    return index[0], index[1]


def _not_integers(dtype: Any) -> TypeError:
    return TypeError(f"edge_index must hold integers, but its dtype is {dtype}; use torch.long.")


def _networkx_edges(graph: Any, reweighted: bool) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """Nodes are numbered in the graph's own order, as in networkx's matrices."""
    if reweighted:
        raise ValueError("graph is a networkx graph; set its 'weight' attribute, not edge_weight.")
    number = {node: i for i, node in enumerate(graph)}
    weights: dict[tuple[int, int], Any] = {}
    for u, v, weight in graph.to_directed(as_view=True).edges(data="weight", default=1.0):
        pair = number[u], number[v]  # a multigraph's parallel edges add up
        weights[pair] = weights[pair] + weight if pair in weights else weight
    sources, targets = np.array(list(weights), np.int64).reshape(-1, 2).T
    return sources, targets, list(weights.values())


def _count_nodes(sources: np.ndarray, targets: np.ndarray, num_nodes: int | None) -> int:
    highest = -1
    if len(sources):
        lowest = int(min(sources.min(), targets.min()))
        highest = int(max(sources.max(), targets.max()))
        if lowest < 0:
            raise ValueError(f"edge_index holds the node {lowest}; number the nodes from 0.")
    if num_nodes is None:
        num_nodes = highest + 1
    if highest >= num_nodes:
        raise ValueError(
            f"edge_index holds the node {highest}, but there are only {num_nodes} nodes, numbered "
            "from 0; correct the edge, or num_nodes and the feature rows."
        )
    if num_nodes > MOST_NODES:
        raise ValueError(
            f"edge_index or num_nodes asks for {num_nodes} nodes, but at most {MOST_NODES} are "
            "supported; number the nodes from 0 without gaps."
        )
    return num_nodes


def _weights(given: Any, sources: np.ndarray, targets: np.ndarray) -> Tensor | None:
    if given is None:
        return None
    try:
        weights = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given))
    except (TypeError, ValueError):
        raise TypeError("edge_weight must hold one number for each edge.") from None
    if weights.shape != (len(sources),):
        raise ValueError(
            f"edge_weight has shape {list(weights.shape)} but the graph lists {len(sources)} "
            "edges; pass one weight per column of edge_index."
        )
    weights = real_values("edge_weight", weights)
    if (weights < 0).any():
        at = int((weights < 0).nonzero()[0])
        raise ValueError(
            f"edge_weight must not be negative, but edge {sources[at]}-{targets[at]} has weight "
            f"{weights[at].item():g}; for a signed matrix use GraphOperator.from_matrix."
        )
    return weights


def sparse_entries(name: str, matrix: Any) -> Entries:
    """The entries of a scipy or torch sparse matrix, checked, with floating-point values."""
    if not is_sparse(matrix):
        raise TypeError(
            f"{name} must be a scipy or torch sparse matrix, but it is a {type(matrix).__name__}; "
            "convert it with scipy.sparse.csr_array or Tensor.to_sparse."
        )
    if matrix.ndim != 2 or (isinstance(matrix, Tensor) and matrix.dense_dim()):
        raise ValueError(f"{name} must have two sparse dimensions, but is {tuple(matrix.shape)}.")
    shape = (int(matrix.shape[0]), int(matrix.shape[1]))
    if max(shape) > MOST_NODES:
        raise ValueError(f"{name} has shape {shape}, but at most {MOST_NODES} rows are supported.")
    try:
        read = _torch_entries if isinstance(matrix, Tensor) else _scipy_entries
        rows, columns, values = read(matrix)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is not a valid sparse matrix ({error}); build it anew.") from None
    return Entries(rows, columns, real_values(name, values), shape)


def real_values(name: str, values: Tensor) -> Tensor:
    """`values` as float32 or float64, if they are real and finite."""
    if values.is_complex():
        raise TypeError(f"{name} must be real, but its dtype is {values.dtype}.")
    if values.dtype not in (torch.float32, torch.float64):
        values = values.float() if values.is_floating_point() else values.double()
    if not values.isfinite().all():
        bad = values.detach()[~values.isfinite()][0].item()
        raise ValueError(
            f"{name} must be finite, but it holds {bad}; remove or replace that value."
        )
    return values


# Neither library checks indices by default, and both read out of bounds when they are wrong.
def _scipy_entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, Tensor]:
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    listed = matrix.tocoo()
    listed = scipy.sparse.coo_array((listed.data, (listed.row, listed.col)), matrix.shape)
    listed = listed.tocsr().tocoo()  # which adds up repeated entries
    return listed.row, listed.col, torch.tensor(listed.data)


def _torch_entries(matrix: Tensor) -> tuple[np.ndarray, np.ndarray, Tensor]:
    if matrix.layout != torch.sparse_coo:
        by_row = matrix.layout in (torch.sparse_csr, torch.sparse_bsr)
        offsets = (matrix.crow_indices() if by_row else matrix.ccol_indices()).cpu()
        count = (matrix.col_indices() if by_row else matrix.row_indices()).shape[0]
        if offsets[0] != 0 or offsets[-1] != count or (offsets.diff() < 0).any():
            raise ValueError("its offsets do not rise from 0 to the number of entries")
        matrix = matrix.to_sparse_coo()
    indices = matrix._indices().cpu()
    if ((indices < 0) | (indices >= torch.tensor(matrix.shape)[:, None])).any():
        raise ValueError("an index lies outside its shape")
    matrix = matrix.coalesce()
    rows, columns = as_array(matrix.indices())
    return rows, columns, matrix.values()
