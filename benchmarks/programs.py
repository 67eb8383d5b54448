"""Whole training steps of nine programs of the kinds that PyG's users write, on Cora."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.utils import negative_sampling, remove_self_loops, to_undirected

import dfnets
from benchmarks.accelerate import TwoLayers
from benchmarks.common import Options, Rows, race, require_agreement
from dfnets.data import read_planetoid

Loss = Callable[[Any, Data], Tensor]


class Deep(nn.Module):
    """GCNII, with 16 layers between two of torch's own `Linear`s."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(features, 64), nn.Linear(64, classes)
        self.layers = nn.ModuleList(pyg.GCN2Conv(64, 0.1, 0.5, depth) for depth in range(1, 17))
        self.drop = nn.Dropout(0.6)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        start = x = self.first(self.drop(x)).relu()
        for layer in self.layers:
            x = layer(self.drop(x), start, edges).relu()
        return self.last(self.drop(x))


class Stacks(nn.Module):
    """ARMA's parallel stacks, each of which drops the input and multiplies it as a batch."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        sizes = {"num_stacks": 3, "num_layers": 2, "shared_weights": True, "dropout": 0.25}
        self.first = pyg.ARMAConv(features, 16, **sizes)
        self.second = pyg.ARMAConv(16, classes, act=None, **sizes)
        self.drop = nn.Dropout(0.5)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.second(self.drop(self.first(self.drop(x), edges).relu()), edges)


class Cosine(nn.Module):
    """AGNN, which attends by the cosine of two nodes."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Dropout(), nn.Linear(features, 16), nn.ReLU())
        self.first, self.second = pyg.AGNNConv(requires_grad=False), pyg.AGNNConv()
        self.classify = nn.Sequential(nn.Dropout(), nn.Linear(16, classes))

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.classify(self.second(self.first(self.embed(x), edges), edges))


class Powers(nn.Module):
    """MixHop, with three layers and batch norm."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(pyg.MixHopConv(width, 60) for width in (features, 180, 180))
        self.norms = nn.ModuleList(pyg.BatchNorm(180) for _ in self.layers)
        self.last = nn.Linear(180, classes)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        x = functional.dropout(x, 0.7, self.training)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            x = functional.dropout(norm(layer(x, edges)), 0.9, self.training)
        return self.last(x)


class Linker(nn.Module):
    """It has no `forward`, and no dropout."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.first, self.second = pyg.GCNConv(features, 128), pyg.GCNConv(128, 64)

    def encode(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.second(self.first(x, edges).relu(), edges)

    def score(self, embedded: Tensor, pairs: Tensor) -> Tensor:
        return (embedded[pairs[0]] * embedded[pairs[1]]).sum(1)


def node_loss(model: nn.Module, data: Data) -> Tensor:
    logits = model(data.x, data.edge_index)
    return functional.cross_entropy(logits[data.train], data.y[data.train])


def link_loss(model: Linker, data: Data) -> Tensor:
    edges = data.edge_index
    linked = edges[:, edges[0] < edges[1]]
    unlinked = negative_sampling(edges, data.num_nodes, linked.shape[1])
    scores = model.score(model.encode(data.x, edges), torch.cat([linked, unlinked], 1))
    is_linked = torch.arange(len(scores)) < linked.shape[1]
    return functional.binary_cross_entropy_with_logits(scores, is_linked.float())


def reconstruction_loss(model: pyg.GAE, data: Data) -> Tensor:
    return model.recon_loss(model.encode(data.x, data.edge_index), data.edge_index)


def infomax_loss(model: pyg.DeepGraphInfomax, data: Data) -> Tensor:
    return model.loss(*model(data.x, data.edge_index))


def infomax(features: int) -> nn.Module:
    steps = [(pyg.GCNConv(features, 512), "x, edges -> x"), nn.PReLU(512)]
    return pyg.DeepGraphInfomax(
        512,
        pyg.Sequential("x, edges", steps),
        summary=lambda embedded, *_: embedded.mean(0).sigmoid(),
        corruption=lambda x, edges: (x[torch.randperm(len(x))], edges),
    )


def programs(features: int, classes: int) -> Iterator[tuple[str, nn.Module, Loss]]:
    yield "GCN", TwoLayers("GCN", features, classes), node_loss
    yield "GAT", TwoLayers("GAT", features, classes), node_loss
    yield "GCNII", Deep(features, classes), node_loss
    yield "ARMA", Stacks(features, classes), node_loss
    yield "AGNN", Cosine(features, classes), node_loss
    yield "MixHop", Powers(features, classes), node_loss
    yield "link prediction", Linker(features), link_loss
    yield "autoencoder", pyg.GAE(pyg.GCN(features, 32, 2, 16)), reconstruction_loss
    yield "infomax", infomax(features), infomax_loss


def load(name: str) -> Data:
    read = read_planetoid(name)
    edges = to_undirected(remove_self_loops(torch.from_numpy(read.edge_index))[0])
    x = functional.normalize(torch.tensor(read.features.toarray()).float(), p=1)
    return Data(x, edges, y=torch.tensor(read.labels), train=torch.tensor(read.split.train))


def train(model: nn.Module, optimizer: torch.optim.Optimizer, loss: Loss, data: Data) -> None:
    optimizer.zero_grad()
    loss(model, data).backward()
    optimizer.step()


def evaluation_gradients(model: nn.Module, loss: Loss, data: Data) -> list[Tensor]:
    seed_everything(0)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss(model.eval(), data), parameters, materialize_grads=True)
    return [torch.cat([gradient.flatten() for gradient in gradients])]


def steps(options: Options) -> Rows:
    for graph in options.graphs or ("cora",):
        data = load(graph)
        for name, theirs, loss in programs(data.num_features, int(data.y.max()) + 1):
            models = {"PyG": theirs, "ours": dfnets.accelerate(copy.deepcopy(theirs))}
            expected, found = (evaluation_gradients(each, loss, data) for each in models.values())
            require_agreement(found, expected, 1e-3)
            calls = {
                key: partial(train, each.train(), torch.optim.Adam(each.parameters()), loss, data)
                for key, each in models.items()
            }
            plain, own = race(dict(calls), 2 * options.seconds).values()
            yield {"program": name, "PyG's ms": 1e3 * plain, "accelerate": plain / own}
