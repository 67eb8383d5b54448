"""The `forward` and `propagate` of an accelerated layer. Pickled models name both.

PyG's own `forward` still runs, with two things swapped: its normalisation is remembered for each
graph, and `propagate` is a sparse product.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dfnets._dispatch import can_read_values, is_recorded, route
from dfnets.nn import appnp, mean_of_powers, power
from dfnets.pyg._coverage import WEIGHT_ARGUMENTS, aggregation_of, covered_class, passing_obstacle
from dfnets.pyg._normalising import remembering_gcn_norm, with_remembered_norm
from dfnets.pyg._sums import Form, edge_sum, needs_gradient, operator_of

# The layers whose hops are one polynomial of the graph.
POLYNOMIALS: dict[str, Callable[..., Tensor]] = {
    "APPNP": lambda layer, operator, x: appnp(operator, x, layer.K, layer.alpha),
    "SGConv": lambda layer, operator, x: power(operator, x, layer.K),
    "SSGConv": lambda layer, operator, x: mean_of_powers(operator, x, layer.K, layer.alpha),
}


def is_ours(method: Any) -> bool:
    return isinstance(method, partial) and method.func in (forward, propagate)


def forward(layer: Any, /, *arguments: Any, **options: Any) -> Any:
    pygs = type(layer).forward
    if not can_read_values() or passing_obstacle(layer):
        return pygs(layer, *arguments, **options)
    if not is_ours(vars(layer).get("propagate")):  # PyG replaces it after explaining
        vars(layer)["propagate"] = partial(propagate, layer)
    kind = covered_class(layer)
    if pygs is not kind.forward:
        return pygs(layer, *arguments, **options)
    if kind.__name__ in POLYNOMIALS:
        fused = _polynomial(layer, kind, *arguments, **options)
        if fused is not None:
            return fused
    return with_remembered_norm(layer, *arguments, **options)


def propagate(layer: Any, /, edge_index: Any, size: Any = None, **given: Any) -> Any:
    name = WEIGHT_ARGUMENTS[covered_class(layer).__name__]
    weights, x = None if name is None else given.get(name), given.get("x")
    source: Any = x
    if isinstance(x, (tuple, list)):
        # Against the flow, PyG's two implementations disagree on which side sends.
        source = x[0] if layer.flow == "source_to_target" or x[0] is x[1] else None
    if passing_obstacle(layer) or not _can_run(layer, edge_index, weights, source):
        return type(layer).propagate(layer, edge_index, size=size, **given)
    dtype = source.dtype if weights is None else torch.promote_types(source.dtype, weights.dtype)
    rows = source.to(torch.promote_types(dtype, torch.float32))
    try:
        return edge_sum(edge_index, weights, rows, _form(layer, edge_index, size, x), layer).to(
            dtype
        )
    except IndexError:  # for PyG to say what is wrong
        return type(layer).propagate(layer, edge_index, size=size, **given)


def _polynomial(layer: Any, kind: Any, x: Any, edge_index: Any, edge_weight: Any = None) -> Any:
    """The layer's result with all its hops in one call, or None if it needs them one by one."""
    is_fusable = layer.K > 0 and not (layer.training and getattr(layer, "dropout", 0))
    if not is_fusable or not _can_run(layer, edge_index, edge_weight, x):
        return None
    normalizes = getattr(layer, "normalize", True)
    if layer.cached and (kind.__name__ != "APPNP" or (normalizes and not layer._cached_edge_index)):
        return None  # PyG's code fills and serves its cache
    if normalizes and layer.cached:
        edge_index, edge_weight = layer._cached_edge_index
    elif normalizes:
        settings = x.shape[-2], False, layer.add_self_loops, layer.flow, x.dtype
        edge_index, edge_weight = remembering_gcn_norm(kind)(edge_index, edge_weight, *settings)
    form = _form(layer, edge_index, None, x)
    dtype = x.dtype if edge_weight is None else torch.promote_types(x.dtype, edge_weight.dtype)
    precise = torch.promote_types(dtype, torch.float32)
    try:
        operator = operator_of(edge_index, edge_weight, form, precise, layer)
    except IndexError:
        return None
    filtered = POLYNOMIALS[kind.__name__](layer, operator, x.to(dtype))
    return filtered if kind.__name__ == "APPNP" else layer.lin(filtered)


def _can_run(layer: Any, edge_index: Any, weights: Any, x: Any) -> bool:
    if not (isinstance(x, Tensor) and _is_list(edge_index) and x.layout == torch.strided):
        return False
    if not x.is_floating_point() or x.ndim < 2 or layer.node_dim not in (-2, x.ndim - 2):
        return False
    if weights is not None and not (
        isinstance(weights, Tensor)
        and weights.is_floating_point()
        and (weights.numel(), weights.device) == (edge_index.shape[1], x.device)
    ):
        return False
    if is_recorded() or edge_index.device != x.device:
        return False
    if torch.compiler.is_compiling():
        is_plain = type(edge_index) is Tensor and not needs_gradient(weights)
        return is_plain and route(x, weights, on_gpu=True) == "registered"
    return route(x, weights, on_gpu=True) == "direct"


def _is_list(edge_index: Any) -> bool:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return False
    is_pairs = edge_index.ndim == 2 and edge_index.shape[0] == 2
    return is_pairs and edge_index.dtype in (torch.int64, torch.int32)


def _form(layer: Any, edge_index: Tensor, size: Any, x: Any) -> Form:
    """The sizes follow from PyG's own rules."""
    sizes, is_reversed = layer._check_input(edge_index, size), layer.flow != "source_to_target"
    source = int(is_reversed)
    for side, rows in enumerate(x) if isinstance(x, (tuple, list)) else [(source, x)]:
        if rows is not None:
            layer._set_size(sizes, side, rows)
    targets = sizes[source] if sizes[1 - source] is None else sizes[1 - source]
    return Form(targets, sizes[source], aggregation_of(layer) == "mean", is_reversed)
