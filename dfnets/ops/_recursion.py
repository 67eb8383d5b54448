"""The native recursion with its gradients, called directly or as `torch.ops.dfnets.*`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.ops._fused import applier, plain_gradients
from dfnets.ops._guards import guard_filter
from dfnets.ops._launch import can_skip_dispatcher, launch_filter
from dfnets.ops._plan import Plan
from dfnets.ops._reference import reference_recursion
from dfnets.ops._tall import sum_of_rows

_OPERANDS = "Tensor x, Tensor? state, Tensor feedback, Tensor feedforward"
MATRICES = (
    "Tensor offsets, Tensor columns, Tensor values, "
    "Tensor transposed_offsets, Tensor transposed_columns, Tensor transposed_values"
)
_PLAN = f"int steps, float chebyshev_scale, Tensor order, {MATRICES}"

# `custom_op` costs more per call and imports dynamo on first use.
library = torch.library.Library("dfnets", "DEF")
library.define(f"feedback_filter({_OPERANDS}, {_PLAN}) -> Tensor")
library.define(
    f"feedback_filter_backward(Tensor upstream, {_OPERANDS}, bool[3] wanted, {_PLAN}) "
    "-> (Tensor, Tensor, Tensor)"
)


def registered_recursion(
    x: Tensor, state: Tensor | None, feedback: Tensor, feedforward: Tensor, plan: Plan
) -> Tensor:
    return torch.ops.dfnets.feedback_filter.default(x, state, feedback, feedforward, *plan.flat())


def direct_recursion(operands: tuple[Any, ...], plan: Plan, bias: Tensor | None) -> Tensor:
    """For x, state, feedback and feedforward that `can_skip_dispatcher`."""
    if torch.is_grad_enabled() and any(
        [o is not None and o.requires_grad for o in (*operands, bias)]
    ):
        return _apply_direct(*operands, plan, bias)
    return _forward(*operands, plan, bias)  # type: ignore[call-arg]


def _forward(
    x: Tensor,
    state: Tensor | None,
    feedback: Tensor,
    feedforward: Tensor,
    plan: Plan,
    bias: Tensor | None = None,
) -> Tensor:
    result = _allocate(x)
    launch_filter(plan, feedback, feedforward, (x, state, None, result, None), None, bias)
    return result if plan.nodes is None else result.index_select(-2, plan.nodes)


def _backward(
    upstream: Tensor, operands: tuple[Any, ...], wanted: list[bool], plan: Plan
) -> tuple[Tensor, Tensor, Tensor]:
    x, state, feedback, feedforward = operands
    gradients = _allocate_gradients(upstream, x, state, feedback, feedforward, wanted)
    of_x, of_state, table = [g if w else None for g, w in zip(gradients, wanted, strict=True)]
    launch_filter(plan, feedback, feedforward, (x, state, upstream, of_x, of_state), table)
    return gradients


def _allocate(x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


def _allocate_gradients(
    upstream: Tensor,
    x: Tensor,
    state: Tensor | None,
    feedback: Tensor,
    feedforward: Tensor,
    wanted: list[bool],
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """For x, the state and, per channel, both coefficient vectors. Unwanted ones are empty."""
    table = (feedback.shape[0] + feedforward.shape[0], upstream.shape[-1])
    return (
        _allocate(upstream) if wanted[0] else upstream.new_empty(0),
        _allocate(upstream) if wanted[1] else upstream.new_empty(0),
        feedforward.new_empty(table if wanted[2] else 0),
    )


def _save(ctx: Any, operands: tuple[Any, ...], plan: Plan) -> None:
    x, state, feedback, feedforward = operands
    ctx.plan, ctx.has_state = plan, state is not None
    # The filter is linear, so only the coefficients' gradients depend on the signals.
    signals = (x, state) if feedback.requires_grad or feedforward.requires_grad else (None, None)
    ctx.save_for_backward(*signals, feedback, feedforward)


def _differentiate(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    """The gradients of x, the state, feedback and feedforward."""
    x, state, feedback, feedforward = ctx.saved_tensors
    needed = ctx.needs_input_grad[:4]
    if not any(needed):
        return [None] * 4
    is_direct = can_skip_dispatcher(upstream, x, state, feedback, feedforward)
    if ctx.plan.nodes is not None:
        upstream = _in_all_rows(upstream, ctx.plan, is_direct and not torch.is_grad_enabled())
    if x is None:  # stand-ins, whose values do not enter the result
        x = upstream.detach()
        state = x if ctx.has_state else None
    operands = (x, state, feedback, feedforward)
    if torch.is_grad_enabled():
        reference = partial(reference_recursion, plan=ctx.plan)
        return plain_gradients(reference, operands, needed, upstream)

    wanted, plan = [needed[0], needed[1], needed[2] or needed[3]], ctx.plan.reversed()
    if is_direct:
        of_x, of_state, table = _backward(upstream, operands, wanted, plan)
    else:
        registered = torch.ops.dfnets.feedback_filter_backward
        of_x, of_state, table = registered(upstream, *operands, wanted, *plan.flat())
    return [
        of_x if needed[0] else None,
        of_state if needed[1] else None,
        _shaped_like(feedback, table[: feedback.shape[0]]) if needed[2] else None,
        _shaped_like(feedforward, table[feedback.shape[0] :]) if needed[3] else None,
    ]


def _in_all_rows(upstream: Tensor, plan: Plan, is_for_kernel: bool) -> Tensor:
    """The gradient of the whole result. The kernel reads no zeros, so they are left out."""
    assert plan.nodes is not None
    shape = (*upstream.shape[:-2], plan.order.shape[0], upstream.shape[-1])
    if not is_for_kernel:
        return upstream.new_zeros(shape).index_add(-2, plan.nodes, upstream)
    return (
        upstream.new_empty(shape)
        .index_fill_(-2, plan.nodes, 0)
        .index_add_(-2, plan.nodes, upstream)
    )


def _shaped_like(coefficients: Tensor, per_channel: Tensor) -> Tensor:
    return per_channel if coefficients.ndim == 2 else per_channel.sum(1)


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _save(ctx, arguments[:4], arguments[4])
        return _forward(*arguments)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        of_bias = sum_of_rows(upstream[0]) if ctx.needs_input_grad[5] else None
        return *_differentiate(ctx, upstream[0]), None, of_bias


_apply_direct = applier(_Direct)


def _registered_forward(*arguments: Any) -> Tensor:
    x, state, feedback, feedforward, *flat = arguments
    plan = Plan.from_flat(flat)
    guard_filter(plan, (feedback, feedforward), (x, state))
    return _forward(x, state, feedback, feedforward, plan)


def _registered_backward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    upstream, x, state, feedback, feedforward, wanted, *flat = arguments
    plan = Plan.from_flat(flat)
    guard_filter(plan, (feedback, feedforward), (x, state, upstream))
    return _backward(upstream, (x, state, feedback, feedforward), wanted, plan)


def _registered_save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    plan = Plan.from_flat(inputs[4:])
    if plan.matrix.values.requires_grad:
        raise RuntimeError("the kernel gives no gradient for values; call dfnets.feedback_filter.")
    _save(ctx, inputs[:4], plan)


def _registered_gradients(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    return *_differentiate(ctx, upstream), *[None] * (len(ctx.needs_input_grad) - 4)


for _device in modules:
    library.impl("feedback_filter", _registered_forward, _device.upper())
    library.impl("feedback_filter_backward", _registered_backward, _device.upper())
torch.library.register_fake("dfnets::feedback_filter", _allocate, lib=library)
torch.library.register_fake("dfnets::feedback_filter_backward", _allocate_gradients, lib=library)
torch.library.register_autograd(
    "dfnets::feedback_filter", _registered_gradients, setup_context=_registered_save, lib=library
)
