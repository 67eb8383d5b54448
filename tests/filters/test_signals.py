"""Arrays, the combinatorial Laplacian, banks and inpainting, against PyGSP and dense algebra."""

import numpy as np
import pygsp
import pytest
import scipy.sparse
import torch

import dfnets
from dfnets import filters
from tests.support import assert_close, value_and_gradients

SENSORS = pygsp.graphs.Sensor(300, seed=1)
SENSORS.compute_fourier_basis()
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 20))
KNOWN = RANDOM.random(300) < 0.4


@pytest.fixture(scope="module")
def operator():
    return dfnets.laplacian(SENSORS, normalization=None)


def off(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_the_combinatorial_laplacian_is_centred_on_a_tight_bound(operator):
    assert SENSORS.lmax <= operator.lambda_max <= 1.01 * SENSORS.lmax
    uncentred = operator.to_scipy().toarray() + operator.lambda_max / 2 * np.eye(300)
    np.testing.assert_allclose(uncentred, SENSORS.L.toarray(), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(300,), (300, 2), (2, 3, 300, 2)])
def test_arrays_come_back_as_arrays(shape, dtype):
    x, low = RANDOM.standard_normal(shape).astype(dtype), filters.first_order_filter()
    on = dfnets.laplacian(SENSORS)
    expected = np.linalg.solve(np.eye(300) + 0.9 * on.to_scipy().toarray(), 0.1 * x)
    stream = filters.StreamingFilter(low, on)
    for y in (low.apply(on, x), low.solve(on, x).signal, stream.update(x).signal, stream.step(x)):
        assert (type(y), y.shape, y.dtype) == (np.ndarray, shape, dtype)
        assert np.linalg.norm(y - expected) <= 1e-4 * np.linalg.norm(x)


def test_awkward_arrays_are_read_and_gaps_are_refused(operator):
    heat = filters.polynomial_filter("heat", lambda_max=operator)
    for x in (X[::-1], X.astype(">f8"), np.asfortranarray(X), (10 * X).astype(int)):
        assert off(heat.apply(operator, x), heat.apply(operator, np.array(x, float))) < 1e-12
    with pytest.raises(ValueError, match="inpaint"):
        heat.apply(operator, np.where(KNOWN, 1, np.nan))


def test_heat_matches_pygsp(operator):
    expected = pygsp.filters.Heat(SENSORS, 10).filter(X, method="exact")
    response = filters.heat(10 / SENSORS.lmax)
    series = filters.polynomial_filter(response, lambda_max=operator, tolerance=1e-8)
    assert off(series.apply(operator, X, tolerance=1e-8), expected) < 1e-7
    designed = dfnets.design_filter(response, lambda_max=operator)
    assert off(designed.solve(operator, X).signal, expected) < 0.02


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("x", [X[:, 0], X])
def test_a_bank_matches_pygsp(x, dtype, operator):
    hats = pygsp.filters.MexicanHat(SENSORS, 4)
    responses = [lambda f, k=k: hats.evaluate(f)[k] for k in range(4)]
    found = filters.FilterBank(responses, lambda_max=operator).apply(operator, x.astype(dtype))
    expected = np.moveaxis(hats.filter(x, method="exact"), -1, 0)
    assert found.dtype == dtype
    assert max(map(np.linalg.norm, found - expected)) <= 1e-5 * np.linalg.norm(x)


@pytest.mark.parametrize("x", [X[:, 0], X, np.stack([X, -X])])
def test_the_wavelet_frame_is_tight(x, operator):
    frame = filters.wavelet_frame(lambda_max=operator)
    parts = frame.apply(operator, x)
    assert np.linalg.norm(parts) == pytest.approx(np.linalg.norm(x), rel=3e-5)
    assert off(frame.synthesize(operator, parts), x) < 5e-5


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("verb", ["apply", "synthesize"])
def test_shared_hops_match_the_reference_with_gradients(verb, count, operator):
    run = getattr(filters.wavelet_frame(count, lambda_max=operator), verb)
    x = torch.randn((2, 300, 37) if verb == "apply" else (count, 2, 300, 37)).double()
    found, expected = (
        value_and_gradients(lambda x, name=name: run(operator, x, backend=name), [x])
        for name in ("native", "reference")
    )
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def test_a_bank_refuses_what_it_cannot_promise(operator):
    with pytest.raises(ValueError, match="use design_filter"):
        filters.FilterBank([lambda f: 1.0 * (f < 1)])
    with pytest.raises(ValueError, match="lambda_max"):
        filters.wavelet_frame().apply(operator, X)
    with pytest.raises(ValueError, match="undirected"):
        filters.wavelet_frame().apply(dfnets.laplacian([[0], [299]], directed=True), X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("smoothing", [0, 0.5])
def test_inpainting_matches_pygsp(smoothing, dtype, operator):
    x = np.where(KNOWN[:, None], X, np.nan).astype(dtype)
    if smoothing:
        expected = np.linalg.solve(
            np.diag(KNOWN) + smoothing * SENSORS.L.toarray(), np.nan_to_num(x)
        )
    else:
        expected = pygsp.learning.regression_tikhonov(SENSORS, x.astype(float), KNOWN, tau=0)
    found = filters.inpaint(operator, x, smoothing=smoothing, tolerance=1e-5)
    assert off(found.signal, expected) <= found.error <= 1e-5


def test_each_column_may_have_its_own_gaps(operator):
    x = np.where(RANDOM.random((2, 300, 2)) < 0.5, X[:, :2], np.nan)
    found = filters.inpaint(operator, x, tolerance=1e-8).signal
    for batch, column in np.ndindex(2, 2):
        alone = filters.inpaint(operator, x[batch, :, column], tolerance=1e-8).signal
        assert off(found[batch, :, column], alone) < 1e-7


@pytest.mark.parametrize("smoothing", [0, 0.5])
def test_inpainting_has_gradients(smoothing):
    path = dfnets.laplacian([[0, 1, 2, 3], [1, 2, 3, 4]], normalization=None)
    known, options = torch.arange(5) % 3 == 0, {"smoothing": smoothing, "tolerance": 1e-11}
    x = torch.randn(5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: filters.inpaint(path, x, known, **options).signal, x)


def test_inpainting_copes_with_very_uneven_weights():
    for seed in range(40):
        random = np.random.default_rng(seed)
        path = scipy.sparse.diags_array(10 ** (1.5 * random.normal(size=199)), offsets=1)
        joining, known = (path + path.T).toarray(), random.random(200) < 0.4
        rows, x = (np.diag(joining.sum(1)) - joining)[~known], random.normal(size=200)
        expected = x.copy()
        expected[~known] = np.linalg.solve(rows[:, ~known], -rows[:, known] @ x[known])
        uneven = dfnets.laplacian(path + path.T, normalization=None)
        found = filters.inpaint(uneven, x, known, tolerance=1e-3)
        assert off(found.signal, expected) <= found.error <= 1e-3


def test_a_part_without_known_values_is_named():
    two_parts = dfnets.laplacian([[0, 2], [1, 3]], normalization=None)
    with pytest.raises(ValueError, match=r"node 2 is in a part.*2 such nodes"):
        filters.inpaint(two_parts, np.array([1, np.nan, np.nan, np.nan]))


def test_an_uncentred_laplacian_is_refused_with_advice_that_works(operator):
    heat, shift = dfnets.design_filter("heat"), operator.lambda_max / 2 * scipy.sparse.eye(300)
    with pytest.raises(ValueError, match="normalization=None"):
        heat.apply(dfnets.GraphOperator.from_matrix(SENSORS.L), X)
    with pytest.raises(ValueError, match="normalization=None"):
        dfnets.GraphOperator.from_matrix(SENSORS.L, lambda_max=operator.lambda_max)
    own = dfnets.GraphOperator.from_matrix(SENSORS.L - shift, lambda_max=operator.lambda_max)
    heat = dfnets.design_filter("heat", lambda_max=own)
    assert off(heat.apply(own, X), heat.apply(operator, X)) < 1e-3


def test_a_matrix_that_only_rounding_makes_asymmetric_runs():
    matrix = dfnets.laplacian(SENSORS).to_scipy()
    matrix.data[::3] = np.nextafter(matrix.data[::3], 1)
    own, heat = dfnets.GraphOperator.from_matrix(matrix, lambda_max=2), dfnets.design_filter("heat")
    assert off(heat.apply(own, X), heat.apply(dfnets.laplacian(SENSORS), X)) < 1e-3
