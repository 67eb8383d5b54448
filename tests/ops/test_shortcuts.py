"""What the CPU kernel leaves out: an unweighted graph's values, and rows that nobody reads."""

import itertools
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import dfnets
from dfnets.ops import available_instruction_sets, use_instruction_set
from tests.ops.test_kernel import compare, operands
from tests.support import (
    PHI,
    PSI,
    assert_close,
    awkward_operator,
    random_edges,
    random_laplacian,
    value_and_gradients,
)


def test_only_unweighted_graphs_take_the_pattern_form():
    edges = random_edges(30, 70)
    assert dfnets.laplacian(edges).pattern_scale == -1
    assert dfnets.laplacian(edges, torch.rand(70) + 0.5).pattern_scale == 0
    assert dfnets.laplacian(edges, directed=True).pattern_scale == 0
    assert awkward_operator().pattern_scale == 0


@pytest.mark.parametrize("instruction_set", available_instruction_sets())
@pytest.mark.parametrize("self_loops", [True, False])
@pytest.mark.parametrize("width", [1, 3, 8, 16, 31, 64, 129])
def test_the_pattern_form(instruction_set, self_loops, width):
    operator = random_laplacian(300, 500, self_loops=self_loops)  # some nodes have no edges
    with use_instruction_set(instruction_set):
        for own, basis in ((False, "monomial"), (True, "chebyshev")):
            compare(operator, operands((300, width), 2, 3, (own, own)), 3, basis=basis)


@given(
    nodes=st.lists(st.integers(0, 599), max_size=8),
    edges=st.sampled_from([100, 600, 3000]),
    batches=st.sampled_from([(), (2,)]),
    width=st.sampled_from([1, 5, 16, 70]),
    orders=st.tuples(st.integers(0, 3), st.integers(0, 3)),
    steps=st.integers(0, 4),
    state=st.booleans(),
    basis=st.sampled_from(["monomial", "chebyshev"]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_wanted_rows(nodes, edges, batches, width, orders, steps, state, basis, dtype):
    inputs = operands((*batches, 600, width), *orders, state=state, dtype=dtype)
    options = {"basis": basis, "nodes": torch.tensor(nodes, dtype=torch.long)}
    compare(random_laplacian(600, edges), inputs, steps, **options)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("cache", [1, 1 << 30])
@pytest.mark.parametrize("state", [False, True])
def test_wanted_rows_never_see_what_an_earlier_call_left(count, cache, state, threads, cache_bytes):
    threads(count)
    cache_bytes(cache)
    operator, nodes = random_laplacian(5000, 7000), torch.tensor([4999, 3, 3, 800])
    x, start, *coefficients = operands((5000, 48), 2, 1, state=state)
    for learned in (False, True):
        found = []
        for wanted in (nodes, None):
            dfnets.feedback_filter(operator, x * torch.nan, PSI, PHI, steps=3)
            leaves = [x, *([start] if state else []), *(coefficients if learned else [])]
            leaves = [leaf.requires_grad_() for leaf in leaves]
            y = dfnets.feedback_filter(
                operator, x, *coefficients, steps=3, state=start, nodes=wanted
            )
            y = y if wanted is nodes else y[nodes]
            found.append([y, *torch.autograd.grad(y.square().sum(), leaves)])
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_wanted_rows_of_a_vector_on_a_directed_graph(backend, device):
    operator, x = random_laplacian(directed=True).to(device), torch.randn(30, device=device)
    options = {"steps": 2, "backend": backend}
    nodes = torch.tensor([5, 1], dtype=torch.int32, device=device)
    some = dfnets.feedback_filter(operator, x, PSI, PHI, nodes=nodes, **options)
    assert torch.equal(some, dfnets.feedback_filter(operator, x, PSI, PHI, **options)[nodes])


@pytest.mark.parametrize("shape", [(600,), (600, 5), (2, 600, 150)])
@pytest.mark.parametrize("nodes", [None, torch.tensor([9, 2, 9])])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_bias_is_added_once(shape, nodes, dtype, device):
    operator, x = random_laplacian(600, 900).to(device), torch.randn(shape, dtype=dtype).to(device)
    bias = torch.randn(shape[1:][-1:] or 1, dtype=dtype, device=device)
    options = {"steps": 3, "nodes": nodes if nodes is None else nodes.to(device)}
    run = partial(dfnets.feedback_filter, operator, feedback=PSI, feedforward=PHI, **options)
    found = value_and_gradients(lambda x, bias: run(x, bias=bias), [x, bias])
    expected = value_and_gradients(lambda x, bias: run(x) + bias, [x, bias])
    found += value_and_gradients(lambda bias: run(x, bias=bias), [bias])
    for actual, wanted in zip(found, [*expected, *expected[::2]], strict=True):
        assert_close(actual, wanted)


def test_a_bias_of_another_width_is_refused():
    with pytest.raises(ValueError, match="bias must be a tensor with a value for each channel"):
        dfnets.feedback_filter(
            random_laplacian(), torch.ones(30, 2), PSI, PHI, steps=1, bias=torch.ones(1)
        )


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        (torch.ones(30, dtype=torch.bool), TypeError, "for a mask"),
        ([1, 2], TypeError, "tensor of int64"),
        (torch.tensor([30]), IndexError, "out of range"),
        (torch.tensor([-1]), IndexError, "out of range"),
    ],
)
def test_bad_nodes(nodes, error, message):
    with pytest.raises(error, match=message):
        dfnets.feedback_filter(
            random_laplacian(), torch.ones(30, 2), PSI, PHI, steps=1, nodes=nodes
        )


@pytest.mark.parametrize("backend", ["native", "bfloat16"])
@pytest.mark.parametrize("feedback_order", [0, 1, 2])
@pytest.mark.parametrize("has_nodes", [False, True])
@settings(max_examples=8)
@given(
    feedforward_order=st.integers(0, 2),
    steps=st.integers(0, 3),
    width=st.sampled_from([1, 5, 16]),
    basis=st.sampled_from(["monomial", "chebyshev"]),
    edges=st.sampled_from([0, 60, 400]),
)
def test_every_combination_of_needed_gradients(
    backend, feedback_order, has_nodes, feedforward_order, steps, width, basis, edges
):
    operator = random_laplacian(64, edges)
    given = [*operands((64, width), feedback_order, feedforward_order), torch.randn(width)]
    options = {"steps": steps, "basis": basis, "nodes": torch.tensor([0, 9]) if has_nodes else None}

    def results(roles, backend):
        x, state, feedback, feedforward, bias = inputs = [
            None if role == "absent" else tensor.detach().requires_grad_(role == "learned")
            for tensor, role in zip(given, roles, strict=True)
        ]
        y = dfnets.feedback_filter(
            operator, x, feedback, feedforward, state=state, bias=bias, backend=backend, **options
        )
        leaves = [tensor for tensor in inputs if tensor is not None and tensor.requires_grad]
        if not y.requires_grad:  # no step reads them
            return [y, *map(torch.zeros_like, leaves)]
        return [y, *torch.autograd.grad(y.sum(), leaves, materialize_grads=True)]

    required, optional = ("fixed", "learned"), ("absent", "fixed", "learned")
    for roles in itertools.product(required, optional, required, required, optional):
        for found, expected in zip(
            results(roles, backend), results(roles, "reference"), strict=True
        ):
            scale = 1 + expected.abs().sum().item()
            assert (found - expected).abs().sum() <= scale * (1e-4 if backend == "native" else 0.2)


def test_a_state_that_no_feedback_reads_gets_a_zero_gradient():
    operator, x = dfnets.laplacian([[*range(31)], [*range(1, 32)]]), torch.randn(32, 4)
    state, nodes = torch.randn(32, 4, requires_grad=True), torch.tensor([0])
    y = dfnets.feedback_filter(operator, x, [], [1, 0.5], steps=1, state=state, nodes=nodes)
    assert torch.equal(torch.autograd.grad(y.sum(), state)[0], torch.zeros(32, 4))


@pytest.mark.parametrize("wanted", [None, 3, 200])
@pytest.mark.parametrize("shape", [(300,), (300, 5), (2, 300, 70)])
@pytest.mark.parametrize("learns", [False, True])
def test_overwriting_x_changes_no_bit(wanted, shape, learns, threads):
    threads(2)
    operator, nodes = random_laplacian(300, 900), wanted and torch.randint(300, (wanted,))
    shares_memory = []

    def run(overwrite_x, x, state, psi=PSI):
        own = x.clone()
        options = {"steps": 2, "state": state, "nodes": nodes, "overwrite_x": overwrite_x}
        y = dfnets.feedback_filter(operator, own, psi, PHI, **options)
        shares_memory.append(not own.equal(x))
        return y

    inputs = [torch.randn(shape), torch.randn(shape), *[torch.tensor(PSI)] * learns]
    found, expected = (value_and_gradients(partial(run, on), inputs) for on in (True, False))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert shares_memory == [not learns, False]


def test_an_overwritten_x_that_another_op_saved_raises():
    x = torch.randn(30, 2, requires_grad=True).exp()
    y = dfnets.feedback_filter(random_laplacian(), x, PSI, PHI, steps=1, overwrite_x=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_callers_gradient_is_never_overwritten():
    x, upstream = torch.randn(30, 2, requires_grad=True), torch.ones(30, 2)
    for nodes in (None, torch.arange(30)):
        options = {"steps": 1, "nodes": nodes, "overwrite_x": True}
        dfnets.feedback_filter(random_laplacian(), x + 0, PSI, PHI, **options).backward(upstream)
        assert (upstream == 1).all()
