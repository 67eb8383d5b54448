"""Normalises graphs in torch, so that gradients reach the weights.

No shape here depends on a value, so it can also be traced: an edge that is dropped gets weight 0.
`_large.py` builds the same Laplacians in less memory, where neither is needed.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from dfnets._dispatch import can_read_values


class EdgeList(NamedTuple):
    """Edges as tensors on one device, with float64 weights."""

    sources: Tensor
    targets: Tensor
    weights: Tensor
    num_nodes: int

    def reversed(self) -> "EdgeList":
        return EdgeList(self.targets, self.sources, self.weights, self.num_nodes)

    def reweighted(self, weights: Tensor) -> "EdgeList":
        return EdgeList(self.sources, self.targets, weights, self.num_nodes)

    def without_loops(self) -> "EdgeList":
        return self.reweighted(self.weights * (self.sources != self.targets))

    def with_loops(self, weights: Tensor) -> "EdgeList":
        """Appends a loop for each node."""
        nodes = torch.arange(self.num_nodes, device=weights.device)
        parts = zip(self[:3], (nodes, nodes, weights), strict=True)
        sources, targets, weights = [torch.cat(pair) for pair in parts]
        return EdgeList(sources, targets, weights, self.num_nodes)

    def in_degrees(self) -> Tensor:
        return self.weights.new_zeros(self.num_nodes).scatter_add(0, self.targets, self.weights)


def normalize(edges: EdgeList, normalization: str | None) -> EdgeList:
    """Scales the weights by the in-degrees D, to D^-1/2 A D^-1/2 for "sym" or D^-1 A for "rw".

    "in_out" is like "sym", but takes the out-degree of an edge's source.
    """
    if normalization is None:
        return edges
    scale = node_scales(edges.in_degrees(), normalization)
    factors = scale.index_select(0, edges.targets)
    if normalization == "in_out":
        scale = node_scales(edges.reversed().in_degrees(), normalization)
    if normalization != "rw":  # the scales meet first, so that (i, j) equals (j, i) to the last bit
        factors = factors * scale.index_select(0, edges.sources)
    return edges.reweighted(factors * edges.weights)


def node_scales(degrees: Tensor, normalization: str) -> Tensor:
    """Returns D^-1 for "rw" and otherwise D^-1/2, with 0 for a node of degree 0."""
    if normalization != "rw" and can_read_values() and (degrees < 0).any():
        raise ValueError("edge_weight gives a node a negative degree; use weights of at least 0.")
    return _inverse_power(degrees, 1.0 if normalization == "rw" else 0.5)


def simple_graph(edges: EdgeList, self_loops: bool, directed: bool) -> tuple[EdgeList, Tensor]:
    """Applies the rules of `laplacian` for repeats, directions and loops.

    Returns the edges, sorted and with a loop for each node, and whether each is the first of its
    repeats. That one has the largest of their weights, and the others 0.
    """
    sources, targets, weights, count = edges
    if not directed:
        ends = torch.cat([sources, targets]), torch.cat([targets, sources])
        edges = EdgeList(*ends, torch.cat([weights, weights]), count)
    # Weights below every real one keep these from sharing the gradient of a real 0.
    sources, targets, weights, _ = edges.with_loops(weights.new_full((count,), -1))
    keys, places = (targets * count + sources).sort()
    sources, targets, weights = sources[places], targets[places], weights[places]
    is_first = keys != torch.cat([keys[:1] - 1, keys])[:-1]
    group = is_first.long().cumsum(0) - 1
    weights = torch.full_like(weights, -2).scatter_reduce(0, group, weights, "amax")[group]
    weights = torch.where(weights < 0, 0.0, weights)
    if self_loops:
        weights = torch.where((sources == targets) & (weights == 0), 1.0, weights)
    return EdgeList(sources, targets, weights * is_first, count), is_first


def laplacian_entries(
    edges: EdgeList, is_first: Tensor, normalization: str | None, centre: float
) -> EdgeList:
    """Returns the Laplacian of a `simple_graph`, less `centre` times the identity."""
    diagonal: Tensor | float = 1 - centre
    if normalization is None:
        edges = edges.without_loops()
        diagonal = edges.in_degrees().index_select(0, edges.targets) - centre
    on_diagonal = (is_first & (edges.sources == edges.targets)).double() * diagonal
    return edges.reweighted(on_diagonal - normalize(edges, normalization).weights)


def with_remaining_loops(edges: EdgeList) -> EdgeList:
    """Gives each node one loop as PyG does: the last that it has, or else one of weight 1."""
    sources, targets, weights, count = edges
    numbers = torch.arange(1, weights.shape[0] + 1, device=weights.device) * (sources == targets)
    last = sources.new_zeros(count).scatter_reduce(0, sources, numbers, "amax")
    return edges.without_loops().with_loops(torch.cat([weights.new_ones(1), weights])[last])


def chebyshev_entries(
    edges: EdgeList, normalization: str | None, lambda_max: Tensor | None
) -> EdgeList:
    """Returns 2 L / lambda_max - I for PyG's Laplacian L, which has out-degrees and no loops.

    `lambda_max` is one number or one for each node. By default it is twice the largest entry of L.
    """
    leaving = edges.without_loops().reversed()
    degrees = leaving.in_degrees()
    diagonal = degrees if normalization is None else torch.ones_like(degrees)
    weights = -normalize(leaving, normalization).weights
    if lambda_max is None:
        lambda_max = 2 * torch.cat([weights, diagonal]).max()
    factor = 2 * _inverse_power(lambda_max.to(weights).reshape(-1), 1.0).expand(edges.num_nodes)
    return edges.reweighted(weights * factor[edges.sources]).with_loops(diagonal * factor - 1)


def _inverse_power(values: Tensor, exponent: float) -> Tensor:
    """Zeros stay zero, with a finite gradient."""
    is_zero = values == 0
    return values.masked_fill(is_zero, 1).pow(-exponent).masked_fill(is_zero, 0)
