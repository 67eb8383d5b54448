"""Answers "Did the graph help?" on the validation nodes, against models that ignore the edges."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.special
import torch
from torch import Tensor

from dfnets.data import NodeDataset, own_columns
from dfnets.predict import import_lightgbm, rare_class
from dfnets.training._metrics import score
from dfnets.training._summary import line, shown

# Past these sizes a quick model would cost more than the run, so it is left out.
_MOST_NODES = 20_000
_MOST_LINEAR_OUTPUTS, _MOST_LINEAR_WEIGHTS = 50, 2**18
_MOST_BOOSTED_CLASSES, _MOST_BOOSTED_COLUMNS, _FEWEST_BOOSTED_NODES = 10, 100, 200
_BOOSTING = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
_GROUPS = 20
_CONFIDENCE = 0.99  # above 0.95, since the test cannot see what another seed would change

_VERDICTS = {
    True: "The graph helped.",
    False: "The graph did not help.",
    None: "The graph did not clearly help: the difference could be chance.",
}

SAME_MODEL = "the same model without edges"
Decisions = tuple[Tensor, Tensor | None]
"""These are the predictions for the sorted validation nodes, and any probabilities."""


class Comparison(NamedTuple):
    """Holds scores on the validation nodes, and what follows from them.

    Attributes:
        metric: "accuracy", "roc_auc" or "rmse".
        model: The trained model's score.
        constant: The score of always giving the commonest class, or the mean.
        rivals: The scores of the other models by their names, the best first.
        helped: True if the model beats each of them by more than chance, False if one beats it so,
            and otherwise None.
    """

    metric: str
    model: float
    constant: float
    rivals: dict[str, float]
    helped: bool | None

    def metrics(self) -> dict[str, Any]:
        """Returns what `metrics.json` holds of this."""
        scores = {
            "constant": self.constant,
            "without_graph": next(iter(self.rivals.values()), math.nan),
            "without_edges": self.rivals.get(SAME_MODEL, math.nan),
        }
        stored = {
            f"baseline_{name}_{self.metric}": None if math.isnan(value) else float(value)
            for name, value in scores.items()
        }
        return stored | {"graph_helped": bool(self.helped)}

    def describe(self, task: str) -> str:
        constant = "the commonest class" if task == "multiclass" else "the mean"
        lines = [
            line("Compared", f"validation {self.metric} {shown(self.metric, self.model)}, against")
        ]
        for name, value in (self.rivals | {constant: self.constant}).items():
            lines.append(line("", f"{shown(self.metric, value)} for {name}"))
        return "\n".join([*lines, line("", _VERDICTS[self.helped])])


def compare(
    data: NodeDataset, model: Decisions, without_edges: Decisions | None, epochs: int
) -> Comparison:
    """Sets a model that trained for `epochs` beside its twin, the quick models and a constant."""
    train = np.sort(np.random.default_rng(0).permutation(data.split.train)[:_MOST_NODES])
    val = np.sort(data.split.val)
    labels = torch.tensor(data.labels[val])
    labels = labels.long() if data.task == "multiclass" else labels.float()
    rare = rare_class(labels, data.num_classes) if data.task == "multiclass" else None
    metric = {"multiclass": "accuracy", "multilabel": "roc_auc", "regression": "rmse"}[data.task]
    if rare is not None:
        metric = "roc_auc"
    sign = -1 if metric == "rmse" else 1

    def scores(decisions: Decisions, groups: list[Any]) -> np.ndarray:
        predicted, chances = (part if part is None else part.cpu() for part in decisions)
        assert predicted is not None
        found = (
            score(data.task, predicted[g], None if chances is None else chances[g], labels[g], rare)
            for g in groups
        )
        return np.array([float(each.get(metric, np.nan)) for each in found])

    rivals = {} if without_edges is None else {SAME_MODEL: without_edges}
    rivals |= _quick_models(data, train, val, epochs)
    # The first group is all nodes. The others give the spread of a lead.
    groups = [slice(None), *_dealt_into_groups(labels, rare)]
    own, constant = scores(model, groups), scores(_constant(data, train, len(val)), groups)
    others = {name: scores(decisions, groups) for name, decisions in rivals.items()}
    leads = [sign * (own - other) for other in (constant, *others.values())]
    helped = True if all(map(_is_clear, leads)) else None
    helped = False if any(_is_clear(-lead) for lead in leads) else helped
    ranked = sorted(others, key=lambda name: -sign * others[name][0])
    return Comparison(metric, own[0], constant[0], {n: others[n][0] for n in ranked}, helped)


def _dealt_into_groups(labels: Tensor, rare: int | None) -> list[Tensor]:
    """Deals the nodes out at random, and each class evenly."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    if labels.ndim == 1:
        order = order[labels[order].argsort(stable=True)]
    count = min(_GROUPS, len(labels) if rare is None else int((labels == rare).sum()))
    return [order[first::count] for first in range(count)]


def _is_clear(leads: np.ndarray) -> bool:
    """Says whether the lead on all nodes is positive, and a t-test on the groups' leads agrees."""
    in_groups = leads[1:][~np.isnan(leads[1:])]
    if len(in_groups) < 3:
        return False
    error = in_groups.std(ddof=1) / np.sqrt(len(in_groups))
    margin = scipy.special.stdtrit(len(in_groups) - 1, _CONFIDENCE) * error
    return bool(leads[0] > 0 and in_groups.mean() > margin)


def _decisions(data: NodeDataset, outputs: Tensor) -> Decisions:
    """`outputs` has a column of probabilities, or of values, for each class or target."""
    if data.task == "regression":
        return outputs, None
    return outputs.argmax(1) if data.task == "multiclass" else outputs > 0.5, outputs


def _constant(data: NodeDataset, train: np.ndarray, count: int) -> Decisions:
    targets = data.labels[train]
    if data.task == "multiclass":
        mean = np.bincount(targets, minlength=data.num_classes) / len(train)
    else:
        mean = targets.mean(0, np.float64)
    return _decisions(data, torch.from_numpy(mean).expand(count, -1))


def _quick_models(
    data: NodeDataset, train: np.ndarray, val: np.ndarray, epochs: int
) -> dict[str, Decisions]:
    """Fits the models that see only the nodes' own features, and lets them decide on `val`."""
    width, targets = own_columns(data), data.labels[train]
    models = _affordable_models(data, len(train), rounds=min(max(epochs, 30), 100))
    is_classes = data.task == "multiclass"
    has_one_class = is_classes and len(np.unique(targets)) < 2
    if not (width and models) or has_one_class:
        return {}
    features = data.features.tocsr() if scipy.sparse.issparse(data.features) else data.features
    known, asked = features[train][:, :width], features[val][:, :width]
    if "boosted trees" in models and scipy.sparse.issparse(known):
        known, asked = known.toarray(), asked.toarray()
    found = {}
    with warnings.catch_warnings(action="ignore"):  # that it stopped early, as it is meant to
        for name, model in models.items():
            model.fit(known, targets)
            said = np.zeros((len(val), data.num_classes))
            if is_classes:
                said[:, model.classes_] = model.predict_proba(asked)
            else:
                said[:] = model.predict(asked).reshape(len(val), -1)
            found[f"{name} on the features"] = _decisions(data, torch.from_numpy(said))
    return found


def _affordable_models(data: NodeDataset, nodes: int, rounds: int) -> dict[str, Any]:
    """Returns, by name, the unfitted estimators that are quick on so many training nodes."""
    from sklearn import linear_model

    width, outputs = own_columns(data), data.num_classes
    is_classes = data.task == "multiclass"
    models = {}
    if outputs <= _MOST_LINEAR_OUTPUTS and width * outputs <= _MOST_LINEAR_WEIGHTS:
        if is_classes:
            models["logistic regression"] = linear_model.LogisticRegression(max_iter=rounds)
        else:
            models["ridge regression"] = linear_model.Ridge(solver="lsqr", max_iter=rounds)
    has_few_outputs = outputs <= (_MOST_BOOSTED_CLASSES if is_classes else 1)
    if has_few_outputs and width <= _MOST_BOOSTED_COLUMNS and nodes >= _FEWEST_BOOSTED_NODES:
        try:
            lightgbm = import_lightgbm("do without them in the comparison")
        except RuntimeError as error:
            warnings.warn(str(error), stacklevel=1)
            return models
        kind = lightgbm.LGBMClassifier if is_classes else lightgbm.LGBMRegressor
        threads = torch.get_num_threads()
        models["boosted trees"] = kind(n_estimators=min(rounds, 50), n_jobs=threads, **_BOOSTING)
    return models
