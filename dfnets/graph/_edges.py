"""Reads the graph types that `laplacian` accepts as a checked list of weighted edges."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dfnets._checks import whole_number
from dfnets.graph._csr import MOST_NODES, is_sparse, real_values, sparse_entries


class Edges(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    weights: Tensor | None  # None where all are 1
    num_nodes: int
    device: torch.device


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
        index = edge_index.detach().cpu().numpy()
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
