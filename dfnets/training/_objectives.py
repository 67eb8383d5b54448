"""The loss of each task, and the units of its outputs."""

import math
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from dfnets._checks import one_of, positive
from dfnets.data import Task

ClassWeights = Literal["none", "balanced"] | list[float]
"""Classes count alike in the loss, or by their rarity, or by a weight for each."""
_LARGEST_LOGARITHM = 44.0  # its target's square is still a float32


class Objective(nn.Module):
    """Gives the loss of a network's `[nodes, K]` outputs."""

    weights: Tensor | None
    floors: list[float] | None = None  # a regression's least predictions, which checkpoints hold

    def __init__(self, width: int, class_weights: ClassWeights) -> None:
        super().__init__()
        self.width, self.is_balanced = width, class_weights == "balanced"
        given = None
        if isinstance(class_weights, str):
            one_of("class_weights, if not a list,", class_weights, ("none", "balanced"))
        elif len(class_weights) != width:
            raise ValueError(
                f"class_weights has {len(class_weights)} values for {width} classes; give one each."
            )
        else:
            given = torch.tensor([positive("each of class_weights", w) for w in class_weights])
        self.register_buffer("weights", given, persistent=False)

    def fit(self, labels: Tensor) -> None:
        """Learns class weights, or the targets' scale, from all training labels."""

    def loss(self, outputs: Tensor, labels: Tensor, *, weighted: bool = True) -> Tensor:
        """Returns the mean over the nodes. Class weights count only if `weighted`."""
        raise NotImplementedError

    def mass(self, labels: Tensor) -> Tensor | float:
        """Returns what `loss` divides its sum by, up to a constant factor."""
        return len(labels)

    def as_learned(self, labels: Tensor) -> Tensor:
        """Returns a regression's targets in the units of the outputs, and classes as they are."""
        return labels

    def in_units(self, outputs: Tensor) -> Tensor:
        """Returns a regression's outputs in the units of its targets, and logits as they are."""
        return outputs


class Multiclass(Objective):
    def fit(self, labels: Tensor) -> None:
        if self.is_balanced:
            counts = labels.bincount(minlength=self.width).clamp_min(1)
            self.weights = len(labels) / (self.width * counts)

    def loss(self, outputs: Tensor, labels: Tensor, *, weighted: bool = True) -> Tensor:
        weights = self.weights.to(outputs) if weighted and self.weights is not None else None
        return nn.functional.cross_entropy(outputs, labels, weights)

    def mass(self, labels: Tensor) -> Tensor | float:
        if self.weights is None:
            return len(labels)
        return self.weights.to(labels.device)[labels].double().sum()


class Multilabel(Objective):
    def fit(self, labels: Tensor) -> None:
        if self.is_balanced:
            self.weights = (1 - labels).sum(0).clamp_min(1) / labels.sum(0).clamp_min(1)

    def loss(self, outputs: Tensor, labels: Tensor, *, weighted: bool = True) -> Tensor:
        weights = self.weights.to(outputs) if weighted and self.weights is not None else None
        return nn.functional.binary_cross_entropy_with_logits(
            outputs, labels.to(outputs), pos_weight=weights
        )


class Regression(Objective):
    """The network learns standardised targets, so one learning rate suits all units."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, class_weights: ClassWeights) -> None:
        if class_weights != "none":
            raise ValueError("class_weights needs classes, but the task is regression; omit it.")
        super().__init__(width, class_weights)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def fit(self, labels: Tensor) -> None:
        self.floors = [-math.inf if least < 0 else 0.0 for least in labels.amin(0).tolist()]
        self._standardise(labels)

    def _standardise(self, labels: Tensor) -> None:
        deviation, mean = torch.std_mean(labels.double(), 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(deviation > 0, deviation, 1))

    def loss(self, outputs: Tensor, labels: Tensor, *, weighted: bool = True) -> Tensor:
        if self.floors and not weighted:  # a score is that of the predictions
            outputs = outputs.maximum(self.as_learned(outputs.new_tensor(self.floors)))
        return (outputs - self.as_learned(labels)).square().mean()

    def as_learned(self, labels: Tensor) -> Tensor:
        return (labels - self.mean) / self.deviation

    def in_units(self, outputs: Tensor) -> Tensor:
        values = outputs * self.deviation + self.mean
        return values.maximum(values.new_tensor(self.floors)) if self.floors else values


class LogRegression(Regression):
    """The network learns the targets' logarithms. The errors are still given in their units."""

    floor: Tensor

    def __init__(self, width: int, class_weights: ClassWeights) -> None:
        super().__init__(width, class_weights)
        self.register_buffer("floor", torch.ones(width))  # stands for 0

    def fit(self, labels: Tensor) -> None:
        if (labels < 0).any() or not (labels > 0).any(0).all():
            raise ValueError("log_targets needs targets of at least 0, and some above; omit it.")
        self.floor.copy_(labels.where(labels > 0, torch.inf).amin(0) / 2)
        self._standardise(self._logarithms(labels))

    def as_learned(self, labels: Tensor) -> Tensor:
        return super().as_learned(self._logarithms(labels))

    def in_units(self, outputs: Tensor) -> Tensor:
        return super().in_units(outputs).clamp_max(_LARGEST_LOGARITHM).exp()

    def _logarithms(self, labels: Tensor) -> Tensor:
        return labels.maximum(self.floor.to(labels.device)).log()


def make_objective(
    task: Task, width: int, class_weights: ClassWeights, log_targets: bool | Literal["auto"]
) -> Objective:
    if log_targets == "auto":
        if task == "regression":
            raise ValueError("only `fit` decides log_targets=auto; pass True or False here.")
        log_targets = False
    if log_targets and task != "regression":
        raise ValueError(f"log_targets needs a regression, but the task is {task}; omit it.")
    regression = LogRegression if log_targets else Regression
    kinds = {"multiclass": Multiclass, "multilabel": Multilabel, "regression": regression}
    return kinds[one_of("task", task, get_args(Task))](width, class_weights)
