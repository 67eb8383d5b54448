"""What a layer and a network must offer, and the one way in which layers are made and called."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dfnets._dispatch import current_backend, use_backend
from dfnets.graph import (
    ALONG_AND_AGAINST,
    Adjacency,
    GraphOperator,
    cached_operator,
    laplacian,
    once_for_each_operator,
    partition_of,
)
from dfnets.nn._features import side_by_side
from dfnets.ops import select


class LayerFactory(Protocol):
    """Makes the layers of a `DenseBlock`, `DFNet` or `ResidualNet`, as a layer's class does.

    A layer is called as `layer(x, operator)` and returns `[N, out_channels]`. Its `x` is a tensor,
    `SparseFeatures`, or a list of such blocks of columns, all of which `BlockLinear` takes. A
    factory that accepts `source_channels` is also given the width of a dense block's input.

    These attributes of the layer, all optional, change how it is called:

    - `takes_operator`: If false, it gets PyG's call `layer(x, edge_index)`, with one dense `x`.
      That is the default for PyG's layers and for modules that hold one. If true, even a
      `DenseBlock` that is given an `edge_index` hands it an operator.
    - `reads_source`: If true, it also gets the dense block's input, as `source=`.
    - `selects_rows`: If true, it also gets `nodes=`, the only rows to return, or None for all.
    - `out_channels`: The width of its result, if that is not the width that was asked for.
    """

    def __call__(self, in_channels: int, out_channels: int, /) -> nn.Module: ...


class NetworkFactory(Protocol):
    """Makes the network of a `NodePredictor` for the data's sizes, as a network's class does.

    The network returns a row of `out_channels` logits or values for each node. It gets PyG's call
    `network(x, edge_index)`, with a dense `x` and both directions of each edge, and on a weighted
    graph `edge_weight=` if it has that argument.

    These attributes of the network are optional:

    - `takes_operator`: If true, the call is `network(features, operator, nodes=nodes)`. Sparse
      features stay `SparseFeatures`, and it returns only the rows `nodes`, unless that is None.
    - `runs_on_ranks`: If true, it promises that nodes meet only within `feedback_filter`, so that
      each process may hold some of the rows.
    - `head`: Its last module, whose input `predict` returns as the embeddings.
    """

    def __call__(self, *, in_channels: int, out_channels: int) -> nn.Module: ...


def make_layer(
    factory: Callable[..., nn.Module],
    in_channels: int,
    out_channels: int,
    source_channels: int | None = None,
) -> tuple[nn.Module, int]:
    """Returns a layer that `call_layer` can call, and the width of its result."""
    parameters = inspect.signature(factory).parameters
    is_open = any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values())
    # PyG's layers take any keyword, and then refuse it.
    accepts = "source_channels" in parameters or (
        is_open and not _is_pyg(getattr(factory, "func", factory))
    )
    options = {"source_channels": source_channels} if accepts and source_channels else {}
    layer = factory(in_channels, out_channels, **options)
    if not isinstance(layer, nn.Module):
        raise TypeError(f"layer must make a module, but it made {layer!r}; pass a layer's class.")
    width = getattr(layer, "out_channels", out_channels)
    if getattr(layer, "takes_operator", not any(map(_is_pyg, layer.modules()))):
        return layer, width
    width *= getattr(layer, "heads", 1) if getattr(layer, "concat", False) else 1
    return _OnEdgeIndex(layer, width), width


def call_layer(
    layer: nn.Module, x: Any, *graph: Any, source: Any = None, nodes: Tensor | None = None
) -> Tensor:
    """Gives a layer what it asks for, and returns the rows `nodes` of its result."""
    options = (
        {"source": source} if source is not None and getattr(layer, "reads_source", False) else {}
    )
    if getattr(layer, "selects_rows", False):
        return layer(x, *graph, nodes=nodes, **options)
    return select(layer(x, *graph, **options), nodes)


def run_layer(recompute: bool, layer: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """With `recompute`, only the inputs are kept, and backward runs `layer` again."""
    if not (recompute and torch.is_grad_enabled()):
        return layer(*inputs)
    backend = current_backend()

    def run(*given: Any) -> Tensor:
        with use_backend(backend):
            return layer(*given)

    return checkpoint(run, *inputs, use_reentrant=False)


def operator_for(
    model: nn.Module, x: Any, graph: Any, edge_weight: Tensor | None, *, self_loops: bool = True
) -> GraphOperator:
    """Returns the Laplacian that the filters within `model` are for."""
    if isinstance(graph, GraphOperator) and edge_weight is None:
        return graph
    settings: dict[str, Any] = {} if self_loops else {"self_loops": False}
    if any([getattr(module, "follows_direction", False) for module in model.modules()]):
        settings |= ALONG_AND_AGAINST
    bound = lambda_max_of(model)
    return cached_operator(model, laplacian, x, graph, edge_weight, lambda_max=bound, **settings)


def lambda_max_of(model: nn.Module, default: float = 2.0) -> float:
    """Returns the frequency bound that the filters within a model are for, if it has any."""
    filters = [getattr(module, "filter", None) for module in model.modules()]
    bounds = (getattr(found, "lambda_max", None) for found in filters)
    return next((bound for bound in bounds if bound is not None), default)


@once_for_each_operator
def pattern_of(operator: GraphOperator) -> Adjacency:
    """Returns an operator's edges in the caller's numbering, each with the weight 1."""
    is_edge, count = operator.adjacency(operator.dtype).values != 0, operator.num_nodes
    rows, columns = (ends[is_edge] for ends in operator.entries())
    return Adjacency.from_edges(rows, columns, (count, count))


@once_for_each_operator
def edge_index_of(operator: GraphOperator) -> Tensor:
    """Returns an operator's edges as PyG lists them, without weights and without loops."""
    if partition_of(operator) is not None:
        raise ValueError("PyG's layers cannot run on several processes; use one device.")
    pattern = pattern_of(operator)
    sources, targets = pattern.columns.long(), pattern.entry_rows()
    order = (targets * operator.num_nodes + sources).argsort()
    return torch.stack([sources, targets])[:, order[(sources != targets)[order]]]


def _is_pyg(layer: Any) -> bool:
    return hasattr(layer, "propagate") and hasattr(layer, "message_and_aggregate")


class _OnEdgeIndex(nn.Module):
    """Lets a layer with PyG's call take blocks of columns, batches and operators."""

    def __init__(self, layer: nn.Module, out_channels: int) -> None:
        super().__init__()
        self.layer, self.out_channels = layer, out_channels

    def forward(self, x: Any, graph: Any, *edge_weight: Tensor) -> Tensor:
        edge_index = edge_index_of(graph) if isinstance(graph, GraphOperator) else graph
        rows = side_by_side(x, self)
        if rows.ndim == 2:
            return self.layer(rows, edge_index, *edge_weight)
        return torch.stack([self.layer(one, edge_index, *edge_weight) for one in rows])
