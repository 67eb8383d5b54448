"""Layers give the CPU's results on a second device, where only comparing graphs makes it wait."""

import copy
from functools import partial

import pytest
import scipy.sparse
import torch
import torch_geometric.nn as pyg

import dfnets
from dfnets import nn
from dfnets.filters import LearnableFilter
from dfnets.nn import baselines
from tests.pyg.test_accelerate import EDGES, TWO_SIDED, WEIGHTED
from tests.support import assert_close, random_edges, random_laplacian

ON_EDGES = {
    "FeedbackConv": lambda: nn.FeedbackConv(4, 3),
    "widening": lambda: nn.FeedbackConv(4, 16),
    "learnable": lambda: nn.FeedbackConv(4, 3, filter=LearnableFilter(channels=3), steps=3),
    "attention": lambda: nn.FeedbackAttentionConv(4, 3, heads=2),
    "DFNet": lambda: nn.DFNet(4, [5, 6], 3, batch_norm=True, dropout=0.0),
    "with PyG's layers": lambda: nn.DFNet(4, [5], 3, layer=pyg.GraphConv, dropout=0.0),
    "ResidualNet": lambda: nn.ResidualNet(4, [5, 5], 3, dropout=0.0),
    "PrefilteredNet": lambda: nn.PrefilteredNet(4, [5], 3, dropout=0.0),
}
STAND_INS = {
    "APPNP": lambda: nn.APPNP(3, 0.1, cached=True),
    **{name: partial(getattr(nn, name), 4, 3, 3) for name in ("SGConv", "TAGConv", "ChebConv")},
}
ON_OPERATORS = {
    name: partial(getattr(baselines, name), 4, 3) for name in baselines.__all__ if "Conv" in name
} | {"ChebConv": STAND_INS["ChebConv"]}


def results(layer, x, *graph):
    x = x.detach().requires_grad_()
    y = layer(x, *graph)
    leaves = [x, *layer.parameters()]
    gradients = torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True)
    return torch.cat([t.flatten() for t in (y, *gradients)])


def compare(layer, moved, x, graph, second_device):
    there = [part.to(second_device.device) for part in (x, *graph)]
    for _ in range(3):  # a graph that comes back is reordered
        assert_close(results(moved, *there), results(layer, x, *graph), 1e-4)
    with second_device.waits() as waits:
        results(moved, *there)
    if isinstance(graph[0], dfnets.GraphOperator):
        assert waits == []
    else:  # only to see that the graph is the same
        assert all("graph/_cache.py" in place for place in waits)


@pytest.mark.parametrize("name", [*ON_EDGES, *STAND_INS])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_layers_on_an_edge_index(name, is_weighted, second_device):
    layer = (ON_EDGES | STAND_INS)[name]()
    graph = [random_edges(30, 70), *[torch.rand(70)] * is_weighted]
    moved = copy.deepcopy(layer).to(second_device.device)
    compare(layer, moved, torch.randn(30, 4), graph, second_device)


@pytest.mark.parametrize("name", ON_OPERATORS)
def test_layers_on_an_operator(name, second_device):
    layer, operator = ON_OPERATORS[name](), random_laplacian(self_loops=False, edges=12, seed=1)
    moved = copy.deepcopy(layer).to(second_device.device)
    compare(layer, moved, torch.randn(30, 4), [operator], second_device)


@pytest.mark.parametrize("make", [*WEIGHTED, *TWO_SIDED])
def test_accelerated_layers(make, second_device):
    layer, x = make().eval(), torch.randn(12, 4)
    moved = copy.deepcopy(layer)
    moved(x, EDGES)  # sizes a lazy layer
    if not getattr(layer, "cached", False):
        layer = copy.deepcopy(moved)
    moved = dfnets.accelerate(copy.deepcopy(layer)).to(second_device.device)
    compare(layer, moved, x, [EDGES], second_device)
    hops_once = isinstance(layer, pyg.SGConv) and layer.cached
    assert hops_once or "fused" in dfnets.acceleration_report(moved)[""]


@pytest.mark.parametrize("name", [*ON_EDGES, *STAND_INS])
def test_scipy_graphs_and_features(name, second_device):
    layer = (ON_EDGES | STAND_INS)[name]().eval()
    graph = scipy.sparse.random_array((30, 30), density=0.1, rng=0)
    x = scipy.sparse.random_array((30, 4), density=0.5, rng=0, dtype="float32")
    given = [x, x] if name in ON_EDGES else [t := torch.randn(30, 4), t.to(second_device.device)]
    found = copy.deepcopy(layer).to(second_device.device)(given[1], graph)
    assert found.device == second_device.device
    assert_close(found, layer(given[0], graph))


@pytest.mark.parametrize(
    "make", [ON_EDGES["FeedbackConv"], lambda: dfnets.accelerate(WEIGHTED[0]())]
)
def test_an_edit_in_place_is_seen(make, second_device):
    layer = make().to(second_device.device)
    x, edges = (t.to(second_device.device) for t in (torch.randn(12, 4), EDGES))
    before = layer(x, edges)
    edges[0].copy_(edges[0].flip(0))
    after = layer(x, edges)
    assert_close(after, copy.deepcopy(layer)(x, edges.clone()))
    assert not torch.allclose(before.cpu(), after.cpu())
    edges.data[0].zero_()  # which counts no version
    assert_close(layer(x, edges), copy.deepcopy(layer)(x, edges.clone()))


def test_the_waits_are_really_counted(second_device):
    with second_device.waits() as waits:
        torch.ones(3).to(second_device.device).sum().item()
    assert len(waits) == 2


@pytest.mark.parametrize(
    "make",
    [
        partial(pyg.GATConv, 4, 3, 2),
        partial(pyg.GATv2Conv, 4, 3, 2),
        partial(pyg.TransformerConv, 4, 3, 2),
        partial(pyg.SAGEConv, 4, 3, "max"),
    ],
)
@pytest.mark.filterwarnings("ignore:accelerate has sped up no layer")
def test_attention_and_max_are_left_to_pyg(make, second_device):
    layer, x = make(), torch.randn(12, 4)
    moved = dfnets.accelerate(copy.deepcopy(layer)).to(second_device.device)
    there = x.to(second_device.device), EDGES.to(second_device.device)
    for _ in range(2):
        assert_close(results(moved, *there), results(layer, x, EDGES), 1e-4)
    assert "fused" not in dfnets.acceleration_report(moved)[""]


@pytest.mark.parametrize("make", [STAND_INS["APPNP"], lambda: dfnets.accelerate(pyg.APPNP(3, 0.1))])
@pytest.mark.filterwarnings("ignore:accelerate has sped up no layer")
def test_weights_that_change_without_a_version_are_seen(make, second_device):
    x, weights, layer = torch.randn(12, 4), torch.rand(EDGES.shape[1]), make()
    there = [part.to(second_device.device) for part in (x, EDGES, weights)]
    for factor in (1, 1, 3, 0.1):
        there[2].data[:5].mul_(factor)  # as a fused optimiser does
        expected = pyg.APPNP(3, 0.1)(x, EDGES, there[2].cpu())
        assert_close(layer(*there), expected)
