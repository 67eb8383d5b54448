"""The kernels that stand in for torch's own functions in an accelerated model."""

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.weak import WeakIdKeyDictionary

from dfnets.ops import (
    available_instruction_sets,
    dropout,
    gather_rows,
    plain_torch,
    skipping_matmul_if_quicker,
    unsorted_sum,
    use_instruction_set,
)

pytestmark = pytest.mark.parametrize("kind", available_instruction_sets())


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("rows", "depth", "width"), [(2100, 64, 1), (700, 191, 16), (31, 4500, 7), (300, 449, 251)]
)
def test_a_product_that_skips_zeros(kind, count, rows, depth, width, threads):
    threads(count)
    x = torch.randn(rows, depth) * (torch.rand(rows, depth) < 0.05)
    x[1], x[2], x[-1] = torch.randn(depth), 0, torch.randn(depth)  # full rows have no room
    leaves = torch.randn(depth, width).requires_grad_(), torch.randn(width).requires_grad_()
    upstream = torch.randn(rows, width)
    with use_instruction_set(kind):
        found = skipping_matmul_if_quicker(x, *leaves)
        gradients = torch.autograd.grad(found, leaves, upstream)
    expected = x.double() @ leaves[0].double() + leaves[1]
    torch.testing.assert_close(
        (found, gradients),
        (expected.float(), torch.autograd.grad(expected, leaves, upstream.double())),
        rtol=1e-4,
        atol=2e-4,
    )


def test_a_full_or_a_learned_input_is_left_to_torch(kind):
    weight = torch.ones(300, 4)
    with use_instruction_set(kind):
        assert skipping_matmul_if_quicker(torch.rand(600, 300), weight, None) is None
        learned = torch.zeros(600, 300, requires_grad=True)
        assert skipping_matmul_if_quicker(learned, weight, None) is None


@pytest.mark.parametrize("shape", [(1,), (70_001,), (3, 5, 7)])
def test_dropout_draws_the_mask_of_its_reference(kind, shape):
    x, results = torch.randn(shape).requires_grad_(), []
    for choice in (use_instruction_set(kind), plain_torch()):
        torch.manual_seed(3)
        with choice:
            y = dropout(x, 0.3)
            results.append((y, torch.autograd.grad(y, x, x.detach())))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("width", [1, 19, 64])
@pytest.mark.parametrize("averages", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_sum_over_unsorted_edges(kind, width, averages, is_weighted):
    edges = torch.stack([torch.randint(900, [5000]), torch.randint(700, [5000])])
    x, weights = torch.randn(900, width).requires_grad_(), torch.randn(5000)
    matrix = torch.zeros(800, 900).index_put_(
        (edges[1], edges[0]), weights if is_weighted else torch.ones(5000), accumulate=True
    )
    if averages:
        matrix /= edges[1].bincount(minlength=800).clamp_min(1)[:, None]
    with use_instruction_set(kind):
        found = unsorted_sum(x, edges, weights if is_weighted else None, 800, averages)
        for rows, given in ((699, edges), (800, edges - 1), (800, edges + 1)):
            assert unsorted_sum(x, given, None, rows, averages) is None
        edges.zero_()
        results = [(y, torch.autograd.grad(y.sin().sum(), x)) for y in (found, matrix @ x)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_gathering_rows(kind):
    x, index = torch.randn(90, 37).requires_grad_(), torch.randint(80, [9000])
    with use_instruction_set(kind):
        rows = gather_rows(x, index), x[index]
        results = [(y, torch.autograd.grad(y.sin().sum(), x)) for y in rows]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "hold", [lambda y: y[5:], torch.Tensor.numpy, torch.Tensor.untyped_storage, torch.to_dlpack]
)
def test_dropout_reuses_only_memory_that_nobody_holds(kind, hold, monkeypatch):
    monkeypatch.setattr("dfnets.ops._dropout._LEAST_REUSED", 0)
    x = torch.ones(40, 50)
    with use_instruction_set(kind):
        first = dropout(x, 0.5).data_ptr()
        others = [torch.empty_like(x) for _ in range(9)]  # one would take it if it had been freed
        y = dropout(x, 0.5)
        assert y.data_ptr() == first not in [other.data_ptr() for other in others]
        held = hold(y)
        del y
        assert dropout(x, 0.5).data_ptr() != first
        del held
        storage = StorageWeakRef(dropout(x, 0.5).untyped_storage())
        del x
        assert storage.expired()


def test_dropout_keeps_a_limited_amount_for_a_dataset_in_memory(kind, monkeypatch):
    inputs = [torch.ones(40, 50) for _ in range(5)]
    monkeypatch.setattr("dfnets.ops._dropout._LEAST_REUSED", 0)
    monkeypatch.setattr("dfnets.ops._dropout._MOST_KEPT", 2 * inputs[0].nbytes)
    monkeypatch.setattr("dfnets.ops._dropout._last_storage", WeakIdKeyDictionary())
    with use_instruction_set(kind):
        results = [StorageWeakRef(dropout(x, 0.5).untyped_storage()) for x in inputs]
    assert [result.expired() for result in results] == [False, False, True, True, True]
