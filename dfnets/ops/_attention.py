"""Attention over each node's incoming edges, for all heads, with nothing stored per edge."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, one_of
from dfnets._native import modules
from dfnets.graph import Adjacency
from dfnets.ops._kernel import Gradients, Needed, Op, address_of, is_key, launch
from dfnets.ops._spmm import HEADS_SPARE, dropout_factors, spmm, sum_by_row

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
    if problem := _misfit(matrix, score, values, by_row, by_column, vector, edge_scores, factors):
        raise ValueError(problem)
    channels = values.shape[2]
    if score != "additive" and by_row.shape[2] != channels:  # the kernels take one width
        width = max(channels, by_row.shape[2])
        values, by_row, by_column = (_pad(part, width) for part in (values, by_row, by_column))
        vector = None if vector is None else _pad(vector, width)
    ends = by_row, None if by_column is values else by_column
    by_edge = edge_scores, None if factors is None else factors.detach()
    options = score, slope is None, float(slope or 0), float(scale), fraction("dropout", dropout)
    result = _op(values, *ends, vector, *by_edge, key, matrix, *options)
    return result if result.shape[2] == channels else result[..., :channels].contiguous()


def _pad(x: Tensor, width: int) -> Tensor:
    return x if x.shape[-1] == width else nn.functional.pad(x, (0, width - x.shape[-1]))


def _misfit(
    matrix: Adjacency,
    score: str,
    values: Tensor,
    by_row: Tensor,
    by_column: Tensor,
    vector: Tensor | None,
    edge_scores: Tensor | None,
    factors: Tensor | None,
) -> str | None:
    """Says what is wrong with the arguments of `attention`, if anything is."""
    if (vector is None) == (score == "mixed"):
        return "the score 'mixed' needs a vector, and the other scores take none."
    if matrix.edges is None and (edge_scores is not None or factors is not None):
        return "edge_scores and factors need a matrix from Adjacency.from_edges."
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


def _reference(
    values: Tensor,
    by_row: Tensor,
    by_column: Tensor | None,  # None if it is `values`, which then gets both gradients in one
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
    other = (values if by_column is None else by_column).to(dtype).index_select(0, matrix.columns)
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
        weights = weights * dropout_factors(rows[:, None], places % 2**32, key, dropout, weights)
    result = spmm(matrix.with_values(weights), values.flatten(1).to(dtype))
    return result.view(count, *values.shape[1:]).to(values.dtype)


def _fits(*arguments: Any) -> bool:
    call = _op.named._make(arguments)
    values, by_row = call.values, call.by_row
    by_column = values if call.by_column is None else call.by_column
    tensors = values, by_row, by_column, call.vector, call.edge_scores, call.factors
    return (
        all(tensor is None or tensor.dtype == torch.float32 for tensor in tensors)
        and call.score in SCORES
        and _misfit(call.matrix, call.score, *tensors) is None
        and (call.score == "additive" or by_row.shape[2] == values.shape[2])
        and call.matrix.columns.is_cpu
        and is_key(call.key, values)
        and 0 <= call.dropout < 1
    )


def _launch(
    kernel: str, call: Any, *operands: Any, sums: Tensor | None = None, by_columns: bool = False
) -> None:
    """Runs a kernel on the op's named arguments, and on further operands of its own."""
    matrix, by_edge = call.matrix, [call.edge_scores, call.factors]
    if call.edge_scores is not None or call.factors is not None:
        order = _column_order(matrix) if by_columns else matrix.edges
        by_edge = [None if part is None else part.index_select(0, order) for part in by_edge]
    if by_columns:
        matrix = matrix._replace(column_values=matrix.values).transposed()  # values are not read
    by_column = call.values if call.by_column is None else call.by_column
    tensors = call.values, call.by_row, by_column, call.vector, *by_edge, call.key
    addresses = tuple([0 if tensor is None else address_of(tensor) for tensor in tensors])
    heads, channels = call.values.shape[1:]
    scoring = SCORES.index(call.score), call.is_elu, call.slope, call.scale, call.dropout
    described = modules["cpu"].Attention(addresses, heads, channels, *scoring)
    work = (matrix.columns.shape[0] + matrix.shape[0]) * (heads * channels + 32)
    launch(kernel, matrix, work, described, *operands, sums=sums, spare=HEADS_SPARE)


def _column_order(matrix: Adjacency) -> Tensor:
    """Returns, for each entry of the transpose, its position in the list of edges."""
    assert matrix.edges is not None
    assert matrix.places is not None
    return matrix.edges.index_select(0, matrix.places)


def _allocate(values: Tensor, by_row: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    rows, (heads, channels) = by_row.shape[0], values.shape[1:]
    return values.new_empty(rows, heads, channels), values.new_empty(rows, heads)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    result, shifts = _allocate(*arguments)
    _launch("attention", _op.named._make(arguments), result, shifts)
    return result, shifts


def _backward(needed: Needed, upstream: Tensor, *saved: Any) -> Gradients:
    *arguments, shifts = saved
    call = _op.named._make(arguments)
    values, by_row = call.values, call.by_row
    edge_scores = call.edge_scores if needed.edge_scores else None
    if (upstream.shape, shifts.shape) != ((len(by_row), *values.shape[1:]), by_row.shape[:2]):
        raise ValueError("the gradient does not fit this call of the kernel attention.")
    of_values, of_by_row, of_by_column, of_vector, of_scores = (
        None if part is None else part.new_empty(part.shape)
        for part in (values, by_row, call.by_column, call.vector, edge_scores)
    )
    records = shifts.new_empty(shifts.shape[0], 4, shifts.shape[1])
    _launch("attention_row_gradients", call, upstream, shifts, records, of_by_row)
    operands = upstream, records, of_values, of_by_column, of_scores
    _launch("attention_column_gradients", call, *operands, sums=of_vector, by_columns=True)
    if of_scores is not None:
        order = _column_order(call.matrix)
        of_scores = torch.empty_like(of_scores).index_copy_(0, order, of_scores)
    return of_values, of_by_row, of_by_column, of_vector, of_scores


_op: Op = Op("attention", _reference, _forward, _backward, fits=_fits, allocate=_allocate, keeps=1)
