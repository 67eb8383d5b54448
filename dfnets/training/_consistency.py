"""Consistency training (Feng et al. 2020): several noisy passes, and a loss that aligns them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dfnets._checks import fraction, non_negative, positive, whole_number
from dfnets.graph import Partition, partition_of
from dfnets.nn import Block
from dfnets.ops import (
    Backend,
    SparseFeatures,
    activate,
    as_block,
    consistency,
    sum_over_ranks,
    use_backend,
)
from dfnets.training._networks import TrackedSettings

Run = Callable[[Any, Tensor | None], Tensor]
"""It gives the network's outputs for a batch, at some nodes or with None at all."""
LabelLoss = Callable[[Tensor, Any], Tensor]
"""It gives the loss of `[n, K]` or `[passes, n, K]` outputs at a batch's nodes."""


class OnePass:
    """Says how a training step gets its loss. This one runs the network once, on the batch."""

    def loss(self, batch: Any, run: Run, label_loss: LabelLoss) -> Tensor:
        return label_loss(run(batch, batch.nodes), batch)


@dataclasses.dataclass(frozen=True)
class NoisyPasses(OnePass):
    """Runs the network on several copies of the features, each without some nodes' rows."""

    count: int
    node_dropout: float

    def loss(self, batch: Any, run: Run, label_loss: LabelLoss) -> Tensor:
        return label_loss(self.outputs(batch, run, batch.nodes), batch)

    def outputs(self, batch: Any, run: Run, nodes: Tensor | None) -> Tensor:
        if self.count == 1 and not self.node_dropout:
            return run(batch, nodes)[None]
        partition = partition_of(batch.operator)
        copies = drop_nodes(batch.features, self.node_dropout, self.count, partition)
        outputs = run(dataclasses.replace(batch, features=copies), nodes)
        return outputs if outputs.ndim == 3 else outputs[None]


@dataclasses.dataclass(frozen=True)
class ConsistentPasses(NoisyPasses):
    """Adds the distance of each pass from the sharpened mean of all, over all nodes."""

    weight: float
    temperature: float
    confidence: float
    backend: Backend

    def loss(self, batch: Any, run: Run, label_loss: LabelLoss) -> Tensor:
        passes, partition = self.outputs(batch, run, None), partition_of(batch.operator)
        loss = label_loss(passes.index_select(1, batch.nodes), batch)
        with use_backend(self.backend):
            distance = consistency_loss(passes, self.temperature, self.confidence, partition)
        return loss + self.weight * distance


def passes_for(settings: TrackedSettings) -> OnePass:
    """Returns the simplest kind of step that a task's settings allow."""
    count = whole_number("passes", settings["passes"], 1)
    dropout = fraction("node_dropout", settings["node_dropout"])
    weight = non_negative("consistency_weight", settings["consistency_weight"])
    if not weight:
        return NoisyPasses(count, dropout) if count > 1 or dropout else OnePass()
    if (task := settings["task"]) != "multiclass":
        raise ValueError(f"consistency_weight needs classes, but the task is {task}; omit it.")
    temperature = positive("temperature", settings["temperature"])
    confidence = fraction("confidence", settings["confidence"])
    return ConsistentPasses(count, dropout, weight, temperature, confidence, settings["backend"])


def drop_nodes(
    features: Block, probability: float, copies: int, partition: Partition | None = None
) -> Block:
    """Returns a batch of copies, each with its own rows set to zero and the rest scaled up."""
    ones = torch.ones(copies, features.shape[0], 1, device=features.device)
    scale = activate(
        ones, "linear", probability, None if partition is None else partition.own.start
    )
    features = as_block(features) if isinstance(features, Tensor) else features
    if isinstance(features, SparseFeatures):
        return features.scale_rows(scale)  # one product then serves all copies
    return features * scale


def consistency_loss(
    logits: Tensor,
    temperature: float,
    confidence: float,
    partition: Partition | None = None,
) -> Tensor:
    """Returns the mean of `consistency`. With `partition` it is this rank's part of a sum."""
    total, count = consistency(logits, temperature, confidence)
    count = sum_over_ranks(count.detach()) if partition else count.detach()
    return total / count.clamp_min(1)
