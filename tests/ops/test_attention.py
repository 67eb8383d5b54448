"""Attention and the sparse maximum: the kernels against their references, and those against PyG."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from dfnets import ops
from dfnets._native import modules
from dfnets.graph import Adjacency
from tests.support import assert_close, value_and_gradients

SCORES = ["additive", "mixed", "dot"]
# Each layout in registers, full and with a remainder, on every instruction set.
SHAPES = [
    (1, 1),
    (1, 7),
    (2, 16),
    (3, 32),
    (8, 32),
    (4, 64),
    (3, 5),
    (8, 8),
    (11, 8),
    (19, 4),
    (4, 16),
    (3, 27),
    (1, 64),
    (2, 75),
]
on_every_set = pytest.mark.parametrize("instruction_set", ops.available_instruction_sets())


def scatter(messages, rows, dim, count, reduce="sum"):
    spread = rows.view(-1, *[1] * (messages.ndim - dim - 1)).expand_as(messages)
    empty = messages.new_zeros(*messages.shape[:dim], count, *messages.shape[dim + 1 :])
    name = reduce if reduce == "sum" else f"a{reduce}"
    return empty.scatter_reduce(dim, spread, messages, name, include_self=False)


def softmax(scores, rows, num_nodes):
    raised = (scores - scatter(scores.detach(), rows, 0, num_nodes, "max")[rows]).exp()
    return raised / scatter(raised, rows, 0, num_nodes)[rows]


def awkward_edges(rows=37, columns=23, count=150):
    """With repeats, empty rows and columns, and a hub each way."""
    edges = torch.stack([torch.randint(2, size - 1, (count,)) for size in (rows, columns)])
    edges[0, : count // 3], edges[1, count // 4 : count // 2] = 3, 5
    return edges[:, torch.randperm(count)], (rows, columns)


def operands(score, edges, shape, heads, channels, depth=None):
    each = (heads,) if score == "additive" else (heads, depth or channels)
    values, by_edge = torch.randn(shape[1], heads, channels), torch.randn(edges.shape[1], heads)
    vector = torch.randn(each) if score == "mixed" else None
    return [values, torch.randn(shape[0], *each), torch.randn(shape[1], *each), vector, by_edge]


def attending(matrix, score, **options):
    def attend(values, by_row, by_column, vector, edge_scores):
        ends = by_row, values if by_column is None else by_column
        given = {"vector": vector, "edge_scores": edge_scores, **options}
        return ops.attention(matrix, values, *ends, score, **given)

    return attend


def plainly(function, inputs):
    with ops.use_backend("reference"):
        return value_and_gradients(function, [None if t is None else t.double() for t in inputs])


def compare(function, inputs, instruction_set=None, tolerance=1e-4):
    with ops.use_instruction_set(instruction_set or ops.instruction_set()):
        found = value_and_gradients(function, inputs)
    assert "attention" in found[0].grad_fn.name() or inputs[1].shape[2] > inputs[0].shape[2]
    for actual, expected in zip(found, plainly(function, inputs), strict=True):
        assert_close(actual, expected, tolerance)


@pytest.mark.parametrize("slope", [0.2, -1.5, 0.0, None])
@pytest.mark.parametrize("score", SCORES)
def test_the_reference_is_what_pyg_computes(score, slope):
    (rows, columns), shape = edges, _ = awkward_edges()
    inputs, factors = operands(score, edges, shape, 3, 4, 5), torch.rand(len(rows), 3)
    act = nn.ELU() if slope is None else nn.LeakyReLU(slope)

    def formula(values, by_row, by_column, vector, edge_scores):
        own, other = by_row[rows], by_column[columns]
        if score == "additive":
            scores = act(own + other + edge_scores)
        else:
            terms = 0.3 * own * other if score == "dot" else vector * act(own + other)
            scores = terms.sum(2) + edge_scores
        weights = softmax(scores, rows, num_nodes=shape[0]) * factors
        return scatter(weights[..., None] * values[columns], rows, 0, shape[0])

    matrix = Adjacency.from_edges(*edges, shape)
    attend = attending(matrix, score, slope=slope, scale=0.3, factors=factors)
    torch.testing.assert_close(plainly(attend, inputs), plainly(formula, inputs))


@on_every_set
@pytest.mark.parametrize("score", SCORES)
def test_every_layout(score, instruction_set):
    edges, shape = awkward_edges()
    attend = attending(Adjacency.from_edges(*edges, shape), score, scale=0.5)
    for heads, channels in SHAPES:
        compare(attend, operands(score, edges, shape, heads, channels), instruction_set)


@on_every_set
@given(
    score=st.sampled_from(SCORES),
    sizes=st.sampled_from(SHAPES),
    depth=st.sampled_from([None, None, 3, 20]),
    slope=st.sampled_from([0.2, -1.5, 0.0, 3.0, None]),
    extras=st.sets(st.sampled_from(["edge_scores", "factors", "key", "shared"])),
    seed=st.integers(0, 99),
)
def test_every_option(instruction_set, score, sizes, depth, slope, extras, seed):
    torch.manual_seed(seed)
    # The kernels take 2048 entries at a time.
    edges, shape = awkward_edges(300, 200, 9000) if seed % 4 == 3 else awkward_edges()
    inputs = operands(score, edges, shape, *sizes, depth)
    options = {"slope": slope, "scale": -0.4}
    if "factors" in extras:
        options["factors"] = nn.functional.dropout(torch.ones_like(inputs[4]), 0.4)
    if "key" in extras:
        options |= {"key": ops.draw_key(edges.device), "dropout": 0.3}
    if "shared" in extras and inputs[2].shape == inputs[0].shape:
        inputs[2] = None
    if "edge_scores" not in extras:
        inputs[4] = None
    attend = attending(Adjacency.from_edges(*edges, shape), score, **options)
    compare(attend, inputs, instruction_set)


@on_every_set
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("size", [30, 1e6, 1e15])
def test_huge_scores(score, size, instruction_set):
    """Backward finds each score again. One rounding apart, its weight would be 0 or infinite."""
    edges, shape = awkward_edges()
    edges = edges.unique(dim=1)
    attend = attending(Adjacency.from_edges(*edges, shape), score, scale=0.3)
    for sizes, has_edge_scores in itertools.product(SHAPES, (False, True)):
        inputs = operands(score, edges, shape, *sizes)
        inputs[2], inputs[4] = size * inputs[2], size * inputs[4] if has_edge_scores else None
        with ops.use_instruction_set(instruction_set):
            found = value_and_gradients(attend, inputs)
        assert all(part.isfinite().all() for part in found)
        for actual, expected in zip(found[:2], plainly(attend, inputs), strict=False):
            assert_close(actual, expected, 1e-3)


@on_every_set
def test_infinite_scores_mask_an_edge_and_nan_stays_in_its_row(instruction_set):
    inf, nan = torch.inf, torch.nan
    scores = torch.tensor([[-inf, -inf, 0], [-inf, -inf, -inf], [0, inf, 0], [0, nan, 99]])
    rows, columns = torch.arange(12) // 3, torch.arange(12) % 3
    matrix, zeros = Adjacency.from_edges(rows, columns, (5, 3)), torch.zeros(5, 1)
    values, by_edge = torch.tensor([1.0, 2, 3]).view(3, 1, 1), scores.view(12, 1)
    with ops.use_instruction_set(instruction_set):
        result = ops.attention(matrix, values, zeros, zeros[:3], "additive", edge_scores=by_edge)
    torch.testing.assert_close(
        result.flatten(), torch.tensor([3, nan, nan, nan, 0]), equal_nan=True
    )


@on_every_set
@pytest.mark.parametrize("first", [-torch.inf, -50.0, 50.0])
def test_a_long_row_whose_parts_differ(first, instruction_set):
    edges = torch.stack([torch.zeros(7000, dtype=torch.long), torch.arange(7000) % 50])
    inputs = operands("dot", edges, (1, 50), 3, 5)
    inputs[4][:4500] += first
    compare(attending(Adjacency.from_edges(*edges, (1, 50)), "dot"), inputs, instruction_set)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("score", SCORES)
def test_threads_share_a_large_graph_and_repeat_their_result(score, count, threads):
    threads(count)
    edges, shape = awkward_edges(900, 700, 9000)
    attend = attending(Adjacency.from_edges(*edges, shape), score)
    inputs = operands(score, edges, shape, 8, 8)
    compare(attend, inputs)
    first, second = (value_and_gradients(attend, inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_dropout_drops_its_share_in_each_head_apart():
    nodes = torch.arange(4000)
    matrix, zeros = Adjacency.from_edges(nodes, nodes, (4000, 4000)), torch.zeros(4000, 2)
    mask = {"key": ops.draw_key(nodes.device), "dropout": 0.75}
    kept = ops.attention(matrix, torch.ones(4000, 2, 1), zeros, zeros, "additive", **mask)[..., 0]
    assert kept.unique().tolist() == [0, 4]
    assert kept.mean().item() == pytest.approx(1, abs=0.1)
    assert kept.prod(1).mean().item() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("shape", [(3, 2), (0, 2), (3, 0)])
@pytest.mark.parametrize("score", SCORES)
def test_a_graph_without_edges_gives_zeros(score, shape):
    edges = torch.zeros(2, 0, dtype=torch.long)
    matrix, inputs = Adjacency.from_edges(*edges, shape), operands(score, edges, shape, 2, 3)
    found = value_and_gradients(attending(matrix, score), [*inputs[:4], None])
    found += value_and_gradients(lambda x: ops.spmm_max(matrix, x), [torch.randn(shape[1], 4)])
    assert found[0].shape == (shape[0], 2, 3)
    assert not any(part.any() for part in found)


def test_wrong_arguments_are_named():
    edges, shape = awkward_edges()
    matrix, inputs = Adjacency.from_edges(*edges, shape), operands("mixed", edges, shape, 2, 3)
    for at, name in enumerate(["values", "by_row", "by_column", "vector", "edge_scores"]):
        with pytest.raises(ValueError, match=f"{name} must have the shape"):
            attending(matrix, "mixed")(*inputs[:at], inputs[at][1:], *inputs[at + 1 :])
    with pytest.raises(ValueError, match="take none"):
        attending(matrix, "dot")(*inputs)
    with pytest.raises(ValueError, match="cannot share 5 channels"):
        ops.spmm_max(matrix.with_weights(inputs[4]), torch.ones(shape[1], 5))


@on_every_set
@given(
    sizes=st.sampled_from([*SHAPES, (1, 150)]),
    kind=st.sampled_from(["distinct", "ties", "not finite"]),
    smallest=st.booleans(),
    backend=st.sampled_from(["native", "native", "reference"]),
    seed=st.integers(0, 99),
)
def test_the_maximum_is_what_pyg_computes(instruction_set, sizes, kind, smallest, backend, seed):
    torch.manual_seed(seed)
    (rows, columns), shape = awkward_edges()
    matrix, (heads, channels) = Adjacency.from_edges(rows, columns, shape), sizes
    x, weights = torch.randn(shape[1], heads * channels), torch.randn(len(rows), heads)
    if kind != "distinct":
        x, weights = x.round().relu(), weights.round()
    if kind == "not finite":
        for value in (torch.nan, torch.inf, -torch.inf):
            x[torch.rand_like(x) < 0.01] = value

    def formula(x, weights):
        messages = x[columns] * weights.repeat_interleave(channels, 1)
        return scatter(messages, rows, 0, shape[0], "min" if smallest else "max")

    def fused(x, weights):
        return ops.spmm_max(matrix.with_weights(weights.squeeze(1)), x, smallest=smallest)

    with ops.use_instruction_set(instruction_set), ops.use_backend(backend):
        found = value_and_gradients(fused, [x, weights])
    expected = value_and_gradients(formula, [x, weights])
    torch.testing.assert_close(found[0], expected[0], rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


@on_every_set
@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_the_first_of_a_tie_wins_as_in_a_sparse_product(reduce, backend, instruction_set):
    edges, shape = awkward_edges()
    matrix = Adjacency.from_edges(*edges.unique(dim=1), shape)

    def formula(x, values):
        indices = matrix.offsets, matrix.columns.long()
        sparse = torch.sparse_csr_tensor(*indices, values, shape, check_invariants=True)
        return torch.sparse.mm(sparse, x, reduce)

    def fused(x, values):
        options = {"smallest": reduce == "amin", "shares_ties": False}
        return ops.spmm_max(matrix.with_values(values), x, **options)

    for width, odd in itertools.product([3, 107], [0, torch.nan, torch.inf]):
        x = torch.randn(shape[1], width).round().where(torch.rand(shape[1], width) > 0.1, odd)
        inputs = x, torch.randn(len(matrix.columns)).sign()
        with ops.use_instruction_set(instruction_set), ops.use_backend(backend):
            found = value_and_gradients(fused, inputs)
        expected = value_and_gradients(formula, inputs)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_threads_share_the_maximum_of_a_batch(monkeypatch):
    edges, shape = awkward_edges(900, 700, 9000)
    matrix, x = Adjacency.from_edges(*edges, shape), torch.randn(2, shape[1], 70).relu()
    native, calls = modules["cpu"].spmm_max, []
    monkeypatch.setattr(modules["cpu"], "spmm_max", lambda *given: calls.append(native(*given)))
    found = value_and_gradients(lambda x: ops.spmm_max(matrix, x), [x])
    expected = plainly(lambda x: scatter(x[:, edges[1]], edges[0], 1, shape[0], "max"), [x])
    assert len(calls) == 2
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
