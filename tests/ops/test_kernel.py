"""The native recursion against the reference, in values and in every gradient."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dfnets
from dfnets.ops import available_instruction_sets, use_instruction_set
from tests.support import (
    P3,
    PHI,
    PSI,
    TOLERANCE,
    assert_close,
    awkward_operator,
    dense,
    dense_recursion,
    random_laplacian,
    value_and_gradients,
)

INSTRUCTION_SETS = available_instruction_sets()


def operands(shape, p=5, q=3, per_channel=(False, False), state=True, dtype=torch.float32):
    tails = [shape[-1:] if own else () for own in per_channel]
    return [
        torch.randn(shape, dtype=dtype),
        torch.randn(shape, dtype=dtype) if state else None,
        torch.randn(p, *tails[0], dtype=dtype) / (2 * p + 1),
        torch.randn(q + 1, *tails[1], dtype=dtype),
    ]


def run(operator, inputs, steps, backend, upstream=None, **options):
    def call(x, state, feedback, feedforward):
        return dfnets.feedback_filter(
            operator, x, feedback, feedforward, steps=steps, state=state, backend=backend, **options
        )

    return value_and_gradients(call, inputs, upstream)


def compare(operator, inputs, steps, device="cpu", **options):
    moved = [None if t is None else t.to(device) for t in inputs]
    exact = [None if t is None else t.double() for t in inputs]
    actual = run(operator.to(device), moved, steps, "native", **options)
    expected = run(operator, exact, steps, "reference", **options)
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, 10 * TOLERANCE[got.dtype])  # sums over nodes cancel


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 2, 3, 8, 16, 31, 33, 64, 129, 260])
def test_every_instruction_set_and_width(instruction_set, dtype, width, device):
    with use_instruction_set(instruction_set):
        for own in (False, True):
            inputs = operands((40, width), per_channel=(own, own), dtype=dtype)
            compare(awkward_operator(), inputs, 3, device)


@pytest.mark.parametrize("steps", [1, 2, 3, 6])
@pytest.mark.parametrize("state", [False, True])
@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
def test_every_schedule(steps, state, basis, device):
    operator = awkward_operator()
    for p, q in itertools.product(range(4), range(5)):
        inputs = operands((40, 9), p, q, state=state, dtype=torch.float64)
        compare(operator, inputs, steps, device, basis=basis)


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("wanted", [w for w in itertools.product([0, 1], repeat=4) if any(w)])
def test_any_subset_of_gradients(steps, wanted, device):
    operator, inputs = awkward_operator().to(device), [t.to(device) for t in operands((40, 5))]
    upstream = torch.randn(40, 5, device=device)
    chosen = [t.requires_grad_() for t, wish in zip(inputs, wanted, strict=True) if wish]
    x, state, feedback, feedforward = inputs
    found = [
        torch.autograd.grad(
            dfnets.feedback_filter(
                operator, x, feedback, feedforward, steps=steps, state=state, backend=backend
            ),
            chosen,
            upstream,
        )
        for backend in ("native", "reference")
    ]
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("cache", [1, 500_000, 2_000_000, 1 << 30])
def test_every_tiling_and_thread_count(instruction_set, count, cache, threads, cache_bytes):
    threads(count)
    cache_bytes(cache)
    with use_instruction_set(instruction_set):
        operator = random_laplacian(1100, 2500, directed=True)
        compare(operator, operands((1100, 96), 2, 1), 2)
        compare(operator, operands((1100, 96), 0, 4), 1, basis="chebyshev")
        compare(operator, operands((2, 1100, 48), 1, 1, (True, True)), 2)


@given(
    nodes=st.integers(1, 60),
    batches=st.sampled_from([(), (1,), (3,)]),
    width=st.integers(1, 70),
    p=st.integers(0, 5),
    q=st.integers(0, 5),
    steps=st.integers(1, 5),
    per_channel=st.tuples(st.booleans(), st.booleans()),
    state=st.booleans(),
    transposed=st.booleans(),
)
def test_random_calls(device, nodes, batches, width, p, q, steps, per_channel, state, transposed):
    inputs = operands((*batches, nodes, width), p, q, per_channel, state, torch.float64)
    if transposed:
        inputs = [t if t is None or t.ndim < 2 else t.mT.contiguous().mT for t in inputs]
    compare(awkward_operator(nodes, seed=width), inputs, steps, device)


@pytest.mark.parametrize("width", [1, 3, 31, 33, 129])
def test_path_of_three_against_dense_matrices(width, device):
    operator, x = dfnets.laplacian(P3, self_loops=False), torch.randn(3, width)
    actual = dfnets.feedback_filter(operator.to(device), x.to(device), PSI, PHI, steps=3)
    assert_close(actual, dense_recursion(dense(operator), x.double(), PSI, PHI, 3))


def test_strides_are_followed(device):
    operator = dfnets.laplacian([[0], [1]], self_loops=False).to(device)  # L = -S
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=device).T
    assert dfnets.feedback_filter(operator, x, [], [0, -1], steps=1).tolist() == [[2, 4], [1, 3]]


@pytest.mark.parametrize(
    "view",
    [
        lambda t: t[::2, 1::3],
        lambda t: t[:40, 5],
        lambda t: t[:1, :8].expand(40, 8),
        lambda t: t[:40, :1].expand(2, 40, 16),
        lambda t: t[:40, 1:17],
        lambda t: torch._neg_view(t[:40]),
    ],
)
def test_views_give_what_copies_give(view, device):
    operator, x = awkward_operator().to(device), view(torch.randn(80, 24, device=device))
    results = [dfnets.feedback_filter(operator, s, PSI, PHI, steps=2) for s in (x, x.clone())]
    assert torch.equal(*results)


def test_offsets_beyond_32_bits(tmp_path):
    stride = 2**31 + 8
    with open(tmp_path / "mostly_holes", "wb") as file:
        file.truncate(4 * (2 * stride + 4))
    mapped = torch.from_file(str(tmp_path / "mostly_holes"), shared=True, size=2 * stride + 4)
    x = mapped.as_strided((3, 4), (stride, 1)).copy_(torch.randn(3, 4))
    operator = dfnets.laplacian(P3)
    actual = dfnets.feedback_filter(operator, x, PSI, PHI, steps=2, backend="native")
    assert_close(actual, dense_recursion(dense(operator), x.double(), PSI, PHI, 2))


def test_an_edgeless_graph_gives_exact_zeros(device):
    operator = dfnets.laplacian(torch.empty(2, 0, dtype=torch.long), num_nodes=1).to(device)
    for _ in range(20):
        torch.full((1, 4), torch.nan, device=device)  # freed at once, and likely to be reused
        y = dfnets.feedback_filter(operator, torch.zeros(1, 4, device=device), PSI, PHI, steps=3)
        assert y.tolist() == [[0, 0, 0, 0]]


@pytest.mark.parametrize("shape", [(0, 4), (3, 0), (0, 3, 4)])
def test_empty_signals(shape, device):
    operator = dfnets.laplacian([[], []], num_nodes=shape[-2]).to(device)
    inputs = [t.to(device) for t in operands(shape)]
    result, _, _, of_feedback, _ = run(operator, inputs, 2, "native")
    assert result.shape == shape
    assert of_feedback.tolist() == [0] * 5


def test_a_nan_stays_in_its_channel(device):
    x = torch.randn(30, 19, device=device)
    x[3, 17] = torch.nan
    y = dfnets.feedback_filter(random_laplacian().to(device), x, PSI, PHI, steps=2)
    assert y.isnan().any(0).nonzero().flatten().tolist() == [17]


def test_results_repeat_bit_for_bit(device):
    operator = random_laplacian(3000, 20_000).to(device)
    inputs = [t.to(device) for t in operands((3000, 24))]
    first = run(operator, inputs, 3, "native")
    for _ in range(5):
        assert all(map(torch.equal, first, run(operator, inputs, 3, "native")))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(dtype, device):
    operator, x = random_laplacian().to(device), torch.randn(30, 7, device=device).to(dtype)
    actual = dfnets.feedback_filter(operator, x, PSI, PHI, steps=9)
    expected = dfnets.feedback_filter(operator, x.float(), PSI, PHI, steps=9).to(dtype)
    assert actual.dtype == dtype
    assert torch.equal(actual, expected)


def test_bfloat16_autocast_with_backward(device):
    operator, x = dfnets.laplacian(P3).to(device), torch.randn(3, 4, device=device)

    def layer(weight):
        return dfnets.feedback_filter(operator, x @ weight, PSI, PHI, steps=3)

    weight = torch.randn(4, 5, device=device)
    expected = value_and_gradients(layer, [weight])
    with torch.autocast(device.type, torch.bfloat16):
        actual = value_and_gradients(layer, [weight])
    assert actual[0].dtype == torch.bfloat16
    assert_close(actual[1], expected[1], TOLERANCE[torch.bfloat16])


def test_float64_weights_with_a_float32_signal(device):
    operator = dfnets.laplacian(P3, torch.tensor([0.5, 2.0], dtype=torch.float64))
    x = torch.randn(3, 2)
    actual = dfnets.feedback_filter(operator.to(device), x.to(device), PSI, PHI, steps=2)
    assert actual.dtype == torch.float32
    assert_close(actual, dense_recursion(dense(operator), x.double(), PSI, PHI, 2))
