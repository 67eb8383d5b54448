"""The sum or mean over each node's incoming edges, which is all that the covered layers need."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets.graph import UNKNOWN, Adjacency, GraphOperator, as_plain, make_operator, remember
from dfnets.ops import Op, spmm


class Form(NamedTuple):
    """How an `edge_index` is read as a matrix."""

    targets: int
    sources: int
    averages: bool
    is_reversed: bool  # edge_index[0] holds the targets


def edge_sum(
    edge_index: Tensor, weights: Tensor | None, x: Tensor, form: Form, user: Any
) -> Tensor:
    """For a float32 or float64 `x` of `[..., N, F]`."""
    if torch.compiler.is_compiling():
        return _op(x, edge_index, weights, *form)
    return spmm(_matrix(edge_index, weights, form, x.dtype, user), x)


def operator_of(
    edge_index: Tensor, weights: Tensor | None, form: Form, dtype: torch.dtype, user: Any
) -> GraphOperator:
    """The square matrix, which is reordered once the same `user` comes back with it."""

    def make() -> GraphOperator:
        return make_operator(_weighted(edge_index, weights, form, dtype, user), UNKNOWN)

    if needs_gradient(weights):
        return make()
    return remember(user, ("operator", form, dtype), make, edge_index, weights)


def needs_gradient(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def _matrix(
    edge_index: Tensor, weights: Tensor | None, form: Form, dtype: torch.dtype, user: Any
) -> Adjacency:
    def make() -> Adjacency:
        return _weighted(edge_index, weights, form, dtype, user)

    if needs_gradient(weights):
        return make()
    return remember(user, ("matrix", form, dtype), make, edge_index, weights)


def _weighted(
    edge_index: Tensor, weights: Tensor | None, form: Form, dtype: torch.dtype, user: Any
) -> Adjacency:
    name = form.targets, form.sources, form.is_reversed
    matrix = remember(user, name, lambda: _sorted(as_plain(edge_index), form), edge_index)
    return _with_weights(matrix, weights, form, dtype)


def _sorted(edge_index: Tensor, form: Form) -> Adjacency:
    targets, sources = edge_index.unbind() if form.is_reversed else edge_index.unbind()[::-1]
    return Adjacency.from_edges(targets, sources, (form.targets, form.sources))


def _with_weights(
    matrix: Adjacency, weights: Tensor | None, form: Form, dtype: torch.dtype
) -> Adjacency:
    if weights is not None:
        weights = weights if needs_gradient(weights) else weights.detach()
        matrix = matrix.with_weights(weights.flatten())
    matrix = matrix.with_dtype(dtype)
    if not form.averages:
        return matrix
    return matrix.with_values(matrix.values / matrix.offsets.diff()[matrix.entry_rows()])


def _reference(
    x: Tensor,
    edge_index: Tensor,
    weights: Tensor | None,
    targets: int,
    sources: int,
    averages: bool,
    is_reversed: bool,
) -> Tensor:
    form = Form(targets, sources, averages, is_reversed)
    return spmm(_with_weights(_sorted(edge_index, form), weights, form, x.dtype), x)


def _remembered(x: Tensor, edge_index: Tensor, weights: Tensor | None, *form: Any) -> Adjacency:
    return _matrix(edge_index, weights, Form(*form), x.dtype, _op)


# One opaque op, so that compiling neither breaks its graph nor freezes the edges.
_op: Op = Op(
    "edge_sum",
    _reference,
    lambda x, *graph: (spmm(_remembered(x, *graph), x),),
    lambda _, upstream, *given: [spmm(_remembered(*given).transposed(), upstream)],
    fits=lambda *_: True,
    unread=lambda _: (0,),
    on_gpu=True,
)
