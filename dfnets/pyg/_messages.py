"""Recognises linear messages and attention in a layer's own code, and runs them on kernels."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dfnets.graph import Adjacency
from dfnets.ops import attention, densify, is_finite, is_sparsified, sddmm, spmm, spmm_max
from dfnets.pyg._graphs import ON_A_GPU, Graph, NoSuchNodeError, needs_gradient
from dfnets.pyg._lazy import Lazy, Scope, form_of, lazy, real, rule
from dfnets.pyg._products import linear


class Gather(NamedTuple):
    """The rows of `x` at one end of each edge, times `weights`, plus `added`."""

    x: Tensor
    graph: Graph
    at_source: bool
    axis: int  # of the nodes in x, and so of the edges
    weights: Tensor | None = None  # [E] or [E, heads], or a lazy `Softmax`
    added: Tensor | None = None

    @property
    def is_plain(self) -> bool:
        return self.weights is None and self.added is None


class Score(NamedTuple):
    """An attention score under way. The fields are the arguments of `dfnets.ops.attention`."""

    stage: str  # "sum", "activated", "weighed" or "product"; once it is whole, its kind
    graph: Graph
    by_row: Tensor | None
    by_column: Tensor
    edge_scores: Tensor | None = None
    slope: float = 1.0
    vector: Tensor | None = None
    scale: float = 1.0


class Softmax(NamedTuple):
    score: Score
    factors: Tensor | None = None  # of dropout


class Flattened(NamedTuple):
    """Weighted rows of `[E, heads, C]`, as `[E, heads * C]`."""

    rows: Lazy


class Hop(NamedTuple):
    """A linear map of the rows of `x`, put off in case a product with a narrower weight follows."""

    apply: Callable[[Tensor], Tensor]
    x: Tensor


def gather(scope: Scope, form: Gather, select: Callable[[Tensor], Tensor]) -> Tensor:
    """Stands for `select(x)`, which takes a row for each edge."""
    form = form._replace(x=scope.for_later(form.x))
    shape = [*form.x.shape]
    shape[form.axis] = form.graph.count
    rows = lazy(scope, form, shape, form.x.dtype, select, form.x)
    rows.is_root = True
    return rows


def put_off(scope: Scope, apply: Callable[[Tensor], Tensor], x: Tensor, rows: int) -> Tensor:
    """Stands for `apply(x)`, which mixes the rows of `[N, F]` and treats each channel alike."""
    return lazy(scope, Hop(apply, x), (rows, x.shape[1]), x.dtype, lambda x: apply(densify(x)), x)


def aggregate(
    messages: Any,
    index: Any,
    dim: int,
    rows: int | None,
    reduce: str,
    puts_off: Callable[[Tensor, int], bool],
) -> Tensor | str:
    """Returns what scattering the messages to `index` gives, or why no kernel can do that.

    `puts_off` says whether a lazy `Hop` of these rows, with so many results, may be returned.
    """
    form = form_of(messages)
    if form is None and type(messages) is Lazy and messages.scope.kept:
        return "it keeps what it has gathered for each edge"
    if not (type(form) is Gather and form.at_source):
        return "its message is not the source's row times a weight"
    is_by_edge = dim in (form.axis, form.axis - form.x.ndim)
    if rows is None or not is_by_edge or not form.graph.is_targets(index):
        return "it does not aggregate at the edges' targets"
    return reduce_rows(messages.scope, form, rows, messages.dtype, reduce, puts_off)


def reduce_rows(
    scope: Scope,
    form: Gather,
    rows: int,
    dtype: torch.dtype,
    reduce: str,
    puts_off: Callable[[Tensor, int], bool],
) -> Tensor | str:
    """Does what `aggregate` does, for messages of this form and dtype."""
    x, graph, _, axis, weights, added = form
    shape = rows, x.shape[axis]
    precise = torch.promote_types(dtype, torch.float32)
    is_sum = reduce in ("sum", "mean")
    if added is not None and not is_sum:
        return f"it takes the {reduce} of a sum"
    is_fixed = type(weights) is not Lazy and not needs_gradient(weights)
    if not graph.gains(is_sum and is_fixed):
        return ON_A_GPU
    # The kernel forms no attention weights, so it would bypass any that the layer keeps.
    softmax = form_of(weights)
    attends = softmax and reduce == "sum" and _fits(softmax.score, shape) and not scope.kept
    if type(weights) is Lazy and not attends:
        weights = real(weights)
        weights = weights.flatten(1).squeeze(1) if weights.ndim > 1 else weights
    try:
        if attends:
            return _attend(scope, graph.pattern(shape), softmax, densify(real(x)).to(dtype))
        matrix = graph.matrix(shape, weights, reduce == "mean", precise)
    except NoSuchNodeError as error:
        return str(error)
    is_hop = is_sum and x.ndim == 2 and axis == 0 and added is None and x.dtype == dtype == precise
    if is_hop and is_fixed and matrix.values.ndim == 1 and puts_off(x, rows):
        return put_off(scope, partial(spmm, matrix), x, rows)
    x = densify(real(x))
    x = x if x.dtype == precise else x.to(precise)
    if matrix.values.requires_grad or (x.requires_grad and not is_sum):
        x = scope.for_backward(x)
    result = _reduce_along(axis, matrix, x, reduce)
    if added is not None:
        index = graph.target_nodes()
        if reduce == "mean":
            degrees = matrix.offsets.diff()[index]
            added = added / degrees.view(-1, *[1] * (x.ndim - 1 - axis))
        result = result.index_add(axis, index, added.to(precise))
    return result if dtype == precise else result.to(dtype)


def _reduce_along(axis: int, matrix: Adjacency, x: Tensor, reduce: str) -> Tensor:
    """Reduces the weighted rows of `x`, whose nodes lie along this axis."""
    is_sum = reduce in ("sum", "mean")
    if is_sum and axis == x.ndim - 2 and matrix.values.ndim == 1:
        return spmm(matrix, x)
    by_node = x.movedim(axis, 0)
    count, *tail = by_node.shape
    flat = by_node.reshape(count, math.prod(tail))
    result = spmm(matrix, flat) if is_sum else spmm_max(matrix, flat, smallest=reduce == "min")
    return result.view(result.shape[0], *tail).movedim(0, axis).contiguous()


def softmax_of(
    scores: Any, index: Any, ptr: Any, by_pyg: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """Stands for the softmax of scores over each target's edges, if a kernel can form them."""
    form = form_of(scores)
    if type(form) is not Score or scores.ndim > 2 or not form.graph.is_targets(index):
        return None
    if ptr is not None and not form.graph.is_offsets(ptr):  # PyG would group by these instead
        return None
    if form.stage in ("sum", "activated"):
        form = form._replace(stage="additive")
    if form.stage not in ("additive", "mixed", "dot"):
        return None
    return lazy(scores.scope, Softmax(form), scores.shape, scores.dtype, by_pyg, scores)


def _fits(score: Score, shape: tuple[int, int]) -> bool:
    has_rows = score.by_row is None or score.by_row.shape[0] == shape[0]
    return has_rows and score.by_column.shape[0] == shape[1]


def _attend(scope: Scope, matrix: Adjacency, softmax: Softmax, values: Tensor) -> Tensor:
    score, (rows, columns), count = softmax.score, matrix.shape, matrix.columns.shape[0]
    heads = values.shape[1] if values.ndim == 3 else 1
    tail = (heads,) if score.stage == "additive" else (heads, score.by_column.shape[-1])

    def shaped(tensor: Any, *shape: int) -> Any:
        if tensor is None:
            return None
        tensor = scope.for_backward(densify(real(tensor)))
        return tensor if tensor.shape == shape else tensor.reshape(shape)

    result = attention(
        matrix,
        shaped(values, columns, heads, values.shape[-1]),
        values.new_zeros(rows, *tail)
        if score.by_row is None
        else shaped(score.by_row, rows, *tail),
        shaped(score.by_column, columns, *tail),
        score.stage,
        vector=shaped(score.vector, *tail),
        slope=score.slope,
        scale=score.scale,
        edge_scores=shaped(score.edge_scores, count, heads),
        factors=shaped(softmax.factors, count, heads),
    )
    return result if values.ndim == 3 else result.view(rows, *values.shape[1:])


def stems_from_sparsified(x: Tensor) -> bool:
    form = form_of(x)
    return stems_from_sparsified(form.x) if type(form) is Hop else is_sparsified(x)


# The rules. Each names its arguments as torch does, and returns None if it does not apply.


def _is_number(value: Any) -> bool:
    return type(value) in (int, float, np.float64) and math.isfinite(value)


def _is_dense(value: Any) -> bool:
    is_tensor = type(value) in (Tensor, nn.Parameter)
    return is_tensor and value.layout == torch.strided and not value.is_complex()


def _by_row(rows: Lazy, function: Callable[..., Tensor], *arguments: Any) -> Tensor | None:
    """An operation that treats each row alike can be done to the nodes, which are fewer."""
    form = rows.form
    x = densify(real(form.x))
    operands = [argument for argument in arguments if isinstance(argument, Tensor)]
    if any(map(needs_gradient, operands)):
        x = rows.scope.for_backward(x)
    x = function(x, *arguments)
    if operands and not is_finite(x):  # a node without edges would spread its NaN
        return None
    shape = [*x.shape]
    shape[form.axis] = form.graph.count
    dtype = x.dtype if form.weights is None else torch.promote_types(x.dtype, rows.dtype)
    return lazy(rows.scope, form._replace(x=x), shape, dtype, function, rows, *arguments)


def _ends(left: Any, right: Any) -> tuple[Graph, Tensor, Tensor] | None:
    """Returns the graph and the rows of its targets and sources, if one of each is given."""
    first, second = form_of(left), form_of(right)
    if not (type(first) is type(second) is Gather and first.is_plain and second.is_plain):
        return None
    is_pair = first.at_source != second.at_source and first.axis == second.axis == 0
    if not is_pair or (left.shape, left.dtype) != (right.shape, right.dtype) or left.ndim > 3:
        return None
    target, source = (second, first) if first.at_source else (first, second)
    return (source.graph, target.x, source.x) if source.graph.is_same(target.graph) else None


def _scaled(rows: Lazy, other: Any, function: Callable[..., Tensor]) -> Tensor | None:
    """Multiplies or divides gathered rows by a number, by channel, by edge, or by edge and head."""
    form, scope, shape = rows.form, rows.scope, rows.shape
    if _is_number(other):
        is_defined = other != 0 or function is operator.mul
        return _by_row(rows, function, other) if is_defined and form.added is None else None
    if not (type(other) is Lazy or _is_dense(other)) or other.ndim > rows.ndim:
        return None
    sizes = (1,) * (rows.ndim - other.ndim) + tuple(other.shape)
    is_by_edge = sizes[form.axis] == other.numel() == shape[form.axis]
    is_by_head = form.axis == 0 and rows.ndim == 3 and sizes == (*shape[:2], 1)
    softmax = form_of(other)
    if type(softmax) is Softmax and form.is_plain and function is operator.mul:
        is_one = is_by_edge and form.axis == 0 and rows.ndim == 2
        is_alike = other.dtype == rows.dtype and softmax.score.graph.is_same(form.graph)
        if (is_one or is_by_head) and is_alike:
            weighted = form._replace(weights=other)
            return lazy(scope, weighted, shape, rows.dtype, function, rows, other)
    if not (is_by_edge or is_by_head):
        is_by_channel = sizes[form.axis] == 1 and all(
            size in (1, own) for size, own in zip(sizes, shape, strict=True)
        )
        if is_by_channel and form.added is None and type(other) is not Lazy:
            return _by_row(rows, function, scope.for_later(other))
        return None
    other = scope.for_later(real(other))
    weights = other.reshape(shape[form.axis]) if is_by_edge else other.reshape(shape[:2])
    return _weighted(rows, other, weights, function)


def _weighted(rows: Lazy, other: Tensor, weights: Tensor, function: Callable[..., Tensor]) -> Lazy:
    """Stands for `function(rows, other)`, where `weights` is `other` as `[E]` or `[E, heads]`."""
    form, scope, shape = rows.form, rows.scope, rows.shape
    dtype = torch.result_type(rows, other)
    precise = torch.promote_types(dtype, torch.float32)
    if function is not operator.mul:
        weights = 1 / weights.to(precise)
    if form.weights is not None:
        earlier = real(form.weights).to(precise)
        earlier = earlier.flatten(1) if earlier.ndim > 1 else earlier[:, None]
        weights = (earlier * (weights if weights.ndim > 1 else weights[:, None])).squeeze(1)
    added = None if form.added is None else function(form.added, other)
    weighted = form._replace(weights=weights, added=added)
    return lazy(scope, weighted, shape, dtype, function, rows, other)


def _weighed_dots(dots: Lazy, factor: Tensor) -> Tensor | None:
    """Multiplies the inner products of each edge's ends by a tensor, as AGNN and HGT do."""
    form, scope = dots.form, dots.scope
    if factor.dtype != dots.dtype or factor.ndim > dots.ndim or not form.graph.gains(False):
        return None
    by_row, by_column = (
        scope.for_backward(densify(real(x))) for x in (form.by_row, form.by_column)
    )
    if factor.numel() == 1:
        factor = scope.for_later(factor)
        scaled = form._replace(by_row=by_row * factor.reshape(()))
        if is_finite(scaled.by_row):  # a node without edges would spread its NaN
            return lazy(scope, scaled, dots.shape, dots.dtype, operator.mul, dots, factor)
    try:
        matrix = form.graph.pattern((by_row.shape[0], by_column.shape[0]))
    except NoSuchNodeError:
        return None
    if not dots.numel() or dots.dtype != torch.float32 or scope.kept:
        return None
    assert matrix.edges is not None
    by_entry = sddmm(matrix, by_row.flatten(1), by_column.flatten(1), math.prod(dots.shape[1:]))
    by_edge = torch.empty_like(by_entry).index_copy(0, matrix.edges, by_entry).view(dots.shape)
    return (by_edge if form.scale == 1 else by_edge * form.scale) * factor


@rule(torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__)
def _multiply(input: Any, other: Any) -> Tensor | None:
    left, right = input, other
    if (ends := _ends(left, right)) and (left.ndim == 3 or (left.ndim == 2 and left.shape[1] > 1)):
        form = Score("product", *ends)
        return lazy(left.scope, form, left.shape, left.dtype, operator.mul, left, right)
    found = _times(left, right)
    return _times(right, left) if found is None else found


def _times(own: Any, factor: Any) -> Tensor | None:
    form = form_of(own)
    if type(form) is Gather and (form.at_source or type(factor) is not Lazy):
        return _scaled(own, factor, operator.mul)
    if type(form) is Softmax and _is_mask(factor, own):
        return _masked(own, own.scope.for_later(factor))
    return _score_times(own, factor) if type(form) is Score else None


def _score_times(scores: Lazy, factor: Any) -> Tensor | None:
    form, scope = scores.form, scores.scope
    if form.stage == "dot" and _is_number(factor):
        form = form._replace(scale=form.scale * factor)
        return lazy(scope, form, scores.shape, scores.dtype, operator.mul, scores, factor)
    if not _is_dense(factor):
        return None
    if form.stage == "dot":
        return _weighed_dots(scores, factor)
    channels = scores.shape[1:]
    is_vector = bool(channels) and factor.shape in (channels, (1, *channels))
    awaits_vector = form.stage == "activated" and form.edge_scores is None
    if not (awaits_vector and is_vector and factor.dtype == scores.dtype):
        return None
    form = form._replace(stage="weighed", vector=scope.for_later(factor))
    return lazy(scope, form, scores.shape, scores.dtype, operator.mul, scores, form.vector)


@rule(torch.div, Tensor.div, Tensor.__truediv__)
def _divide(input: Any, other: Any) -> Tensor | None:
    form = form_of(input)
    if type(form) is Score and form.stage == "dot" and _is_number(other) and other:
        scaled = form._replace(scale=form.scale / other)
        return lazy(input.scope, scaled, input.shape, input.dtype, operator.truediv, input, other)
    return _scaled(input, other, operator.truediv) if type(form) is Gather else None


@rule(torch.neg, Tensor.neg, Tensor.__neg__)
def _negate(input: Any) -> Tensor | None:
    return _multiply(input, -1)


@rule(torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__)
def _add(input: Any, other: Any) -> Tensor | None:
    left, right = input, other
    if ends := _ends(left, right):
        form = Score("sum", *ends)
        return lazy(left.scope, form, left.shape, left.dtype, operator.add, left, right)
    own, other = (left, right) if type(left) is Lazy else (right, left)
    kind: Any = form_of(own)
    if kind is None or not _is_dense(other) or (other.shape, other.dtype) != (own.shape, own.dtype):
        return None
    if type(kind) is Score and kind.stage == "sum" and kind.edge_scores is None and own.ndim <= 2:
        kind = kind._replace(edge_scores=(other := own.scope.for_later(other)))
    elif type(kind) is Gather and kind.is_plain and not own.scope.may_edit:  # too large to copy
        kind = kind._replace(added=other)
    else:
        return None
    return lazy(own.scope, kind, own.shape, own.dtype, operator.add, own, other)


@rule(nn.functional.leaky_relu)
def _activate(input: Any, negative_slope: Any = 0.01, inplace: bool = False) -> Tensor | None:
    form = form_of(input)
    if type(form) is Gather and form.at_source and form.axis == 0 and input.ndim <= 2:
        is_score = form.weights is None  # a target without features adds nothing to it
        form = Score("sum", form.graph, None, form.x, form.added) if is_score else None
    if type(form) is not Score or form.stage != "sum" or inplace or not _is_number(negative_slope):
        return None
    form = form._replace(stage="activated", slope=float(negative_slope))
    recipe = nn.functional.leaky_relu, input, negative_slope
    return lazy(input.scope, form, input.shape, input.dtype, *recipe)


@rule(torch.sum, Tensor.sum)
def _sum(input: Any, dim: Any = None) -> Tensor | None:
    form = form_of(input)
    if form is None or input.ndim < 2 or type(dim) is not int or dim not in (-1, input.ndim - 1):
        return None
    if type(form) is Gather and form.is_plain and form.axis < input.ndim - 1:
        return _by_row(input, torch.sum, -1)
    if type(form) is not Score or form.stage not in ("weighed", "product"):
        return None
    form = form._replace(stage="mixed" if form.stage == "weighed" else "dot")
    return lazy(input.scope, form, input.shape[:-1], input.dtype, torch.sum, input, -1)


@rule(nn.functional.dropout)
def _drop(
    input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor | None:
    form = form_of(input)
    if type(form) is not Softmax or inplace or not (_is_number(p) and 0 <= p <= 1):
        return None
    if not training or p == 0:
        return input
    ones = torch.ones(input.shape, dtype=input.dtype, device=input.device)
    return _masked(input, nn.functional.dropout(ones, p, inplace=input.is_cpu))  # as PyG draws it


def _is_mask(value: Any, weights: Lazy) -> bool:
    is_alike = _is_dense(value) and (value.shape, value.dtype) == (weights.shape, weights.dtype)
    return is_alike and not value.requires_grad


def _masked(weights: Lazy, mask: Tensor) -> Tensor:
    form = weights.form
    factors = mask if form.factors is None else mask.reshape_as(form.factors) * form.factors
    masked = form._replace(factors=factors)
    return lazy(weights.scope, masked, weights.shape, weights.dtype, operator.mul, weights, mask)


@rule(Tensor.view, Tensor.reshape, torch.reshape)
def _reshape(input: Any, *sizes: Any) -> Tensor | None:
    form = form_of(input)
    sizes = tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], (tuple, list)) else sizes
    is_shape = bool(sizes) and all(type(size) is int for size in sizes)  # and no dtype
    if form is None or not is_shape or not input.numel():
        return None
    shape = torch.empty(input.shape, device="meta").view(sizes).shape
    if shape[0] != input.shape[0]:
        return None
    if type(form) is Softmax:
        return lazy(input.scope, form, shape, input.dtype, torch.reshape, input, shape)
    if type(form) is Gather and form.axis == 0 and form.is_plain:
        return _by_row(input, torch.reshape, (-1, *shape[1:]))
    if type(form) is Gather and form.axis == 0 and (input.ndim, len(shape)) == (3, 2):
        return lazy(input.scope, Flattened(input), shape, input.dtype, torch.reshape, input, shape)
    return None


@rule(torch.unsqueeze, Tensor.unsqueeze)
def _unsqueeze(input: Any, dim: int) -> Tensor | None:
    form = form_of(input)
    if type(form) is not Softmax or dim not in (-1, input.ndim):
        return None
    return lazy(input.scope, form, (*input.shape, 1), input.dtype, torch.unsqueeze, input, -1)


@rule(nn.functional.linear)
def _linear(input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    form = form_of(input)
    if not _is_dense(weight) or weight.ndim != 2 or torch.is_autocast_enabled(input.device.type):
        return None
    if type(form) is Gather and form.is_plain and form.axis < input.ndim - 1:
        is_settled = not input.scope.may_edit and (bias is None or _is_dense(bias))
        return _by_row(input, nn.functional.linear, weight, bias) if is_settled else None
    hops, x = list[Any](), input
    while type(form := form_of(x)) is Hop:
        hops, x = [form.apply, *hops], form.x
    # Multiplying first takes each hop on the narrow side, and its gradient too.
    if not hops or not (is_sparsified(x) or 2 * len(hops) * len(weight) <= x.shape[1]):
        return None
    result = linear(real(x), weight)
    if result is None:
        with torch._C._EnableTorchFunction():
            result = nn.functional.linear(real(x), weight)
    if not is_finite(result):  # a node without edges would spread its NaN
        return None
    for apply in hops:
        result = apply(result)
    return result if bias is None else result + bias
