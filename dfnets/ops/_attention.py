"""The softmax of attention scores over each node's incoming edges, for all heads at once."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import one_of
from dfnets.graph import Adjacency
from dfnets.ops._kernel import Gradients, Op, launch
from dfnets.ops._spmm import dropout_factors, launch_spmm, spmm, sum_by_row

SCORES = ("additive", "mixed", "dot")


def attention(
    matrix: Adjacency,
    values: Tensor,
    by_row: Tensor,
    by_column: Tensor,
    score: str,
    *,
    vector: Tensor | None = None,
    slope: float | None = 0.2,
    scale: float = 1.0,
    edge_scores: Tensor | None = None,
    factors: Tensor | None = None,
    key: Tensor | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """Returns, for each row i and head, the sum of values[j] weighted by the softmax of the scores.

    | `score` | The score of the entry (i, j) | As in |
    |---|---|---|
    | "additive" | act(by_row[i] + by_column[j]) | GAT |
    | "mixed" | <vector, act(by_row[i] + by_column[j])> | GATv2 |
    | "dot" | scale <by_row[i], by_column[j]> | Transformers |

    Args:
        matrix: The M x N pattern. Its values are not read, and repeated entries are separate edges.
        values: `[N, H, C]`, for H heads.
        by_row: `[M, H]` for "additive", and otherwise `[M, H, D]`.
        by_column: `[N, H]` or `[N, H, D]` likewise. It may be `values`.
        score: See the table.
        vector: `[H, D]`, for "mixed".
        slope: That of the leaky ReLU `act`, which is an ELU if this is None.
        scale: For "dot".
        edge_scores: `[E, H]`, in the order of the matrix's list of edges. They are added to the
            scores, and for "additive" before `act`.
        factors: `[E, H]` in that order. They multiply the softmax's result, and get no gradient.
        key: From `draw_key`. It fixes a dropout mask on the softmax's result, which is not stored.
        dropout: The share that this mask drops.

    Returns:
        `[M, H, C]`, with zeros for an empty row.

    Examples:
        >>> matrix = Adjacency.from_edges(torch.tensor([0, 0]), torch.tensor([0, 1]), (1, 2))
        >>> values, scores = torch.tensor([[[1.0]], [[3.0]]]), torch.zeros(2, 1)
        >>> attention(matrix, values, scores[:1], scores, "additive")
        tensor([[[2.]]])
    """
    one_of("score", score, SCORES)
    if (vector is None) == (score == "mixed"):
        raise ValueError("the score 'mixed' needs a vector, and the other scores take none.")
    if matrix.edges is None and (edge_scores is not None or factors is not None):
        raise ValueError("edge_scores and factors need a matrix from Adjacency.from_edges.")
    tensors = values, by_row, by_column, vector, edge_scores
    constants = None if factors is None else factors.detach(), key, matrix
    if problem := _misfit(*tensors, *constants, score):
        raise ValueError(problem)
    options = score, slope is None, float(slope or 0), float(scale), float(dropout)
    return _attention_reference(*tensors, *constants, *options)


def _misfit(*arguments: Any) -> str | None:
    """Names the first tensor that has the wrong shape."""
    values, by_row, by_column, vector, edge_scores, factors, _, matrix, score = arguments[:9]
    if values.ndim != 3:
        return f"values must be [N, H, C], but its shape is {list(values.shape)}."
    (rows, columns), heads = matrix.shape, values.shape[1]
    each = (heads,) if score == "additive" else (heads, *by_row.shape[-1:])
    for name, tensor, shape in (
        ("values", values, (columns, *values.shape[1:])),
        ("by_row", by_row, (rows, *each)),
        ("by_column", by_column, (columns, *each)),
        ("vector", vector, each),
        ("edge_scores", edge_scores, (matrix.columns.shape[0], heads)),
        ("factors", factors, (matrix.columns.shape[0], heads)),
    ):
        if tensor is not None and tensor.shape != shape:
            return f"{name} must have the shape {list(shape)}, but has {list(tensor.shape)}."
    return None


def _attention_reference(
    values: Tensor,
    by_row: Tensor,
    by_column: Tensor,
    vector: Tensor | None,
    edge_scores: Tensor | None,
    factors: Tensor | None,
    key: Tensor | None,
    matrix: Adjacency,
    score: str,
    is_elu: bool,
    slope: float,
    scale: float,
    dropout: float,
) -> Tensor:
    def act(raw: Tensor) -> Tensor:
        return nn.functional.elu(raw) if is_elu else nn.functional.leaky_relu(raw, slope)

    def by_entry(by_edge: Tensor) -> Tensor:
        assert matrix.edges is not None
        return by_edge.index_select(0, matrix.edges)

    rows, count, heads = matrix.entry_rows(), matrix.shape[0], values.shape[1]
    dtype = torch.promote_types(values.dtype, torch.float32)
    own = by_row.to(dtype).index_select(0, rows)
    other = by_column.to(dtype).index_select(0, matrix.columns)
    scores = scale * (own * other).sum(2) if score == "dot" else own + other
    if vector is not None:
        scores = (vector.to(dtype) * act(scores)).sum(2)
    if edge_scores is not None:
        scores = scores + by_entry(edge_scores).to(dtype)
    if score == "additive":
        scores = act(scores)
    highest = scores.new_full((count, heads), -torch.inf)
    highest.scatter_reduce_(0, rows[:, None].expand_as(scores), scores.detach(), "amax")
    weights = (scores - highest.index_select(0, rows)).exp()
    weights = weights / sum_by_row(weights, rows, count).index_select(0, rows)
    if factors is not None:
        weights = weights * by_entry(factors).to(dtype)
    if key is not None:
        places = matrix.columns[:, None].long() * heads + torch.arange(heads, device=rows.device)
        weights = weights * dropout_factors(
            rows[:, None], places & (2**32 - 1), key, dropout, weights
        )
    return (
        spmm(matrix.with_values(weights), values.flatten(1).to(dtype))
        .view(count, *values.shape[1:])
        .to(values.dtype)
    )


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
