"""`training_steps`: feedback that is carried from one training call to the next."""

import copy
import io

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from dfnets import Filter
from dfnets.filters import LearnableFilter
from dfnets.nn import DFNet, FeedbackConv, carried_state, load_carried_state
from dfnets.training import NodePredictor
from tests.support import PHI, PSI, assert_close, dense, dense_recursion, random_edges
from tests.support import random_laplacian as graph

STABLE = Filter(PSI, PHI)


def layers(*sizes, **options):
    """One that carries, and one of the same weights that takes all steps."""
    carrying = FeedbackConv(*sizes or (4, 3), steps=10, training_steps=1, **options)
    plain = FeedbackConv(*sizes or (4, 3), steps=10, **options)
    plain.load_state_dict(carrying.state_dict())
    return carrying, plain


def step(layer, x, *arguments, **options):
    y = layer(x, *arguments, **options)
    upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return [y.detach(), *torch.autograd.grad(y, list(layer.parameters()), upstream)]


@pytest.mark.parametrize("training_steps", [1, 2])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("width", [3, 16])
def test_results_and_gradients_settle_at_those_of_the_fixed_point(
    training_steps, directed, learns, tied, width
):
    options = {"steps": 4, "training_steps": training_steps, "tie_weights": tied, "init": "paper"}
    conv = FeedbackConv(
        4, width, filter=LearnableFilter(STABLE) if learns else STABLE, **options
    ).double()
    operator, x = graph(directed=directed), torch.randn(30, 4).double()
    for _ in range(40):
        found = step(conv, x, operator)

    class Unrolled(FeedbackConv):
        def forward(self, x):
            own, kept = x @ self.weight, 1 if tied else 1 - training_steps / 4
            signal, y = own if tied else x @ self.source_weight, own
            psi, phi = self.coefficients(operator, 4)
            assert self.filter.basis == "monomial"
            for _ in range(40):
                start = kept * y + (1 - kept) * own
                y = dense_recursion(dense(operator), signal, psi, phi, training_steps, start)
            return y + self.bias

    conv.__class__ = Unrolled
    for actual, expected in zip(found, step(conv, x), strict=True):
        assert_close(actual, expected, 1e-6)


def test_evaluation_takes_all_steps_and_leaves_the_state_alone():
    (conv, plain), operator, x = layers(), graph(), torch.randn(30, 4)
    for _ in range(3):
        step(conv, x, operator)
    twin = copy.deepcopy(conv)
    with torch.no_grad():
        assert conv(x, operator).equal(plain(x, operator))
    assert conv.eval()(x, operator).equal(plain(x, operator))
    after = step(conv.train(), x, operator)
    assert not after[0].allclose(plain(x, operator))
    torch.testing.assert_close(after, step(twin, x, operator), rtol=0, atol=0)


@pytest.mark.parametrize("change", ["edges", "in place", "weights", "nodes", "batch", "loaded"])
def test_it_starts_afresh(change):
    (conv, plain), edges, x = layers(), random_edges(30, 70), torch.randn(30, 4)
    for _ in range(3):
        step(conv, x, edges)
    if change == "in place":
        edges[:, 0] = torch.tensor([0, 29])
    if change == "loaded":
        conv.load_state_dict(plain.state_dict())
    given = {
        "edges": (x, random_edges(30, 70, seed=1)),
        "weights": (x, edges, torch.rand(70)),
        "nodes": (torch.randn(31, 4), edges),
        "batch": (torch.randn(2, 30, 4), edges),
    }.get(change, (x, edges))
    torch.testing.assert_close(step(conv, *given), step(plain, *given))


def test_a_copy_of_the_graph_is_the_same_graph():
    (conv, _), edges, x = layers(), random_edges(2000, 5000), torch.randn(2000, 4)
    twin = copy.deepcopy(conv)
    for _ in range(4):
        expected = step(twin, x, graph(2000, 5000))
        torch.testing.assert_close(step(conv, x, edges.clone()), expected, rtol=1e-4, atol=1e-4)


def test_wanted_rows_and_edits_of_the_result_do_not_change_what_is_carried():
    (conv, _), operator, x = layers(bias=False), graph(), torch.randn(30, 4)
    twin, nodes = copy.deepcopy(conv), torch.tensor([3, 1])
    for _ in range(3):
        expected = twin(x, operator).mul_(2)[nodes] / 2
        assert_close(conv(x, operator, nodes=nodes), expected)


@pytest.mark.parametrize("tied", [False, True])
def test_an_overflow_shows_once_and_does_not_last(tied):
    (conv, _), operator, x = layers(tie_weights=tied), graph(), torch.randn(30, 4)
    for _ in range(2):
        (conv(x, operator).sum() * torch.inf).backward()
    assert not conv.weight.grad.isfinite().any()
    assert all(found.isfinite().all() for found in step(conv, x, operator))


@pytest.mark.parametrize("tied", [False, True])
def test_a_loop_of_ones_own_resumes_bit_for_bit(tied):
    options = {"training_steps": 2, "dropout": 0.0, "tie_weights": tied}
    first, second = (DFNet(4, [5, 6], 3, **options) for _ in range(2))
    operator, x, file = graph(), torch.randn(30, 4), io.BytesIO()
    for _ in range(3):
        step(first, x, operator)
    torch.save([first.state_dict(), carried_state(first)], file)
    weights, carried = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    second.load_state_dict(weights)
    load_carried_state(second, carried)
    torch.testing.assert_close(step(second, x, graph()), step(first, x, operator), rtol=0, atol=0)


def test_it_compiles():
    (conv, _), operator, x = layers(), graph(), torch.randn(30, 4)
    compiled = torch.compile(copy.deepcopy(conv), backend="aot_eager")
    for _ in range(3):
        torch.testing.assert_close(step(compiled, x, operator), step(conv, x, operator))


def test_what_cannot_work_is_refused():
    with pytest.raises(ValueError, match="training_steps must be at most steps, which is 3"):
        FeedbackConv(4, 3, steps=3, training_steps=4)
    with pytest.raises(ValueError, match="training_steps"):
        FeedbackConv(4, 3, training_steps=0)
    with pytest.raises(ValueError, match="recompute"):
        NodePredictor(4, 3, training_steps=1, recompute=True)
    with pytest.warns(UserWarning, match="does not read the model's training_steps"):
        NodePredictor(4, 3, training_steps=1, layer="gcn")
    y = checkpoint(layers()[0], torch.randn(30, 4), graph(), use_reentrant=False).relu()
    with pytest.raises(RuntimeError, match="cannot be run again in backward"):
        y.sum().backward()
    conv = layers()[0]
    for _ in range(2):
        y = conv(torch.randn(30, 4), graph())
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(y.sum(), conv.weight, create_graph=True)
