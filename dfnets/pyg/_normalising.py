"""Runs PyG's own normalisation once for each graph, not once for each call of each layer."""

import types
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets.graph import as_plain, remember
from dfnets.pyg._coverage import covered_class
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
        dtype = dtype or torch.get_default_dtype()
        settings = num_nodes, improved, add_self_loops, flow, dtype

        def normalise(edges: Any, weights: Any) -> Any:
            if weights is None and not improved and _is_on_host(edges, num_nodes, dtype):
                pairs = _with_loops(edges.numpy(), num_nodes) if add_self_loops else edges.numpy()
                return _symmetric_norm(pairs, int(flow == "source_to_target"), num_nodes, dtype, 1)
            return pygs(edges, weights, *settings)

        return _normalised(settings, normalise, edge_index, edge_weight)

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
            is_usual = weights is None and bound is None and normalization == "sym"
            if is_usual and _is_on_host(edges, num_nodes, dtype):  # the diagonal comes to zero
                return _symmetric_norm(_with_loops(edges.numpy(), 0), 0, num_nodes, dtype, -1)
            given = edges, num_nodes, weights, normalization, bound
            return self._layer.__norm__(*given, dtype=dtype, batch=batch)

        tensor, number = (
            (lambda_max, None) if isinstance(lambda_max, Tensor) else (None, lambda_max)
        )
        name = "chebyshev", num_nodes, normalization, number, dtype
        return _normalised(name, normalise, edge_index, edge_weight, tensor, batch)


def _is_on_host(edges: Any, num_nodes: int | None, dtype: torch.dtype | None) -> bool:
    """Whether numpy can normalise these edges, which on a small graph is far quicker than torch."""
    if (
        dtype not in (torch.float32, torch.float64)
        or not num_nodes
        or route(as_plain(edges)) != "direct"
        or type(edges) is not Tensor
    ):
        return False
    if not (edges.is_cpu and edges.dtype == torch.int64 and edges.ndim == 2 and len(edges) == 2):
        return False
    return bool(edges.numpy().view(np.uint64).max(initial=0) < num_nodes)


def _with_loops(pairs: np.ndarray, count: Any) -> np.ndarray:
    """The edges between different nodes, and a loop for each of the first `count`."""
    is_proper = pairs[0] != pairs[1]
    proper = pairs if is_proper.all() else pairs.compress(is_proper, 1)
    result = np.empty((2, proper.shape[1] + count), np.int64)
    result[:, : proper.shape[1]], result[:, proper.shape[1] :] = proper, np.arange(count)
    return result


def _symmetric_norm(
    pairs: np.ndarray, counted: int, num_nodes: Any, dtype: Any, sign: int
) -> tuple[Tensor, Tensor]:
    """The edges with sign / sqrt(d_i d_j), for the degrees in row `counted` of `pairs`."""
    degrees = np.bincount(pairs[counted], minlength=num_nodes)
    scale = (degrees > 0) / np.sqrt(np.maximum(degrees, 1))
    weights = sign * scale.take(pairs[0]) * scale.take(pairs[1])
    return torch.from_numpy(pairs), torch.from_numpy(weights).to(dtype)


def _normalised(name: Any, normalise: Callable[..., Any], edge_index: Any, *others: Any) -> Any:
    tensors = [as_plain(tensor) for tensor in (edge_index, *others) if tensor is not None]
    if (
        tensors[0].layout != torch.strided
        or route(*tensors, on_gpu=True) != "direct"
        or any(map(needs_gradient, tensors))
    ):
        return normalise(edge_index, *others)

    def privately() -> Any:
        copies = [
            None if t is None else as_plain(t).detach().clone() for t in (edge_index, *others)
        ]
        return normalise(*copies)

    return remember(_normalised, name, privately, edge_index, *others)
