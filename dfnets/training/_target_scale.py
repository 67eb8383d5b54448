"""Decides `log_targets: auto`: whether a regression learns its targets, or their logarithms."""

from typing import Any

import numpy as np
import scipy.sparse
import torch

from dfnets.data import GraphDataModule
from dfnets.training._objectives import make_objective

_LEAST_SKEWNESS = 2.0  # that of an exponential distribution
_MOST_NODES = 20_000
_PENALTIES = (1.0, 30.0, 1000.0)


def prefers_logarithms(data: Any) -> bool:
    """Says so for skewed targets, if a quick linear model then has a lower validation error.

    The error is the mean absolute one, since a few large targets would decide a squared one.
    """
    if not isinstance(data, GraphDataModule) or data.dataset.task != "regression":
        return False
    if not _are_skewed(data.dataset.labels[data.dataset.split.train]):
        return False
    train, val = _sample(data, "train"), _sample(data, "val")
    return _linear_error(train, val, logarithms=True) < _linear_error(train, val, logarithms=False)


def _are_skewed(targets: np.ndarray) -> bool:
    centred = targets.astype(np.float64) - targets.mean(0)
    is_skewed = (centred**3).mean(0) > _LEAST_SKEWNESS * centred.std(0) ** 3
    have_logarithms = targets.min() >= 0 and targets.max(0).all()
    return bool(have_logarithms and is_skewed.any())


def _sample(data: GraphDataModule, split: str) -> tuple[Any, torch.Tensor]:
    """Returns the features and targets of a split's nodes, or of some of them."""
    graph = data.during(split).prepared_graph()
    nodes = np.sort(np.random.default_rng(0).permutation(graph.nodes(split))[:_MOST_NODES])
    features = graph.dataset.features
    rows = features.tocsr()[nodes] if scipy.sparse.issparse(features) else features[nodes]
    return rows, graph.labels(nodes)


def _linear_error(
    train: tuple[Any, torch.Tensor], val: tuple[Any, torch.Tensor], *, logarithms: bool
) -> float:
    from sklearn.linear_model import Ridge

    (known, targets), (asked, truths) = train, val
    objective = make_objective("regression", targets.shape[1], "none", logarithms)
    objective.fit(targets)
    errors = []
    for penalty in _PENALTIES:
        model = Ridge(penalty, solver="lsqr", max_iter=100)
        model.fit(known, objective.as_learned(targets).numpy())
        outputs = torch.from_numpy(model.predict(asked)).reshape(truths.shape)
        predicted = objective.in_units(outputs).minimum(targets.amax(0))  # a line has no bound
        each_target = (predicted - truths).abs().mean(0) / targets.mean(0)
        errors.append(float(each_target.sum()))
    return min(errors)
