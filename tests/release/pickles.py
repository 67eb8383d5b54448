"""Run on a release, this writes its sample of pickles: each object, a call, and the result."""

import sys
from functools import partial

import torch
import torch_geometric.nn as pyg

import dfnets
from dfnets import filters, nn
from dfnets.nn import baselines
from dfnets.training import NodePredictor


def modules():
    learned = filters.LearnableFilter(dfnets.Filter([0.4, 0.3], [1]), channels=2)
    own = lambda i, o: nn.WithOwnFeatures(baselines.GCNConv(i, o), i)  # noqa: E731
    ridge, spread = nn.FilteredRidge(3, 2), baselines.LabelPropagation(2)
    ridge.solve(X, EDGES, torch.arange(4), torch.arange(4) % 2)
    spread.remember(torch.arange(4), torch.arange(4) % 2)
    on_edges = {
        "layer": nn.FeedbackConv(3, 2, filter=learned, steps=3),
        "attention": nn.FeedbackAttentionConv(3, 2, heads=2),
        "both_ways": nn.BothWays(nn.FeedbackConv(3, 2), nn.FeedbackConv(3, 2)),
        "dfnet": nn.DFNet(3, [2, 2], 2, batch_norm=True, backend="reference"),
        "with_pyg": nn.DFNet(3, [2], 2, layer=pyg.GraphConv),
        "residual": nn.ResidualNet(3, [2], 2, layer=own),
        "prefiltered": nn.PrefilteredNet(3, [2], 2),
        "ridge": ridge,
        "APPNP": nn.APPNP(2, 0.1),
        **{name: getattr(nn, name)(3, 2, 2) for name in ("SGConv", "TAGConv", "ChebConv")},
        "accelerated": dfnets.accelerate(pyg.GCN(3, 2, 2)),
        "accelerated_hops": dfnets.accelerate(pyg.SGConv(3, 2, 2)),
        "accelerated_attention": dfnets.accelerate(pyg.GAT(3, 2, 2)),
        "accelerated_maximum": dfnets.accelerate(pyg.GraphSAGE(3, 2, 2, aggr="max")),
        "carried": nn.FeedbackConv(3, 2, training_steps=1),
        "task": NodePredictor(3, 2, hidden_channels=[2]),
        "multilabel": NodePredictor(
            3, 2, hidden_channels=[2], task="multilabel", architecture="residual"
        ),
        "regression": NodePredictor(
            3, 1, hidden_channels=[2], task="regression", architecture="prefiltered"
        ),
    }
    layers = [name for name in baselines.__all__ if "Conv" in name]
    on_operator = {name: getattr(baselines, name)(3, 2) for name in layers} | {"spread": spread}
    for graph, made in ((EDGES, on_edges), (dfnets.laplacian(EDGES, num_nodes=8), on_operator)):
        for name, module in made.items():
            module(X, graph)
            yield name, module.eval(), (X, graph)
    yield "lazy", nn.ChebConv(-1, 2, 2), None


def calls():
    yield from modules()
    weights = torch.rand(EDGES.shape[1]).double()
    mesh = dfnets.laplacian(EDGES, 50 * weights, num_nodes=8, normalization=None)
    for name, operator in {
        "directed": dfnets.laplacian(EDGES, weights, num_nodes=8, directed=True),
        "float32": dfnets.laplacian(EDGES, num_nodes=8, dtype=torch.float32),
        "combinatorial": mesh,
        "gcn": dfnets.gcn_operator(EDGES, num_nodes=8),
    }.items():
        yield name, partial(dfnets.feedback_filter, steps=2), (operator, X, [0.01], [1, 0.02])
    yield "features", dfnets.SparseFeatures(X.relu().to_sparse()).dropout(0.3).matmul, (X[:3],)
    yield "sparsified", torch.mm, (dfnets.sparsify(X * (X > 1.5)), X[:3])
    yield "bank", filters.wavelet_frame(3, lambda_max=mesh).apply, (mesh, X)
    yield "filter", filters.first_order_filter(lambda_max=mesh.lambda_max).apply, (mesh, X)


if __name__ == "__main__":
    torch.manual_seed(0)
    X, EDGES = torch.randn(8, 3), torch.randint(8, (2, 14))
    with torch.no_grad():
        stored = {name: (call, given, given and call(*given)) for name, call, given in calls()}
    torch.save(stored, sys.argv[1])
