"""Ways round a layer's own code, each taken only where that code is known to equal it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dfnets._dispatch import is_recorded, route
from dfnets.nn import appnp, mean_of_powers, power
from dfnets.ops import densify, is_finite
from dfnets.pyg._calls import FUSED, Call, suits_kernels
from dfnets.pyg._graphs import Graph, NoSuchNodeError, edge_sum, needs_gradient
from dfnets.pyg._inspection import Layer, PlainSum, passing_obstacle, plain_sum_of
from dfnets.pyg._messages import Gather, put_off, reduce_rows

# An earlier compiler cannot hand a module to a function that it runs while tracing.
_PLANS_COMPILE = torch.__version__ >= "2.13"
# The `forward` of these is one polynomial of the graph, and so one call of the filter.
POLYNOMIALS: dict[str, Callable[..., Tensor]] = {
    "APPNP.forward": lambda layer, operator, x: appnp(operator, x, layer.K, layer.alpha),
    "SGConv.forward": lambda layer, operator, x: power(operator, x, layer.K),
    "SSGConv.forward": lambda layer, operator, x: mean_of_powers(operator, x, layer.K, layer.alpha),
}


def polynomial(
    call: Call, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None
) -> Tensor | None:
    """Returns the layer's result before any `lin`, or None where its own code may give another."""
    layer, plain_sum = call.layer, plain_sum_of(call.layer)
    if plain_sum is None or not plain_sum.is_linear or not _is_fixed_polynomial(call):
        return None
    if not (Graph.can_read(edge_index) and edge_index.layout == torch.strided):
        return None
    if not suits_kernels(x, Graph(edge_index, layer, False)) or x.ndim < 2 or layer.node_dim != -2:
        return None
    count = x.shape[-2]
    edge_index, edge_weight = _normalized(layer, x, edge_index, edge_weight)
    graph = Graph(edge_index, layer, layer.flow != "source_to_target", call.is_new)
    declared_sizes = edge_index.sparse_size() if hasattr(edge_index, "sparse_size") else ()
    has_other_size = any(size not in (None, count) for size in declared_sizes)
    has_other_weights = edge_weight is not None and edge_weight.shape != (graph.count,)
    if has_other_size or has_other_weights or not graph.gains(not needs_gradient(edge_weight)):
        return None
    dtype = x.dtype if edge_weight is None else torch.promote_types(x.dtype, edge_weight.dtype)
    precise = torch.promote_types(dtype, torch.float32)
    try:
        operator = graph.operator(count, edge_weight, plain_sum.reduce == "mean", precise)
    except NoSuchNodeError:
        return None
    filtered = partial(POLYNOMIALS[type(layer).forward.__qualname__], layer, operator)
    if needs_gradient(edge_weight):
        x = call.scope.for_backward(densify(x))
    # The filter adds 0 times x, which spreads a NaN that no loop would have.
    if layer._modules.get("lin") is not None and not layer.add_self_loops and not is_finite(x):
        return None
    call.record.outcomes[FUSED] += 1
    call.width = x.shape[-1] * layer.K
    if x.ndim == 2 and x.dtype == precise and call.puts_off(x, count):
        return put_off(call.scope, filtered, x, count)
    return filtered(densify(x).to(dtype))


def _is_fixed_polynomial(call: Call) -> bool:
    """Says whether the layer's settings leave nothing to learn, to draw or to cache in its hops."""
    layer, own = call.layer, call.layer.__dict__
    has_hops = type(own["K"]) is int and own["K"] > 0
    has_fixed_alpha = type(getattr(layer, "alpha", 0)) in (int, float)
    drops_edges = layer.training and own.get("dropout")
    has_cached_result = own.get("_cached_x") is not None or own.get("_cached_h") is not None
    if not (has_hops and has_fixed_alpha) or drops_edges or has_cached_result:
        return False
    if not layer.cached:
        return True
    caches_result = layer._modules.get("lin") is not None
    caches_graph = own.get("normalize", True) and own.get("_cached_edge_index") is None
    may_be_recomputed = call.saving is not None  # and would then find the cache filled
    return not (caches_result or caches_graph or may_be_recomputed)


def _normalized(
    layer: Layer, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Returns the edges and the weights that the layer's own `forward` would hop along."""
    own = layer.__dict__
    if not own.get("normalize", True):
        return edge_index, edge_weight
    gcn_norm = type(layer).forward.__globals__["gcn_norm"]
    settings = x.shape[-2], False, layer.add_self_loops, layer.flow
    cached = own.get("_cached_edge_index")
    return cached or gcn_norm(edge_index, edge_weight, *settings, dtype=x.dtype)


def planned_propagate(call: Call, graph: Graph, given: dict[str, Any]) -> Tensor | None:
    """Skips reading the layer and its lazy messages, which on a small graph cost too much."""
    layer, plain_sum = call.layer, plain_sum_of(call.layer)
    operands = plain_sum and _operands(layer, plain_sum, graph.tensor, given)
    if not (plain_sum and operands):
        return None
    x, weights, rows, dtype = operands
    if not suits_kernels(x, graph):
        return None
    if weights is not None and route(weights, on_gpu=True) != "direct":
        return None
    form = Gather(x, graph, True, x.ndim - 2, weights)
    return call.settle(
        reduce_rows(call.scope, form, rows, dtype, plain_sum.reduce, call.puts_off), form
    )


def compiled_propagate(layer: Layer, edge_index: object, given: dict[str, Any]) -> Tensor | None:
    """torch.compile cannot follow lazy tensors, so it gets the kernel for plain sums alone."""
    if not _PLANS_COMPILE or is_recorded() or type(edge_index) is not Tensor:
        return None
    if passing_obstacle(layer):
        return None
    fields = _plan_for_compiling(layer, type(layer).message)
    plain_sum = None if fields is None else PlainSum(*fields)
    operands = None if plain_sum is None else _operands(layer, plain_sum, edge_index, given)
    if plain_sum is None or operands is None:
        return None
    x, weights, rows, dtype = operands
    if not x.is_cpu or needs_gradient(weights):
        return None
    averages, is_reversed = plain_sum.reduce == "mean", layer.flow != "source_to_target"
    precise = x.to(torch.promote_types(dtype, torch.float32))
    return edge_sum(precise, edge_index, weights, rows, averages, is_reversed).to(dtype)


def _operands(
    layer: Layer, plain_sum: PlainSum, edge_index: Tensor, given: dict[str, Any]
) -> tuple[Tensor, Tensor | None, int, torch.dtype] | None:
    """Returns the rows, their weights, and the number of rows and the dtype of the result."""
    x, size = given.get("x"), given.get("size")
    weights = None if plain_sum.weight is None else given.get(plain_sum.weight)
    source, target = x if isinstance(x, (tuple, list)) else (x, x)
    if layer.flow != "source_to_target" and (source is not target or size is not None):
        return None  # there PyG's two implementations disagree on which side sends
    if edge_index.layout != torch.strided or not isinstance(source, Tensor) or source.ndim < 2:
        return None
    if not source.is_floating_point() or layer.node_dim not in (-2, source.ndim - 2):
        return None
    rows = (target if isinstance(target, Tensor) else source).shape[layer.node_dim]
    if size is not None:
        is_two_sided = isinstance(x, (tuple, list)) and target is not None
        source_count, target_count = size[0], size[1]
        has_other_sources = source_count not in (None, source.shape[-2])
        has_other_targets = is_two_sided and target_count not in (None, rows)
        if has_other_sources or has_other_targets:
            return None
        rows = rows if target_count is None else target_count
    if weights is None:
        return None if plain_sum.needs_weight else (source, None, rows, source.dtype)
    is_listed = isinstance(weights, Tensor) and weights.shape == edge_index.shape[1:]
    if not (is_listed and weights.is_floating_point() and weights.device == source.device):
        return None
    return source, weights, rows, torch.promote_types(source.dtype, weights.dtype)


def _plan_for_compiling(layer: Layer, _: Any) -> tuple[Any, ...] | None:
    """It runs once, while tracing. It takes the message so that a patch makes torch trace again."""
    plain_sum = plain_sum_of(layer)
    is_sum = plain_sum is not None and plain_sum.is_linear
    if (record := layer.__dict__.get("_record")) is not None:
        record.outcomes[FUSED if is_sum else "under torch.compile only plain sums fuse"] += 1
    return tuple(plain_sum) if plain_sum and is_sum else None


# This is torch.compiler.assume_constant_result, which would import dynamo.
vars(_plan_for_compiling)["_dynamo_marked_constant"] = True
