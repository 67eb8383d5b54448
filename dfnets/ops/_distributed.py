"""What ranks send one another. Every rank must make the same calls in the same order."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from dfnets.graph import Partition, even_counts


def on_columns(
    function: Callable[..., Tensor], partition: Partition, x: Tensor, state: Tensor | None
) -> Tensor:
    """Runs `function(x, state, columns)` on all rows of this rank's columns, which is a slice.

    The signals and the result are this rank's rows of all columns.
    """
    columns = Partition(even_counts(x.shape[-1], len(partition.counts)), partition.rank)
    signals = [None if s is None else _Turn.apply(s, partition, columns, True) for s in (x, state)]
    return _Turn.apply(function(*signals, columns.own), partition, columns, False)


class _Turn(torch.autograd.Function):
    """Rows to columns, or back. Each way is the other's gradient."""

    @staticmethod
    def forward(
        ctx: Any, signal: Tensor, rows: Partition, columns: Partition, to_columns: bool
    ) -> Tensor:
        ctx.backward_arguments = rows, columns, not to_columns
        by_node = signal.movedim(-2, 0)
        batch = by_node.shape[1:-1]
        height, width = rows.counts[rows.rank], columns.counts[rows.rank]
        row_sizes = [height * math.prod(batch) * count for count in columns.counts]
        column_sizes = [count * math.prod(batch) * width for count in rows.counts]
        if to_columns:
            sent = signal.new_empty(sum(row_sizes))
            for target, part in zip(
                sent.split(row_sizes), by_node.split(columns.counts, -1), strict=True
            ):
                target.view(part.shape).copy_(part)
            result = signal.new_empty(rows.total, *batch, width)
            distributed.all_to_all_single(result.view(-1), sent, column_sizes, row_sizes)
            return result.movedim(0, -2)
        received = signal.new_empty(sum(row_sizes))
        distributed.all_to_all_single(
            received, by_node.contiguous().view(-1), row_sizes, column_sizes
        )
        parts = zip(received.split(row_sizes), columns.counts, strict=True)
        return torch.cat([part.view(height, *batch, n).movedim(0, -2) for part, n in parts], -1)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _Turn.apply(upstream[0], *ctx.backward_arguments), None, None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> Tensor:
        return _Sum.apply(upstream[0])


def sum_over_ranks(values: Tensor) -> Tensor:
    return _Sum.apply(values)


def all_rows(rows: Tensor, counts: list[int]) -> Tensor:
    """Every rank's rows, one after another, without a gradient."""
    padded = rows.new_zeros(max(counts), *rows.shape[1:])
    padded[: len(rows)] = rows
    parts = [torch.empty_like(padded) for _ in counts]
    distributed.all_gather(parts, padded)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])


def rows_on_first_rank(signal: Tensor | None, partition: Partition) -> Tensor | None:
    """Returns all ranks' rows of a `[..., N, F]` signal on the first rank, and None on the others.

    It is None there too if any rank has no signal.
    """
    device = "cpu" if distributed.get_backend() == "gloo" else "cuda"
    if sum_over_ranks(torch.tensor(int(signal is None), device=device)) or signal is None:
        return None
    by_node, is_first = signal.movedim(-2, 0).contiguous(), partition.rank == 0
    received, others = [count * is_first for count in partition.counts], len(partition.counts) - 1
    whole = by_node.new_empty(sum(received), *by_node.shape[1:])
    distributed.all_to_all_single(whole, by_node, received, [len(by_node), *[0] * others])
    return whole.movedim(0, -2) if is_first else None


def partition_like(rows: Tensor, partition: Partition) -> Partition:
    """The partition of a tensor of which each rank has some rows."""
    count = torch.tensor([len(rows)], device=rows.device)
    return Partition(all_rows(count, [1] * len(partition.counts)).tolist(), partition.rank)
