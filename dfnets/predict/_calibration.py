"""The one rule that turns outputs into predictions, and its fit to the validation nodes."""

from typing import NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
import torch
from torch import Tensor

from dfnets.data import Task

_IMBALANCED_BELOW = 0.3
# One or two nodes give a rough threshold. That is better than none only if the class is very rare.
_FEWEST_RARE, _VERY_RARE_BELOW = 3, 0.1
_MOST_FITTED_CELLS = 2**18  # ample for two numbers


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
        scaled = outputs.to(torch.promote_types(outputs.dtype, torch.float32)) * self.scale
        if self.rare_class is not None:
            scaled[:, self.rare_class] += self.shift
        return scaled

    def decide(self, task: Task, logits: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the predictions and any probabilities, for calibrated logits or values."""
        if task == "regression":
            return logits, None
        if task == "multilabel":
            return logits > 0, logits.sigmoid()
        chances = logits.softmax(1)
        return logits.argmax(1) if self.threshold is None else self.at_threshold(chances), chances

    def at_threshold(self, probabilities: Tensor) -> Tensor:
        """Returns the class of each node, from probabilities `[N, 2]`."""
        assert self.threshold is not None
        is_rare = probabilities[:, self.rare_class].double() >= self.threshold
        return (is_rare == bool(self.rare_class)).long()

    def with_threshold(self, outputs: Tensor, labels: Tensor) -> "Calibration":
        """Returns a copy with the threshold of the best F1, if one of two classes is rare."""
        if (rare := rare_class(labels, outputs.shape[1])) is None:
            return self
        found = self._replace(rare_class=rare)
        chances = found.logits(outputs).softmax(1)[:, rare]
        return found._replace(threshold=best_threshold(chances, labels == rare))


def is_calibration(stored: object) -> bool:
    if not isinstance(stored, dict) or stored.keys() != set(Calibration._fields):
        return False
    scale, shift, rare, threshold = Calibration(**stored)
    numbers = (scale, shift, 0.0 if rare is None and threshold is None else threshold)
    return rare in (None, 0, 1) and all(isinstance(n, float) and np.isfinite(n) for n in numbers)


def rare_class(labels: Tensor, classes: int) -> int | None:
    """Returns the rarer of two imbalanced classes, if there is enough of it to measure."""
    if classes != 2 or labels.ndim != 1:
        return None
    ones = int(labels.sum())
    fewer = min(ones, len(labels) - ones)
    share = _IMBALANCED_BELOW if fewer >= _FEWEST_RARE else _VERY_RARE_BELOW
    return int(fewer == ones) if 0 < fewer < share * len(labels) else None


def fit_calibration(task: Task, outputs: Tensor, labels: Tensor) -> Calibration:
    """Fits a temperature (Guo et al. 2017), or for a rare class Platt's scaling and a threshold."""
    if task == "regression" or not outputs.isfinite().all():
        return Calibration()
    rare = rare_class(labels, outputs.shape[1])
    sample = np.random.default_rng(0).permutation(len(labels))
    sample = np.sort(sample[: 1 + _MOST_FITTED_CELLS // outputs.shape[1]])
    logits, truths = outputs.cpu()[sample].double().numpy(), labels.cpu()[sample].long().numpy()
    if task == "multilabel":  # each pair of a node and a label is a choice between two classes
        logits, truths = np.stack([0 * logits.ravel(), logits.ravel()], 1), truths.ravel()
    return Calibration(*_fit(logits, truths, rare)).with_threshold(outputs, labels)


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


def best_threshold(chances: Tensor, truths: Tensor) -> float:
    """Returns the threshold with the highest F1, midway to the next lower probability."""
    levels, hits, said = counts_from_each_level(chances, truths)
    best = int((hits / (said + hits[-1])).argmax())
    return float(levels[best : best + 2].double().sum()) / 2


def counts_from_each_level(chances: Tensor, truths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the distinct chances, falling, and how many true and all cases reach each."""
    ranked, order = chances.sort(descending=True)
    is_last = torch.cat([ranked[:-1] != ranked[1:], truths.new_ones(1)])
    last = is_last.nonzero()[:, 0]
    return ranked[last], truths[order].cumsum(0)[last].double(), (last + 1).double()
