"""Sets a model's validation score beside those of models that ignore the graph."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dfnets.data import NodeDataset, column_names
from dfnets.training._calibration import rare_class

_MOST_NODES = 20_000  # of each split; it is meant to be quick
_MOST_BOOSTED_COLUMNS = 100
_FEWEST_BOOSTED_NODES = 200
_MOST_CLASSES_BOOSTED = 10
_GROUPS = 20

Score = Callable[[np.ndarray, np.ndarray], float]


class Comparison(NamedTuple):
    """Scores on the validation nodes.

    Attributes:
        metric: "accuracy", "roc_auc" or "rmse".
        model: The trained model's.
        constant: That of always giving the commonest class, or the mean.
        without_graph: That of the better quick model on the features, or None if there are none.
        rival: The name of that model.
        margin: Two standard errors of the model's lead over it, or else over the constant.
    """

    metric: str
    model: float
    constant: float
    without_graph: float | None
    rival: str | None
    margin: float

    @property
    def lead(self) -> float:
        """How much better the model is than the best that ignores the graph."""
        sign = -1 if self.metric == "rmse" else 1
        rivals = [self.constant, *([] if self.without_graph is None else [self.without_graph])]
        return sign * self.model - max(sign * score for score in rivals)


def compare(data: NodeDataset, outputs: np.ndarray) -> Comparison:
    """`outputs` are the logits, or the values in their units, of the sorted validation nodes."""
    random = np.random.default_rng(0)
    train = np.sort(random.permutation(data.split.train)[:_MOST_NODES])
    places = random.permutation(len(outputs))[:_MOST_NODES]
    val = np.sort(data.split.val)[places]
    targets, truths = data.labels[train], data.labels[val]
    if data.task == "multiclass":
        mean = np.bincount(targets, minlength=data.num_classes) / len(train)
    else:
        mean = targets.mean(0)
    metric, score = _metric(data.task, data.num_classes, truths)
    constant = np.broadcast_to(mean, (len(val), len(mean)))
    rivals = _quick_models(data, train, val)
    sign = -1 if metric == "rmse" else 1
    scores = {name: score(found, truths) for name, found in rivals.items()}
    best = max(scores, key=lambda name: sign * scores[name], default=None)
    own, plain = outputs[places], score(constant, truths)
    other = rivals[best] if best and sign * scores[best] > sign * plain else constant
    # A jackknife over groups of nodes, which suits any metric.
    groups = np.arange(len(val)) % _GROUPS
    kept = [groups != group for group in np.unique(groups)] if len(val) > 1 else []
    leads = [score(own[k], truths[k]) - score(other[k], truths[k]) for k in kept]
    margin = 2 * float(np.sqrt((len(leads) - 1) * np.var(leads))) if leads else 1.0
    return Comparison(metric, score(own, truths), plain, scores.get(best or ""), best, margin)


def _metric(task: str, classes: int, truths: np.ndarray) -> tuple[str, Score]:
    if task == "regression":
        return "rmse", lambda found, true: float(np.sqrt(np.mean((found - true) ** 2.0)))
    if task == "multilabel":
        return "roc_auc", lambda found, true: _roc_auc(found.ravel(), true.ravel() > 0)
    if rare_class(truths, classes) is not None:
        return "roc_auc", lambda found, true: _roc_auc(found[:, 1] - found[:, 0], true > 0)
    return "accuracy", lambda found, true: float(np.mean(found.argmax(1) == true))


def _roc_auc(scores: np.ndarray, truths: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(truths, scores)) if 0 < truths.mean() < 1 else 0.5


def _quick_models(data: NodeDataset, train: np.ndarray, val: np.ndarray) -> dict[str, np.ndarray]:
    from sklearn import ensemble, linear_model

    parts = data.encoding or []
    width = sum(len(column_names(part)) for part in parts if part["kind"] != "neighbours")
    if parts and not width:
        return {}
    columns = slice(width or None)  # the neighbours' columns come last
    features = data.features.tocsr() if scipy.sparse.issparse(data.features) else data.features
    known, asked, targets = (
        features[train][:, columns],
        features[val][:, columns],
        data.labels[train],
    )
    is_classes = data.task == "multiclass"
    if is_classes and len(np.unique(targets)) < 2:
        return {}
    models: dict[str, Any] = (
        {"logistic regression": linear_model.LogisticRegression(max_iter=100)}
        if is_classes
        else {"ridge regression": linear_model.Ridge()}
    )
    is_small = data.num_classes <= (_MOST_CLASSES_BOOSTED if is_classes else 1)
    if is_small and known.shape[1] <= _MOST_BOOSTED_COLUMNS and len(train) >= _FEWEST_BOOSTED_NODES:
        known, asked = (m.toarray() if scipy.sparse.issparse(m) else m for m in (known, asked))
        kind = (
            ensemble.HistGradientBoostingClassifier
            if is_classes
            else ensemble.HistGradientBoostingRegressor
        )
        models["boosted trees"] = kind(max_iter=50, early_stopping=False, random_state=0)
    found = {}
    with warnings.catch_warnings(action="ignore"):  # that it stopped early, as it is meant to
        for name, model in models.items():
            model.fit(known, targets)
            found[name] = np.zeros((len(val), data.num_classes))
            if is_classes:
                found[name][:, model.classes_] = model.predict_proba(asked)
            else:
                found[name][:] = model.predict(asked).reshape(len(val), -1)
    return found
