"""The fused recursion: the public call, its plain reference, and its kernels."""

from collections.abc import Collection, Sequence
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
from dfnets.ops._kernel import DTYPE_CODES, Gradients, Needed, Op, address_of, launch_on_device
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
    run = _filter if partition_of(operator) is None else _filter_on_ranks
    arguments = operator, x, feedback, feedforward, steps, state, basis, nodes, bias, overwrite_x
    if backend == "auto":
        return run(*arguments)
    with use_backend(backend):
        return run(*arguments)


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
    if type(x) is not Tensor or state is not None:
        x, state = densify(x), densify(state)
    channels = x.shape[-1] if x.ndim > 1 else 1
    if bias is not None and getattr(bias, "shape", None) != (channels,):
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
        # Where rows are selected, the gradient of all rows is made for this op alone.
        selects = nodes is not None
        stays_on_cpu = x.is_cpu and not is_exporting()  # an exported program may move to a GPU
        op, own_nodes, own_bias = _op, None, None
        if stays_on_cpu and nodes is not None and _can_skip_rows(operator, nodes):
            own_nodes, nodes = nodes.to(torch.int64, copy=True).contiguous(), None
        if stays_on_cpu and bias is not None and bias.is_cpu and bias.dtype == x.dtype == dtype:
            own_bias, bias = bias, None
        if x.is_cpu and way == "direct":
            op = _in_place[overwrite_x and _can_overwrite(x, psi, phi), selects]
        shortcuts = own_bias, own_nodes, operator.pattern_scale, current_backend() == "bfloat16"
        result = op.run(way, *operands, *settings, *shortcuts)
    if x.ndim == 1:
        result = result[:, 0]
    if result.dtype != x.dtype:
        result = result.to(x.dtype)
    return result if nodes is None and bias is None else _finish(result, nodes, bias)


def _filter_on_ranks(
    operator: GraphOperator,
    x: Tensor,
    feedback: Coefficients,
    feedforward: Coefficients,
    steps: int,
    state: Tensor | None,
    basis: Basis,
    nodes: Tensor | None,
    bias: Tensor | None,
    _overwrite_x: bool,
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

    return _finish(on_columns(filter_columns, operator.partition, x, state), nodes, bias)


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


def _fits(*arguments: Any) -> bool:
    call = _op.named(*arguments)
    x, matrix, nodes = call.x, call.matrix, call.nodes
    count, dtype, width = matrix.shape[0], matrix.values.dtype, x.shape[-1:]

    def has(tensor: Tensor | None, kind: torch.dtype, *shapes: Sequence[int]) -> bool:
        if tensor is None:
            return True
        return (tensor.dtype, tensor.device) == (kind, x.device) and tensor.shape in shapes

    is_half = x.is_cuda and x.itemsize == 2 and x.is_floating_point() and dtype == torch.float32
    is_square = matrix.shape == (count, count) and matrix.values.ndim == 1
    tables = call.feedback, call.feedforward
    return (
        is_square
        and x.ndim in (2, 3)
        and x.shape[-2] == count
        and (x.dtype == dtype or is_half)
        and (x.is_cpu or (call.bias is None and nodes is None))
        and has(call.state, x.dtype, x.shape)
        and all(has(table, dtype, table.shape[:1], (len(table), *width)) for table in tables)
        and has(call.bias, dtype, width)
        and has(call.order, torch.int32, (count,))
        and call.order.is_contiguous()
        and (nodes is None or (has(nodes, torch.int64, (nodes.numel(),)) and nodes.is_contiguous()))
    )


def _allocate(*arguments: Any) -> tuple[Tensor]:
    call = _op.named(*arguments)
    *batch, rows, width = call.x.shape
    return (call.x.new_empty(*batch, rows if call.nodes is None else call.nodes.shape[0], width),)


def _forward(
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
    in_place: bool = False,
) -> tuple[Tensor]:
    """The CPU kernel copies channels before it filters them, so it may write over its input."""
    if in_place:
        torch.autograd.graph.increment_version(x)  # any other op that saved it will then raise
    result = x.detach() if in_place else torch.empty_like(x, memory_format=torch.contiguous_format)
    recursion = feedback, feedforward, order, matrix, steps, scale
    shortcuts = bias, nodes, pattern_scale, bfloat16
    launch_filter((x, state, None, result, None), None, *recursion, *shortcuts)
    return (result if nodes is None else select(result, nodes),)


def _backward(
    needed: Needed, upstream: Tensor, *arguments: Any, in_place: bool = False
) -> Gradients:
    call = _op.named._make(arguments)
    x, feedback, feedforward, nodes = call.x, call.feedback, call.feedforward, call.nodes
    of_x = of_state = of_feedback = of_feedforward = None
    of_bias = column_sums(upstream) if needed.bias else None
    if nodes is not None:  # the kernel reads only these rows, so the others need no zeros
        rows = upstream.new_empty(x.shape).index_fill_(-2, nodes, 0)
        upstream = rows.index_add_(-2, nodes, upstream)
    layout = torch.contiguous_format
    if needed.x:
        of_x = upstream if in_place else torch.empty_like(upstream, memory_format=layout)
    if needed.state:
        of_state = torch.empty_like(upstream, memory_format=layout)
    table = None  # the gradients of both polynomials, for each channel
    if needed.feedback or needed.feedforward:
        table = feedforward.new_empty(feedback.shape[0] + feedforward.shape[0], x.shape[-1])
    if needed.x or needed.state or table is not None:
        signals = x, call.state, upstream, of_x, of_state
        transposed = call.order, call.matrix.transposed(), call.steps, call.scale
        shortcuts = None, nodes, call.pattern_scale, call.bfloat16
        launch_filter(signals, table, feedback, feedforward, *transposed, *shortcuts)
    if table is not None:
        of_feedback, of_feedforward = table[: feedback.shape[0]], table[feedback.shape[0] :]
        of_feedback = of_feedback if feedback.ndim == 2 else of_feedback.sum(1)
        of_feedforward = of_feedforward if feedforward.ndim == 2 else of_feedforward.sum(1)
    return _op.named(of_x, of_state, of_feedback, of_feedforward, bias=of_bias)


def _unread(needed: Needed) -> Collection[str]:
    """The filter is linear, so only the coefficients' gradients depend on the signals."""
    return ["bias"] if needed.feedback or needed.feedforward else ["x", "state", "bias"]


def launch_filter(
    signals: Sequence[Any],
    table: Tensor | None,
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
) -> None:
    """Runs a kernel on x, the state, the upstream gradient and two outputs, as far as they exist.

    `table` receives the gradients of the coefficients.
    """
    x = signals[0]
    shape = x.shape
    if 0 in shape:
        if table is not None:
            table.zero_()
        return
    feedback, feedforward = feedback.contiguous(), feedforward.contiguous()
    described: list[tuple[Any, ...] | None] = [None] * len(signals)
    for at, signal in enumerate(signals):
        if signal is not None:
            # Storage can be shrunk under a tensor, as sharded training does, so its end goes along.
            storage = signal.untyped_storage()
            end = storage.data_ptr() + storage.nbytes()
            described[at] = signal.data_ptr(), DTYPE_CODES[signal.dtype], signal.stride(), end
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
        *described,
        0 if table is None else table.data_ptr(),
    )
    bias = None if bias is None else bias.contiguous()
    wanted = (0, 0) if nodes is None else (nodes.data_ptr(), nodes.shape[0])
    shortcuts = pattern_scale, *wanted, 0 if bias is None else address_of(bias), bfloat16
    launch_on_device("feedback_filter", x, call, shortcuts)


_op: Op = Op(
    "feedback_filter",
    _reference,
    _forward,
    _backward,
    fits=_fits,
    allocate=_allocate,
    unread=_unread,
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
