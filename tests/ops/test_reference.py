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


def test_native_refuses_edge_weights_that_need_gradients():
    operator = dfnets.laplacian([[0], [1]], torch.ones(1, requires_grad=True))
    with pytest.raises(RuntimeError, match="no gradient for a sparse matrix's values"):
        dfnets.feedback_filter(operator, torch.ones(2), PSI, PHI, steps=1, backend="native")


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
