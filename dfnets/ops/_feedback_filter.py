"""The fused recursion: the public call, its plain reference, and its kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from dfnets._checks import one_of, whole_number
from dfnets._dispatch import Backend, current_backend, is_exporting, route, use_backend
from dfnets._native import csr_addresses
from dfnets.graph import Adjacency, GraphOperator, inverse_order, partition_of
from dfnets.ops._arguments import (
    Coefficients,
    check_nodes,
    check_signals,
    coefficient_table,
    coefficient_tables,
)
from dfnets.ops._distributed import on_columns
from dfnets.ops._kernel import DTYPE_CODES, Gradients, Op, address_of, launch_on_device
from dfnets.ops._matmul import column_sums
from dfnets.ops._sparse_features import select
from dfnets.ops._sparsify import densify
from dfnets.ops._spmm import spmm

Basis = Literal["monomial", "chebyshev"]
"""Coefficients multiply either powers of L or its Chebyshev polynomials."""
BASES = ("monomial", "chebyshev")
_NODES_FOR_EACH_WANTED = 16


def feedback_filter(
    operator: GraphOperator,
    x: Tensor,
    feedback: Coefficients,
    feedforward: Coefficients,
    *,
    steps: int,
    state: Tensor | None = None,
    basis: Basis = "monomial",
    backend: Backend = "auto",
    nodes: Tensor | None = None,
    bias: Tensor | None = None,
    overwrite_x: bool = False,
) -> Tensor:
    """Runs T steps of a feedback-looped filter (Eq. 8) in one native call.

        P = -(psi_1 L + ... + psi_p L^p)        Q = phi_0 I + phi_1 L + ... + phi_q L^q
        y_0 = state        y_t = P y_(t-1) + Q x

    Where P contracts, y_T approaches (I - P)^-1 Q x. Nothing here checks that; `Filter.apply` and
    the layers do. Backward stores nothing per step, unless the operator's values need gradients.

    Args:
        operator: L.
        x: `[N]`, `[N, F]` or `[B, N, F]`, with any strides. Half precision is filtered in float32.
        feedback: psi_1..psi_p as `[p]`, or `[p, F]` for a filter per channel. May be empty.
        feedforward: phi_0..phi_q as `[q + 1]` or `[q + 1, F]`.
        steps: T.
        state: y_0, of the shape of `x`. Default: `x`.
        basis: `"chebyshev"` puts T_j(2 L / lambda_max) in the place of L^j, or T_j(L) if the
            operator has no `lambda_max`. High degrees are then accurate in float32.
        backend: `"native"` raises if no kernel can run. `"auto"` then takes `"reference"`, which is
            plain torch. Within a layer or a network, `"auto"` keeps their choice. `"bfloat16"` lets
            the CPU kernel store float32 signals in that type between hops: it is faster on large
            graphs, and right to about 1%.
        nodes: Indices of the only rows to return. If they are few, the hops next to the result skip
            the rows that cannot reach them.
        bias: `[F]`, to add to the result. The CPU kernel does so as it stores.
        overwrite_x: Lets the CPU kernel write the result over `x`, which saves a signal of memory.
            Nothing may read `x` afterwards. It is kept if the coefficients' gradients need it.

    Returns:
        y_T, of the shape and dtype of `x` (of the wider dtype, if that of `state` differs).

    Examples:
        >>> from dfnets import laplacian
        >>> path = laplacian([[0, 1], [1, 2]])
        >>> feedback_filter(path, torch.tensor([1.0, 0.0, 0.0]), [0.9], [0.1], steps=2)
        tensor([0.4825, 0.3123, 0.1350])
    """
    if nodes is not None:
        check_nodes(nodes)
    with use_backend(backend):
        if partition_of(operator) is None:
            return _filter(
                operator, x, feedback, feedforward, steps, state, basis, nodes, bias, overwrite_x
            )
        own = _filter_on_ranks(operator, x, feedback, feedforward, steps, state, basis)
        return _finish(own, nodes, bias)


def feedback_filter_reference(
    operator: GraphOperator,
    x: Tensor,
    feedback: Coefficients,
    feedforward: Coefficients,
    *,
    steps: int,
    state: Tensor | None = None,
    basis: Basis = "monomial",
) -> Tensor:
    """Computes what `feedback_filter` does, from the same arguments, in plain torch.

    It runs on any device, and without the native modules.
    """
    return feedback_filter(
        operator,
        x,
        feedback,
        feedforward,
        steps=steps,
        state=state,
        basis=basis,
        backend="reference",
    )


def _filter(
    operator: GraphOperator,
    x: Tensor,
    feedback: Coefficients,
    feedforward: Coefficients,
    steps: int,
    state: Tensor | None,
    basis: Basis,
    nodes: Tensor | None,
    bias: Tensor | None,
    overwrite_x: bool,
) -> Tensor:
    check_signals(x, state, operator)
    x, state = densify(x), densify(state)
    if bias is not None and getattr(bias, "shape", None) != (x.shape[-1] if x.ndim > 1 else 1,):
        raise ValueError(f"bias must be a tensor with a value for each channel of {list(x.shape)}.")
    if state is not None and state.dtype != x.dtype:
        common = torch.promote_types(x.dtype, state.dtype)
        x, state = x.to(common), state.to(common)
    steps = whole_number("steps", steps, 0)
    is_monomial = one_of("basis", basis, BASES) == "monomial"
    scale = 0.0 if is_monomial else 2 * operator.unit / (operator.lambda_max or 2)
    psi, phi = coefficient_tables(feedback, feedforward, x, operator.unit if is_monomial else 1.0)
    dtype = phi.dtype
    way = route(x, state, psi, phi, nodes, bias, on_gpu=True)
    if steps == 0:
        return _finish(x if state is None else state, nodes, bias).clone()

    matrix = operator.adjacency(dtype)
    read_as = x.dtype if x.is_cuda else dtype  # the CUDA kernel converts as it loads and stores
    operands = _as_rows(x, read_as), None if state is None else _as_rows(state, read_as), psi, phi
    settings = operator.order, matrix, steps, scale
    if way == "reference" or (matrix.values.requires_grad and torch.is_grad_enabled()):
        result = _hop_by_hop(*operands, *settings)
    else:
        op, own_nodes, own_bias = _op, None, None
        if x.is_cpu and not is_exporting():  # an exported program may move to a GPU
            if nodes is not None and _can_skip_rows(operator, nodes):
                own_nodes, nodes = nodes.to(torch.int64, copy=True).contiguous(), None
            if bias is not None and bias.is_cpu and bias.dtype == x.dtype == dtype:
                own_bias, bias = bias, None
        if x.is_cpu and way == "direct":
            # Where rows are selected, the gradient of all rows is made for this op alone.
            selects = nodes is not None or own_nodes is not None
            op = _in_place[overwrite_x and _can_overwrite(x, psi, phi), selects]
        shortcuts = own_bias, own_nodes, operator.pattern_scale, current_backend() == "bfloat16"
        result = op.run(way, *operands, *settings, *shortcuts)
    if x.ndim == 1:
        result = result[:, 0]
    return _finish(result if x.dtype == result.dtype else result.to(x.dtype), nodes, bias)


def _filter_on_ranks(
    operator: GraphOperator,
    x: Tensor,
    feedback: Any,
    feedforward: Any,
    steps: int,
    state: Tensor | None,
    basis: Basis,
) -> Tensor:
    """Channels never mix, so each rank runs all hops for some of them, with no communication."""
    assert operator.partition is not None
    tables = (
        coefficient_table("feedback", feedback, x, torch.float64),
        coefficient_table("feedforward", feedforward, x, torch.float64),
    )

    def filter_columns(signal: Tensor, start: Tensor | None, columns: slice) -> Tensor:
        psi, phi = (table if table.ndim == 1 else table[:, columns] for table in tables)
        return _filter(operator, signal, psi, phi, steps, start, basis, None, None, True)

    return on_columns(filter_columns, operator.partition, x, state)


def _finish(result: Tensor, nodes: Tensor | None, bias: Tensor | None) -> Tensor:
    """Does what the kernel has not been asked to."""
    return select(result, nodes) if bias is None else select(result, nodes) + bias


def _can_skip_rows(operator: GraphOperator, nodes: Tensor) -> bool:
    is_few = nodes.ndim == 1 and 0 < _NODES_FOR_EACH_WANTED * nodes.shape[0] <= operator.num_nodes
    return is_few and operator.symmetric and nodes.is_cpu


def _can_overwrite(x: Tensor, feedback: Tensor, feedforward: Tensor) -> bool:
    is_needed = (
        feedback.requires_grad or feedforward.requires_grad or (x.requires_grad and x.is_leaf)
    )
    return x.is_contiguous() and not (is_needed and torch.is_grad_enabled())


def _as_rows(signal: Tensor, dtype: torch.dtype) -> Tensor:
    if signal.dtype != dtype:
        signal = signal.to(dtype)
    return signal[:, None] if signal.ndim == 1 else signal


def _hop_by_hop(
    x: Tensor,
    state: Tensor | None,
    feedback: Tensor,
    feedforward: Tensor,
    order: Tensor,
    matrix: Adjacency,
    steps: int,
    scale: float,
) -> Tensor:
    """The recursion as the paper writes it, with an `spmm` for each hop.

    Coefficient j multiplies T_j(scale * L), or L^j if `scale` is 0.
    """

    def terms(count: int, signal: Tensor) -> list[Tensor]:
        found = [signal]
        for degree in range(1, count):
            product = spmm(matrix, found[-1])
            if scale:
                product = scale * product if degree == 1 else 2 * scale * product - found[-2]
            found.append(product)
        return found

    signal = x.to(feedforward.dtype).index_select(-2, order)
    y = signal if state is None else state.to(feedforward.dtype).index_select(-2, order)
    forcing = feedforward[0] * signal
    for degree, term in enumerate(terms(feedforward.shape[0], signal)[1:], 1):
        forcing = torch.addcmul(forcing, feedforward[degree], term)
    loop = -feedback  # addcmul's `value` would crash torch 2.13 in a compiled jvp
    for _ in range(steps):
        fed_back, y = terms(feedback.shape[0] + 1, y)[1:], forcing
        for degree, term in enumerate(fed_back):
            y = torch.addcmul(y, loop[degree], term)
    return y.index_select(-2, inverse_order(order)).to(x.dtype)


def _reference(
    x: Tensor,
    state: Tensor | None,
    feedback: Tensor,
    feedforward: Tensor,
    order: Tensor,
    matrix: Adjacency,
    steps: int,
    scale: float,
    bias: Tensor | None,
    nodes: Tensor | None,
    pattern_scale: float,
    bfloat16: bool,
) -> Tensor:
    """The last four arguments are the CPU kernel's shortcuts; see csrc/cpu/shortcuts.h."""
    result = _hop_by_hop(x, state, feedback, feedforward, order, matrix, steps, scale)
    return _finish(result, nodes, bias)


def _fits(x: Tensor, state: Any, feedback: Tensor, feedforward: Tensor, *rest: Any) -> bool:
    order, matrix, _, _, bias, nodes, *_ = rest
    count, dtype, width = matrix.shape[0], matrix.values.dtype, x.shape[-1:]
    is_half = x.is_cuda and x.itemsize == 2 and dtype == torch.float32
    expected: list[tuple[Any, torch.dtype, list[Any]]] = [
        (state, x.dtype, [x.shape]),
        *[
            (table, dtype, [table.shape[:1], (len(table), *width)])
            for table in (feedback, feedforward)
        ],
        (order, torch.int32, [(count,)]),
        (bias, dtype, [width]),
        (nodes, torch.int64, [] if nodes is None else [(nodes.numel(),)]),
    ]
    return (
        (x.ndim in (2, 3) and x.shape[-2] == count == matrix.shape[1] and matrix.values.ndim == 1)
        and (x.dtype == dtype or (is_half and x.is_floating_point()))
        and (x.is_cpu or (bias is None and nodes is None))
        and all(t is None or t.is_contiguous() for t in (order, nodes))
        and all(
            t is None or ((t.dtype, t.device) == (kind, x.device) and t.shape in shapes)
            for t, kind, shapes in expected
        )
    )


def _allocate(x: Tensor, *rest: Any) -> tuple[Tensor]:
    rows = x.shape[-2] if rest[8] is None else rest[8].shape[0]
    return (x.new_empty(*x.shape[:-2], rows, x.shape[-1]),)


def _forward(x: Tensor, state: Tensor | None, *rest: Any, in_place: bool = False) -> tuple[Tensor]:
    """The CPU kernel copies channels before it filters them, so it may write over its input."""
    if in_place:
        torch.autograd.graph.increment_version(x)  # any other op that saved it will then raise
    result = x.detach() if in_place else x.new_empty(x.shape)
    launch_filter((x, state, None, result, None), None, *rest)
    return (select(result, rest[7]),)


def _backward(
    needed: Sequence[bool], upstream: Tensor, *arguments: Any, in_place: bool = False
) -> Gradients:
    x, state, feedback, feedforward, order, matrix, steps, scale, _, nodes, *shortcuts = arguments
    of_bias = column_sums(upstream) if needed[8] else None
    if nodes is not None:  # the kernel reads only these rows, so the others need no zeros
        rows = upstream.new_empty(x.shape).index_fill_(-2, nodes, 0)
        upstream = rows.index_add_(-2, nodes, upstream)
    of_x = of_state = None
    if needed[0]:
        of_x = upstream if in_place else upstream.new_empty(x.shape)
    if needed[1]:
        of_state = upstream.new_empty(x.shape)
    split, table = feedback.shape[0], None  # the gradients of both polynomials, for each channel
    if needed[2] or needed[3]:
        table = feedforward.new_empty(split + feedforward.shape[0], x.shape[-1])
    if any(needed[:4]):
        settings = order, matrix.transposed(), steps, scale, None, nodes, *shortcuts
        launch_filter((x, state, upstream, of_x, of_state), table, feedback, feedforward, *settings)
    of_tables: list[Tensor | None] = [None, None]
    if table is not None:
        pairs = zip((feedback, feedforward), (table[:split], table[split:]), strict=True)
        of_tables = [found if given.ndim == 2 else found.sum(1) for given, found in pairs]
    return of_x, of_state, *of_tables, None, None, None, None, of_bias


def launch_filter(signals: Sequence[Any], table: Tensor | None, *arguments: Any) -> None:
    """Runs a kernel on x, the state, the upstream gradient and two outputs, as far as they exist.

    The arguments are those of the op from `feedback` on, and `table` receives their gradients.
    """
    feedback, feedforward, order, matrix, steps, scale, bias, nodes, pattern, bfloat16 = arguments
    shape = signals[0].shape
    if 0 in shape:
        if table is not None:
            table.zero_()
        return
    feedback, feedforward = feedback.contiguous(), feedforward.contiguous()
    call = (
        csr_addresses(matrix),
        order.data_ptr(),
        DTYPE_CODES[feedforward.dtype],
        shape[0] if len(shape) == 3 else 1,
        shape[-1],
        steps,
        scale,
        (feedback.data_ptr(), feedback.shape[0], feedback.ndim == 2),
        (feedforward.data_ptr(), feedforward.shape[0], feedforward.ndim == 2),
        *[None if signal is None else _describe(signal) for signal in signals],
        0 if table is None else table.data_ptr(),
    )
    bias = None if bias is None else bias.contiguous()
    wanted = (0, 0) if nodes is None else (nodes.data_ptr(), nodes.shape[0])
    shortcuts = pattern, *wanted, 0 if bias is None else address_of(bias), bfloat16
    launch_on_device("feedback_filter", signals[0], call, shortcuts)


def _describe(signal: Tensor) -> tuple[Any, ...]:
    # Storage can be shrunk under a tensor, as sharded training does, so its end goes along.
    storage = signal.untyped_storage()
    end = storage.data_ptr() + storage.nbytes()
    return signal.data_ptr(), DTYPE_CODES[signal.dtype], signal.stride(), end


_op = Op(
    "feedback_filter",
    _reference,
    _forward,
    _backward,
    fits=_fits,
    allocate=_allocate,
    # The filter is linear, so only the coefficients' gradients depend on the signals.
    unread=lambda needed: (8,) if needed[2] or needed[3] else (0, 1, 8),
    on_gpu=True,
    strided=True,
)
# By whether forward may write over x, and backward over the upstream gradient.
_in_place = {
    (forward, backward): _op.with_kernels(
        partial(_forward, in_place=forward), partial(_backward, in_place=backward)
    )
    for forward in (False, True)
    for backward in (False, True)
}
