"""The product of an ordinary dense tensor that is mostly zeros, such as bag-of-words features.

The zeros are found anew in each product, so no edit of the tensor can be missed.
"""

import math

import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets.ops._kernel import Gradients, Needed, Op, launch
from dfnets.ops._matmul import bias_gradient, fits_product, keeping_layout, write_transposed_product

_MOST_FILLED = 0.15  # above this share of entries, a dense product is as quick
_LEAST_DEPTH, _FEWEST_VALUES = 64, 2**17
_SAMPLED_ROWS = 32
_OVERRUN = 4  # of a row's list of entries, as in csrc/cpu/layers/skipping_matmul.h


def entries_if_few(x: Tensor) -> float | None:
    """Estimates the entries that are not zero in a row of `[N, C]`, if skipping the rest pays."""
    rows, depth = x.shape
    is_large = depth >= _LEAST_DEPTH and rows * depth >= _FEWEST_VALUES
    if not is_large or (x.requires_grad and torch.is_grad_enabled()):
        return None
    if not (x.dtype == torch.float32 and route(x) == "direct" and x.is_contiguous()):
        return None
    sampled, total = min(rows, _SAMPLED_ROWS), x.new_empty(1)
    stride = rows // sampled * depth
    launch("count_entries", sampled, 0, x, stride, depth, sums=total, spare=depth + _OVERRUN)
    entries = total.item() / sampled
    return entries if entries <= _MOST_FILLED * depth else None


def skipping_matmul_if_quicker(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Returns `x @ weight + bias`, or None unless `x` is a constant matrix of mostly zeros."""
    entries = entries_if_few(x)
    if entries is None or route(x, weight, bias) != "direct":
        return None
    # Backward lists again the few rows that need more room than this.
    room = int(1.5 * entries) + 8 if weight.requires_grad and torch.is_grad_enabled() else 1
    if not (_skipping_matmul.fits(x, weight, bias, room) and is_finite(weight)):
        return None
    return _skipping_matmul.run("direct", x, keeping_layout(weight), bias, room)


def is_finite(x: Tensor) -> bool:
    """Says whether zeros that multiply it may be skipped. Otherwise they could give NaN."""
    return math.isfinite(x.detach().sum(dtype=None if x.itemsize >= 4 else torch.float32))


def _reference(x: Tensor, weight: Tensor, bias: Tensor | None, room: int) -> Tensor:
    return x @ weight if bias is None else x @ weight + bias


def _fits(x: Tensor, weight: Tensor, bias: Tensor | None, room: int) -> bool:
    if x.ndim != 2 or x.shape[1] >= 2**31 - 64 or room < 1:
        return False
    return (bias is None or bias.ndim == 1) and fits_product((), x.shape[1], weight, bias)


def _allocate(x: Tensor, weight: Tensor, _bias: Tensor | None, room: int) -> tuple[Tensor, ...]:
    rows = x.shape[0]
    counts = x.new_empty(rows, dtype=torch.int32)
    columns, values = counts.new_empty(rows, room), x.new_empty(rows, room)
    return x.new_empty(rows, weight.shape[1]), counts, columns, values


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, room: int) -> tuple[Tensor, ...]:
    result, *listed = _allocate(x, weight, bias, room)
    depth, width = weight.shape
    operands = x, depth, weight, width, bias, room, *listed, result
    launch("skipping_matmul", x.shape[0], x.numel(), *operands, spare=depth + _OVERRUN)
    return result, *listed


def _backward(
    needed: Needed,
    upstream: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    room: int,
    counts: Tensor,
    columns: Tensor,
    values: Tensor,
) -> Gradients:
    depth, width = weight.shape
    of_weight = weight.new_empty(depth, width) if needed.weight else None
    if of_weight is not None and is_finite(upstream):
        operands = x, depth, upstream, width, room, counts, columns, values
        work, spare = values.numel() * width, depth + _OVERRUN
        launch("skipping_matmul_gradient", len(x), work, *operands, sums=of_weight, spare=spare)
    elif of_weight is not None:
        write_transposed_product(x, upstream, of_weight)
    of_x = upstream @ weight.T if needed.x else None
    return of_x, of_weight, bias_gradient(upstream, bias) if needed.bias else None


_skipping_matmul = Op(
    "skipping_matmul",
    _reference,
    _forward,
    _backward,
    fits=_fits,
    allocate=_allocate,
    keeps=3,
    unread=lambda needed: ["bias"] if needed.x else ["weight", "bias"],
)
