import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from dfnets.data import NodeDataset, Split
from dfnets.predict import best_threshold
from dfnets.training._comparison import SAME_MODEL, compare
from dfnets.training._metrics import score


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1))
def test_rankings_with_ties_are_scored_as_by_scikit_learn(pairs):
    eighths, labels = torch.tensor(pairs).T
    chances = torch.stack([1 - eighths / 8, eighths / 8], 1)
    found = score("multiclass", chances.argmax(1), chances, labels, rare_class=1)
    if len(labels.unique()) == 1:
        assert not found.keys() & {"roc_auc", "pr_auc"}
        return
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(labels, eighths))
    assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(labels, eighths))
    chosen = best_threshold(chances[:, 1], labels == 1)
    f1 = [metrics.f1_score(labels, chances[:, 1] >= t) for t in (chosen, *chances[:, 1].unique())]
    assert f1[0] == pytest.approx(max(f1))


def featureless(labels, classes):
    nodes = np.arange(len(labels))
    split, features = Split(nodes[::2], nodes[1::2], nodes[:0]), np.empty((len(labels), 0))
    return NodeDataset(np.empty((2, 0), int), features, labels, classes, split)


@pytest.mark.parametrize(("twins_share", "least", "most"), [(0.8, 0, 0.03), (0.6, 0.8, 1)])
def test_the_verdict_is_seldom_yes_by_chance(twins_share, least, most):
    random, verdicts = np.random.default_rng(0), []
    for _ in range(100):
        labels = random.integers(3, size=400)
        said = (labels[1::2] + (random.random(200) > share) for share in (0.8, twins_share))
        model, twin = ((torch.tensor(s % 3), torch.eye(3)[s % 3]) for s in said)
        verdicts.append(compare(featureless(labels, 3), model, twin, 1).helped is True)
    assert least <= np.mean(verdicts) <= most


def test_quick_models_are_left_out_where_they_would_cost_more_than_the_run():
    data = featureless(np.arange(1600) // 2 % 400, 400)
    data = dataclasses.replace(data, features=np.random.default_rng(0).random((1600, 50)))
    said = torch.zeros(800).long(), torch.ones(800, 400)
    assert list(compare(data, said, said, 100).rivals) == [SAME_MODEL]
