"""Sums over a list of edges that is used too briefly to be worth sorting."""

import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets.ops._kernel import Gradients, Needed, Op, address_of, launch
from dfnets.ops._spmm import sum_by_row


def unsorted_sum(
    x: Tensor, edges: Tensor, weights: Tensor | None, rows: int, averages: bool
) -> Tensor | None:
    """Returns the weighted sum or mean of `x[edges[0]]` in each of the rows `edges[1]`.

    It returns None if no kernel takes these arguments, or if an edge names no node.
    """
    if weights is not None and weights.requires_grad:
        return None
    if route(x, edges, weights) != "direct" or not _sum.fits(x, edges, weights, rows, averages):
        return None
    try:  # autograd would not notice an edit of the edges before backward
        return _sum.run("direct", x, edges.clone(), weights, rows, averages)
    except IndexError:
        return None


def gather_rows(x: Tensor, index: Tensor) -> Tensor | None:
    """Returns `x[index]` with a quicker backward, or None as `unsorted_sum` does."""
    if route(x, index) != "direct" or not _gather.fits(x, index):
        return None
    try:
        return _gather.run("direct", x, index.clone())
    except IndexError:
        return None


def _launch(
    x: Tensor,
    sources: int,
    targets: int,
    count: int,
    weights: Tensor | None,
    grouped: int,
    rows: int,
) -> Tensor:
    """`sources`, `targets` and `grouped` are addresses of `count` indices, as the kernel has it."""
    source_count, width = x.shape
    result, faults = x.new_empty(rows, width), x.new_empty(1)
    operands = sources, targets, count, weights, grouped, x, source_count, rows, width, result
    spare = max(rows, source_count) if grouped else 0
    launch("unsorted_sum", rows, count * width // 2, *operands, sums=faults, spare=spare)
    if faults.item():
        raise IndexError("an edge names a node that does not exist")
    return result


def _sum_reference(
    x: Tensor, edges: Tensor, weights: Tensor | None, rows: int, averages: bool
) -> Tensor:
    sources, targets = edges
    messages = x.index_select(0, sources)
    if weights is not None:
        messages = messages * weights[:, None]
    if averages:
        counts = sum_by_row(x.new_ones(targets.shape[0], 1), targets, rows)
        messages = messages / counts.index_select(0, targets)
    return sum_by_row(messages, targets, rows)


def _sum_fits(x: Tensor, edges: Tensor, weights: Tensor | None, rows: int, _: bool) -> bool:
    if x.ndim != 2 or edges.ndim != 2 or edges.shape[0] != 2 or edges.dtype != torch.int64:
        return False
    if weights is not None and (weights.shape, weights.dtype) != (edges.shape[1:], x.dtype):
        return False
    return rows > 0


def _along(
    x: Tensor,
    edges: Tensor,
    weights: Tensor | None,
    rows: int,
    averages: bool,
    is_backward: bool = False,
) -> Tensor:
    count, sources = edges.shape[1], address_of(edges)
    targets = sources + count * edges.itemsize
    ends = (targets, sources) if is_backward else (sources, targets)
    return _launch(x, *ends, count, weights, targets if averages else 0, rows)


def _sum_backward(
    _: Needed,
    upstream: Tensor,
    x: Tensor,
    edges: Tensor,
    weights: Tensor | None,
    _rows: int,
    averages: bool,
) -> Gradients:
    return [_along(upstream, edges, weights, x.shape[0], averages, is_backward=True)]


def _gather_reference(x: Tensor, index: Tensor) -> Tensor:
    return x.index_select(0, index)


def _gather_backward(_: Needed, upstream: Tensor, x: Tensor, index: Tensor) -> Gradients:
    return [_launch(upstream, 0, address_of(index), index.shape[0], None, 0, x.shape[0])]


_sum = Op(
    "unsorted_sum",
    _sum_reference,
    lambda *arguments: (_along(*arguments),),
    _sum_backward,
    fits=_sum_fits,
    unread=lambda _: ["x"],
)
_gather = Op(
    "gather_rows",
    _gather_reference,
    lambda x, index: (x.index_select(0, index),),
    _gather_backward,
    fits=lambda x, index: x.ndim == 2 and index.ndim == 1 and index.dtype == torch.int64,
    unread=lambda _: ["x"],
)
