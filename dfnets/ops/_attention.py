"""The softmax of attention scores over each node's incoming edges, for all heads at once."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets.graph import Adjacency
from dfnets.ops._kernel import Gradients, Op, launch
from dfnets.ops._spmm import launch_spmm


def edge_softmax(ends: Tensor, matrix: Adjacency, slope: float | None) -> Tensor:
    """Returns the `[E, heads]` softmax, in each row i, of the scores ends[i, 0] + ends[j, 1].

    The scores first pass a leaky ReLU with this slope, or an ELU if it is None.
    """
    return _op(ends, matrix, -1.0 if slope is None else slope)


def _reference(ends: Tensor, matrix: Adjacency, slope: float) -> Tensor:
    rows, (own, other) = matrix.entry_rows(), ends.unbind(1)
    raw = own.index_select(0, rows) + other.index_select(0, matrix.columns)
    scores = nn.functional.elu(raw) if slope < 0 else nn.functional.leaky_relu(raw, slope)
    highest = scores.new_full(own.shape, -torch.inf)
    highest.scatter_reduce_(0, rows[:, None].expand_as(scores), scores.detach(), "amax")
    weights = (scores - highest.index_select(0, rows)).exp()
    return weights / weights.new_zeros(own.shape).index_add(0, rows, weights).index_select(0, rows)


def _fits(ends: Tensor, matrix: Adjacency, _: float) -> bool:
    return ends.ndim == 3 and ends.shape[1] == 2 and matrix.shape == (ends.shape[0],) * 2


def _forward(ends: Tensor, matrix: Adjacency, slope: float) -> tuple[Tensor]:
    weights = ends.new_empty(len(matrix.columns), ends.shape[2])
    launch("edge_softmax", matrix, 16 * weights.numel(), ends, ends.shape[2], slope, weights)
    return (weights,)


def _backward(_: Any, upstream: Tensor, ends: Tensor, matrix: Adjacency, slope: float) -> Gradients:
    [weights], of_ends = _forward(ends, matrix, slope), torch.empty_like(ends)
    of_scores = torch.empty_like(weights)
    operands = ends, ends.shape[2], slope, weights, upstream, of_scores, of_ends
    launch("edge_softmax_gradients", matrix, 16 * weights.numel(), *operands)
    assert matrix.places is not None
    by_column = matrix.column_offsets, matrix.places.int(), weights.new_ones(len(weights))
    of_ends[:, 1] = launch_spmm(by_column, of_scores)
    return [of_ends]


_op = Op("edge_softmax", _reference, _forward, _backward, fits=_fits)
