import numpy as np
import pytest
import torch
from numpy.polynomial.polynomial import polyval

import dfnets
from tests.support import (
    PHI,
    PSI,
    assert_close,
    awkward_operator,
    dense,
    dense_recursion,
    random_edges,
    random_laplacian,
)


@pytest.mark.parametrize("steps", [0, 1, 7])
def test_matches_the_eigendecomposition(steps):
    operator = random_laplacian()
    x, state = torch.randn(2, 30, 3, dtype=torch.float64)
    frequencies, modes = np.linalg.eigh(operator.to_scipy().toarray())
    loop, gain = -polyval(frequencies, [0, *PSI]), polyval(frequencies, PHI)
    of_state, of_x = loop**steps, gain * (1 - loop**steps) / (1 - loop)
    expected = (modes * of_state) @ modes.T @ state.numpy() + (modes * of_x) @ modes.T @ x.numpy()

    actual = dfnets.feedback_filter_reference(operator, x, PSI, PHI, steps=steps, state=state)

    assert_close(actual, torch.from_numpy(expected))


def test_matches_dense_products_on_an_asymmetric_matrix():
    operator, x = awkward_operator(), torch.randn(40, 3, dtype=torch.float64)
    actual = dfnets.feedback_filter_reference(operator, x, PSI, PHI, steps=3)
    assert_close(actual, dense_recursion(dense(operator), x, PSI, PHI, 3))


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"normalization": "rw"}])
def test_auto_gives_gradients_for_edge_weights(options, device):
    edges = random_edges(6, 14).to(device)
    x = torch.randn(6, 2, dtype=torch.float64, device=device)

    def filtered(weights):
        operator = dfnets.laplacian(edges, weights, num_nodes=6, **options)
        return dfnets.feedback_filter(operator, x, PSI[:2], PHI, steps=2)

    weights = (torch.rand(14, dtype=torch.float64, device=device) + 0.1).requires_grad_()
    assert torch.autograd.gradcheck(filtered, [weights], nondet_tol=1e-12)


@pytest.mark.parametrize("feedback", [[], [0.9], PSI[:2]])
@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
@pytest.mark.parametrize("shape", [(30,), (30, 20), (2, 30, 3)])
def test_the_kernel_differentiates_edge_weights_and_keeps_no_messages(feedback, basis, shape):
    edges, x, found = random_edges(30, 200), torch.randn(shape).requires_grad_(), []
    weights, saved = (torch.rand(200) + 0.1).requires_grad_(), []
    for backend in ("reference", "native"):
        operator, options = dfnets.laplacian(edges, weights), {"basis": basis, "backend": backend}
        saved.clear()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            y = dfnets.feedback_filter(operator, x, feedback, PHI, steps=3, **options)
        found.append([y, *torch.autograd.grad(y.square().sum(), [x, weights])])
    for expected, actual in zip(*found, strict=True):
        assert_close(actual, expected, 1e-4)
    assert all(t.shape == (operator.num_entries,) or t.numel() <= x.numel() for t in saved)


@pytest.mark.parametrize("backend", ["reference", "native"])
@pytest.mark.parametrize("lambda_max", [2.0, "estimate"])
def test_a_chebyshev_polynomial_of_degree_50_is_accurate_in_float32(backend, lambda_max, device):
    operator, x = random_laplacian(lambda_max=lambda_max), torch.randn(30, 3)
    coefficients = np.random.default_rng(0).standard_normal(51)
    frequencies, modes = np.linalg.eigh(operator.to_scipy().toarray())
    gain = np.polynomial.chebyshev.chebval(2 * frequencies / operator.lambda_max, coefficients)

    options = {"steps": 1, "basis": "chebyshev", "backend": backend}
    actual = dfnets.feedback_filter(operator.to(device), x.to(device), [], coefficients, **options)

    assert_close(actual, torch.from_numpy((modes * gain) @ modes.T @ x.numpy()), 1e-4)
