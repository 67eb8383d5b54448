"""Whether tensors may be read as plain memory."""

import torch


def is_recorded() -> bool:
    """Whether a tracer is making a program that must hold for other graphs too."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def under_transform() -> bool:
    # A registered op would drop forward-mode tangents silently, and torch has no public query.
    return (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def has_plain_tensors() -> bool:
    return not (torch.compiler.is_compiling() or torch.jit.is_tracing() or under_transform())
