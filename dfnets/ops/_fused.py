"""Pairs a plain torch function with kernels of csrc/cpu/layers that compute the same."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.graph import under_transform
from dfnets.ops._backends import Backend, instruction_set, wants_plain
from dfnets.ops._launch import address_of, can_skip_dispatcher

Gradients = Sequence[Tensor | None]


def can_fuse(backend: Backend, *tensors: Tensor | None) -> bool:
    """Whether the kernels can take these tensors. They know only float32 on the CPU."""
    if wants_plain(backend) or "cpu" not in modules or not can_skip_dispatcher(*tensors):
        return False
    for tensor in tensors:
        if tensor is not None and not (
            tensor.dtype is torch.float32 and tensor.is_cpu and tensor.numel()
        ):
            return False
    return not under_transform()


def fuse(
    plain: Callable[..., Tensor],
    forward: Callable[..., tuple[Tensor, ...]],
    backward: Callable[..., Gradients],
) -> Callable[..., Tensor]:
    """Returns a differentiable function with the arguments and the result of `plain`.

    Args:
        plain: Stands in where gradients are traced, batched or differentiated again.
        forward: Takes contiguous arguments. Returns the result, then what else backward needs.
        backward: Takes which gradients are needed, the upstream gradient, the arguments, and what
            forward kept. Returns the gradients of the leading arguments.
    """

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Tensor:
            result, *kept = forward(*arguments)
            saved = [*arguments, *kept]
            ctx.places = [place for place, value in enumerate(saved) if isinstance(value, Tensor)]
            ctx.save_for_backward(*[saved[place] for place in ctx.places])
            for place in ctx.places:
                saved[place] = None
            ctx.others = saved
            return result

        @staticmethod
        def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
            saved, needed = ctx.others.copy(), ctx.needs_input_grad
            for place, tensor in zip(ctx.places, ctx.saved_tensors, strict=True):
                saved[place] = tensor.contiguous()  # a hook may hand back another layout
            if torch.is_grad_enabled() or not can_skip_dispatcher(*upstream):
                return tuple(plain_gradients(plain, saved[: len(needed)], needed, upstream[0]))
            found = backward(needed, upstream[0].contiguous(), *saved)
            return (*found, *[None] * (len(needed) - len(found)))

    apply = applier(Fused)

    def call(*given: Any) -> Tensor:
        arguments = [value.contiguous() if isinstance(value, Tensor) else value for value in given]
        return apply(*arguments) if torch.is_grad_enabled() else forward(*arguments)[0]

    return call


def applier(function: type[torch.autograd.Function]) -> Callable[..., Tensor]:
    """A function's `apply`, without the search for transforms that its callers have ruled out."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def plain_gradients(
    plain: Callable[..., Tensor], arguments: Sequence[Any], needed: Sequence[bool], upstream: Tensor
) -> list[Tensor | None]:
    """Autograd's gradients of `plain`, which can be differentiated again if gradients are on."""
    creates_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Fresh views keep apart arguments that are the same tensor, or derive from one another.
        views = [
            value.view_as(value).requires_grad_() if need else value
            for value, need in zip(arguments, needed, strict=True)
        ]
        result = plain(*views)
    chosen = [view for view, need in zip(views, needed, strict=True) if need]
    found = iter(torch.autograd.grad(result, chosen, upstream, create_graph=creates_graph))
    return [next(found) if need else None for need in needed]


def launch(
    kernel: str,
    rows: int | Tensor,
    work: int,
    *arguments: Any,
    sums: Tensor | None = None,
    spare: int = 0,
) -> None:
    """Runs a kernel of csrc/cpu/layers/table.h. The caller answers for all sizes and indices.

    Args:
        rows: How many there are to share among threads, or a sparse matrix's offsets.
        work: About the number of multiply-adds, which decides the number of threads.
        arguments: The kernel's, with contiguous tensors or None for its pointers.
        sums: Receives the total of the threads' sums.
        spare: The values of working memory that each thread needs.
    """
    shared = (rows, 0) if isinstance(rows, int) else (rows.shape[0] - 1, rows.data_ptr())
    summed = (0, 0) if sums is None else (sums.data_ptr(), sums.numel())
    getattr(modules["cpu"], kernel)(
        instruction_set(),
        torch.get_num_threads(),
        (*shared, work, *summed, spare),
        *[address_of(a) if isinstance(a, Tensor) else a or 0 for a in arguments],
    )
