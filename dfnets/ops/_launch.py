"""Hands tensors to the native modules as addresses.

Callers answer for dtypes, devices and shapes. The kernels stay in bounds whatever the indices are.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from dfnets._native import modules
from dfnets.graph import Csr, GraphOperator
from dfnets.ops._backends import instruction_set, launches_cooperatively
from dfnets.ops._plan import Plan

DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}
_PLAIN_TYPES = Tensor, torch.nn.Parameter


class AllocationWatcher(TorchDispatchMode):
    """A mode that needs to see only allocations, so that kernels run as they do without it."""


def launch_filter(
    plan: Plan,
    feedback: Tensor,
    feedforward: Tensor,
    signals: tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None],
    coefficient_gradient: Tensor | None = None,
    bias: Tensor | None = None,
) -> None:
    """`signals` are x, state, upstream and the two outputs, each `[N, F]` or `[B, N, F]`.

    Only the CPU kernel takes a `bias`, which is a contiguous `[F]`.
    """
    shape = signals[0].shape
    if 0 in shape:
        if coefficient_gradient is not None:
            coefficient_gradient.zero_()
        return
    feedback, feedforward = feedback.contiguous(), feedforward.contiguous()
    arguments = (
        _csr(plan.matrix),
        plan.order.data_ptr(),
        DTYPE_CODES[feedforward.dtype],
        shape[0] if len(shape) == 3 else 1,
        shape[-1],
        plan.steps,
        plan.chebyshev_scale,
        (feedback.data_ptr(), feedback.shape[0], feedback.ndim == 2),
        (feedforward.data_ptr(), feedforward.shape[0], feedforward.ndim == 2),
        *[None if signal is None else _signal(signal) for signal in signals],
        0 if coefficient_gradient is None else coefficient_gradient.data_ptr(),
    )
    if signals[0].is_cuda:
        modules["cuda"].filter(arguments, *_context(feedforward))
    else:
        nodes = (0, 0) if plan.nodes is None else (plan.nodes.data_ptr(), plan.nodes.shape[0])
        shortcuts = plan.pattern_scale, *nodes, 0 if bias is None else address_of(bias), plan.halves
        modules["cpu"].filter(arguments, instruction_set(), torch.get_num_threads(), shortcuts)


def pattern_scale_of(operator: GraphOperator) -> float:
    """The sign of an operator that is an unweighted graph's normalised form, and otherwise 0."""
    if operator._pattern_scale is None:
        is_eligible = operator.symmetric and operator._order.is_cpu
        operator._pattern_scale = (
            modules["cpu"].pattern_scale(_csr(operator._single[0])) if is_eligible else 0.0
        )
    return operator._pattern_scale


def launch_product(
    matrix: Csr,
    dense: Tensor,
    key: Tensor | None,
    dropout: float,
    transposed: bool,
    out: Tensor | None = None,
) -> Tensor:
    csr, dense = _csr(matrix), dense.contiguous()
    result = dense.new_empty(csr[3], dense.shape[1]) if out is None else out
    arguments = (
        csr,
        DTYPE_CODES[dense.dtype],
        dense.data_ptr(),
        *dense.shape,
        result.data_ptr(),
        0 if key is None else key.data_ptr(),
        dropout,
        transposed,
    )
    if result.numel() and result.is_cuda:
        modules["cuda"].product(arguments, *_context(result))
    elif result.numel():
        modules["cpu"].product(arguments, instruction_set(), torch.get_num_threads())
    return result


def can_skip_dispatcher(*tensors: Any) -> bool:
    """Whether nothing is tracing the call, and each tensor is just the memory it points at.

    On a small graph the dispatcher costs a third as much as the kernel.
    """
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    if torch._C._len_torch_dispatch_stack() and not all(
        isinstance(mode, AllocationWatcher) for mode in _get_current_dispatch_mode_stack()
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES or not torch._C._has_storage(tensor) or tensor.is_neg()
        ):
            return False
    return True


def address_of(tensor: Tensor) -> int:
    """Where a contiguous tensor starts."""
    if tensor.untyped_storage().nbytes() < tensor.nbytes:
        raise ValueError("a tensor's storage was freed or is smaller than its shape")
    return tensor.data_ptr()


def _context(tensor: Tensor) -> tuple[Any, ...]:
    """The device, the caller's stream on it, the source of working memory, and how to launch."""
    device, allocate = tensor.get_device(), partial(tensor.new_empty, dtype=torch.uint8)
    return device, torch.cuda.current_stream(device).cuda_stream, allocate, launches_cooperatively()


def _signal(signal: Tensor) -> tuple[Any, ...]:
    # Storage can be shrunk under a tensor, as sharded training does, so its end goes along.
    storage = signal.untyped_storage()
    end = storage.data_ptr() + storage.nbytes()
    return signal.data_ptr(), DTYPE_CODES[signal.dtype], signal.stride(), end


def _csr(matrix: Csr) -> tuple[int, ...]:
    offsets, columns, values = matrix
    pointers = offsets.data_ptr(), columns.data_ptr(), values.data_ptr()
    return *pointers, offsets.numel() - 1, columns.numel()
