import pickle

import pytest
import torch

import dfnets
from tests.ops.test_kernel import operands
from tests.support import (
    P3,
    PHI,
    PSI,
    assert_close,
    awkward_operator,
    random_laplacian,
    value_and_gradients,
)


def native(operator, steps=3):
    def call(x, state, feedback, feedforward):
        return dfnets.feedback_filter(
            operator, x, feedback, feedforward, steps=steps, state=state, backend="native"
        )

    return call


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
@pytest.mark.parametrize("per_channel", [False, True])
def test_numerical_gradients(check, per_channel, device):
    inputs = operands((7, 2), 2, 2, (per_channel,) * 2, dtype=torch.float64)
    leaves = [t.to(device).requires_grad_() for t in inputs]
    assert check(native(awkward_operator(7).to(device)), leaves, nondet_tol=1e-12)


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_numerical_gradients_when_the_state_is_x(check, device):
    call = native(awkward_operator(7).to(device))
    x = torch.randn(7, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert check(lambda x: call(x, x, PSI, PHI) * call(x, None, PSI, PHI), [x], nondet_tol=1e-12)


@pytest.mark.parametrize("state", [False, True])
def test_opcheck(state, device):
    operator = awkward_operator().to(device)
    inputs = [
        t if t is None else t.to(device).requires_grad_() for t in operands((40, 3), state=state)
    ]
    arguments = (*inputs, operator.order, *operator.adjacency(), 3, 0.0, None, None, 0.0, False)
    outcome = torch.library.opcheck(torch.ops.dfnets.feedback_filter.default, arguments)
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("make", [random_laplacian, awkward_operator])
def test_compiles_as_one_graph(backend, make, device):
    torch.compiler.reset()
    call, inputs = native(make(30).to(device)), [t.to(device) for t in operands((30, 4))]
    compiled = torch.compile(call, fullgraph=True, backend=backend)
    for actual, expected in zip(
        value_and_gradients(compiled, inputs), value_and_gradients(call, inputs), strict=True
    ):
        assert_close(actual, expected)


def test_compiles_without_losing_a_shortcut():
    def call(x, bias):
        options = {"steps": 3, "nodes": nodes, "bias": bias, "backend": "bfloat16"}
        return dfnets.feedback_filter(operator, x, PSI, PHI, **options)

    torch.compiler.reset()
    operator, nodes = random_laplacian(200, 300), torch.tensor([3, 9])
    inputs = torch.randn(200, 16), torch.randn(16)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    found = (value_and_gradients(each, inputs) for each in (compiled, call))
    assert all(map(torch.equal, *found))


def test_gradients_can_be_batched():
    call, x = native(awkward_operator(7)), torch.randn(7, 2)
    found = [
        torch.autograd.functional.jacobian(lambda x: call(x, None, PSI, PHI), x, vectorize=batched)
        for batched in (True, False)
    ]
    assert_close(*found)


def test_compiles_with_lists_of_coefficients():
    def call(operator, x):
        return dfnets.feedback_filter(operator, x, PSI, PHI, steps=2)

    operator, x = random_laplacian(), torch.randn(30)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    assert_close(compiled(operator, x), call(operator, x))


def test_function_transforms_take_the_reference():
    operator, x = awkward_operator(), torch.randn(40, 2)

    def call(x):
        return dfnets.feedback_filter(operator, x, PSI, PHI, steps=2)

    expected = value_and_gradients(call, [x], torch.ones(40, 2))[1]
    assert_close(torch.func.grad(lambda x: call(x).sum())(x), expected)
    assert_close(torch.func.jvp(call, (x,), (2 * x,))[1], call(2 * x))


def test_backward_saves_as_much_for_100_steps_as_for_2():
    def saved_bytes(steps):
        sizes = []
        inputs = [t.requires_grad_() for t in operands((30, 4))]
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.nbytes), lambda _: _
        ):
            native(random_laplacian(), steps)(*inputs)
        return sum(sizes)

    assert 0 < saved_bytes(100) == saved_bytes(2)


def filter_ones(operator):
    return dfnets.feedback_filter(operator, torch.ones(3), PSI, PHI, steps=2)


def test_an_operator_passes_through_pickle_and_a_loader_worker():
    operator = dfnets.laplacian(P3)
    expected = filter_ones(operator)
    assert torch.equal(filter_ones(pickle.loads(pickle.dumps(operator))), expected)
    options = {"batch_size": None, "num_workers": 1, "timeout": 120}
    [returned] = torch.utils.data.DataLoader([operator], **options)
    assert torch.equal(filter_ones(returned), expected)
    [filtered] = torch.utils.data.DataLoader([operator], collate_fn=filter_ones, **options)
    assert torch.equal(filtered, expected)
