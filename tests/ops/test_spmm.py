"""The sparse and the sampled product, against dense matrices."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dfnets._native import available_instruction_sets, use_instruction_set
from dfnets.graph import Adjacency
from dfnets.ops import draw_key, launch_spmm, sddmm, spmm, use_backend
from tests.graph.test_adjacency import PAIRS
from tests.support import assert_close, random_edges, value_and_gradients

CASES = {
    "edges": PAIRS,
    "heads": st.sampled_from([1, 2, 5]),
    "channels": st.sampled_from([1, 3, 20]),
    "dtype": st.sampled_from([torch.float32, torch.float64]),
    "backend": st.sampled_from(["native", "reference"]),
}


def compare(function, formula, inputs, backend):
    with use_backend(backend):
        found = value_and_gradients(function, inputs)
    for pair in zip(found, value_and_gradients(formula, inputs), strict=True):
        torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-4)


@given(**CASES, batch=st.sampled_from([(), (2,)]))
def test_spmm(edges, heads, channels, dtype, backend, batch):
    matrix = Adjacency.from_edges(*edges, (7, 5))
    x = torch.randn(*batch, 5, heads * channels, dtype=dtype)
    weights = torch.randn(edges.shape[1], heads, dtype=dtype)

    def formula(x, weights):
        dense = weights.new_zeros(7, 5, heads).index_put(tuple(edges), weights, accumulate=True)
        return torch.einsum("ijh,...jhc->...ihc", dense, x.unflatten(-1, (heads, -1))).flatten(-2)

    compare(lambda x, w: spmm(matrix.with_weights(w.squeeze(1)), x), formula, [x, weights], backend)


@given(**CASES)
def test_sddmm(edges, heads, channels, dtype, backend):
    matrix = Adjacency.from_edges(*edges, (7, 5))
    rows, columns = edges[:, matrix.edges]

    def formula(left, right):
        return (left[rows] * right[columns]).unflatten(1, (heads, channels)).sum(2)

    inputs = [torch.randn(count, heads * channels, dtype=dtype) for count in (7, 5)]
    compare(lambda *given: sddmm(matrix, *given, heads), formula, inputs, backend)


def test_dropout_reaches_the_gradient_of_the_values_and_second_derivatives_hold(device):
    matrix = Adjacency.from_edges(*random_edges(6, 15).to(device), (6, 6))
    inputs = [torch.randn(s, dtype=torch.float64, device=device) for s in ((6, 2), (15,))]
    key, leaves = draw_key(device), [t.requires_grad_() for t in inputs]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck):
        assert check(
            lambda x, w: spmm(matrix.with_weights(w), x, key, 0.4), leaves, nondet_tol=1e-12
        )


def test_opcheck():
    matrix = Adjacency.from_edges(*random_edges(6, 15), (6, 8))
    x, values = torch.randn(8, 4, requires_grad=True), torch.randn(15, requires_grad=True)
    arguments = x, values, *matrix.with_values(values.detach()), None, 0.0
    outcome = torch.library.opcheck(torch.ops.dfnets.spmm.default, arguments)
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize("heads", [(), (2,)])
def test_edited_indices_are_refused(heads):
    matrix = Adjacency.from_edges(*random_edges(6, 15), (6, 6), torch.ones(15, *heads))
    assert_close(spmm(matrix, torch.ones(6, 2))[:, 0], matrix.offsets.diff().float())
    matrix.columns[3] = 6
    with pytest.raises(ValueError, match="out of range"):
        spmm(matrix, torch.ones(6, 2))


@pytest.mark.parametrize("instruction_set", available_instruction_sets())
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [8, 16, 24, 48, 112, 256])
@pytest.mark.parametrize("shift", [0, 1])
def test_streamed_results_are_the_same(instruction_set, dtype, channels, shift, cache_bytes):
    """Only rows that are whole cache lines can be streamed; a shifted result has none."""
    matrix = Adjacency.from_edges(*random_edges(600, 900), (600, 600)).with_dtype(dtype)
    x, key = torch.randn(600, channels, dtype=dtype), draw_key(torch.device("cpu"))
    out = torch.full((shift + x.numel(),), torch.nan, dtype=dtype)[shift:].view_as(x)
    with use_instruction_set(instruction_set):
        expected = spmm(matrix, x, key, 0.3)
        cache_bytes(1)
        assert launch_spmm(matrix, x, key, 0.3, out=out).equal(expected)
