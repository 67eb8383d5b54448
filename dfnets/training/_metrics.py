"""The metrics. Each is a function of predictions and labels, as `predict --labels` writes them."""

import torch
from torch import Tensor
from torchmetrics import functional as torchmetrics

from dfnets.data import Task
from dfnets.predict import counts_from_each_level


def score(
    task: Task,
    predicted: Tensor,
    probabilities: Tensor | None,
    labels: Tensor,
    rare_class: int | None = None,
) -> dict[str, Tensor]:
    """Returns a task's metrics by name, without any that these labels leave undefined.

    `rare_class` is the one of two classes that precision, recall and `rare_f1` are about.
    """
    if probabilities is None:
        return _regression_metrics(predicted.double(), labels.double())
    if task == "multilabel":  # micro averages: each pair of a node and a label counts once
        said, truths = predicted.flatten(), labels.flatten() > 0
        ranking = _ranking_metrics(probabilities.flatten(), truths)
        return {
            "accuracy": (said == truths).float().mean(),
            "f1": 2 * (said & truths).sum().double() / (said.sum() + truths.sum()).clamp_min(1),
            **{name: value for name, value in ranking.items() if name == "roc_auc"},
        }
    classes = probabilities.shape[1]
    found = class_metrics(predicted, labels, classes)
    if classes == 2:
        rarer = int(2 * labels.sum() <= len(labels)) if rare_class is None else rare_class
        found |= _ranking_metrics(probabilities[:, rarer], labels == rarer)
    if rare_class is not None:
        said, truths = predicted == rare_class, labels == rare_class
        hits = (said & truths).sum().double()
        found["precision"] = hits / said.sum().clamp_min(1)
        if truths.any():
            found["recall"] = hits / truths.sum()
            found["rare_f1"] = 2 * hits / (said.sum() + truths.sum())
    return found


def class_metrics(predicted: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
    """Returns the accuracy, and the mean F1 of the classes that occur.

    torchmetrics would build a table of all pairs of classes, which slows short epochs.
    """
    zeros = torch.zeros(classes, dtype=torch.float64, device=labels.device)
    hits = zeros.index_add(0, labels, (predicted == labels).to(zeros))
    mentions = zeros.index_add(0, torch.cat([predicted, labels]), zeros.new_ones(2 * len(labels)))
    f1 = (2 * hits / mentions).nanmean()
    return {"accuracy": (hits.sum() / len(labels)).float(), "f1": f1.float()}


def calibration_error(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Returns the mean gap between the likeliest class's probability and its hit rate."""
    return torchmetrics.classification.multiclass_calibration_error(
        probabilities.double(), labels, probabilities.shape[1], n_bins=15, validate_args=False
    )


def _ranking_metrics(chances: Tensor, truths: Tensor) -> dict[str, Tensor]:
    """Returns both areas from one sort. torchmetrics would sort twice in every epoch."""
    _, hits, said = counts_from_each_level(chances, truths)
    if not 0 < hits[-1] < len(truths):
        return {}
    zero = hits.new_zeros(1)
    gains, misses = hits.diff(prepend=zero), said - hits
    area = (misses.diff(prepend=zero) * (hits - gains / 2)).sum()
    return {
        "roc_auc": area / (hits[-1] * misses[-1]),
        "pr_auc": (gains * hits / said).sum() / hits[-1],
    }


def _regression_metrics(predicted: Tensor, truths: Tensor) -> dict[str, Tensor]:
    errors = predicted - truths
    found = {"mae": errors.abs().mean(), "rmse": errors.square().mean().sqrt()}
    if len(truths) > 1:  # standardised, since torchmetrics takes a small variance for none
        spread, mean = torch.std_mean(truths, 0)
        spread = spread.where(spread > 0, 1)
        found["r2"] = torchmetrics.r2_score((predicted - mean) / spread, (truths - mean) / spread)
    return found
