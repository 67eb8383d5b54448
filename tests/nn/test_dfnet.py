import copy
import subprocess
import sys

import pytest
import scipy.sparse
import torch

from dfnets import SparseFeatures
from dfnets._native import modules
from dfnets.nn import (
    DenseBlock,
    DFNet,
    FeatureBatchNorm,
    FeedbackAttentionConv,
    PrefilteredNet,
    ResidualNet,
)
from dfnets.ops import activate
from tests.nn.test_conv import STABLE, sparse_rows
from tests.support import PHI, PSI, assert_close, dense, dense_recursion, random_laplacian


def paper_model(**options):
    settings = {"filter": STABLE, "steps": 1, "batch_norm": True, "dropout": 0.0, "init": "paper"}
    model = DFNet(6, [3, 4, 5], 2, **settings | options).double()
    with torch.no_grad():
        for parameter in model.block.norms.parameters():
            parameter.normal_()
    return model


def test_sparse_features_through_the_papers_model_match_dense_formulas(device):
    model, operator, x = paper_model(), random_laplacian(), sparse_rows().double()
    seen = x
    for conv, norms in zip(model.block.layers, model.block.norms, strict=True):
        scale, shift = (torch.cat([getattr(n, part) for n in norms]) for part in ("weight", "bias"))
        normed = (seen - seen.mean(0)) / (seen.var(0, correction=0) + 1e-3).sqrt() * scale + shift
        state, signal = normed @ conv.weight, x @ conv.source_weight
        hidden = dense_recursion(dense(operator), signal, PSI, PHI, 1, state) + conv.bias
        seen = torch.cat([seen, hidden.relu()], 1)
    expected = seen @ model.head.weight + model.head.bias

    moved = copy.deepcopy(model).to(device)
    actual = moved(SparseFeatures(x.to_sparse()).to(device), operator.to(device))

    assert_close(actual, expected)
    gradients = [
        torch.autograd.grad(y.square().sum(), m.parameters())
        for y, m in ((actual, moved), (expected, model))
    ]
    for pair in zip(*gradients, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("densify", [False, True])
def test_batch_norm_evaluates_with_the_statistics_it_has_seen(densify):
    features = SparseFeatures((sparse_rows() / 50).to_sparse()).dropout(0.3)
    x, norm = features @ torch.eye(6), FeatureBatchNorm(6)
    for training in (True, True, False):
        expected = (x - x.mean(0)) / (x.var(0, correction=int(not training)) + 1e-3).sqrt()
        assert_close(norm.train(training)(x if densify else features) @ torch.eye(6), expected)


@pytest.mark.parametrize("dense_block", [False, True])
def test_asking_for_some_nodes_gives_their_rows(dense_block):
    model, operator = paper_model(dense=dense_block).eval(), random_laplacian()
    x, nodes = sparse_rows().double().to_sparse(), torch.tensor([7, 2, 29])
    assert_close(model(x, operator, nodes=nodes), model(x, operator)[nodes])


def test_features_that_would_be_a_terabyte_if_dense():
    nodes = 500_000
    model = DFNet(nodes, [2, 2], 2, steps=1, batch_norm=True, input_dropout=0.5)
    model(scipy.sparse.eye_array(nodes), [[0], [1]]).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("probability", [0.1, 0.9])
def test_dense_dropout_keeps_the_mean(probability):
    dropped = activate(torch.ones(301, 333), "linear", probability)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], rel=1e-3)
    assert (dropped == 0).float().mean().item() == pytest.approx(probability, abs=0.005)


def test_importing_dfnets_loads_nothing_heavy():
    heavy = "pytorch_lightning cvxpy sklearn pandas matplotlib torch_geometric torch._dynamo"
    script = f"import sys, dfnets; print([m for m in {heavy.split()} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize("sparse", [False, True])
def test_fresh_statistics_predict_as_training_computes_and_track_nothing(sparse):
    model = DFNet(4, [5, 6], 3, batch_norm=True, fresh_statistics=True, dropout=0.0)
    x, edges = torch.randn(20, 4).relu(), torch.randint(20, (2, 40))
    model(3 * x + 1, edges)
    x = SparseFeatures(x.to_sparse()) if sparse else x
    before = {name: value.clone() for name, value in model.state_dict().items()}
    predicted = model.eval()(x, edges)
    torch.testing.assert_close(model.state_dict(), before)
    torch.testing.assert_close(predicted, model.train()(x, edges))


def test_hooks_on_the_block_see_the_rows_that_were_asked_for():
    model, seen = DFNet(4, [5, 6], 3), []
    model.block.register_forward_hook(lambda _, __, blocks: seen.extend(b.shape for b in blocks))
    x = SparseFeatures(torch.randn(20, 4).to_sparse())
    logits = model(x, torch.randint(20, (2, 40)), nodes=torch.tensor([3]))
    assert (seen, logits.shape) == ([(1, 4), (1, 11)], (1, 3))


@pytest.mark.parametrize("network", [DFNet, ResidualNet, PrefilteredNet])
def test_a_networks_backend_reaches_every_op_within_it(network, monkeypatch):
    options = {} if network is PrefilteredNet else {"recompute": True}
    model, operator = network(6, [8, 8], 3, backend="reference", **options), random_laplacian()
    x = SparseFeatures(sparse_rows().to_sparse())
    monkeypatch.setitem(modules, "cpu", None)
    model(x, operator).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    "network", [paper_model, lambda **o: ResidualNet(6, [8], 3, dropout=0, **o)]
)
def test_a_network_compiles_as_one_graph_on_the_same_kernels(network):
    torch.compiler.reset()
    model, x = network(backend="native").float(), SparseFeatures(sparse_rows().to_sparse())
    operator, nodes, found = random_laplacian(), torch.tensor([7]), []
    for each in (torch.compile(model, fullgraph=True, backend="aot_eager"), model):
        y = each(x, operator, nodes=nodes)
        found.append([y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("dropout", [0.0, 1e-9])
@pytest.mark.parametrize("rows", [50, 20_000])
def test_sparse_batch_norm_keeps_a_small_deviation_beside_a_large_mean(backend, dropout, rows):
    x = torch.tensor([1e5, -3e4, 0]) + 3 * torch.randn(rows, 3)
    features = SparseFeatures(x.to_sparse()).dropout(dropout)
    normed = FeatureBatchNorm(3, backend=backend)(features) @ torch.eye(3)
    assert normed.std(0, correction=0).tolist() == pytest.approx([1, 1, 1], abs=0.01)
    assert normed.mean(0).abs().max() < 0.01


@pytest.mark.parametrize("tie_weights", [True, False])
@pytest.mark.parametrize("width", [3, 32])
def test_dropout_within_the_first_product_is_the_same_dropout(tie_weights, width, monkeypatch):
    model = DFNet(5, [width, 4], 3, tie_weights=tie_weights, input_dropout=0.4)
    operator, x = random_laplacian(), torch.randn(30, 5)

    def step():
        torch.manual_seed(1)
        y = model(x.requires_grad_(), operator)
        return [y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])]

    found = step()
    monkeypatch.setattr(DenseBlock, "only_multiplies", lambda *_: False)
    for actual, expected in zip(found, step(), strict=True):
        assert_close(actual, expected)


def test_a_temperature_divides_the_attention_scores():
    hot, plain = (
        FeedbackAttentionConv(4, 3, heads=2, init="paper", attention_temperature=t) for t in (5, 1)
    )
    weights = hot.state_dict()
    plain.load_state_dict({k: v / 5 if "attention" in k else v for k, v in weights.items()})
    x, operator = torch.randn(30, 4), random_laplacian()
    assert_close(hot(x, operator), plain(x, operator))
    with pytest.raises(ValueError, match="attention_temperature"):
        FeedbackAttentionConv(4, 3, attention_temperature=0)
