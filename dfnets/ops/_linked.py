"""A sparse product that is differentiable in the matrix's values, with nothing of size E x F.

The values' gradient is a sampled product, whose own gradients are sparse products again.
"""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph import Csr, Links, SortedEntries
from dfnets.ops._fused import applier, can_fuse, launch
from dfnets.ops._launch import can_skip_dispatcher, launch_product
from dfnets.ops._reference import multiply

_SAMPLED_AT_ONCE = 2**20  # values, where no kernel takes the sampled product


def linked_product(links: Links, values: Tensor, dense: Tensor) -> Tensor:
    """The matrix with `values`, in the order of their list, times `[N, F]` of the same dtype."""
    if dense.shape[0] != links.by_column.offsets.shape[0] - 1:
        raise ValueError(f"the graph does not fit a signal with {dense.shape[0]} rows.")
    return _LinkedProduct.apply(values, dense, links)


def fixed_product(matrix: Csr, transposed: Csr, dense: Tensor) -> Tensor:
    """The same for values that need no gradient, and are sorted already."""
    return _apply_fixed(dense, matrix, transposed)


def _product(matrix: Csr, dense: Tensor) -> Tensor:
    if not can_skip_dispatcher(dense, matrix.values):  # as when gradients are batched
        count = matrix.offsets.shape[0] - 1
        return multiply(matrix.rows(), matrix.columns, matrix.values, dense, count)
    if (dense.ndim, dense.dtype, dense.device) != (2, matrix.values.dtype, matrix.values.device):
        raise ValueError("the signal needs the dtype and the device of the graph's weights.")
    return launch_product(matrix, dense, None, 0.0, False)


def _sample(entries: SortedEntries, by_row: Tensor, by_column: Tensor) -> Tensor:
    """For each entry (i, j), the inner product of by_row[i] and by_column[j]."""
    offsets, columns, places = entries
    count, width = columns.shape[0], by_row.shape[1]
    if can_fuse("auto", by_row, by_column):
        dots = by_row.new_empty(count)
        operands = offsets, columns, by_row.contiguous(), by_column.contiguous(), 1, width, dots
        launch("head_dots", offsets, count * width, *operands)
    else:
        size, rows = (
            max(1, _SAMPLED_AT_ONCE // max(width, 1)),
            Csr(offsets, columns, columns).rows(),
        )
        pairs = zip(rows.split(size), columns.split(size), strict=True)
        dots = torch.cat([(by_row[i] * by_column[j]).sum(1) for i, j in pairs])
    return dots if places is None else torch.empty_like(dots).index_copy(0, places, dots)


class _FixedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: Csr, transposed: Csr) -> Tensor:
        ctx.matrices = transposed, matrix
        return _product(matrix, dense)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _apply_fixed(upstream[0], *ctx.matrices), None, None


class _LinkedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, dense: Tensor, links: Links) -> Tensor:
        ctx.links = links
        ctx.save_for_backward(values, dense if ctx.needs_input_grad[0] else None)
        return _product(links.by_row.with_values(values), dense)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (values, dense), links, needed = ctx.saved_tensors, ctx.links, ctx.needs_input_grad
        gradient = upstream[0].contiguous()
        return (
            _SampledProduct.apply(gradient, dense, links) if needed[0] else None,
            linked_product(links.transposed(), values, gradient) if needed[1] else None,
            None,
        )


class _SampledProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, by_row: Tensor, by_column: Tensor, links: Links) -> Tensor:
        ctx.links = links
        ctx.save_for_backward(by_row, by_column)
        return _sample(links.by_row, by_row, by_column)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (by_row, by_column), links = ctx.saved_tensors, ctx.links
        of_row = linked_product(links, upstream[0], by_column)
        return of_row, linked_product(links.transposed(), upstream[0], by_row), None


_apply_fixed = applier(_FixedProduct)
