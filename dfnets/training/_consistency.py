"""Consistency training (Feng et al. 2020). It reads no labels."""

import torch
from torch import Tensor

from dfnets.graph import Partition
from dfnets.nn import Block
from dfnets.ops import Backend, SparseFeatures, activate, disagreement, sum_over_ranks


def drop_nodes(
    features: Block, probability: float, copies: int, partition: Partition | None = None
) -> Block:
    """A batch of copies, each with its own rows set to zero and the rest scaled up."""
    ones = torch.ones(copies, features.shape[0], 1, device=features.device)
    scale = activate(
        ones, "linear", probability, None if partition is None else partition.own.start, "auto"
    )
    if isinstance(features, SparseFeatures):
        return features._with_rows_scaled(scale)  # one product then serves all copies
    return features * scale


def consistency_loss(
    logits: Tensor,
    temperature: float,
    confidence: float,
    partition: Partition | None = None,
    backend: Backend = "auto",
) -> Tensor:
    """The mean of `disagreement`. With `partition` it is this rank's part of a sum."""
    total, count = disagreement(logits, temperature, confidence, backend)
    count = sum_over_ranks(count.detach()) if partition else count.detach()
    return total / count.clamp_min(1)
