"""Blocks of columns, dense or sparse, times a weight."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from dfnets.ops._backends import Backend
from dfnets.ops._filter import select
from dfnets.ops._fused import Gradients, can_fuse, fuse, launch
from dfnets.ops._launch import launch_product
from dfnets.ops._sparse_features import SparseFeatures
from dfnets.ops._tall import column_sums, tall_product, write_transposed_product

Block = Tensor | SparseFeatures
"""A block of feature columns is dense or sparse."""
LEAST_WORK_TO_SELECT = 2**21  # multiply-adds that take as long as building a sparse matrix


def project(
    blocks: Sequence[Block], weight: Tensor, bias: Tensor | None, backend: Backend
) -> Tensor:
    """The blocks side by side, times `weight`, plus `bias`, which is one row or all of them."""
    first, last = blocks[0], blocks[-1]
    sparse = first if isinstance(first, SparseFeatures) else None
    dense = last if isinstance(last, Tensor) else None
    if len(blocks) == (sparse is not None) + (dense is not None):
        affine = None if sparse is None else sparse._affine
        operands = weight, bias, dense, *(affine or (None, None))
        if fits_kernels(sparse, operands, backend):
            return _fused(*operands, sparse)
    if len(blocks) > 1:
        parts = zip(blocks, weight.split([block.shape[-1] for block in blocks]), strict=True)
        products = [project([block], part, None, backend) for block, part in parts]
        product = sum(products[1:], products[0])
    else:
        product = first @ weight if sparse is None else sparse.matmul(weight, backend=backend)
    return product if bias is None else product + bias


def project_rows(
    blocks: Sequence[Block],
    weight: Tensor,
    bias: Tensor | None,
    nodes: Tensor | None,
    backend: Backend,
    selected: Sequence[Tensor] = (),
) -> Tensor:
    """The rows `nodes` of `project`, or all if that is None.

    `selected` are further blocks, of which only those rows are left.
    """
    rows = [_rows_of(block, nodes, weight, backend) for block in blocks] + [*selected]
    if all([block is not None for block in rows]):
        return project(cast(list[Block], rows), weight, bias, backend)
    pairs = list(zip([*blocks, *selected], rows, strict=True))
    parts = weight.split([block.shape[-1] for block, _ in pairs]) if pairs[1:] else [weight]
    products = [
        select(project([block], part, None, backend), nodes)
        if own is None
        else project([own], part, None, backend)
        for (block, own), part in zip(pairs, parts, strict=True)
    ]
    total = sum(products[1:], products[0])
    return total if bias is None else total + bias


def _rows_of(block: Block, nodes: Tensor | None, weight: Tensor, backend: Backend) -> Block | None:
    """A block's rows `nodes`, or None if multiplying all rows by `weight` is quicker."""
    if nodes is None:
        return block
    if not isinstance(block, SparseFeatures):
        return select(block, nodes)
    values = block._single[0].values
    work = (values.shape[0] + block.shape[0]) * weight.shape[1]
    is_few = nodes.ndim == 1 and 8 * nodes.shape[0] <= block.shape[0]
    pays = is_few and work >= LEAST_WORK_TO_SELECT and can_fuse(backend, values, weight)
    return block._select(nodes) if pays else None


def fits_kernels(
    sparse: SparseFeatures | None, operands: tuple[Any, ...], backend: Backend
) -> bool:
    """Whether the kernels can multiply these. `operands` start with weight, bias and dense."""
    weight, bias, dense, *_ = operands
    if not can_fuse(backend, *operands) or torch.is_autocast_enabled("cpu"):
        return False
    depth, rows = (0, ()) if dense is None else (dense.shape[-1], dense.shape[:-1])
    if sparse is not None:
        values, scales, (count, columns) = sparse._single[0].values, sparse._row_scale, sparse.shape
        own_rows = (count,) if scales is None else scales.shape[:-1]
        if rows not in ((), own_rows) or own_rows[-1] != count:
            return False
        if values.requires_grad or not can_fuse(backend, values, scales):
            return False
        depth, rows = depth + columns, own_rows
    width = weight.shape[-1]
    fits_bias = bias is None or bias.shape in ((width,), (*rows, width))
    return weight.shape == (depth, width) and fits_bias


def _plain(
    weight: Tensor, bias: Tensor | None, dense: Tensor | None, scale: Any, shift: Any, sparse: Any
) -> Tensor:
    blocks = [] if dense is None else [dense]
    if sparse is not None:
        blocks.insert(0, sparse if scale is None else sparse._scaled_and_shifted(scale, shift))
    return project(blocks, weight, bias, "reference")


def _forward(
    weight: Tensor, bias: Tensor | None, dense: Any, scale: Any, shift: Any, sparse: Any
) -> tuple[Tensor]:
    if sparse is None:
        return (tall_product(dense, weight, bias),)
    matrix, columns = sparse._single[0], sparse.shape[1]
    own = scaled = weight[:columns]
    if scale is not None and own.numel() > 4 * matrix.values.shape[0]:  # scale the smaller one
        matrix = matrix._replace(values=scale.index_select(0, matrix.columns).mul_(matrix.values))
    elif scale is not None:
        scaled = own * scale[:, None]
    result = launch_product(matrix, scaled, sparse._key, sparse._dropout, False)
    if scale is not None:
        shifted = own.new_empty(1, own.shape[1])
        write_transposed_product(shift, own, shifted)
        result.add_(shifted)
    if sparse._row_scale is not None:
        result = _over_copies("scale_copies", result, sparse._row_scale, len(sparse._row_scale))
    if bias is not None:
        result.add_(bias)
    return (result if dense is None else tall_product(dense, weight[columns:], result, result),)


def _over_copies(kernel: str, x: Tensor, scales: Tensor, *copies: int) -> Tensor:
    rows, width = x.shape[-2:]
    result, operands = x.new_empty(*copies, rows, width), (scales.contiguous(), len(scales), rows)
    launch(kernel, rows, scales.numel() * width, x, width, *operands, result)
    return result


def _backward(needed: Sequence[bool], upstream: Tensor, weight: Tensor, *rest: Any) -> Gradients:
    """The weight's gradient is written once and in place, since it can be the largest array."""
    bias, dense, scale, shift, sparse = rest
    columns, width = 0 if sparse is None else sparse.shape[1], weight.shape[1]
    of_weight = of_bias = of_dense = of_scale = of_shift = None
    if needed[0] or needed[3] or needed[4]:
        of_weight, merged = torch.empty_like(weight), upstream
        if sparse is not None:
            if sparse._row_scale is not None:
                merged = _over_copies("sum_copies", upstream, sparse._row_scale)
            mask = sparse._key, sparse._dropout
            launch_product(sparse._single[1], merged, *mask, True, of_weight[:columns])
        if scale is not None:
            of_scale, of_shift = torch.empty_like(scale), torch.empty_like(shift)
            given = weight, width, scale, shift, column_sums(merged)
            found = of_weight, of_scale, of_shift
            launch("affine_gradients", columns, 4 * columns * width, *given, *found)
        if dense is not None:
            write_transposed_product(dense, upstream, of_weight[columns:])
    if needed[1]:
        of_bias = column_sums(upstream) if bias.ndim == 1 else upstream
    if needed[2]:
        of_dense = tall_product(upstream, weight[columns:].T.contiguous())
    return of_weight, of_bias, of_dense, of_scale, of_shift


_fused = fuse(_plain, _forward, _backward)
