import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import torch

import dfnets
from dfnets import design_filter, solve_filter
from dfnets.filters import ConvergenceError, StreamingFilter, first_order_filter
from tests.filters.test_filter import exact
from tests.support import PHI, PSI, assert_close, dense, random_edges, random_laplacian

METHODS = ["recursion", "cg", "chebyshev"]


def relative(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("method", METHODS)
def test_matches_a_direct_sparse_solve(method):
    operator, x = random_laplacian(2000, 5000), torch.randn(2000, 3, dtype=torch.float64)
    system = (scipy.sparse.eye_array(2000) + 0.95 * operator.to_scipy()).tocsc()
    expected = torch.from_numpy(scipy.sparse.linalg.spsolve(system, 0.05 * x.numpy()))
    found = first_order_filter(0.95).solve(operator, x, 1e-8, method=method)
    assert relative(found.signal, expected) <= found.error * 1.01 <= 1.01e-8


@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
def test_a_designed_filter_is_solved_sooner_than_by_recursion(basis):
    operator = random_laplacian(lambda_max="estimate")
    designed = design_filter("low_pass", basis=basis, lambda_max=operator.lambda_max)
    x = torch.randn(30, 2, dtype=torch.float64)
    found = {method: designed.solve(operator, x, 1e-9, method=method) for method in METHODS}
    assert all(relative(f.signal, exact(designed, operator, x)) < 1e-9 for f in found.values())
    assert max(found["cg"].products, found["chebyshev"].products) < found["recursion"].products / 2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
def test_float32_at_any_scale_with_a_zero_channel(method, scale):
    operator, x = random_laplacian(), torch.randn(2, 30, 3) * torch.tensor([scale, 0, scale])
    expected = torch.linalg.solve(torch.eye(30) + 0.9 * dense(operator), 0.1 * x.double())
    assert relative(first_order_filter().solve(operator, x, method=method).signal, expected) < 1e-4


@pytest.mark.parametrize(
    ("options", "method"),
    [({}, "chebyshev"), ({"normalization": "rw"}, "chebyshev"), ({"directed": True}, "recursion")],
)
@pytest.mark.parametrize("tail", [(), (2,)])
def test_implicit_gradients(options, method, tail):
    edges = random_edges(5, 9)

    def limit(x, feedback, feedforward, weights):
        operator = dfnets.laplacian(edges, weights, num_nodes=5, **options)
        found = solve_filter(operator, x, feedback, feedforward, tolerance=1e-12)
        assert found.method == method
        return found.signal

    inputs = [torch.randn(5, 2), torch.rand(2, *tail) / 5, torch.randn(2, *tail), torch.rand(9) + 1]
    leaves = [t.double().requires_grad_() for t in inputs]
    assert torch.autograd.gradcheck(limit, leaves, fast_mode=True)


def test_a_zero_signal_and_a_polynomial_are_exact():
    operator, x = random_laplacian(), torch.randn(30)
    assert solve_filter(operator, 0 * x, PSI, PHI).signal.tolist() == [0] * 30
    for method in METHODS:
        actual = solve_filter(operator, x, [], PHI, method=method).signal
        assert_close(actual, dfnets.feedback_filter(operator, x, [], PHI, steps=1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_steps": 3}, "after 3 steps .* raise max_steps"),
        ({"tolerance": 1e-12}, "use float64"),
        ({"state": torch.full((30,), torch.nan)}, "NaN"),
    ],
)
def test_failing_to_converge_is_never_silent(method, options, message):
    with pytest.raises(ConvergenceError, match=message):
        first_order_filter().solve(random_laplacian(), torch.randn(30), method=method, **options)


def test_what_the_operator_does_not_support_is_refused():
    with pytest.raises(ValueError, match="would diverge"):
        solve_filter(random_laplacian(), torch.ones(30), [1.1], [1.0])
    with pytest.raises(ValueError, match="method, for this operator"):
        solve_filter(random_laplacian(directed=True), torch.ones(30), [0.5], [1.0], method="cg")


def test_a_stream_follows_changes_of_signal_and_edges_with_fewer_products():
    filter, edges, weights = first_order_filter(), random_edges(30, 70), np.ones(70)
    stream, x = StreamingFilter(filter, random_laplacian()), torch.randn(30, dtype=torch.float64)
    stream.update(x).signal.zero_()  # which must not reach the state
    for edge in range(3):
        weights[edge], x = 0.9, x + torch.randn(30) / 1000
        stream.operator = dfnets.laplacian(edges, weights, num_nodes=30)
        warm, cold = stream.update(x), filter.solve(stream.operator, x)
        assert relative(warm.signal, exact(filter, stream.operator, x)) < 1e-4
        assert warm.products < cold.products


def test_the_steps_of_a_stream_add_up():
    filter, operator, x = first_order_filter(), random_laplacian(), torch.randn(30, 2)
    stream = StreamingFilter(filter, operator)
    stream.step(x, 2)
    assert_close(stream.step(x, 3), filter.apply(operator, x, 5))
    with pytest.raises(ValueError, match="set state to None"):
        stream.step(x[:, 0])


@pytest.mark.parametrize("contraction", [0.3, 0.9, 0.99])
def test_a_first_order_solve_takes_the_steps_of_chebyshevs_bound(contraction):
    nodes = torch.arange(300)
    ring = dfnets.laplacian(torch.stack([nodes, (nodes + 1) % 300]))
    x = torch.randn(300, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    found = solve_filter(ring, x, [contraction], [1.0], tolerance=1e-8)
    exact = np.linalg.solve(np.eye(300) + contraction * ring.to_scipy().toarray(), x.numpy())
    assert np.linalg.norm(found.signal.numpy() - exact) <= found.error * np.linalg.norm(exact)
    shrinking = 0.7e-8 * (1 - contraction) / (1 + contraction)
    assert found.steps <= np.arccosh(1 / shrinking) / np.arccosh(1 / contraction)
