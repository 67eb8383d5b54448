"""The kernel that inpaints a few signals, against the filter for many and dense algebra."""

import numpy as np
import pytest
import scipy.sparse
import torch

import dfnets
from dfnets import filters
from dfnets.ops import use_backend


def problem(nodes, known_share, columns=1):
    """Returns the weights of a ring with chords, a signal, and where that is known."""
    random, ring = np.random.default_rng(nodes), np.arange(nodes)
    ends = np.tile(ring, 2), np.concatenate([np.roll(ring, 1), random.permutation(nodes)])
    ties = scipy.sparse.coo_array((10 ** random.uniform(-1, 1, 2 * nodes), ends), (nodes, nodes))
    ties = scipy.sparse.triu(ties + ties.T, 1)
    known = random.random(nodes) < known_share
    known[:2] = True, False
    return (ties + ties.T).tocsr(), random.standard_normal((nodes, columns)), known


def off(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("tolerance", [1e-2, 1e-9])
@pytest.mark.parametrize("smoothing", [0, 0.5])
@pytest.mark.parametrize(
    ("nodes", "known_share", "columns"), [(2, 0.5, 1), (300, 0.01, 1), (300, 0.5, 3), (300, 1, 2)]
)
def test_its_bound_holds_and_the_reference_agrees(
    nodes, known_share, columns, smoothing, tolerance
):
    ties, x, known = problem(nodes, known_share, columns)
    laplacian, exact = np.diag(ties.sum(1)) - ties.toarray(), x.copy()
    if smoothing:
        exact = np.linalg.solve(np.diag(known) + smoothing * laplacian, known[:, None] * x)
    else:
        rows = laplacian[~known]
        exact[~known] = np.linalg.solve(rows[:, ~known], -rows[:, known] @ x[known])
    operator = dfnets.laplacian(ties, normalization=None)
    found = filters.inpaint(operator, x, known, smoothing=smoothing, tolerance=tolerance)
    with use_backend("reference"):
        plain = filters.inpaint(operator, x, known, smoothing=smoothing, tolerance=tolerance)
    assert (found.method, plain.method) == ("cg", "chebyshev")
    assert off(found.signal, exact) <= found.error <= tolerance
    assert off(found.signal, plain.signal) <= 2 * tolerance
    assert smoothing or np.array_equal(found.signal[known], x[known])


def test_threads_share_a_large_graph(threads):
    ties, x, known = problem(80_000, 0.3)
    operator, x = dfnets.laplacian(ties, normalization=None), x.astype(np.float32)
    threads(3)
    found = filters.inpaint(operator, x, known)
    wide = filters.inpaint(operator, np.tile(x.astype(float), 4), known, tolerance=1e-8)
    assert (found.method, wide.method, found.signal.dtype) == ("cg", "chebyshev", np.float32)
    assert off(found.signal, wide.signal[:, :1]) <= found.error <= 1e-4


@pytest.mark.parametrize("size", [0, 1e-200, 1e-160, 1e160, 1e200])
def test_values_whose_squares_leave_the_range_are_left_to_the_filter(size):
    ties, x, known = problem(50, 0.5)
    operator = dfnets.laplacian(ties, normalization=None)
    expected = filters.inpaint(operator, x, known, tolerance=1e-9).signal * size
    found = filters.inpaint(operator, x * size, known, tolerance=1e-9)
    assert found.method == "chebyshev"
    np.testing.assert_allclose(found.signal, expected, atol=1e-7 * size)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_known_value_that_is_no_number_is_refused(bad):
    ties, x, known = problem(50, 0.5)
    x[0] = bad
    with pytest.raises(filters.ConvergenceError, match="NaN or an infinity"):
        filters.inpaint(dfnets.laplacian(ties, normalization=None), torch.from_numpy(x), known)
