"""Each task's loss, metrics and predictions."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torchmetrics import functional as metrics
from torchmetrics.functional import classification

from dfnets._checks import one_of, positive
from dfnets.data import Task

ClassWeights = Literal["none", "balanced"] | list[float]
"""Classes count alike in the loss, or by their rarity, or by a weight for each."""
_LARGEST_LOGARITHM = 44.0  # its target's square is still a float32


class Objective(nn.Module):
    """What turns a network's `[nodes, K]` outputs into a task's results."""

    weights: Tensor | None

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

    def calibrate(self, labels: Tensor) -> None:
        """Learns what it needs from all training labels."""

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean over the nodes, weighted by class."""
        raise NotImplementedError

    def mass(self, labels: Tensor) -> Tensor | float:
        """What `loss` divides its sum by, up to a constant factor."""
        return len(labels)

    def scores(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Never weighted."""
        raise NotImplementedError

    def in_units(self, outputs: Tensor) -> Tensor:
        return outputs

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """The predictions, and the probabilities if the task has any."""
        raise NotImplementedError


class Multiclass(Objective):
    def calibrate(self, labels: Tensor) -> None:
        if self.is_balanced:
            self.weights = len(labels) / (
                self.width * labels.bincount(minlength=self.width).clamp_min(1)
            )

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        return nn.functional.cross_entropy(outputs, labels, weights)

    def mass(self, labels: Tensor) -> Tensor | float:
        return (
            len(labels)
            if self.weights is None
            else self.weights.to(labels.device)[labels].double().sum()
        )

    def scores(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        predicted = outputs.argmax(-1)
        found = {
            "loss": nn.functional.cross_entropy(outputs, labels),
            "accuracy": (predicted == labels).float().mean(),
            "f1": _macro_f1(predicted, labels, self.width),
        }
        if self.width == 2:
            chances = outputs.double().softmax(1)[:, 1]
            found["roc_auc"] = classification.binary_auroc(chances, labels, validate_args=False)
            rare = (2 * labels.sum() <= len(labels)).long()
            found["pr_auc"] = classification.binary_average_precision(
                torch.where(rare == 1, chances, 1 - chances),
                (labels == rare).long(),
                validate_args=False,
            )
        return found

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        return outputs.argmax(1), outputs.softmax(1)


def _macro_f1(predicted: Tensor, labels: Tensor, classes: int) -> Tensor:
    """As torchmetrics', which builds a table of all pairs of classes and so slows short epochs."""
    zeros = torch.zeros(classes, device=labels.device)
    hits = zeros.index_add(0, labels, (predicted == labels).to(zeros))
    mentions = zeros.index_add(0, torch.cat([predicted, labels]), zeros.new_ones(2 * len(labels)))
    return (2 * hits / mentions).nanmean()


class Multilabel(Objective):
    def calibrate(self, labels: Tensor) -> None:
        if self.is_balanced:
            self.weights = (1 - labels).sum(0).clamp_min(1) / labels.sum(0).clamp_min(1)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        weights = None if self.weights is None else self.weights.to(outputs)
        return nn.functional.binary_cross_entropy_with_logits(
            outputs, labels.to(outputs), pos_weight=weights
        )

    def scores(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        # Micro averages: each pair of a node and a label counts once.
        chances, truths = outputs.double().sigmoid().flatten(), labels.long().flatten()
        return {
            "loss": nn.functional.binary_cross_entropy_with_logits(outputs, labels.to(outputs)),
            "accuracy": classification.binary_accuracy(chances, truths, validate_args=False),
            "f1": classification.binary_f1_score(chances, truths, validate_args=False),
            "roc_auc": classification.binary_auroc(chances, truths, validate_args=False),
        }

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        return outputs > 0, outputs.sigmoid()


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

    def calibrate(self, labels: Tensor) -> None:
        deviation, mean = torch.std_mean(labels.double(), 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(torch.where(deviation > 0, deviation, 1))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs - (labels - self.mean) / self.deviation).square().mean()

    def scores(self, outputs: Tensor, labels: Tensor) -> dict[str, Tensor]:
        predicted, truths = self.in_units(outputs).double(), labels.double()
        found = {
            "loss": self.loss(outputs, labels),
            "mae": metrics.mean_absolute_error(predicted, truths),
            "rmse": metrics.mean_squared_error(predicted, truths, squared=False),
        }
        if len(labels) > 1:  # standardised, since torchmetrics takes a small variance for none
            spread, mean = torch.std_mean(truths, 0)
            spread = spread.where(spread > 0, 1)
            found["r2"] = metrics.r2_score((predicted - mean) / spread, (truths - mean) / spread)
        return found

    def in_units(self, outputs: Tensor) -> Tensor:
        return outputs * self.deviation + self.mean

    def decide(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.in_units(outputs), None


class LogRegression(Regression):
    """The network learns the targets' logarithms. The errors are still given in their units."""

    floor: Tensor

    def __init__(self, width: int, class_weights: ClassWeights) -> None:
        super().__init__(width, class_weights)
        self.register_buffer("floor", torch.ones(width))  # stands for 0

    def calibrate(self, labels: Tensor) -> None:
        if (labels < 0).any() or not (labels > 0).any(0).all():
            raise ValueError("log_targets needs targets of at least 0, and some above; omit it.")
        self.floor.copy_(labels.where(labels > 0, torch.inf).amin(0) / 2)
        super().calibrate(self._logarithms(labels))

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return super().loss(outputs, self._logarithms(labels))

    def in_units(self, outputs: Tensor) -> Tensor:
        return super().in_units(outputs).clamp_max(_LARGEST_LOGARITHM).exp()

    def _logarithms(self, labels: Tensor) -> Tensor:
        return labels.maximum(self.floor.to(labels.device)).log()


def make_objective(
    task: Task, width: int, class_weights: ClassWeights, log_targets: bool
) -> Objective:
    if log_targets and task != "regression":
        raise ValueError(f"log_targets needs a regression, but the task is {task}; omit it.")
    regression = LogRegression if log_targets else Regression
    kinds = {"multiclass": Multiclass, "multilabel": Multilabel, "regression": regression}
    return kinds[one_of("task", task, get_args(Task))](width, class_weights)
