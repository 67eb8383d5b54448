import copy

import pytest
import torch

from dfnets.training import NodePredictor
from tests.support import assert_close, random_laplacian

X = torch.linspace(-1, 1, 120).view(30, 4).sin()


def train(model, optimizer, penalty=lambda: 0):
    for _ in range(3):
        optimizer.zero_grad()
        (model(X, random_laplacian()).square().mean() + penalty()).backward()
        optimizer.step()


def test_kernel_l2_is_the_papers_loss_term():
    model = NodePredictor(4, 2, hidden_channels=[3], kernel_l2=0.09, weight_decay=0).eval()
    twin = copy.deepcopy(model)
    conv = twin.network.block.layers[0]
    train(model, model.configure_optimizers())
    train(
        twin,
        torch.optim.Adam(twin.parameters(), 0.01),
        lambda: 0.09 * (conv.weight.square().sum() + conv.source_weight.square().sum()),
    )
    for pair in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(*pair)


def test_unit_norm_holds_for_every_kernel_column_and_bias():
    model = NodePredictor(4, 2, hidden_channels=[3, 5], dense=True, unit_norm=True, init="paper")
    train(model, model.configure_optimizers())
    for parameter in model.parameters():
        assert parameter.detach().norm(dim=0).numpy() == pytest.approx(1, abs=1e-6)
