"""Consistency training (Feng et al. 2020). It reads no labels."""

import torch
from torch import Tensor

from dfnets.graph import Partition
from dfnets.nn import Block
from dfnets.ops import SparseFeatures, sum_over_ranks


def drop_nodes(
    features: Block, probability: float, copies: int, partition: Partition | None = None
) -> Block:
    """A batch of copies, each with its own rows set to zero and the rest scaled up."""
    draws = torch.rand(
        copies, partition.total if partition else features.shape[0], 1, device=features.device
    )
    draws = draws[:, partition.own] if partition else draws
    scale = (draws >= probability) / (1 - probability)
    if isinstance(features, SparseFeatures):
        return features._with_rows_scaled(scale)  # one product then serves all copies
    return features * scale


def consistency_loss(
    logits: Tensor, temperature: float, confidence: float, partition: Partition | None = None
) -> Tensor:
    """The mean squared distance of each pass's probabilities from their sharpened average.

    `logits` is `[passes, N, classes]`. Nodes whose average is below `confidence` are left out.
    With `partition` it is this rank's part of a sum over the ranks.
    """
    # With the classes outermost, the reductions over them are vectorised along the nodes.
    probabilities = (
        logits.to(torch.promote_types(logits.dtype, torch.float32))
        .transpose(1, 2)
        .contiguous()
        .softmax(1)
    )
    average = probabilities.detach().mean(0)
    target = (average.log() / temperature).softmax(0)
    counted = average.amax(0) >= confidence
    distances = (probabilities - target).square().sum(1).mean(0)
    count = sum_over_ranks(counted.sum()) if partition else counted.sum()
    return (distances * counted).sum() / count.clamp_min(1)
