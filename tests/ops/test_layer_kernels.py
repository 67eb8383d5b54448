"""Each kernel of what layers do around the filter, against its plain twin in float64."""

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from dfnets import ops
from dfnets._native import modules
from dfnets.nn._protocols import pattern_of
from tests.support import assert_close, random_laplacian, value_and_gradients

WIDTHS = [1, 3, 7, 16, 24, 33, 70, 200]
pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.fixture(params=ops.available_instruction_sets())
def instruction_set(request):
    with ops.use_instruction_set(request.param):
        yield


def compare(function, *inputs, tolerance=1e-4):
    """Both calls draw the same masks."""

    def run(backend, dtype):
        torch.manual_seed(1)
        given = [None if t is None else t.to(dtype) for t in inputs]
        with ops.use_backend(backend):
            return value_and_gradients(function, given)

    pairs = zip(run("native", torch.float32), run("reference", torch.float64), strict=True)
    for actual, expected in pairs:
        assert_close(actual, expected, tolerance)


def sparse_features(rows, columns, density=0.2):
    random = np.random.default_rng(0)
    return ops.SparseFeatures(
        scipy.sparse.random_array((rows, columns), density=density, rng=random)
    )


@pytest.fixture(autouse=True)
def _selecting_rows_of_small_matrices(monkeypatch):
    monkeypatch.setattr("dfnets.ops._sparse_features.LEAST_WORK_TO_SELECT", 0)


def projection(features, dropout=0.0, nodes=None, row_scale=None):
    def project(weight, bias, dense, scale, shift):
        sparse = features.dropout(dropout)
        sparse = sparse if row_scale is None else sparse.scale_rows(row_scale)
        sparse = sparse if scale is None else sparse.scale_columns(scale, shift)
        blocks = [sparse] if dense is None else [sparse, dense]
        return ops.project([ops.select_rows(block, nodes) for block in blocks], weight, bias)

    return project


def pieces():
    """Each fused function with inputs, and a kernel that it must call."""
    r, pattern = torch.randn, pattern_of(random_laplacian())
    return {
        "matmul": (lambda x, w: ops.project([x], w, None), r(9, 5), r(5, 3)),
        "affine_gradients": (projection(sparse_features(9, 6)), r(8, 3), r(3), r(9, 2), r(6), r(6)),
        "activate": (lambda x: ops.activate(x, "gelu", 0.3, None), r(9, 5)),
        "activated_matmul": (
            lambda *given: ops.activated_matmul(*given, "gelu", 0.3, None),
            *(r(9, 5), r(5, 3), r(3)),
        ),
        "layer_norm": (lambda *given: ops.layer_norm(*given, 1e-5), r(9, 5), r(5), r(5)),
        "consistency": (lambda x: ops.consistency(x, 0.5, 0.0), r(2, 9, 5)),
        "attention": (
            lambda x, q, a: ops.attention(pattern, x, q, x, "mixed", vector=a),
            *(r(30, 2, 3), r(30, 2, 3), r(2, 3)),
        ),
        "spmm_max": (
            lambda x, weights: ops.spmm_max(pattern.with_weights(weights), x),
            *(r(30, 6), r(len(pattern.columns))),
        ),
    }


@pytest.mark.parametrize("kernel", pieces())
def test_the_kernels_run_unless_the_reference_is_asked_for(kernel, monkeypatch):
    function, *inputs = pieces()[kernel]
    native, calls = getattr(modules["cpu"], kernel), []
    monkeypatch.setattr(modules["cpu"], kernel, lambda *given: calls.append(native(*given)))
    with ops.use_backend("reference"):
        value_and_gradients(function, inputs)
    assert not calls
    value_and_gradients(function, inputs)
    assert calls or ("matmul" in kernel and ops.instruction_set() not in ("avx2", "avx512"))


@pytest.mark.parametrize("kernel", pieces())
def test_gradients_can_be_differentiated_again(kernel):
    function, *inputs = pieces()[kernel]

    def gradient(*leaves):
        loss = function(*leaves).square().sum()
        return torch.autograd.grad(loss, leaves[0], create_graph=True)[0]

    compare(gradient, *inputs, tolerance=1e-3)


@pytest.mark.parametrize("kernel", pieces())
def test_tracers_record_the_kernels(kernel):
    function, *inputs = pieces()[kernel]
    with torch.random.fork_rng():
        expected = value_and_gradients(function, inputs)
    upstream = torch.randn(expected[0].shape, generator=torch.Generator().manual_seed(1))
    with torch.random.fork_rng():
        traced = make_fx(lambda *given: value_and_gradients(function, given, upstream))(*inputs)
    assert "_backward.default" in traced.code
    torch.testing.assert_close(traced(*inputs), expected)


@pytest.mark.parametrize("kernel", pieces())
def test_any_strides_are_followed(kernel):
    function, *inputs = pieces()[kernel]
    compare(function, *[torch.stack([t, t], -1)[..., 0] for t in inputs])


@given(
    batch=st.sampled_from([(), (3,)]),
    rows=st.sampled_from([1, 5, 6, 97, 400]),
    depth=st.sampled_from(WIDTHS),
    width=st.sampled_from(WIDTHS),
    added=st.sampled_from(["nothing", "a row", "all rows"]),
    before=st.sampled_from([("relu", 0.5, None), ("gelu", 0.0, None), ("gelu", 0.2, 11)]),
)
def test_dense_products(batch, rows, depth, width, added, before):
    inputs = torch.randn(*batch, rows, depth), torch.randn(depth, width)
    shape = (width,) if added == "a row" else (*batch, rows, width)
    bias = None if added == "nothing" else torch.randn(shape)
    compare(lambda x, w, b: ops.project([x], w, b), *inputs, bias)
    compare(lambda *given: ops.activated_matmul(*given, *before), *inputs, bias)


@given(
    width=st.sampled_from(WIDTHS),
    hidden=st.sampled_from([0, 5, 40]),
    density=st.sampled_from([0.0, 0.01, 0.5]),
    dropout=st.sampled_from([0.0, 0.6]),
    has_norm=st.booleans(),
    nodes=st.sampled_from([None, [7, 2, 7, 79], list(range(50))]),
    copies=st.sampled_from([(), (3,)]),
)
def test_sparse_products(width, hidden, density, dropout, has_norm, nodes, copies):
    rows = nodes and torch.tensor(nodes), torch.rand(*copies, 80, 1) if copies else None
    project = projection(sparse_features(80, 50, density), dropout, *rows)
    weights = torch.randn(50 + hidden, width), torch.randn(width)
    affine = torch.randn(2, 50) if has_norm else (None, None)
    compare(project, *weights, torch.randn(*copies, 80, hidden) if hidden else None, *affine)


@pytest.mark.parametrize("dropout", [0.0, 0.6])
@pytest.mark.parametrize("density", [0.01, 0.5])
def test_moments_of_sparse_columns(dropout, density):
    features = sparse_features(301, 20, density).dropout(dropout)
    variance, mean = torch.var_mean(features.to_dense().double(), 0, correction=0)
    for _ in range(2):
        found = features.column_moments(torch.float32)
        assert_close(found, torch.stack([mean, variance]))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_threads_share_large_inputs(count, threads):
    threads(count)
    r, rows = torch.randn, 7001
    compare(
        projection(sparse_features(rows, 900, 0.02)), r(940, 70), r(70), r(rows, 40), *r(2, 900)
    )
    compare(lambda x: ops.activate(x, "relu", 0.5, None), r(2, rows, 33))
    compare(lambda *given: ops.layer_norm(*given, 1e-5), r(rows, 24), r(24), r(24))
    compare(lambda x: ops.consistency(x, 0.5, 0.0), r(3, rows, 7))


@pytest.mark.parametrize("activation", ["linear", "relu", "gelu"])
@pytest.mark.parametrize("shape", [(1, 1), (37, 5), (3, 20, 33)])
def test_activations(activation, shape):
    compare(lambda x: ops.activate(x, activation, 0.4, None), 4 * torch.randn(shape))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("backend", ["native", "reference"])
def test_some_rows_get_their_part_of_the_whole_mask(backend, dtype):
    def dropped(rows, first_row):
        torch.manual_seed(3)
        with ops.use_backend(backend):
            return ops.activate(torch.ones(2, rows, 7, dtype=dtype), "linear", 0.5, first_row)

    assert torch.equal(dropped(30, 61), dropped(100, None)[:, 61:91])


@pytest.mark.parametrize("dropout", [0.1, 0.5, 0.9])
def test_masks_keep_their_share_independently(dropout):
    for _ in range(5):
        kept = ops.activate(torch.ones(2, 2000, 64), "linear", dropout, None) != 0
        centred = (kept.float() - (1 - dropout)) / (dropout * (1 - dropout)) ** 0.5
        for moment in [centred, *[centred * centred.roll(1, axis) for axis in range(3)]]:
            assert abs(moment.mean()) < 0.015  # five deviations


@pytest.mark.parametrize("activation", ["linear", "relu", "gelu"])
def test_dropout_does_not_hide_a_nan(activation):
    assert ops.activate(torch.full((9, 5), torch.nan), activation, 0.5, None).isnan().all()


@pytest.mark.parametrize("width", WIDTHS[1:])
def test_layer_norm(width):
    inputs = torch.randn(2, 21, width) + 3, torch.randn(width), torch.randn(width)
    compare(lambda *given: ops.layer_norm(*given, 1e-5), *inputs)


@pytest.mark.parametrize("width", WIDTHS)
def test_column_lengths(width):
    x = torch.randn(301, width)
    assert_close(ops.column_lengths(x), x.double().norm(dim=0))


@pytest.mark.parametrize("shape", [(1, 1, 2), (4, 37, 7), (2, 50, 105)])
@pytest.mark.parametrize("confidence", [0.0, 0.4])
@pytest.mark.parametrize("spread", [1, 30])
def test_consistency(shape, confidence, spread):
    logits = torch.randn(shape) * (spread if shape[0] > 1 else 1)
    compare(lambda x: ops.consistency(x, 0.3, confidence), logits)
