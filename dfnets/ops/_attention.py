"""The two halves of attention over a pattern, for all heads at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dfnets.graph import Csr
from dfnets.ops._backends import Backend
from dfnets.ops._edge_product import Pattern, edge_product
from dfnets.ops._fused import Gradients, can_fuse, fuse, launch
from dfnets.ops._launch import launch_product


def edge_softmax(ends: Tensor, pattern: Pattern, slope: float | None, backend: Backend) -> Tensor:
    """The `[E, heads]` softmax, in each row i, of the scores ends[i, 0] + ends[j, 1].

    The scores first pass a leaky ReLU with this slope, or an ELU if it is None.
    """
    fused = can_fuse(backend, ends) and _fits(pattern, ends)
    return (_fused_softmax if fused else _plain_softmax)(ends, pattern, slope)


def head_product(weights: Tensor, x: Tensor, pattern: Pattern, backend: Backend) -> Tensor:
    """For each head, the matrix of its column in `[E, heads]` times its part of `[N, heads F]`."""
    if can_fuse(backend, weights, x) and _fits(pattern, x):
        return _fused_product(weights, x, pattern)
    return _plain_product(weights, x, pattern, backend)


def _fits(pattern: Pattern, rows: Tensor) -> bool:
    return pattern.rows.is_cpu and pattern.matrix[0].shape[0] == rows.shape[0] + 1


def _plain_softmax(ends: Tensor, pattern: Pattern, slope: float | None) -> Tensor:
    rows, (own, other) = pattern.rows, ends.unbind(1)
    raw = own.index_select(0, rows) + other.index_select(0, pattern.columns)
    scores = nn.functional.elu(raw) if slope is None else nn.functional.leaky_relu(raw, slope)
    highest = scores.new_full(own.shape, -torch.inf)
    highest.scatter_reduce_(0, rows[:, None].expand_as(scores), scores.detach(), "amax")
    weights = (scores - highest.index_select(0, rows)).exp()
    return weights / weights.new_zeros(own.shape).index_add(0, rows, weights).index_select(0, rows)


def _softmax_operands(ends: Tensor, pattern: Pattern, slope: float | None) -> tuple[Any, ...]:
    heads, code = ends.shape[2], -1.0 if slope is None else slope
    return pattern.matrix[0], 16 * heads * len(pattern.rows), *pattern.matrix, ends, heads, code


def _softmax(ends: Tensor, pattern: Pattern, slope: float | None) -> tuple[Tensor, Tensor]:
    weights = ends.new_empty(len(pattern.rows), ends.shape[2])
    launch("edge_softmax", *_softmax_operands(ends, pattern, slope), weights)
    return weights, weights


def _softmax_gradients(
    _: Any, upstream: Tensor, ends: Tensor, pattern: Pattern, slope: float | None, weights: Tensor
) -> Gradients:
    of_scores, of_ends = torch.empty_like(weights), torch.empty_like(ends)
    operands = _softmax_operands(ends, pattern, slope)
    launch("edge_softmax_gradients", *operands, weights, upstream, of_scores, of_ends)
    by_column = Csr(pattern.transposed[0], pattern.by_column.int(), weights.new_ones(len(weights)))
    of_ends[:, 1] = launch_product(by_column, of_scores, None, 0.0, False)
    return [of_ends]


def _plain_product(
    weights: Tensor, x: Tensor, pattern: Pattern, backend: Backend = "reference"
) -> Tensor:
    pairs = zip(weights.unbind(1), x.chunk(weights.shape[1], 1), strict=True)
    return torch.cat([edge_product(pattern, *pair, backend) for pair in pairs], 1)


def _sum_heads(
    matrix: tuple[Tensor, Tensor], places: Tensor | None, weights: Tensor, x: Tensor
) -> Tensor:
    result, (entries, heads) = torch.empty_like(x), weights.shape
    operands = *matrix, places, weights, x, heads, x.shape[1] // heads, result
    launch("head_product", matrix[0], entries * x.shape[1], *operands)
    return result


def _product(weights: Tensor, x: Tensor, pattern: Pattern) -> tuple[Tensor]:
    return (_sum_heads(pattern.matrix, None, weights, x),)


def _product_gradients(
    needed: Sequence[bool], upstream: Tensor, weights: Tensor, x: Tensor, pattern: Pattern
) -> Gradients:
    of_weights, (entries, heads) = torch.empty_like(weights), weights.shape
    operands = *pattern.matrix, upstream, x, heads, x.shape[1] // heads, of_weights
    launch("head_dots", pattern.matrix[0], entries * x.shape[1], *operands)
    of_x = (
        _sum_heads(pattern.transposed, pattern.by_column, weights, upstream) if needed[1] else None
    )
    return of_weights, of_x


_fused_softmax = fuse(_plain_softmax, _softmax, _softmax_gradients)
_fused_product = fuse(_plain_product, _product, _product_gradients)
