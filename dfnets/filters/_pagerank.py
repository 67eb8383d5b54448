"""PageRank, as a first-order filter on the random walk's matrix."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dfnets._checks import fraction, positive
from dfnets.filters._inputs import as_tensor, like
from dfnets.graph import laplacian, read_edges
from dfnets.ops import feedback_filter


def pagerank(
    graph: Any,
    edge_weight: Any = None,
    *,
    personalization: Any = None,
    alpha: float = 0.85,
    num_nodes: int | None = None,
    tolerance: float = 1e-9,
) -> Any:
    """Returns each node's PageRank, personalised if asked, with the values that networkx gives.

    A walker follows an edge out of its node with the probability `alpha`, and otherwise starts
    again. It also starts again from a node that no edge leaves. The result is the share of its
    time at each node.

    Args:
        graph: Anything that `laplacian` takes. Edges are followed from source to target, so an
            undirected `edge_index` or matrix must hold both directions.
        edge_weight: `[E]`. The walker chooses among edges in proportion to these.
        personalization: Where it starts, as `[N]` weights, or `[N, F]` for F walkers at once. For
            a networkx graph it may be a dict from nodes to weights. Default: anywhere alike.
        alpha: The damping factor.
        num_nodes: N. Default: the graph's own, or the largest index plus one.
        tolerance: A bound on the sum of the absolute errors of each walker's shares.

    Returns:
        float64 shares in the order of the nodes: a tensor if `personalization` is one, and
        otherwise a numpy array.

    Examples:
        >>> pagerank([[0, 1], [1, 2]], personalization=[1, 0, 0], alpha=0.5).round(3).tolist()
        [0.571, 0.286, 0.143]
    """
    alpha, tolerance = fraction("alpha", alpha), positive("tolerance", tolerance)
    sources, targets, weights, count, device = read_edges(
        graph, edge_weight, num_nodes, directed=True
    )
    # With the edges reversed, each row of -L holds the chances of leaving that node.
    walk = laplacian(
        np.stack([targets, sources]),
        weights,
        num_nodes=count,
        self_loops=False,
        normalization="rw",
        directed=True,
    ).to(device)
    given = _as_weights(personalization, graph, count)
    start = as_tensor("personalization", given, walk).double()
    axis = max(start.ndim - 2, 0)
    totals = start.sum(axis, keepdim=True)
    if count and not (start.isfinite().all() and (start >= 0).all() and (totals > 0).all()):
        raise ValueError("personalization must be at least 0, and above 0 for some node.")
    # Each step shrinks the sum of the errors by alpha. Dead ends only rescale the result.
    steps = math.ceil(math.log(tolerance * (1 - alpha) / 2) / math.log(alpha)) if alpha else 1
    visits = feedback_filter(walk.transposed(), start / totals, [alpha], [1], steps=max(steps, 1))
    return like(visits / visits.sum(axis, keepdim=True), given)


def _as_weights(personalization: Any, graph: Any, count: int) -> Any:
    if personalization is None:
        return np.ones(count)
    if isinstance(personalization, torch.Tensor):
        return personalization.double()
    if not isinstance(personalization, Mapping):
        return np.asarray(personalization)
    nodes = graph if hasattr(graph, "is_multigraph") else range(count)
    for node in personalization:
        if node not in nodes:
            raise ValueError(f"personalization names {node!r}, which is no node of the graph.")
    return np.array([personalization.get(node, 0) for node in nodes])
