"""Trades time for memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def run_layer(recompute: bool, layer: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """With `recompute`, only the inputs are kept, and backward runs `layer` again."""
    if recompute and torch.is_grad_enabled():
        return checkpoint(layer, *inputs, use_reentrant=False)
    return layer(*inputs)
