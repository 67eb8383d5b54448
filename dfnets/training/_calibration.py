"""Makes probabilities mean what they say, from the outputs for the validation nodes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
import torch
from torch import Tensor
from torchmetrics.functional import classification

from dfnets.data import Task

_IMBALANCED_BELOW = 0.3
_FEWEST_RARE = 3


class Calibration(NamedTuple):
    """Probabilities come from `scale * logits + shift`.

    Attributes:
        scale: One over the temperature.
        shift: Added to the logit of `rare_class` alone.
        rare_class: The rarer of two imbalanced classes, and otherwise None.
        threshold: The probability from which that class is predicted.
    """

    scale: float = 1.0
    shift: float = 0.0
    rare_class: int | None = None
    threshold: float | None = None

    def logits(self, outputs: Tensor) -> Tensor:
        """Returns the calibrated logits, for outputs `[N, K]`."""
        scaled = outputs * self.scale
        if self.rare_class is not None:
            scaled[:, self.rare_class] += self.shift
        return scaled

    def at_threshold(self, probabilities: Tensor) -> Tensor:
        """Returns the class of each node, from probabilities `[N, 2]`."""
        assert self.threshold is not None
        is_rare = probabilities[:, self.rare_class] >= self.threshold
        return (is_rare == bool(self.rare_class)).long()


def is_calibration(stored: Any) -> bool:
    if not isinstance(stored, dict) or stored.keys() != set(Calibration._fields):
        return False
    scale, shift, rare, threshold = Calibration(**stored)
    numbers = (scale, shift, 0.0 if rare is None and threshold is None else threshold)
    return rare in (None, 0, 1) and all(isinstance(n, float) and np.isfinite(n) for n in numbers)


def rare_class(labels: np.ndarray, classes: int) -> int | None:
    """The rarer one, if there are two imbalanced classes and enough of it to measure."""
    counts = np.bincount(labels, minlength=classes)
    is_rare = len(counts) == 2 and _FEWEST_RARE <= counts.min() < _IMBALANCED_BELOW * len(labels)
    return int(counts.argmin()) if is_rare else None


def fit_calibration(task: Task, outputs: Tensor, labels: Tensor) -> Calibration:
    """Temperature scaling (Guo et al. 2017), or for a rare class Platt's and a threshold."""
    logits, truths = outputs.double().cpu().numpy(), labels.cpu().numpy()
    if task == "regression" or not np.isfinite(logits).all():
        return Calibration()
    if task == "multilabel":  # each pair of a node and a label is a choice between two classes
        logits = np.stack([0 * logits.ravel(), logits.ravel()], 1)
        return Calibration(_fit(logits, truths.ravel().astype(int), None)[0])
    if (rare := rare_class(truths, logits.shape[1])) is None:
        return Calibration(_fit(logits, truths, None)[0])
    found = Calibration(*_fit(logits, truths, rare), rare)
    chances = found.logits(torch.from_numpy(logits)).softmax(1)[:, rare].numpy()
    return found._replace(threshold=_best_threshold(chances, truths == rare))


def _fit(logits: np.ndarray, truths: np.ndarray, shifted: int | None) -> tuple[float, float]:
    # Half a node's worth of doubt keeps the scale finite when every node is right.
    doubt, classes = 0.5 / (len(truths) + 1), np.arange(logits.shape[1])
    targets = (1 - doubt) * (truths[:, None] == classes) + doubt / len(classes)
    is_shifted = classes == shifted

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = scipy.special.log_softmax(values[0] * logits + values[1] * is_shifted, axis=1)
        excess = np.exp(logarithms) - targets
        gradient = np.array([(excess * logits).sum(), (excess * is_shifted).sum()])
        return -(targets * logarithms).sum() / len(truths), gradient / len(truths)

    bounds = (0.02, 50.0), (-50.0, 50.0)
    scale, shift = scipy.optimize.minimize(loss_and_gradient, [1, 0], jac=True, bounds=bounds).x
    return float(scale), float(shift)


def _best_threshold(chances: np.ndarray, is_rare: np.ndarray) -> float:
    """The one with the highest F1, midway to the next lower probability."""
    order = np.argsort(-chances, kind="stable")
    ranked, hits = np.r_[chances[order], 0.0], is_rare[order].cumsum()
    f1 = 2 * hits / (np.arange(1, len(order) + 1) + is_rare.sum())
    best = np.where(ranked[:-1] > ranked[1:], f1, -1).argmax()
    return float(ranked[best] + ranked[best + 1]) / 2


def calibrated_scores(
    calibration: Calibration, outputs: Tensor, labels: Tensor
) -> dict[str, Tensor]:
    """The expected calibration error, and how the rare class fares at the threshold."""
    chances = calibration.logits(outputs.double()).softmax(1)
    error = classification.multiclass_calibration_error(
        chances, labels, chances.shape[1], n_bins=15, validate_args=False
    )
    found = {"calibration_error": error}
    if calibration.threshold is not None:
        rare = int(calibration.rare_class or 0)
        said, is_rare = calibration.at_threshold(chances) == rare, labels == rare
        hits = (said & is_rare).sum()
        found |= {
            "precision": hits / said.sum().clamp_min(1),
            "recall": hits / is_rare.sum().clamp_min(1),
        }
    return found
