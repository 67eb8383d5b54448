"""Builds operators from graphs: the paper's centred Laplacian, and the matrices of PyG's layers."""

import math
from contextlib import nullcontext
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dfnets._checks import one_of, positive
from dfnets._dispatch import can_read_values, is_transformed, outside_transforms, under_transform
from dfnets.graph._adjacency import Adjacency
from dfnets.graph._inputs import Edges, is_sparse, read_edges, real_values, sparse_entries
from dfnets.graph._large import check_degrees, large_laplacian
from dfnets.graph._normalize import (
    EdgeList,
    chebyshev_entries,
    laplacian_entries,
    normalize,
    simple_graph,
    with_remaining_loops,
)
from dfnets.graph._operator import GraphOperator, make_operator
from dfnets.graph._spectrum import UNKNOWN, Spectrum, eigenvalue_range

# The settings for a model that filters along the edges and against them.
ALONG_AND_AGAINST: dict[str, Any] = {"directed": True, "normalization": "in_out"}


def laplacian(
    graph: Any,
    edge_weight: Any = None,
    *,
    num_nodes: int | None = None,
    self_loops: bool = True,
    lambda_max: float | Literal["estimate"] | None = None,
    normalization: Literal["sym", "rw", "in_out"] | None = "sym",
    directed: bool = False,
    dtype: torch.dtype = torch.float64,
) -> GraphOperator:
    """Builds the centred Laplacian of a graph.

        L = I - D^-1/2 (A + I) D^-1/2 - (lambda_max / 2) I

    Its spectrum lies in [-lambda_max / 2, lambda_max / 2]. An edge listed several times, or both
    ways, is one edge with the largest of its weights. A node of degree 0 has frequency 1.

    Args:
        graph: A `[2, E]` `edge_index`, a scipy or torch sparse matrix, a PyG `Data`, a PyGSP
            graph, or a networkx graph (whose nodes are numbered in its own order).
        edge_weight: `[E]` weights of at least 0. The result is differentiable in them. Edges of
            weight 0 are dropped unless the weights need gradients.
        num_nodes: N. Default: the graph's own, or the largest index plus one.
        self_loops: Gives a loop of weight 1 to each node that has none.
        lambda_max: A bound on the frequencies. Default: 2, which holds on every normalised graph.
            `"estimate"` finds this graph's with one reproducible eigensolve; a number below 2 is
            checked by the same.
        normalization: `"sym"` as above, or `"rw"` for I - D^-1 (A + I). `"in_out"` scales a
            directed edge by its target's in-degree and its source's out-degree, so that no signal
            grows along the edges or against them. None gives the combinatorial Laplacian D - A,
            in which loops cancel. Its default `lambda_max` is at most 1% above the highest
            frequency.
        directed: Keeps directions. Signals flow from `edge_index[0]` to `edge_index[1]` (in a
            matrix, from row to column), and D holds the in-degrees.
        dtype: `torch.float32` keeps no float64 values, and so halves the memory.

    Examples:
        >>> laplacian([[0, 1], [1, 2]], self_loops=False).to_scipy().toarray().round(2)[0]
        array([ 0.  , -0.71,  0.  ])
    """
    if normalization is not None:
        one_of("normalization, if not None,", normalization, ("sym", "rw", "in_out"))
    normalization = "sym" if normalization == "in_out" and not directed else normalization
    if isinstance(lambda_max, str):
        one_of("lambda_max, if not a number,", lambda_max, ("estimate",))
        if directed:
            raise ValueError("lambda_max='estimate' needs an undirected graph; omit it.")
    elif lambda_max is not None:
        lambda_max = positive("lambda_max", lambda_max)
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"dtype must be torch.float32 or torch.float64, but it is {dtype!r}.")
    edges = read_edges(graph, edge_weight, num_nodes, directed=directed)
    if normalization is None:
        bound = highest = _combinatorial_bound(edges, directed, lambda_max)
    else:
        bound, highest = _normalized_bound(edges, self_loops, directed, lambda_max)
    symmetric = not directed and normalization != "rw"

    is_constant = edges.weights is None or not (edges.weights.requires_grad or under_transform())
    # A constant operator may outlive the transform in which it is made.
    with outside_transforms() if is_constant else nullcontext():
        if is_constant:
            # D - A may exceed float32's range.
            precision = dtype if normalization else torch.float64
            centre = bound / 2
            built = large_laplacian(edges, self_loops, directed, normalization, centre, precision)
            adjacency = Adjacency.from_scipy(built.matrix, symmetric=symmetric)
            order, degrees, diagonal = torch.from_numpy(built.order), built.degrees, built.diagonal
        else:
            # It is built on the host, where sums have a fixed order and so results repeat.
            simple, is_first = simple_graph(_as_list(edges, "cpu"), self_loops, directed)
            degrees = check_degrees(simple.in_degrees().detach())
            entries = laplacian_entries(simple, is_first, normalization, bound / 2)
            sources, targets, values = (part[is_first] for part in entries[:3])
            distinct = EdgeList(sources, targets, values, edges.num_nodes)
            adjacency, order, diagonal = _as_adjacency(distinct), None, None
        radius = max(bound / 2, highest - bound / 2)
        spectrum = Spectrum(radius, not directed, _distortion(degrees, normalization, directed))
        operator = make_operator(adjacency, spectrum, bound, symmetric=symmetric, order=order)
        operator = operator.replace(diagonal=diagonal, is_rounded=dtype == torch.float32)
        return operator.reordered().to(edges.device, dtype)


def traceable_laplacian(
    graph: Any,
    edge_weight: Tensor | None,
    *,
    num_nodes: int,
    lambda_max: float,
    self_loops: bool = True,
    normalization: str = "sym",
    directed: bool = False,
) -> GraphOperator:
    """Builds `laplacian` in ops of fixed shapes, so that an exported model takes any graph.

    It checks no value, and repeats stay as entries of zero.
    """
    if not isinstance(graph, Tensor) or graph.layout != torch.strided or lambda_max < 2:
        raise ValueError(
            "a traced model needs a [2, E] edge_index and a lambda_max of 2 or more; otherwise "
            "pass it the operator that dfnets.laplacian gives."
        )
    simple = simple_graph(_read_as_pyg(graph, edge_weight, num_nodes), self_loops, directed)
    adjacency = _as_adjacency(laplacian_entries(*simple, normalization, lambda_max / 2))
    spectrum = Spectrum(lambda_max / 2, not directed, 1.0)
    return make_operator(adjacency, spectrum, lambda_max, symmetric=not directed)


def _normalized_bound(
    edges: Edges, self_loops: bool, directed: bool, lambda_max: Any
) -> tuple[float, float]:
    """Returns the bound to centre on, and one that the frequencies are known to keep."""
    if lambda_max is None or directed or (lambda_max != "estimate" and lambda_max >= 2):
        return lambda_max or 2.0, 2.0
    uncentred = large_laplacian(edges, self_loops, False, "sym", 0.0, reorder=False)
    found = eigenvalue_range(uncentred.matrix)
    highest = min(found.estimate, 2.0) if found.highest > 1e-12 else 2.0  # it needs a length
    if lambda_max == "estimate":
        return highest, highest
    return lambda_max, lambda_max if found.highest <= lambda_max else highest


def _combinatorial_bound(edges: Edges, directed: bool, lambda_max: Any) -> float:
    """The frequencies of D - A have no bound that holds on every graph."""
    uncentred = large_laplacian(edges, False, directed, None, 0.0, reorder=False).matrix
    if directed:
        reached = highest = 2 * float(uncentred.diagonal().max(initial=0))
    else:
        _, reached, highest = eigenvalue_range(uncentred)
    if lambda_max in (None, "estimate"):
        return highest or 2.0  # an interval needs a length
    if lambda_max < reached * (1 - 1e-9):
        raise ValueError(
            f"lambda_max is {lambda_max:g}, but this graph's frequencies reach about "
            f"{reached:.4g}; omit it."
        )
    return lambda_max


def _distortion(degrees: Tensor, normalization: str | None, directed: bool) -> float:
    """The "sym" and "rw" forms differ by D^1/2. A directed one is bounded in the maximum norm."""
    if normalization == "in_out":  # its 2-norm is at most 1
        return 1.0
    distortion = math.sqrt(max(len(degrees), 1)) if directed else 1.0
    if normalization == ("sym" if directed else "rw") and len(present := degrees[degrees > 0]):
        distortion *= math.sqrt(present.max().item() / present.min().item())
    return distortion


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
    # torch.func has no sparse tensors, so only a graph from outside a transform can be taken in it.
    with nullcontext() if is_transformed(graph, edge_weight) else outside_transforms():
        edges = _gcn_entries(graph, edge_weight, num_nodes, self_loops, normalize)
        places, shape = torch.stack([edges.targets, edges.sources]), (num_nodes, num_nodes)
        return GraphOperator.from_matrix(
            torch.sparse_coo_tensor(places, edges.weights, shape, check_invariants=True)
        )


def traceable_gcn_operator(
    graph: Any, edge_weight: Any, *, num_nodes: int, self_loops: bool, normalize: bool
) -> GraphOperator:
    """Builds `gcn_operator` quickly: repeats stay apart, and its spectrum is not bounded."""
    entries = _gcn_entries(graph, edge_weight, num_nodes, self_loops, normalize)
    return make_operator(_as_adjacency(entries), UNKNOWN)


def traceable_chebyshev_operator(
    graph: Any,
    edge_weight: Any,
    lambda_max: Tensor | None,
    batch: Tensor | None,
    *,
    num_nodes: int,
    normalization: str | None,
) -> GraphOperator:
    """Builds the matrix that PyG's `ChebConv` propagates with."""
    if lambda_max is not None and lambda_max.numel() > 1:
        if batch is None:
            raise ValueError("lambda_max has a value for each graph; pass batch too.")
        lambda_max = lambda_max[batch]
    edges = _read_as_pyg(graph, edge_weight, num_nodes)
    return make_operator(
        _as_adjacency(chebyshev_entries(edges, normalization, lambda_max)), UNKNOWN
    )


def _gcn_entries(
    graph: Any, edge_weight: Any, num_nodes: int, self_loops: bool, normalizes: bool
) -> EdgeList:
    edges = _read_as_pyg(graph, edge_weight, num_nodes)
    if not normalizes:
        return edges
    if self_loops and is_sparse(graph):  # PyG adds to a matrix's loops, and keeps a list's
        edges = edges.with_loops(edges.weights.new_ones(num_nodes))
    elif self_loops:
        edges = with_remaining_loops(edges)
    return normalize(edges, "sym")


def _read_as_pyg(graph: Any, edge_weight: Any, num_nodes: int) -> EdgeList:
    """Weights may be negative here, and a sparse matrix has a row for each target."""
    if is_sparse(graph):
        rows, columns, weights, shape = sparse_entries("edge_index", graph)
        if shape != (num_nodes, num_nodes) or edge_weight is not None:
            raise ValueError(
                f"a sparse edge_index must be {num_nodes} x {num_nodes}, with no edge_weight."
            )
        return _as_list(Edges(columns, rows, weights, num_nodes, weights.device), weights.device)
    if _is_edge_index(graph, num_nodes):
        ends = (graph.as_subclass(Tensor) if can_read_values() else graph).long()
        edges = EdgeList(ends[0], ends[1], torch.ones_like(ends[0], dtype=torch.float64), num_nodes)
    else:  # this converts it, or says what is wrong
        listed = read_edges(graph, None, num_nodes, directed=True)
        edges = _as_list(listed, listed.device)
    if edge_weight is None:
        return edges
    weights = edge_weight if isinstance(edge_weight, Tensor) else torch.as_tensor(edge_weight)
    if weights.shape not in (edges.sources.shape, (*edges.sources.shape, 1)):
        raise ValueError(
            f"edge_weight must be [{len(edges.sources)}], but is {list(weights.shape)}."
        )
    weights = real_values("edge_weight", weights) if can_read_values() else weights
    return edges.reweighted(weights.reshape(-1).to(edges.weights))


def _is_edge_index(graph: Any, num_nodes: int) -> bool:
    """Says whether it is a `[2, E]` tensor of indices in range, as far as can be told."""
    if not isinstance(graph, Tensor) or graph.dtype not in (torch.int64, torch.int32):
        return False
    if graph.ndim != 2 or graph.shape[0] != 2:
        return False
    if not can_read_values() or not graph.numel():
        return True
    lowest, highest = graph.aminmax()
    return int(lowest) >= 0 and int(highest) < num_nodes


def _as_list(edges: Edges, device: torch.device | str) -> EdgeList:
    sources, targets = (torch.from_numpy(ends.astype(np.int64)).to(device) for ends in edges[:2])
    weights = torch.ones_like(sources) if edges.weights is None else edges.weights
    return EdgeList(sources, targets, weights.to(device, torch.float64), edges.num_nodes)


def _as_adjacency(edges: EdgeList) -> Adjacency:
    shape = edges.num_nodes, edges.num_nodes
    return Adjacency.from_edges(edges.targets, edges.sources, shape, edges.weights)
