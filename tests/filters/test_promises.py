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


def ring(count):
    return np.stack([np.arange(count), np.roll(np.arange(count), 1)])


@pytest.mark.parametrize("unit", [1e-40, 1e-9, 1e9, 1e40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_unit_of_the_weights_never_matters(unit, dtype):
    x, weights = torch.randn(12, 6), torch.rand(12).double() + 0.5

    def results(unit):
        operator = dfnets.laplacian(ring(12), unit * weights, normalization=None, dtype=dtype)
        # A mild response has many fits that are all but exact, and rounding would pick one.
        heat, highest = filters.heat(5 / unit), operator.lambda_max
        low = dfnets.design_filter(heat, lambda_max=highest, method="linearized")
        layers = []
        for kind in (low, filters.LearnableFilter(low)):
            torch.manual_seed(0)
            layers.append(dfnets.nn.FeedbackConv(6, 6, filter=kind, steps=3).float()(x, operator))
        return [
            torch.tensor(low.contraction),
            low.apply(operator, x, tolerance=1e-3),
            low.solve(operator, x, 1e-3).signal,
            dfnets.feedback_filter(operator, x, low.feedback, low.feedforward, steps=2),
            filters.wavelet_frame(3, lambda_max=highest, tolerance=1e-3).apply(operator, x),
            filters.inpaint(operator, x, torch.arange(12) % 3 > 0).signal,
            filters.inpaint(operator, x, torch.arange(12) % 3 > 0, smoothing=1 / unit).signal,
            *layers,
        ]

    torch.testing.assert_close(results(unit), results(1.0), rtol=2e-3, atol=2e-3)


def test_a_filter_for_other_small_weights_is_refused():
    operator = dfnets.laplacian(ring(5), np.full(5, 1e-12), normalization=None)
    with pytest.raises(ValueError, match="the filter is for lambda_max"):
        filters.first_order_filter(lambda_max=1e-13).apply(operator, np.ones(5))


def test_powers_beyond_float32_that_the_signal_never_reaches():
    nilpotent = dfnets.GraphOperator.from_matrix(scipy.sparse.csr_array([[0, 1e9], [0, 0]]))
    y = dfnets.feedback_filter(nilpotent, torch.tensor([0.0, 1]), [], np.ones(9), steps=1)
    assert y.tolist() == [1e9, 1]


@pytest.mark.parametrize("weak", [1e-15, 1e-17, 1e-20])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_gap_on_a_very_weak_edge_gets_its_neighbours_value(weak, dtype):
    x, weights = np.array([20, 20, np.nan]), np.array([1, weak])
    with warnings.catch_warnings(action="ignore" if dtype == torch.float32 else "error"):
        operator = dfnets.laplacian(path(2), weights, normalization=None, dtype=dtype)
        assert filters.inpaint(operator, x).signal == pytest.approx([20, 20, 20])
        normalised = dfnets.laplacian(path(2), weights, dtype=dtype)  # degrees 2, 2 and 1
        assert filters.inpaint(normalised, x).signal[2] == pytest.approx(20 / 2**0.5)


def test_a_float32_operator_with_a_hub_fills_its_tail():
    edges = np.hstack([star(20_000), path(30) + 20_000])
    operator = dfnets.laplacian(edges, normalization=None, dtype=torch.float32)
    x = np.where(np.arange(20_031) > 20_000, np.nan, 20.0)
    found = filters.inpaint(operator, x)
    assert np.linalg.norm(found.signal - 20) <= found.error * np.linalg.norm(found.signal)
    assert found.error <= 1e-4


def test_a_float32_operator_promises_no_more_than_it_holds():
    rounded = dfnets.laplacian(scattered(50), dtype=torch.float32)
    low, x = filters.first_order_filter(), np.random.default_rng(0).random(rounded.num_nodes)
    for operator in (rounded, rounded.to(torch.float64)):
        with pytest.raises(filters.ConvergenceError, match="build the operator in float64"):
            low.solve(operator, x, 1e-9)
        with pytest.warns(filters.PrecisionWarning):
            low.apply(operator, x, tolerance=1e-9)


def harmonic(edges, weights, x):
    """The exact inpainting, by eliminating the gaps one by one. Nothing is subtracted."""
    ties = scipy.sparse.coo_array((weights, tuple(edges)), (len(x),) * 2).toarray()
    ties, y, rows = ties + ties.T, x.copy(), []
    for gap in np.flatnonzero(np.isnan(x)):
        np.fill_diagonal(ties, 0)
        rows.append((gap, shares := ties[gap] / ties[gap].sum()))
        ties += np.outer(ties[:, gap], shares)
        ties[gap] = ties[:, gap] = 0
    for gap, shares in reversed(rows):
        y[gap] = shares @ np.nan_to_num(y)
    return y


@given(
    graph=st.sampled_from([star, path, mesh]),
    size=st.sampled_from([3, 40]),
    orders=st.sampled_from([0, 3, 20]),
    normalization=st.sampled_from(["sym", "rw", None]),
    dtypes=st.tuples(st.sampled_from([torch.float32, torch.float64]), st.sampled_from("fd")),
    tolerance=st.sampled_from([1e-3, 1e-5, 1e-9]),
    seed=st.integers(0, 9),
)
def test_promises_hold_on_wide_weights_and_float32_operators_or_are_not_made(
    monkeypatch, graph, size, orders, normalization, dtypes, tolerance, seed
):
    monkeypatch.setattr("dfnets.filters._inpainting._MARGINS", [0.04, 4e-3, 4e-4, 4e-5])
    random, edges = np.random.default_rng(seed), graph(size)
    weights = 10 ** (orders * (random.random(edges.shape[1]) - 0.5))
    exact, operator = (
        dfnets.laplacian(edges, weights, normalization=normalization, dtype=dtype)
        for dtype in (torch.float64, dtypes[0])
    )
    x = (20 + random.standard_normal(exact.num_nodes)).astype(dtypes[1])
    low = filters.first_order_filter(lambda_max=exact.lambda_max)
    expected, gappy = limit(low, exact, x), np.where(np.arange(len(x)) % 3 == 1, np.nan, x)
    promises = [
        (lambda: low.solve(operator, x, tolerance), expected),
        (lambda: low.apply(operator, x, tolerance=tolerance), expected),
    ]
    if normalization is None:
        filled = harmonic(edges, weights, gappy.astype(float))
        promises.append((lambda: filters.inpaint(operator, gappy, tolerance=tolerance), filled))
    for call, wanted in promises:
        try:
            with warnings.catch_warnings(action="error", category=filters.PrecisionWarning):
                found = call()
        except (filters.PrecisionWarning, filters.ConvergenceError):
            assert orders > 0 or tolerance < 1e-3
            continue
        if isinstance(found, filters.Solution):
            assert np.linalg.norm(found.signal - wanted) <= found.error * np.linalg.norm(wanted)
            assert found.error <= tolerance
        else:
            assert np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(x)


ELSEWHERE = {
    "directed": lambda: dfnets.laplacian(ring(12), directed=True, self_loops=False),
    "asymmetric": lambda: dfnets.GraphOperator.from_matrix(-scipy.sparse.eye_array(12, k=1)),
    "too high": lambda: dfnets.laplacian(ring(12), self_loops=False, lambda_max=1.5),
    "too large": lambda: dfnets.GraphOperator.from_matrix(
        1.5 * dfnets.laplacian(ring(12)).to_scipy()
    ),
}
ENTRY_POINTS = {
    "apply": lambda fitted, operator, x: fitted.apply(operator, x),
    "one step": lambda fitted, operator, x: fitted.apply(operator, x, steps=1),
    "solve": lambda fitted, operator, x: fitted.solve(operator, x),
    "update": lambda fitted, operator, x: filters.StreamingFilter(fitted, operator).update(x),
    "step": lambda fitted, operator, x: filters.StreamingFilter(fitted, operator).step(x),
    "bank": lambda f, on, x: filters.FilterBank([f], lambda_max=f.lambda_max).apply(on, x),
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("name", ELSEWHERE)
def test_a_fit_refuses_frequencies_that_it_was_not_made_for(name, entry):
    operator = ELSEWHERE[name]()
    highest = operator.lambda_max or 2
    for fitted in (
        filters.polynomial_filter(filters.heat(20), lambda_max=highest),
        dfnets.design_filter("heat", feedback_order=0, lambda_max=highest),
    ):
        with pytest.raises(ValueError, match="fitted for real frequencies"):
            ENTRY_POINTS[entry](fitted, operator, np.arange(12.0))


def test_a_fit_takes_a_matrix_whose_bound_is_only_loose():
    basis, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))
    centred = np.linspace(-1, 1, 12)
    matrix = scipy.sparse.csr_array((basis * centred) @ basis.T)
    operator = dfnets.GraphOperator.from_matrix(matrix + matrix.T - (matrix + matrix.T) / 2)
    assert operator.spectral_radius_bound > 1.2
    found = filters.polynomial_filter(filters.heat(2)).apply(operator, np.eye(12))
    assert found == pytest.approx((basis * np.exp(-2 * (centred + 1))) @ basis.T, abs=1e-6)


def test_a_bank_keeps_its_promise_where_a_random_walk_magnifies_errors():
    operator = dfnets.laplacian(star(100_000), normalization="rw")
    x = np.eye(1, 100_001)[0]
    found, exact = (
        filters.FilterBank([filters.heat(5)], tolerance=within).apply(operator, x)
        for within in (1e-4, 1e-9)
    )
    assert np.linalg.norm(found - exact) <= 1e-4


def test_one_bad_signal_does_not_spoil_a_stream():
    operator, x = dfnets.laplacian(ring(12)), torch.randn(12)
    clean, spoilt = (filters.StreamingFilter(filters.first_order_filter(), operator) for _ in "ab")
    for _ in range(2):
        assert not spoilt.step(x / 0).isfinite().any()
        assert torch.equal(spoilt.step(x), clean.step(x))


def test_networks_claim_no_response_and_so_take_any_graph():
    fitted = dfnets.design_filter("heat", feedback_order=0)
    operator, x = ELSEWHERE["directed"](), torch.randn(12, 3)
    expected = dfnets.feedback_filter(operator, x, [], fitted.feedforward, steps=1)
    ridge = dfnets.nn.FilteredRidge(3, 3, filter=fitted)
    assert ridge(x, operator).shape == expected.shape
    conv = dfnets.nn.FeedbackConv(3, 3, filter=fitted, tie_weights=True)
    torch.testing.assert_close(conv(x, operator), expected @ conv.weight)
