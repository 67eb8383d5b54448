"""Operators normalised as PyTorch Geometric does it: directed, with repeated edges added up.

No shape here depends on a value, so they can be traced: an edge that is dropped gets weight 0.
"""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph._csr import is_sparse, real_values, sparse_entries
from dfnets.graph._edges import read_edges
from dfnets.graph._links import link
from dfnets.graph._operator import GraphOperator
from dfnets.graph._quick import quick_operator
from dfnets.graph._tracing import has_plain_tensors

_Edges = tuple[Tensor, Tensor, Tensor]  # sources, targets and weights


def gcn_operator(
    graph: Any,
    edge_weight: Any = None,
    *,
    num_nodes: int | None = None,
    self_loops: bool = True,
    normalize: bool = True,
) -> GraphOperator:
    """Builds the matrix that PyG's `GCNConv`, `APPNP` and `SGConv` propagate with.

    That is D^-1/2 (A + I) D^-1/2 with in-degrees. Unlike `laplacian`, it keeps directions and adds
    up repeated edges; on a simple undirected graph the one is minus the other.

    Args:
        graph: A `[2, E]` `edge_index`, or a sparse matrix with a row for each target.
        edge_weight: `[E]`. The result is differentiable in it.
        num_nodes: Default: the matrix's size, or the largest index plus one.
        self_loops: Gives a loop to each node that has none. `TAGConv` goes without.
        normalize: If false, the result is A itself.

    Examples:
        >>> gcn_operator([[0, 1], [1, 0]]).to_scipy().toarray().round(2).tolist()
        [[0.5, 0.5], [0.5, 0.5]]
    """
    if num_nodes is None:
        num_nodes = graph.shape[0] if is_sparse(graph) else read_edges(graph).num_nodes
    sources, targets, weights = _gcn_edges(graph, edge_weight, num_nodes, self_loops, normalize)
    places, shape = torch.stack([targets, sources]), (num_nodes, num_nodes)
    return GraphOperator.from_matrix(
        torch.sparse_coo_tensor(places, weights, shape, check_invariants=True)
    )


def quick_gcn_operator(
    graph: Any, edge_weight: Any, *, num_nodes: int, self_loops: bool, normalize: bool
) -> GraphOperator:
    return _operator(_gcn_edges(graph, edge_weight, num_nodes, self_loops, normalize), num_nodes)


def quick_chebyshev_operator(
    graph: Any,
    edge_weight: Any,
    lambda_max: Tensor | None,
    batch: Tensor | None,
    *,
    num_nodes: int,
    normalization: str | None,
) -> GraphOperator:
    """2 L / lambda_max - I, for the Laplacian L with out-degrees and without self-loops."""
    sources, targets, weights = _edges(graph, edge_weight, num_nodes)
    weights = weights * (sources != targets)
    diagonal = degrees = _degrees(sources, weights, num_nodes)
    if normalization is not None:
        scale = _power(degrees, -0.5 if normalization == "sym" else -1.0)
        weights = scale[sources] * weights * (scale[targets] if normalization == "sym" else 1)
        diagonal = torch.ones_like(degrees)
    if lambda_max is None:
        lambda_max = 2 * torch.cat([-weights, diagonal]).max()
    elif lambda_max.numel() > 1:
        if batch is None:
            raise ValueError("lambda_max has a value for each graph; pass batch too.")
        lambda_max = lambda_max[batch]
    factor = 2 * _power(lambda_max.to(weights).reshape(-1), -1.0).expand(num_nodes)
    edges = _with_diagonal(sources, targets, -weights * factor[sources], diagonal * factor - 1)
    return _operator(edges, num_nodes)


def _gcn_edges(
    graph: Any, edge_weight: Any, num_nodes: int, self_loops: bool, normalize: bool
) -> _Edges:
    sources, targets, weights = _edges(graph, edge_weight, num_nodes)
    if normalize and self_loops:
        loops = weights.new_ones(num_nodes)
        if not is_sparse(graph):  # a list keeps a node's last loop, and a matrix adds to it
            is_loop = sources == targets
            if edge_weight is not None:
                numbers = torch.arange(1, weights.shape[0] + 1, device=weights.device) * is_loop
                last = sources.new_zeros(num_nodes).scatter_reduce(0, sources, numbers, "amax")
                loops = torch.cat([weights.new_ones(1), weights])[last]
            weights = weights * ~is_loop
        sources, targets, weights = _with_diagonal(sources, targets, weights, loops)
    if normalize:
        scale = _power(_degrees(targets, weights, num_nodes), -0.5)
        weights = scale.index_select(0, sources) * weights * scale.index_select(0, targets)
    return sources, targets, weights


def _edges(graph: Any, edge_weight: Any, num_nodes: int) -> _Edges:
    """Weights may be negative here. As in PyG, a sparse matrix is the transposed adjacency."""
    if is_sparse(graph):
        rows, columns, weights, shape = sparse_entries("edge_index", graph)
        if shape != (num_nodes, num_nodes) or edge_weight is not None:
            raise ValueError(
                f"a sparse edge_index must be {num_nodes} x {num_nodes}, with no edge_weight."
            )
        sources, targets = (torch.tensor(i, device=weights.device).long() for i in (columns, rows))
        return sources, targets, weights.double()
    if not _is_sound(graph, num_nodes):  # this converts it, or says what is wrong
        listed = read_edges(graph, None, num_nodes, directed=True)
        edge_weight = listed.weights if edge_weight is None else edge_weight
        graph = torch.stack([torch.tensor(i, device=listed.device).long() for i in listed[:2]])
    sources, targets = graph.as_subclass(Tensor).long() if has_plain_tensors() else graph.long()
    if edge_weight is None:
        return sources, targets, torch.ones_like(sources, dtype=torch.float64)
    weights = edge_weight if isinstance(edge_weight, Tensor) else torch.as_tensor(edge_weight)
    if weights.shape not in (sources.shape, (*sources.shape, 1)):
        raise ValueError(f"edge_weight must be [{len(sources)}], but is {list(weights.shape)}.")
    weights = real_values("edge_weight", weights) if has_plain_tensors() else weights
    return sources, targets, weights.reshape(-1).to(sources.device, torch.float64)


def _is_sound(graph: Any, num_nodes: int) -> bool:
    """Whether it is an `edge_index` within range, as far as can be told."""
    if not isinstance(graph, Tensor) or graph.dtype not in (torch.int64, torch.int32):
        return False
    if graph.ndim != 2 or graph.shape[0] != 2:
        return False
    if not has_plain_tensors() or not graph.numel():
        return True
    lowest, highest = graph.aminmax()
    return int(lowest) >= 0 and int(highest) < num_nodes


def _degrees(nodes: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    return weights.new_zeros(num_nodes).scatter_add(0, nodes, weights)


def _power(values: Tensor, exponent: float) -> Tensor:
    """0 stays 0."""
    if exponent == -0.5 and has_plain_tensors() and (values < 0).any():
        raise ValueError("edge_weight gives a node a negative degree; use weights of at least 0.")
    is_zero = values == 0
    return values.masked_fill(is_zero, 1).pow(exponent).masked_fill(is_zero, 0)


def _with_diagonal(sources: Tensor, targets: Tensor, weights: Tensor, diagonal: Tensor) -> _Edges:
    nodes = torch.arange(diagonal.shape[0], device=diagonal.device)
    return torch.cat([sources, nodes]), torch.cat([targets, nodes]), torch.cat([weights, diagonal])


def _operator(edges: _Edges, num_nodes: int) -> GraphOperator:
    sources, targets, weights = edges
    return quick_operator(link(targets, sources, (num_nodes, num_nodes)), weights)
