import copy
import gc
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch

import dfnets
from dfnets import Filter, SparseFeatures
from dfnets.nn import FeedbackConv, _protocols
from tests.support import (
    P3,
    PHI,
    PSI,
    assert_close,
    dense,
    dense_recursion,
    random_edges,
    random_laplacian,
    value_and_gradients,
)

STABLE = Filter(PSI, PHI)


def sparse_rows(rows=30, columns=6):
    return torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.3)


@pytest.mark.parametrize("steps", [1, 4])
def test_is_equation_13(steps, device):
    conv = FeedbackConv(4, 3, filter=STABLE, steps=steps, source_channels=6, init="paper").double()
    operator, x, source = random_laplacian(), torch.randn(30, 4).double(), sparse_rows().double()
    signal, state = source @ conv.source_weight, x @ conv.weight
    expected = dense_recursion(dense(operator), signal, PSI, PHI, steps, state) + conv.bias
    actual = conv.to(device)(x.to(device), operator.to(device), source=source.to(device))
    assert_close(actual, expected)


def test_the_default_is_ten_steps_of_appnp():
    conv, operator, x = FeedbackConv(4, 3, tie_weights=True), random_laplacian(), torch.randn(30, 4)
    y = start = (x @ conv.weight).double()
    for _ in range(10):
        y = -0.9 * dense(operator) @ y + 0.1 * start
    assert_close(conv(x, operator), y)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.to_sparse(),
        lambda x: scipy.sparse.csr_array(x.numpy()),
        lambda x: SparseFeatures(x.to_sparse()),
        lambda x: [x[:, :2].to_sparse(), x[:, 2:]],
    ],
)
def test_sparse_features_give_what_dense_ones_give(form):
    conv, operator, x = FeedbackConv(6, 3), random_laplacian(), sparse_rows()
    results = [conv(given, operator) for given in (form(x), x)]
    gradients = [torch.autograd.grad(y.square().sum(), conv.weight)[0] for y in results]
    assert_close(*results)
    assert_close(*gradients)


def test_a_diverging_filter_may_take_one_step_only():
    diverging = Filter([1.5], [1.0])
    conv = FeedbackConv(2, 2, filter=diverging, steps=1)
    assert conv(torch.ones(3, 2), P3).isfinite().all()
    with pytest.raises(ValueError, match=r"would diverge.*contraction is 1\.5"):
        FeedbackConv(2, 2, filter=diverging, steps=2)
    conv.steps = 2
    with pytest.raises(ValueError, match="would diverge"):
        conv(torch.ones(3, 2), P3)


def test_loaded_coefficients_are_checked_too():
    conv = FeedbackConv(2, 2)
    conv.load_state_dict(FeedbackConv(2, 2, filter=Filter([1.5], [1.0]), steps=1).state_dict())
    with pytest.raises(ValueError, match="would diverge"):
        conv(torch.ones(3, 2), P3)


def test_half_precision_leaves_the_coefficients_alone(device):
    conv, x = FeedbackConv(4, 3, filter=STABLE, steps=5).to(device), torch.randn(30, 4).to(device)
    operator = random_laplacian().to(device)
    expected = conv(x, operator)
    actual = conv.bfloat16()(x.bfloat16(), operator)
    assert actual.dtype == torch.bfloat16
    assert conv.coefficients.feedback.tolist() == np.float32(PSI).tolist()
    assert_close(actual, expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_compiles_as_one_graph(sparse, device):
    torch.compiler.reset()
    conv, operator = FeedbackConv(6, 3).to(device), dfnets.laplacian(P3).to(device)
    x = (SparseFeatures(torch.randn(3, 6).to_sparse()) if sparse else torch.randn(3, 6)).to(device)
    compiled = torch.compile(conv, fullgraph=True, backend="aot_eager")
    results = [module(x, operator) for module in (compiled, conv)]
    assert_close(*results)
    assert_close(*[torch.autograd.grad(y.square().sum(), conv.weight)[0] for y in results])


def test_compiles_around_an_edge_index():
    torch.compiler.reset()
    conv, x, edges = FeedbackConv(2, 3), torch.randn(3, 2), torch.tensor(P3)
    assert_close(torch.compile(conv, backend="aot_eager")(x, edges), conv(x, edges))


@pytest.fixture
def builds(monkeypatch):
    calls = []
    monkeypatch.setattr(
        _protocols, "laplacian", lambda *a, **k: calls.append(1) or dfnets.laplacian(*a, **k)
    )
    return calls


def test_an_edge_index_is_normalised_once_and_never_stale(builds):
    conv, x = FeedbackConv(4, 3), torch.randn(30, 4)
    edges, weights = random_edges(30, 70), torch.rand(70)
    with torch.inference_mode():
        conv(x, edges.clone(), weights.clone())
    conv(x, edges, weights).sum().backward()
    assert len(builds) == 1
    for edit in (lambda: edges.numpy()[0, :9].fill(0), lambda: weights.data[:9].mul_(7)):
        edit()
        assert_close(
            conv(x, edges, weights), conv(x, dfnets.laplacian(edges, weights, num_nodes=30))
        )
    assert len(builds) == 3


def test_layers_share_graphs_that_come_in_turn(builds):
    layers, x = [FeedbackConv(4, 4) for _ in range(3)], torch.randn(30, 4)
    edges = random_edges(30, 70)
    graphs = [
        (edges,),
        (random_edges(30, 70, 1),),
        (edges, torch.rand(70)),
        (edges, torch.rand(70)),
    ]
    for graph in graphs * 3:
        for layer in layers:
            layer(x, *graph)
    assert len(builds) == len(graphs)


def test_the_cache_is_bounded_and_keeps_no_graph_that_is_gone(monkeypatch):
    def held():
        return sum(type(value) is dfnets.GraphOperator for value in gc.get_objects()) - before

    before = 0
    conv, edges, before = FeedbackConv(1, 1), random_edges(30, 70), held()
    for nodes in range(20_000, 20_020):
        conv(torch.ones(nodes, 1), edges)
    assert held() <= 8
    del edges
    monkeypatch.setattr("dfnets.graph._cache._MOST_BYTES", 1)
    graphs = [random_edges(30, 70, seed) for seed in range(9)]
    for graph in graphs:
        conv(torch.ones(30, 1), graph)
    assert held() <= 4
    del graphs, graph, conv
    assert held() <= 0


def test_learnable_edge_weights_are_never_cached(builds):
    conv, x = FeedbackConv(2, 2, steps=2).double(), torch.randn(3, 2).double()
    weights = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)
    conv(x, torch.tensor(P3), weights.detach())
    assert torch.autograd.gradcheck(lambda w: conv(x, torch.tensor(P3), w), [weights])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_work_and_carry_no_graph(duplicate):
    conv, x, edges = FeedbackConv(4, 3, filter=STABLE), torch.randn(30, 4), random_edges(30, 70)
    expected = value_and_gradients(lambda x: conv(x, edges), [x])
    twin = duplicate(conv)
    assert b"GraphOperator" not in pickle.dumps(twin)
    assert all(map(torch.equal, value_and_gradients(lambda x: twin(x, edges), [x]), expected))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((torch.ones(3, 5), P3), ValueError, "x has 5 columns, but the layer was built for 2"),
        ((torch.ones(3, 2).long(), P3), TypeError, "floating-point"),
        ((torch.ones(3, 2), [[0], [3]]), ValueError, "node 3, but there are only 3"),
        ((torch.ones(3, 2), dfnets.laplacian(P3), torch.ones(2)), ValueError, "omit edge_weight"),
        ((torch.ones(3, 2), dfnets.laplacian(P3, lambda_max=3)), ValueError, "lambda_max=3"),
    ],
)
def test_bad_calls_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        FeedbackConv(2, 2)(*arguments)
