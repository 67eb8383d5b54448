"""What the degrees give: the normalisation, and its effect on norms."""

import math

import torch
from torch import Tensor


def check_degrees(degrees: Tensor) -> Tensor:
    if not degrees.isfinite().all() or not (1 / degrees[degrees > 0]).isfinite().all():
        raise ValueError("edge_weight is too large or too small to normalise; rescale it.")
    return degrees


def node_scales(degrees: Tensor, normalization: str) -> Tensor:
    """D^-1/2 or D^-1, and 0 where the degree is."""
    connected = degrees > 0
    return (
        torch.where(connected, degrees, 1.0).pow(-1.0 if normalization == "rw" else -0.5)
        * connected
    )


def distortion(degrees: Tensor, normalization: str, directed: bool) -> float:
    """The two normalisations differ by D^1/2; a directed one is bounded in the maximum norm."""
    if normalization == "in_out":  # its 2-norm is at most 1
        return 1.0
    present = degrees.detach()[degrees > 0]
    spread = math.sqrt(present.max().item() / present.min().item()) if len(present) else 1.0
    if not directed:
        return spread
    return math.sqrt(max(len(degrees), 1)) * (spread if normalization == "sym" else 1.0)
