"""A sparsified tensor stays sparse on a second device, and never makes it wait."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F

import dfnets
from tests.ops.test_sparsify import COLUMNS, ROWS, features, runs_sparse
from tests.support import assert_close, random_edges, value_and_gradients


def test_dropout_and_products_do_not_wait(second_device):
    device = second_device.device
    x, weight = dfnets.sparsify(features()).to(device), torch.randn(5, COLUMNS).to(device)
    upstream = torch.randn(ROWS, 5).to(device)
    with second_device.waits() as waits:
        dropped = F.dropout(x)
        actual = value_and_gradients(lambda w: F.linear(dropped, w), [weight], upstream)
    assert not waits
    expected = value_and_gradients(
        lambda w: F.linear(dropped.cpu() + 0, w), [weight.cpu()], upstream
    )
    for got, wanted in zip(actual, expected, strict=True):
        assert got.device == device
        assert_close(got, wanted)


def test_it_equals_the_dense_tensor_there(second_device):
    device, layer = second_device.device, dfnets.nn.FeedbackConv(COLUMNS, 3)
    edges = random_edges(ROWS, 80)
    for dense in features(), -features():
        moved = dense.to(device)
        for x in dfnets.sparsify(dense).to(device), dfnets.sparsify(moved):
            assert x.device == device
            assert runs_sparse(x)
            assert runs_sparse(x.cpu())
            assert_close(x * moved, dense * dense)
            assert_close(pickle.loads(pickle.dumps(x)), dense)
            assert_close(copy.deepcopy(layer).to(device)(x, edges.to(device)), layer(dense, edges))
            with pytest.raises(RuntimeError, match="read-only"):
                x[0].add_(1)
