"""Serves streams of graphs so small that lazy rows and the cache cost more than they save.

Each function returns what PyG's code would, or None to have that run.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dfnets.graph import Adjacency
from dfnets.ops import attention, unsorted_sum
from dfnets.pyg._graphs import Graph, quick_gcn_norm, suits_numpy, with_loops
from dfnets.pyg._inspection import plain_sum_of, reduction_of
from dfnets.pyg._reading import is_pygs

_FEWEST_FOR_KERNEL = 2**15  # edges times channels


def unsorted_propagate(layer: Any, edges: Any, given: dict[str, Any]) -> Tensor | None:
    """Serves a sum or mean of weighted rows on a graph that is too small to be worth sorting.

    On the very smallest, torch's own operations sum sooner than a kernel can be reached.
    """
    plain_sum, x = plain_sum_of(layer), given.get("x")
    source, target = x if type(x) is tuple else (x, x)
    if plain_sum is None or not plain_sum.is_linear:
        return None
    if layer.flow != "source_to_target":
        return None
    if not (type(edges) is type(source) is type(target) is Tensor and given.get("size") is None):
        return None
    shape, averages = source.shape, plain_sum.reduce == "mean"
    if not (edges.is_cpu and Graph.can_read(edges) and edges.layout == source.layout):
        return None
    if layer.node_dim not in (0, -len(shape)) or edges.layout != torch.strided:
        return None
    weights = None if plain_sum.weight is None else given.get(plain_sum.weight)
    rows = target.shape[0]
    if weights is None and plain_sum.needs_weight:
        return None
    if len(shape) == 2 and (averages or edges.shape[1] * shape[1] >= _FEWEST_FOR_KERNEL):
        is_plain = weights is None or type(weights) is Tensor
        found = unsorted_sum(source, edges, weights, rows, averages) if is_plain else None
        if found is not None:
            return found
    if averages:
        return None
    sources, targets = edges.unbind()
    try:
        messages = source.index_select(0, sources)
        if weights is not None and plain_sum.weight is not None:
            messages = layer.message(x_j=messages, **{plain_sum.weight: weights})
        return messages.new_zeros(rows, *messages.shape[1:]).index_add_(0, targets, messages)
    except (IndexError, RuntimeError):
        return None  # PyG says what is wrong


def _convolve(layer: Any, x: Tensor, edges: Tensor) -> Tensor | None:
    if not (
        layer.normalize and layer._cached_edge_index is None and _calls_pygs(layer, "gcn_norm")
    ):
        return None
    settings = x.shape[0], layer.improved, layer.add_self_loops, layer.flow, x.dtype
    normalized = quick_gcn_norm(edges, None, *settings)
    if normalized is None:
        return None
    given = {"x": layer.lin(x), "edge_weight": normalized[1]}
    result = unsorted_propagate(layer, normalized[0], given)
    return result if result is None or layer.bias is None else result + layer.bias


def _attend(layer: Any, x: Tensor, edges: Tensor) -> Tensor | None:
    count, lin = x.shape[0], layer.lin
    is_usual = lin is not None and layer.res is None and layer.flow == "source_to_target"
    if not is_usual or reduction_of(layer) != "sum" or (layer.training and layer.dropout):
        return None
    if not _calls_pygs(layer, "softmax", "add_self_loops", "remove_self_loops"):
        return None
    if not suits_numpy(edges, count, x.dtype) or torch.is_autocast_enabled("cpu"):
        return None
    if layer.add_self_loops:
        edges = torch.from_numpy(with_loops(edges.numpy(), count))
    matrix = Adjacency.from_edges(edges[1], edges[0], (count, count))
    values = lin(x).view(count, layer.heads, layer.out_channels)
    by_row, by_column = (values * layer.att_dst).sum(2), (values * layer.att_src).sum(2)
    by_head = attention(matrix, values, by_row, by_column, "additive", slope=layer.negative_slope)
    result = by_head.flatten(1) if layer.concat else by_head.mean(1)
    return result if layer.bias is None else result + layer.bias


def _calls_pygs(layer: Any, *functions: str) -> bool:
    names = type(layer).forward.__globals__
    return all(is_pygs(names[name], name) for name in functions)


# These take a sealed call with only features `[N, C]` and an `edge_index`. PyG's own `forward`
# would spend most of such a call on the graph's loops and weights.
FORWARDS: dict[str, Callable[[Any, Tensor, Tensor], Tensor | None]] = {
    "GCNConv.forward": _convolve,
    "GATConv.forward": _attend,
}
