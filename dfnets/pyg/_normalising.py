"""Runs PyG's own normalisation once for each graph, not once for each call of each layer."""

import types
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from dfnets.ops import can_skip_dispatcher
from dfnets.pyg._coverage import covered_class
from dfnets.pyg._memory import as_plain, remembered, trust
from dfnets.pyg._sums import needs_gradient


def with_remembered_norm(layer: Any, /, *arguments: Any, **options: Any) -> Any:
    """Calls the `forward` of PyG's class."""
    kind = covered_class(layer)
    if kind.__name__ == "ChebConv" and type(layer).__norm__ is kind.__norm__:
        return kind.forward(_ChebConv(layer), *arguments, **options)
    return _with_own_gcn_norm(kind)(layer, *arguments, **options)


def remembering_gcn_norm(kind: Any) -> Callable[..., Any]:
    pygs = _unwrapped(kind.forward).__globals__["gcn_norm"]

    def gcn_norm(
        edge_index: Any,
        edge_weight: Any = None,
        num_nodes: int | None = None,
        improved: bool = False,
        add_self_loops: bool = True,
        flow: str = "source_to_target",
        dtype: torch.dtype | None = None,
    ) -> Any:
        settings = num_nodes, improved, add_self_loops, flow, dtype or torch.get_default_dtype()
        return _normalised(
            settings, lambda *graph: pygs(*graph, *settings), edge_index, edge_weight
        )

    return gcn_norm


@cache
def _with_own_gcn_norm(kind: Any) -> Callable[..., Any]:
    """The same code with other globals, so that layers which were not accelerated are untouched."""
    code = _unwrapped(kind.forward)
    if "gcn_norm" not in code.__globals__:
        return kind.forward
    names = code.__globals__ | {"gcn_norm": remembering_gcn_norm(kind)}
    twin = types.FunctionType(code.__code__, names, None, code.__defaults__, code.__closure__)
    return twin if code is kind.forward else torch.no_grad()(twin)


def _unwrapped(forward: Any) -> Any:
    return getattr(forward, "__wrapped__", forward)  # LabelPropagation's is within `no_grad`


class _ChebConv:
    """Stands for the layer, whose normalisation is a method."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def __getattr__(self, name: str) -> Any:
        return getattr(self._layer, name)

    def __norm__(
        self,
        edge_index: Any,
        num_nodes: int,
        edge_weight: Any,
        normalization: str | None,
        lambda_max: Any = None,
        dtype: torch.dtype | None = None,
        batch: Tensor | None = None,
    ) -> Any:
        def normalise(edges: Any, weights: Any, bound: Any, batch: Any) -> Any:
            bound = lambda_max if bound is None else bound
            given = edges, num_nodes, weights, normalization, bound
            return self._layer.__norm__(*given, dtype=dtype, batch=batch)

        tensor, number = (
            (lambda_max, None) if isinstance(lambda_max, Tensor) else (None, lambda_max)
        )
        name = "chebyshev", num_nodes, normalization, number, dtype
        return _normalised(name, normalise, edge_index, edge_weight, tensor, batch)


def _normalised(name: Any, normalise: Callable[..., Any], edge_index: Any, *others: Any) -> Any:
    tensors = [as_plain(tensor) for tensor in (edge_index, *others) if tensor is not None]
    if not can_skip_dispatcher(*tensors) or any(map(needs_gradient, tensors)):
        return normalise(edge_index, *others)

    def privately(*copies: Any) -> tuple[Tensor, ...]:
        return tuple(map(trust, normalise(*copies)))

    return remembered(name, privately, edge_index, *others)
