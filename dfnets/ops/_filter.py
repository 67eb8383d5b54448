"""The public op: checks its arguments once, then picks a backend."""

from typing import Any, Literal

import torch
from torch import Tensor

from dfnets._checks import one_of, whole_number
from dfnets.graph import GraphOperator, PartitionedOperator
from dfnets.ops._backends import Backend, runs_natively
from dfnets.ops._exchange import on_columns
from dfnets.ops._launch import DTYPE_CODES, can_skip_dispatcher, pattern_scale_of
from dfnets.ops._learned import learned_recursion
from dfnets.ops._plan import Plan
from dfnets.ops._recursion import direct_recursion, registered_recursion
from dfnets.ops._reference import reference_recursion
from dfnets.ops._tables import Coefficients, coefficient_table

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
            plain torch. `"bfloat16"` is `"auto"`, but lets the CPU kernel store float32 signals in
            that type between hops: it is faster on large graphs, and right to about 1%.
        nodes: Indices of the only rows to return. If they are few, the hops next to the result skip
            the rows that cannot reach them.
        bias: `[F]`, to add to the result. The CPU kernel does so as it stores.

    Returns:
        y_T, of the shape and dtype of `x` (of the wider dtype, if that of `state` differs).

    Examples:
        >>> from dfnets import laplacian
        >>> path = laplacian([[0, 1], [1, 2]])
        >>> feedback_filter(path, torch.tensor([1.0, 0.0, 0.0]), [0.9], [0.1], steps=2)
        tensor([0.4825, 0.3123, 0.1350])
    """
    if nodes is not None:
        _check_nodes(nodes)
    if type(operator) is PartitionedOperator:
        own = _filter_partition(
            operator, x, feedback, feedforward, state, steps=steps, basis=basis, backend=backend
        )
        return _finish(own, nodes, bias)
    check_signals(x, state, operator)
    if bias is not None and getattr(bias, "shape", None) != (x.shape[-1] if x.ndim > 1 else 1,):
        raise ValueError(f"bias must be a tensor with a value for each channel of {list(x.shape)}.")
    if state is not None and state.dtype != x.dtype:
        common = torch.promote_types(x.dtype, state.dtype)
        x, state = x.to(common), state.to(common)
    steps = whole_number("steps", steps, 0)
    scale = 0.0 if one_of("basis", basis, BASES) == "monomial" else 2 / (operator.lambda_max or 2)
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    psi = coefficient_table("feedback", feedback, x, dtype)
    phi = coefficient_table("feedforward", feedforward, x, dtype)
    if phi.shape[0] == 0:
        raise ValueError("feedforward is empty, but it needs at least phi_0; pass [0.0] for none.")
    matrices = operator._matrices(dtype)
    learns_values = matrices[0].values.requires_grad and torch.is_grad_enabled()
    native = runs_natively(backend, x.device, learns_values and not can_skip_dispatcher(x, state))
    if steps == 0:
        return _finish(x if state is None else state, nodes, bias).clone()

    read_as = x.dtype if x.is_cuda else dtype  # the CUDA kernel converts as it loads and stores
    start = None if state is None else _as_rows(state, read_as)
    operands = _as_rows(x, read_as), start, psi, phi
    basics = steps, scale, operator._order, matrices[0], matrices[-1]
    if native and learns_values:
        result = learned_recursion(*operands, Plan(*basics))
    elif native and can_skip_dispatcher(*operands, nodes, bias):
        own_nodes = None
        if nodes is not None and _can_skip_rows(operator, nodes):
            own_nodes, nodes = nodes.to(torch.int64, copy=True).contiguous(), None
        own_bias = None
        if bias is not None and x.is_cpu and bias.is_cpu and bias.dtype == x.dtype == dtype:
            own_bias, bias = bias.contiguous(), None
        plan = Plan(*basics, pattern_scale_of(operator), own_nodes, backend == "bfloat16")
        result = direct_recursion(operands, plan, own_bias)
    else:
        result = (registered_recursion if native else reference_recursion)(*operands, Plan(*basics))
    if x.ndim == 1:
        result = result[:, 0]
    return _finish(result if x.dtype == read_as else result.to(x.dtype), nodes, bias)


def _finish(result: Tensor, nodes: Tensor | None, bias: Tensor | None) -> Tensor:
    """What is left to do where the kernel has not."""
    return select(result, nodes) if bias is None else select(result, nodes) + bias


def select(rows: Tensor, nodes: Tensor | None) -> Tensor:
    """The rows `nodes` of a signal, or all of them if that is None."""
    return rows if nodes is None else rows.index_select(max(rows.ndim - 2, 0), nodes)


def _check_nodes(nodes: Any) -> None:
    if (
        not isinstance(nodes, Tensor)
        or nodes.dtype not in (torch.int64, torch.int32)
        or nodes.ndim > 1
    ):
        raise TypeError(
            "nodes must be a one-dimensional tensor of int64 or int32 indices; for a mask, pass "
            "mask.nonzero()[:, 0]."
        )


def _can_skip_rows(operator: GraphOperator, nodes: Tensor) -> bool:
    is_few = nodes.ndim == 1 and 0 < _NODES_FOR_EACH_WANTED * nodes.shape[0] <= operator.num_nodes
    return is_few and operator.symmetric and nodes.is_cpu and operator._order.is_cpu


def _filter_partition(
    operator: PartitionedOperator,
    x: Tensor,
    feedback: Any,
    feedforward: Any,
    state: Tensor | None,
    **options: Any,
) -> Tensor:
    """Channels never mix, so each rank runs all hops for some of them, with no communication."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    tables = (
        coefficient_table("feedback", feedback, x, dtype),
        coefficient_table("feedforward", feedforward, x, dtype),
    )

    def filter_columns(signal: Tensor, start: Tensor | None, columns: slice) -> Tensor:
        psi, phi = (table if table.ndim == 1 else table[:, columns] for table in tables)
        return feedback_filter(operator.whole, signal, psi, phi, state=start, **options)

    return on_columns(filter_columns, operator.partition, x, state)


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


def check_operator(operator: Any) -> None:
    if not isinstance(operator, GraphOperator):
        raise TypeError(
            f"operator must be a GraphOperator, but it is a {type(operator).__name__}; build one "
            "with dfnets.laplacian(graph)."
        )


def check_signals(x: Any, state: Any, operator: GraphOperator) -> None:
    check_signal("x", x, operator)
    if state is not None:
        check_signal("state", state, operator)
        if state.shape != x.shape:
            raise ValueError(
                f"state has shape {list(state.shape)} but x has {list(x.shape)}; they must agree."
            )


def check_signal(name: str, signal: Any, operator: GraphOperator) -> None:
    check_operator(operator)
    if not isinstance(signal, Tensor) or signal.layout != torch.strided:
        raise TypeError(
            f"{name} must be a dense tensor, but it is a "
            f"{signal.layout if isinstance(signal, Tensor) else type(signal).__name__}; convert it "
            "with torch.as_tensor or Tensor.to_dense."
        )
    if signal.dtype not in DTYPE_CODES:
        raise TypeError(
            f"{name} must be float32, float64, float16 or bfloat16, but its dtype is "
            f"{signal.dtype}; pass {name}.float()."
        )
    if not 1 <= signal.ndim <= 3:
        raise ValueError(f"{name} must be [N], [N, F] or [B, N, F], but is {list(signal.shape)}.")
    rows = signal.shape[1 if signal.ndim == 3 else 0]
    if rows != operator.num_nodes:
        raise ValueError(
            f"{name} has {rows} rows but the graph has {operator.num_nodes} nodes; pass one row "
            "per node, or num_nodes if the last nodes have no edges."
        )
    if signal.device != operator.device:
        raise ValueError(
            f"{name} is on {signal.device} but the operator is on {operator.device}; use "
            f"operator.to({name}.device)."
        )


def _as_rows(signal: Tensor, dtype: torch.dtype) -> Tensor:
    if signal.dtype != dtype:
        signal = signal.to(dtype)
    return signal[:, None] if signal.ndim == 1 else signal
