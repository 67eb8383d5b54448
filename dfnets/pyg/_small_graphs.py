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
from dfnets.pyg._inspection import Layer, plain_sum_of, reduction_of
from dfnets.pyg._reading import is_pygs

_FEWEST_FOR_KERNEL = 2**15  # edges times channels


def unsorted_propagate(layer: Layer, edges: Tensor, given: dict[str, Any]) -> Tensor | None:
    """Serves a sum or mean of weighted rows on a graph that is too small to be worth sorting.

    On the very smallest, torch's own operations sum sooner than a kernel can be reached.
    """
    plain_sum = plain_sum_of(layer)
    if plain_sum is None or not plain_sum.is_linear:
        return None
    x: Any = given.get("x")
    source, target = x if type(x) is tuple else (x, x)
    has_usual_options = layer.flow == "source_to_target" and given.get("size") is None
    are_tensors = type(edges) is type(source) is type(target) is Tensor
    if not (has_usual_options and are_tensors):
        return None
    is_edge_index = edges.is_cpu and edges.layout == torch.strided and Graph.can_read(edges)
    has_nodes_first = source.layout == torch.strided and layer.node_dim in (0, -source.ndim)
    weights = None if plain_sum.weight is None else given.get(plain_sum.weight)
    lacks_weights = weights is None and plain_sum.needs_weight
    if not (is_edge_index and has_nodes_first) or lacks_weights:
        return None

    rows, averages = target.shape[0], plain_sum.reduce == "mean"
    suits_kernel = source.ndim == 2 and (weights is None or type(weights) is Tensor)
    if suits_kernel and (averages or edges.shape[1] * source.shape[1] >= _FEWEST_FOR_KERNEL):
        found = unsorted_sum(source, edges, weights, rows, averages)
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


def _convolve(layer: Layer, x: Tensor, edges: Tensor) -> Tensor | None:
    normalizes_anew = layer.normalize and layer._cached_edge_index is None
    if not (normalizes_anew and _calls_pygs(layer, "gcn_norm")):
        return None
    settings = x.shape[0], layer.improved, layer.add_self_loops, layer.flow, x.dtype
    normalized = quick_gcn_norm(edges, None, *settings)
    if normalized is None:
        return None
    edges, weights = normalized
    result = unsorted_propagate(layer, edges, {"x": layer.lin(x), "edge_weight": weights})
    return result if result is None or layer.bias is None else result + layer.bias


def _attend(layer: Layer, x: Tensor, edges: Tensor) -> Tensor | None:
    count, lin = x.shape[0], layer.lin
    is_usual = lin is not None and layer.res is None and layer.flow == "source_to_target"
    drops_edges = layer.training and layer.dropout
    if not is_usual or drops_edges or reduction_of(layer) != "sum":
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


def _calls_pygs(layer: Layer, *functions: str) -> bool:
    names = type(layer).forward.__globals__
    return all(is_pygs(names[name], name) for name in functions)


# These take a sealed call with only features `[N, C]` and an `edge_index`. PyG's own `forward`
# would spend most of such a call on the graph's loops and weights.
FORWARDS: dict[str, Callable[[Any, Tensor, Tensor], Tensor | None]] = {
    "GCNConv.forward": _convolve,
    "GATConv.forward": _attend,
}
