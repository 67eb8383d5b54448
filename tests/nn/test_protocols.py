from functools import partial

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn

from dfnets import GraphOperator, SparseFeatures, laplacian
from dfnets.nn import BlockLinear, DenseBlock, DFNet, ResidualNet, SGConv, baselines

X = torch.linspace(-1, 1, 60).view(12, 5).sin().relu()
EDGES = torch.tensor([[0, 1, 1, 2, 4, 7], [1, 0, 2, 1, 7, 4]])
LAYERS = [baselines.GCNConv, baselines.ChebyshevConv, baselines.LanczosConv, baselines.CayleyConv]
LAYERS += [baselines.ARMA1Conv, partial(baselines.GATConv, heads=1), SGConv]
LAYERS += [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv, lambda i, o: pyg.GINConv(nn.Linear(i, o))]


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("network", [partial(DFNet, batch_norm=True), ResidualNet])
def test_every_kind_of_layer_fits_every_network(network, layer):
    model = network(5, [4, 4], 3, layer=layer).eval()
    expected = model(X, EDGES)
    sparse, operator = SparseFeatures(X.to_sparse()), laplacian(EDGES, num_nodes=12)
    torch.testing.assert_close(
        model(sparse, operator, nodes=torch.tensor([7, 2])), expected[[7, 2]]
    )
    model.train()(sparse, operator).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("graph", [EDGES, laplacian(EDGES, num_nodes=12)])
def test_a_dense_block_of_pyg_layers_is_those_layers_side_by_side(graph):
    block = DenseBlock(5, [3, 2], layer=partial(pyg.GATConv, heads=2))
    expected = X
    for conv in (module for module in block.modules() if isinstance(module, pyg.GATConv)):
        expected = torch.cat([expected, conv(expected, EDGES).relu()], 1)
    assert block.out_channels == 15
    torch.testing.assert_close(torch.cat(block(X, graph), 1), expected)


def test_a_dense_block_gives_a_baseline_its_operator():
    assert DenseBlock(5, [3], layer=baselines.ChebyshevConv)(X, EDGES)[1].shape == (12, 3)


def test_a_layer_that_declares_nothing_gets_blocks_and_the_operator():
    class Mine(nn.Module):
        def __init__(self, in_channels, out_channels, source_channels):
            super().__init__()
            self.linear = BlockLinear(in_channels, out_channels)

        def forward(self, x, graph):
            seen.append((type(x), type(graph)))
            return self.linear(x)

    seen = []
    DFNet(5, [3], 2, layer=Mine)(X, EDGES)
    assert seen == [(list, GraphOperator)]


def test_dense_features_carry_their_dropout():
    features = SparseFeatures(X.to_sparse()).dropout(0.5)
    torch.testing.assert_close(features.to_dense(), features @ torch.eye(5))
