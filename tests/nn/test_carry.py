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
        found, expected = conv(x, operator, nodes=nodes), twin(x, operator).mul_(2)[nodes] / 2
        assert_close(found, expected)
        (found + expected).sum().backward()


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
    y.sum().backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="only once"):
        y.square().sum().backward()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("width", [3, 16])
def test_the_weights_of_the_edges_get_their_gradient(tied, width):
    options = {"filter": STABLE, "tie_weights": tied}
    conv = FeedbackConv(4, width, steps=4, training_steps=1, **options).double()
    edges, x = random_edges(30, 70), torch.randn(30, 4).double()
    weights, nudge = (torch.rand(70).double() + 0.5).requires_grad_(), torch.randn(70).double()

    def settled(weights):
        for _ in range(40):
            loss = conv(x, edges, weights).square().sum()
            [gradient] = torch.autograd.grad(loss, weights)
        return loss, gradient

    above, below = (settled(weights + sign * 1e-5 * nudge)[0] for sign in (1, -1))
    assert_close(settled(weights)[1] @ nudge, (above - below) / 2e-5, 1e-4)


@pytest.mark.parametrize("outlier", [torch.inf, torch.nan, 1e30, 1e6])
@pytest.mark.parametrize("tied", [False, True])
def test_after_one_bad_input_it_starts_afresh(tied, outlier):
    (conv, plain), operator, x = layers(tie_weights=tied), graph(), torch.randn(30, 4)
    for given in x, x, x.index_fill(0, torch.tensor(3), outlier):
        step(conv, given, operator)
        for layer in conv, plain:
            layer.weight.data *= 1.01  # as an optimiser would
    torch.testing.assert_close(step(conv, x, operator), step(plain, x, operator))


@pytest.mark.parametrize("how", ["one loss", "accumulated", "detached"])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("width", [3, 16])
def test_several_calls_in_a_step_take_all_steps(how, tied, width):
    operator, (first, second) = graph(), torch.randn(2, 30, 4)
    trained = layers(4, width, tie_weights=tied)
    for layer in trained:
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(4):
            optimizer.zero_grad()
            if how == "one loss":
                (layer(first, operator) - layer(first * 1.1, operator)).square().sum().backward()
            elif how == "accumulated":
                for x in first, second:
                    layer(x, operator).square().mean().backward()
            else:
                target = layer(first, operator).detach()
                (layer(second, operator) - target).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(*(layer.state_dict() for layer in trained))


def test_it_goes_on_again_after_a_step_without_backward():
    (conv, plain), operator, x = layers(), graph(), torch.randn(30, 4)
    conv(x, operator)
    for _ in range(2):
        assert_close(step(conv, x, operator)[0], plain(x, operator))
    assert not step(conv, x, operator)[0].allclose(plain(x, operator))


@pytest.mark.parametrize("name", ["source_weight", "coefficients.feedforward"])
def test_one_parameters_gradient_is_the_same_when_it_alone_is_sought(name):
    conv = FeedbackConv(4, 3, filter=LearnableFilter(STABLE), steps=4, training_steps=1)
    twin, operator, x = copy.deepcopy(conv), graph(), torch.randn(30, 4)
    for _ in range(4):
        twin.zero_grad()
        twin(x, operator).square().sum().backward()
        [alone] = torch.autograd.grad(conv(x, operator).square().sum(), conv.get_parameter(name))
    assert_close(alone, twin.get_parameter(name).grad)
