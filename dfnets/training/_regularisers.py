"""The paper's constraints on weights."""

from collections.abc import Iterator

import torch
from torch import nn

from dfnets.nn import BlockLinear, FeedbackConv
from dfnets.ops import column_lengths


def constrained(model: nn.Module) -> Iterator[nn.Module]:
    """The layers that have kernels in the paper's sense."""
    return (module for module in model.modules() if isinstance(module, (FeedbackConv, BlockLinear)))


@torch.no_grad()
def apply_unit_norm(model: nn.Module) -> None:
    """Scales each kernel column and each bias vector to length 1. Call it after each update."""
    for module in constrained(model):
        for parameter in module.parameters(recurse=False):
            parameter.div_(column_lengths(parameter).clamp_min_(1e-7))


def kernels(model: nn.Module) -> Iterator[nn.Parameter]:
    """The weight matrices on which the paper's term mu acts: all but those of a linear head."""
    head = getattr(model, "head", None)
    for module in constrained(model):
        if module is not head or not isinstance(module, BlockLinear):
            yield from (p for p in module.parameters(recurse=False) if p.ndim == 2)
