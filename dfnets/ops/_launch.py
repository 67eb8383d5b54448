"""Hands tensors to the native modules as addresses.

Callers answer for dtypes, devices and shapes. The kernels stay in bounds whatever the indices are.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.graph import Csr
from dfnets.ops._backends import instruction_set, launches_cooperatively
from dfnets.ops._plan import Plan

DTYPE_CODES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}


def launch_filter(
    plan: Plan,
    feedback: Tensor,
    feedforward: Tensor,
    signals: tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None],
    coefficient_gradient: Tensor | None = None,
) -> None:
    """`signals` are x, state, upstream and the two outputs, each `[N, F]` or `[B, N, F]`."""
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
        allocate = partial(feedforward.new_empty, dtype=torch.uint8)
        modules["cuda"].filter(arguments, *_queue(signals[0]), allocate, launches_cooperatively())
    else:
        modules["cpu"].filter(arguments, instruction_set(), torch.get_num_threads())


def launch_product(
    matrix: Csr, dense: Tensor, key: Tensor | None, dropout: float, transposed: bool
) -> Tensor:
    csr, dense = _csr(matrix), dense.contiguous()
    result = dense.new_empty(csr[3], dense.shape[1])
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
        modules["cuda"].product(arguments, *_queue(result))
    elif result.numel():
        modules["cpu"].product(arguments, instruction_set(), torch.get_num_threads())
    return result


def can_skip_dispatcher(*tensors: Any) -> bool:
    """Whether nothing is tracing the call, and each tensor is just the memory it points at.

    On a small graph the dispatcher costs a third as much as the kernel.
    """
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
    ):
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in (Tensor, torch.nn.Parameter)
            or not torch._C._has_storage(tensor)
            or tensor.is_neg()
        ):
            return False
    return True


def _queue(tensor: Tensor) -> tuple[int, int]:
    """The device, and the caller's stream on it."""
    device = tensor.get_device()
    return device, torch.cuda.current_stream(device).cuda_stream


def _signal(signal: Tensor) -> tuple[Any, ...]:
    # Storage can be shrunk under a tensor, as sharded training does, so its end goes along.
    storage = signal.untyped_storage()
    end = storage.data_ptr() + storage.nbytes()
    return signal.data_ptr(), DTYPE_CODES[signal.dtype], signal.stride(), end


def _csr(matrix: Csr) -> tuple[int, ...]:
    offsets, columns, values = matrix
    pointers = offsets.data_ptr(), columns.data_ptr(), values.data_ptr()
    return *pointers, offsets.numel() - 1, columns.numel()
