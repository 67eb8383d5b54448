"""The sum or mean over each node's incoming edges, which is all that the covered layers need."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets.graph import Csr, GraphOperator, Links, for_reuse, link, quick_operator
from dfnets.ops import fixed_product, library, linked_product, on_nodes
from dfnets.pyg._memory import as_plain, remembered


class Form(NamedTuple):
    """How an `edge_index` is read as a matrix."""

    targets: int
    sources: int
    averages: bool
    is_reversed: bool  # edge_index[0] holds the targets


def edge_sum(edge_index: Tensor, weights: Tensor | None, x: Tensor, form: Form) -> Tensor:
    """For a float32 or float64 `x` of `[..., N, F]`."""
    if torch.compiler.is_compiling():
        return on_nodes(lambda rows: _registered(edge_index, weights, rows, *form, False), x)
    if needs_gradient(weights):
        values = _values(as_plain(edge_index), weights, form, x.dtype)
        return on_nodes(partial(linked_product, _links(edge_index, form), values), x)
    return on_nodes(partial(fixed_product, *_matrices(edge_index, weights, form, x.dtype)), x)


def operator_of(
    edge_index: Tensor, weights: Tensor | None, form: Form, dtype: torch.dtype, user: object
) -> GraphOperator:
    """The square matrix, which is reordered once the same `user` comes back with it."""

    def quick(edges: Tensor, weights: Tensor | None) -> GraphOperator:
        return quick_operator(_links(edge_index, form), _values(edges, weights, form, dtype))

    if needs_gradient(weights):
        return quick(as_plain(edge_index), weights)
    kept = remembered(
        ("operator", form, dtype), lambda *given: _Kept(quick(*given)), edge_index, weights
    )
    if id(user) in kept.users:
        with torch.inference_mode(False):
            kept.operator = for_reuse(kept.operator)
    kept.users.add(id(user))
    return kept.operator


def needs_gradient(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


class _Kept:
    def __init__(self, operator: GraphOperator) -> None:
        self.operator, self.users = operator, set[int]()


def _links(edge_index: Tensor, form: Form) -> Links:
    def sort(edges: Tensor) -> Links:
        targets, sources = edges.unbind() if form.is_reversed else edges.unbind()[::-1]
        return link(targets, sources, (form.targets, form.sources))

    return remembered((form.targets, form.sources, form.is_reversed), sort, edge_index)


def _values(edges: Tensor, weights: Tensor | None, form: Form, dtype: torch.dtype) -> Tensor:
    values = edges.new_ones(edges.shape[1], dtype=dtype) if weights is None else weights.to(dtype)
    values = values if values.ndim == 1 else values.flatten()
    if not form.averages:
        return values
    targets = edges[0 if form.is_reversed else 1]
    counts = targets.new_zeros(form.targets).index_add_(0, targets, torch.ones_like(targets))
    return values / counts.index_select(0, targets)


def _matrices(
    edge_index: Tensor, weights: Tensor | None, form: Form, dtype: torch.dtype
) -> tuple[Csr, Csr]:
    def fill(edges: Tensor, weights: Tensor | None) -> tuple[Csr, Csr]:
        return _links(edge_index, form).with_values(_values(edges, weights, form, dtype))

    return remembered(("matrices", form, dtype), fill, edge_index, weights)


# One opaque op, so that compiling neither breaks its graph nor freezes the edges.
library.define(
    "edge_sum(Tensor edge_index, Tensor? weights, Tensor x, SymInt targets, SymInt sources, "
    "bool averages, bool is_reversed, bool transposed) -> Tensor"
)
_registered = torch.ops.dfnets.edge_sum.default


def _forward(edge_index: Tensor, weights: Tensor | None, x: Tensor, *settings: Any) -> Tensor:
    matrices = _matrices(edge_index, weights, Form(*settings[:-1]), x.dtype)
    matrix, transposed = matrices[::-1] if settings[-1] else matrices
    with torch.no_grad():
        return fixed_product(matrix, transposed, x)


def _allocate(edge_index: Tensor, weights: Tensor | None, x: Tensor, *settings: Any) -> Tensor:
    return x.new_empty(settings[1] if settings[-1] else settings[0], x.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.form, ctx.transposed = inputs[3:-1], inputs[-1]


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    of_x = _registered(*ctx.saved_tensors, upstream, *ctx.form, not ctx.transposed)
    return None, None, of_x, *[None] * 5


library.impl("edge_sum", _forward, "CompositeExplicitAutograd")
torch.library.register_fake("dfnets::edge_sum", _allocate, lib=library)
torch.library.register_autograd(
    "dfnets::edge_sum", _differentiate, setup_context=_save, lib=library
)
