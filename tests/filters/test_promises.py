"""The error that a call promises, against its true error."""

import functools
import warnings

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import dfnets
from dfnets import filters


def star(leaves):
    return np.stack([np.zeros(leaves, int), np.arange(1, leaves + 1)])


def path(count):
    return np.stack([np.arange(count), np.arange(1, count + 1)])


def mesh(count):
    grid = np.arange(round(count**0.5 + 1) ** 2).reshape(round(count**0.5 + 1), -1)
    return np.hstack([[side[:-1].ravel(), side[1:].ravel()] for side in (grid, grid.T)])


def scattered(count):
    return np.random.default_rng(count).integers(0, count + 1, (2, 3 * count))


@functools.cache
def designed(name):
    if name == "high order":
        return dfnets.design_filter(
            "low_pass", feedback_order=15, feedforward_order=15, method="linearized"
        )
    return (
        filters.first_order_filter(name) if isinstance(name, float) else dfnets.design_filter(name)
    )


def limit(filter, operator, x):
    """By the recursion with scipy in float64, until nothing changes."""
    matrix = scipy.sparse.csr_array(operator.to_scipy(), dtype=np.float64)

    def polynomial(coefficients, signal):
        return functools.reduce(
            lambda y, c: matrix @ y + c * signal, coefficients[::-1], 0 * signal
        )

    y = forcing = polynomial(filter.feedforward, x.astype(np.float64))
    for _ in range(int(np.log(1e-14) / np.log(filter.contraction))):
        y = forcing - polynomial([0, *filter.feedback], y)
    return y


def check(filter, operator, x, tolerance):
    expected = limit(filter, operator, x)
    with warnings.catch_warnings(action="error", category=filters.PrecisionWarning):
        found = filter.solve(operator, x, tolerance)
        assert np.linalg.norm(found.signal - expected) <= found.error * np.linalg.norm(found.signal)
        assert found.error <= tolerance
        y = filter.apply(operator, x, tolerance=tolerance)
        assert np.linalg.norm(y - expected) <= tolerance * np.linalg.norm(x)


@given(
    graph=st.sampled_from([star, path, mesh, scattered]),
    size=st.sampled_from([3, 70, 1500]),
    name=st.sampled_from([0.5, 0.97, "heat", "low_pass", "high order"]),
    directed=st.booleans(),
    offset=st.sampled_from([0, 100]),
    tolerance=st.sampled_from([1e-3, 1e-4, 1e-6]),
)
def test_a_promise_holds_in_float32(graph, size, name, directed, offset, tolerance):
    operator = dfnets.laplacian(graph(size), directed=directed and isinstance(name, float))
    x = np.random.default_rng(0).standard_normal(operator.num_nodes) + offset
    check(designed(name), operator, x.astype(np.float32), tolerance)


@pytest.mark.parametrize("directed", [False, True])
def test_the_first_order_filter_keeps_its_promise_on_a_large_star(directed):
    operator = dfnets.laplacian(star(100_000)[::-1].copy(), directed=directed)
    check(filters.first_order_filter(), operator, np.ones(100_001, np.float32), 1e-4)


@pytest.mark.parametrize("width", [1, 8, 40])
def test_the_error_of_a_row_does_not_grow_with_its_length(width):
    operator, x = dfnets.laplacian(star(100_000)), torch.full((100_001, width), 0.1)
    found, exact = (
        dfnets.feedback_filter(operator, v, [], [0, 1], steps=1) for v in (x, x.double())
    )
    assert ((found - exact) / exact)[0].abs().max() < 1e-6


def test_a_tolerance_that_the_dtype_cannot_hold_is_said():
    operator, x, low = dfnets.laplacian(path(9)), torch.rand(10), filters.first_order_filter()
    with pytest.warns(filters.PrecisionWarning, match="cannot be promised"):
        low.apply(operator, x, tolerance=1e-9)
    with pytest.warns(filters.PrecisionWarning, match="cannot be promised"):
        low.solve(operator, x.half())
    with pytest.raises(filters.ConvergenceError, match="use float64"):
        low.solve(operator, x, 1e-9)


@pytest.mark.parametrize("graph", [star, path, mesh, scattered])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-5, 1e-6])
def test_a_bank_keeps_its_promise_in_float32(graph, tolerance):
    operator = dfnets.laplacian(graph(1500), normalization=None)
    x = np.random.default_rng(0).standard_normal((operator.num_nodes, 4), np.float32)
    x = x * np.float32([0, 1, 1, 0]) + np.float32([0.7, 0, 100, 0])
    x[0, 3] = 1
    found, exact = (
        filters.wavelet_frame(lambda_max=operator, tolerance=within).apply(operator, signal)
        for within, signal in ((tolerance, x), (1e-10, x.astype(float)))
    )
    assert (np.linalg.norm(found - exact, axis=1) <= tolerance * np.linalg.norm(x, axis=0)).all()
