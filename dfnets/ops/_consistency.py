"""The consistency loss: how far several passes' probabilities lie from their sharpened average."""

import torch
from torch import Tensor

from dfnets.ops._kernel import Gradients, Needed, Op, launch

_MOST_LANES = 16


def consistency(logits: Tensor, temperature: float, confidence: float) -> Tensor:
    """Returns the sum of the nodes' mean squared distances, and the number of nodes in that sum.

    `logits` is `[passes, N, classes]`. Nodes whose average is below `confidence` are left out.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return _op(logits, temperature, confidence)


def _reference(logits: Tensor, temperature: float, confidence: float) -> Tensor:
    # With the classes outermost, the reductions over them are vectorised along the nodes.
    probabilities = logits.transpose(1, 2).contiguous().softmax(1)
    average = probabilities.detach().mean(0)
    target = (average.log() / temperature).softmax(0)
    counted = average.amax(0) >= confidence
    distances = (probabilities - target).square().sum(1).mean(0)
    return torch.stack([(distances * counted).sum(), counted.sum().to(distances.dtype)])


def _forward(logits: Tensor, temperature: float, confidence: float) -> tuple[Tensor, Tensor]:
    passes, nodes, classes = logits.shape
    sums, gradient = logits.new_empty(2), torch.empty_like(logits)
    operands = logits, *logits.shape, temperature, confidence, gradient
    spare = (passes + 1) * classes * _MOST_LANES
    launch("consistency", nodes, 16 * logits.numel(), *operands, sums=sums, spare=spare)
    return sums, gradient


def _backward(
    _: Needed,
    upstream: Tensor,
    _logits: Tensor,
    _temperature: float,
    _confidence: float,
    gradient: Tensor,
) -> Gradients:
    """Forward has found the gradient of the sum, and the count has none."""
    return [gradient * upstream[0]]


_op = Op(
    "consistency",
    _reference,
    _forward,
    _backward,
    fits=lambda logits, *_: logits.ndim == 3,
    allocate=lambda logits, *_: (logits.new_empty(2), logits.new_empty(logits.shape)),
    keeps=1,
)
