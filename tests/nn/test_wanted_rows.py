"""Networks that are asked for some rows give what they give for all, and so do their gradients."""

from functools import partial

import pytest
import torch

import dfnets
from dfnets.nn import DFNet, FeedbackAttentionConv, FeedbackConv, ResidualNet
from dfnets.nn.baselines import GATConv
from tests.support import assert_close, random_laplacian

ATTENTION = partial(FeedbackAttentionConv, heads=3, steps=2)
NETWORKS = {
    "dense": partial(DFNet, batch_norm=True, steps=2),
    "chain": partial(DFNet, dense=False, tie_weights=True, steps=3),
    "attention": partial(DFNet, layer=ATTENTION, batch_norm=True),
    "gat": partial(DFNet, layer=partial(GATConv, heads=2), dense=False),
    "residual": partial(ResidualNet, layer=partial(FeedbackConv, steps=1)),
}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("nodes", [[399, 7, 7, 120], list(range(0, 400, 2))])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("self_loops", [False, True])
def test_rows_and_gradients(network, nodes, is_sparse, self_loops, device):
    operator = random_laplacian(400, 600, self_loops=self_loops).to(device)
    x, nodes = torch.randn(400, 9, device=device).relu(), torch.tensor(nodes, device=device)
    x = dfnets.SparseFeatures(x.to_sparse()).to(device) if is_sparse else x
    model = NETWORKS[network](9, [6, 6], 4, dropout=0.0).to(device)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.4)

    def with_gradients(logits):
        gradients = torch.autograd.grad(logits.square().sum(), list(model.parameters()))
        return logits, torch.cat([gradient.flatten() for gradient in gradients])

    found, expected = model(x, operator, nodes=nodes), model(x, operator)[nodes]
    for actual, wanted in zip(with_gradients(found), with_gradients(expected), strict=True):
        assert_close(actual, wanted, 1e-4)


def test_a_subclass_need_not_take_nodes():
    class Doubled(FeedbackAttentionConv):
        selects_rows = False

        def forward(self, x, edge_index, edge_weight=None, *, source=None):
            return 2 * super().forward(x, edge_index, edge_weight, source=source)

    model, x, operator = (
        DFNet(3, [4], 2, layer=Doubled).eval(),
        torch.randn(30, 3),
        random_laplacian(),
    )
    assert_close(model(x, operator, nodes=torch.tensor([5])), model(x, operator)[5:6])
