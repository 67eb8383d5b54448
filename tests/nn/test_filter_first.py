"""A layer that widens its input filters it first. Blocks of columns take the other order."""

from functools import partial

import pytest
import torch

from dfnets.filters import Filter, LearnableFilter
from dfnets.nn import FeedbackConv, baselines
from tests.support import assert_close, random_laplacian

LAYERS = [
    partial(FeedbackConv, steps=3),
    partial(FeedbackConv, steps=3, tie_weights=True),
    lambda *sizes: FeedbackConv(*sizes, filter=LearnableFilter(Filter([0.4, 0.3], [1])), steps=2),
    baselines.GCNConv,
    partial(baselines.ChebyshevConv, order=0),
    partial(baselines.ChebyshevConv, order=3),
    baselines.LanczosConv,
    baselines.CayleyConv,
    partial(baselines.ARMA1Conv, iterations=2),
]


@pytest.mark.parametrize("make", LAYERS)
@pytest.mark.parametrize("batches", [(), (2,)])
@pytest.mark.parametrize("nodes", [None, torch.tensor([7, 2])])
def test_both_orders_agree(make, batches, nodes):
    layer, operator = make(3, 12).double(), random_laplacian(60, 150)
    x, found = torch.randn(*batches, 60, 3).double().requires_grad_(), []
    for y in (layer(x, operator, nodes=nodes), layer(list(x.split(2, -1)), operator)):
        y = y[..., nodes, :] if found and nodes is not None else y
        found.append([y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()])])
    for pair in zip(*found, strict=True):
        assert_close(*pair, 1e-9)
