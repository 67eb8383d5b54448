"""Sparse features times a weight, with their dropout and batch norm folded into the product."""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph import Adjacency
from dfnets.ops._kernel import Gradients, Needed, Op, is_key, launch
from dfnets.ops._matmul import (
    bias_gradient,
    column_sums,
    fits_product,
    matmul,
    tall_product,
    write_transposed_product,
)
from dfnets.ops._spmm import dropout_factors, launch_spmm, spmm


def _reference(
    weight: Tensor,
    bias: Tensor | None,
    dense: Tensor | None,
    scale: Tensor | None,
    shift: Tensor | None,
    row_scale: Tensor | None,
    matrix: Adjacency,
    key: Tensor | None,
    dropout: float,
) -> Tensor:
    """Returns [(dropout(matrix) * scale + shift) * row_scale, dense] @ weight + bias.

    `row_scale` is `[B, N, 1]`, and makes the result a batch.
    """
    columns = matrix.shape[1]
    own = (weight if dense is None else weight[:columns]).to(matrix.values.dtype)
    result = spmm(matrix, own if scale is None else scale[:, None] * own, key, dropout)
    if shift is not None:
        result = result + shift.to(own.dtype) @ own
    result = (result if row_scale is None else result * row_scale).to(weight.dtype)
    result = result if dense is None else result + matmul(dense, weight[columns:])
    return result if bias is None else result + bias


def _fits(*arguments: Any) -> bool:
    weight, bias, dense, scale, shift, row_scale, matrix, key, _ = arguments
    (count, depth), values = matrix.shape, matrix.values
    rows = (count,) if row_scale is None else (row_scale.shape[0], count)
    shapes = (
        (dense, rows, -1),
        (scale, (depth,), 1),
        (shift, (depth,), 1),
        (row_scale, (*rows, 1), 3),
    )
    for tensor, shape, end in shapes:
        if tensor is not None and (tensor.shape[:end] != shape or tensor.dtype != weight.dtype):
            return False
    if values.requires_grad or not values.is_cpu or values.dtype != weight.dtype:
        return False
    is_whole = (
        count > 0 and depth > 0 and (scale is None) == (shift is None) and is_key(key, weight)
    )
    depth += 0 if dense is None else dense.shape[-1]
    return is_whole and fits_product(rows, depth, weight, bias)


def _forward(*arguments: Any) -> tuple[Tensor]:
    weight, bias, dense, scale, shift, row_scale, matrix, key, dropout = arguments
    columns, values = matrix.shape[1], matrix.values
    own = scaled = weight[:columns]
    if scale is not None and own.numel() > 4 * values.shape[0]:  # scale the smaller one
        values = scale.index_select(0, matrix.columns).mul_(values)
    elif scale is not None:
        scaled = own * scale[:, None]
    result = launch_spmm((matrix.offsets, matrix.columns, values), scaled, key, dropout)
    if shift is not None:
        shifted = own.new_empty(1, own.shape[1])
        write_transposed_product(shift, own, shifted)
        result.add_(shifted)
    if row_scale is not None:
        result = _over_copies("scale_copies", result, row_scale, len(row_scale))
    if bias is not None:
        result.add_(bias)
    return (result if dense is None else tall_product(dense, weight[columns:], result, result),)


def _backward(needed: Needed, upstream: Tensor, *arguments: Any) -> Gradients:
    """The weight's gradient is written once and in place, since it can be the largest array."""
    weight, bias, dense, scale, shift, row_scale, matrix, key, dropout = arguments
    columns, width = matrix.shape[1], weight.shape[1]
    of_weight = of_scale = of_shift = None
    if needed.weight or needed.scale or needed.shift:
        of_weight = torch.empty_like(weight)
        merged = upstream if row_scale is None else _over_copies("sum_copies", upstream, row_scale)
        of_own = of_weight[:columns]
        launch_spmm(matrix.transposed(), merged, key, dropout, transposed=True, out=of_own)
        if scale is not None:
            of_scale, of_shift = torch.empty_like(scale), torch.empty_like(shift)
            given = weight, width, scale, shift, column_sums(merged)
            found = of_weight, of_scale, of_shift
            launch("affine_gradients", columns, 4 * columns * width, *given, *found)
        if dense is not None:
            write_transposed_product(dense, upstream, of_weight[columns:])
    of_bias = bias_gradient(upstream, bias) if needed.bias else None
    of_dense = tall_product(upstream, weight[columns:].T.contiguous()) if needed.dense else None
    return of_weight, of_bias, of_dense, of_scale, of_shift


def _over_copies(kernel: str, x: Tensor, scales: Tensor, *copies: int) -> Tensor:
    rows, width = x.shape[-2:]
    result = x.new_empty(*copies, rows, width)
    launch(kernel, rows, scales.numel() * width, x, width, scales, len(scales), rows, result)
    return result


sparse_matmul = Op(
    "sparse_matmul", _reference, _forward, _backward, fits=_fits, unread=lambda _: ["bias"]
)


def _moments_reference(
    values: Tensor, columns: Adjacency, key: Tensor | None, dropout: float
) -> Tensor:
    """Returns the mean and the biased variance of each column, from the transposed matrix."""
    owners, count = columns.entry_rows(), columns.shape[1]
    if key is not None:
        values = values * dropout_factors(columns.columns, owners, key, dropout, values)

    def mean_of(stored: Tensor, unstored: Tensor | float) -> Tensor:
        sums = spmm(columns._replace(values=stored), stored.new_ones(count, 1))[:, 0]
        return (sums + (count - columns.offsets.diff()).to(sums.dtype) * unstored) / count

    # Measured around the mean, a small variance does not cancel against a large square.
    centre = mean_of(values, 0.0).detach()
    centred = values - centre.index_select(0, owners)
    drift = mean_of(centred, -centre)
    variance = mean_of(centred.square(), centre.square()) - drift.square()
    return torch.stack([centre + drift, variance.clamp_min(0)])


def _moments_forward(
    values: Tensor, columns: Adjacency, key: Tensor | None, dropout: float
) -> tuple[Tensor]:
    found = values.new_empty(2, columns.shape[0])
    launch("column_moments", columns, len(values), values, columns.shape[1], key, dropout, *found)
    return (found,)


def _moments_fit(values: Tensor, columns: Adjacency, key: Tensor | None, _: float) -> bool:
    return values.shape == columns.columns.shape and is_key(key, values)


column_moments = Op("column_moments", _moments_reference, _moments_forward, fits=_moments_fit)
