"""What training does in its own way, to save time."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Trainer
from torch_geometric.data import Data
from torch_geometric.nn import GCN, GIN, GraphSAGE
from torchmetrics.functional.classification import multiclass_f1_score

from dfnets import SparseFeatures
from dfnets.data import Arrays
from dfnets.training import NodePredictor
from tests.support import random_edges


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_f1_is_that_of_torchmetrics(pairs):
    predicted, labels = torch.tensor(pairs).T
    found = NodePredictor(1, 8).scores(torch.eye(8)[predicted], labels)["f1"]
    torch.testing.assert_close(found, multiclass_f1_score(predicted, labels, 8))


@pytest.mark.parametrize(
    ("filled", "settings", "is_sparse"),
    [
        (0.35, {"input_dropout": 0.6}, True),
        (0.9, {"input_dropout": 0.9}, False),
        (0.35, {"input_dropout": 0.1}, False),
        (0.35, {"input_dropout": 0.6, "input_dropout_from": 500}, False),
        (0.35, {"input_dropout": 0.6, "batch_norm": True}, False),
    ],
)
def test_features_are_made_sparse_where_that_is_quicker(filled, settings, is_sparse):
    x = torch.randn(60, 200) * (torch.rand(60, 200) < filled)
    data = Arrays(Data(x, random_edges(60, 90), y=torch.arange(60) % 3))
    task, graph = NodePredictor(200, 3, **settings), data.prepared_graph()
    stored = task.feeding.stored(task, graph, graph.features())
    assert isinstance(stored, SparseFeatures) == is_sparse
    assert torch.equal(stored.to_dense(), graph.features())


@pytest.mark.parametrize("kind", [GraphSAGE, GCN, GIN])
@pytest.mark.parametrize("settings", [{}, {"passes": 3, "node_dropout": 0.4}])
def test_pygs_networks_learn_the_same_from_sparse_features(kind, settings):
    x = torch.randn(60, 200) * (torch.rand(60, 200) < 0.05)
    edges, weights = random_edges(60, 90), []
    for features in (x, x.to_sparse()):
        torch.manual_seed(0)
        task = NodePredictor(200, 3, network=kind(200, 4, 2, 3), **settings)
        task.optimize_with(lambda groups: torch.optim.SGD(groups, 0.1))
        data = Arrays(edges, features, torch.arange(60) % 3)
        Trainer(max_epochs=3, accelerator="cpu", barebones=True).fit(task, data)
        weights.append(task.state_dict())
    torch.testing.assert_close(*weights)
