"""`accelerate` and the layers against PyG itself: forward with backward, with 64 channels."""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, spmm, to_torch_csr_tensor, to_undirected

import dfnets
from benchmarks.common import Options, Rows, race, require_agreement
from dfnets.data import data_root, read_planetoid

WIDTH = 64


class PreparedARMAConv(pyg.ARMAConv):
    """One stack of one layer, which is the default, without normalising in every call."""

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        hopped = self.propagate(adjacency, x=x @ self.init_weight[0], edge_weight=None)
        return self.act(hopped + x @ self.root_weight[0, 0] + self.bias[0, 0])


class Embeddings(pyg.LightGCN):
    def forward(self, _: Tensor, graph: Tensor) -> Tensor:
        return self.get_embedding(graph)


def load_edges(name: str) -> Tensor:
    if name == "pubmed":
        edges = torch.from_numpy(read_planetoid(name).edge_index)
    elif name == "tolokers":
        edges = torch.from_numpy(np.load(data_root() / "heterophilous/tolokers.npz")["edges"]).T
    else:
        matrix = scipy.sparse.load_npz(data_root() / "large" / f"{name}.npz").tocoo()
        edges = torch.stack([torch.from_numpy(matrix.row), torch.from_numpy(matrix.col)]).long()
    return to_undirected(remove_self_loops(edges)[0])


def models(edges: Tensor, nodes: int) -> Iterator[tuple[str, nn.Module, nn.Module, Tensor]]:
    """Each model, the same as PyG runs it best, and the CSR adjacency that it then takes."""
    plain = to_torch_csr_tensor(edges, size=nodes)
    looped, bare = (
        to_torch_csr_tensor(*gcn_norm(edges, None, nodes, add_self_loops=on), nodes)
        for on in (True, False)
    )
    yield "GCN", pyg.GCN(WIDTH, WIDTH, 3), pyg.GCN(WIDTH, WIDTH, 3, normalize=False), looped
    for kind in (pyg.GraphSAGE, pyg.GIN):
        yield kind.__name__, kind(WIDTH, WIDTH, 3), kind(WIDTH, WIDTH, 3), plain
    yield "ARMAConv", pyg.ARMAConv(WIDTH, WIDTH), PreparedARMAConv(WIDTH, WIDTH), bare
    sizes = nodes, WIDTH, 3
    yield "LightGCN", Embeddings(*sizes), Embeddings(*sizes, normalize=False), bare


def step(model: nn.Module, x: Tensor, *graph: Tensor) -> list[Tensor]:
    y = model(x, *graph)
    torch.autograd.grad(y, [x, *model.parameters()], x.detach(), allow_unused=True)
    return [y]


def speed_ups(calls: dict[str, Callable[[], list[Tensor]]], seconds: float) -> list[float]:
    """The first call's milliseconds, and how many times as long each other takes."""
    first, *others = calls.values()
    for other in others:
        require_agreement(first(), other(), 1e-3)
    own, *rest = race(dict(calls), seconds).values()
    return [1e3 * own, *(time / own for time in rest)]


def whole_models(options: Options) -> Rows:
    for graph in options.graphs or ("pubmed", "ogbn_arxiv"):
        edges = load_edges(graph)
        x = torch.randn(int(edges.max()) + 1, WIDTH).requires_grad_()
        for name, model, best, adjacency in models(edges, len(x)):
            best.load_state_dict(model.state_dict())
            calls = {
                "ours": partial(step, dfnets.accelerate(copy.deepcopy(model)), x, edges),
                "edge_index": partial(step, model, x, edges),
                "CSR": partial(step, best, x, adjacency),
            }
            own, listed, at_best = speed_ups(dict(calls), options.seconds)
            yield {"graph": graph, "model": name, "ms": own, "edge_index": listed, "CSR": at_best}


def new_graphs(options: Options) -> Rows:
    def on_next(model: nn.Module, x: Tensor, graphs: Iterator[Tensor]) -> list[Tensor]:
        return step(model, x, next(graphs).clone())

    for nodes in (600, 5000, 30_000):
        x, row = torch.randn(nodes, WIDTH).requires_grad_(), {"nodes": nodes}
        graphs = [to_undirected(torch.randint(nodes, (2, 2 * nodes))) for _ in range(4)]
        for name, sizes in {"GCNConv": {}, "SGConv": {"K": 2}, "ChebConv": {"K": 3}}.items():
            theirs = getattr(pyg, name)(WIDTH, WIDTH, **sizes)
            ours, other = (
                partial(on_next, model, x, itertools.cycle(graphs))
                for model in (dfnets.accelerate(copy.deepcopy(theirs)), theirs)
            )
            row[name] = speed_ups({"ours": ours, "theirs": other}, 2 * options.seconds)[1]
        yield row


def peak_bytes(call: Callable[[], object]) -> int:
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.profiler.kineto_results.events() if event.nbytes()]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


class WeightedSum(pyg.MessagePassing):
    """A layer as a user would write it."""

    def __init__(self) -> None:
        super().__init__("add")
        self.lin = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        return self.propagate(edge_index, x=self.lin(x), weight=weight)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.view(-1, 1) * x_j


class OneKind(nn.Module):
    """A layer for several kinds of node and edge, on a graph with one of each."""

    KIND = "node", "to", "node"

    def __init__(self, layer: type[nn.Module]) -> None:
        super().__init__()
        self.layer = layer(WIDTH, WIDTH, metadata=(["node"], [self.KIND]), heads=8)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.layer({"node": x}, {self.KIND: edge_index})["node"]


def messages(options: Options) -> Rows:
    layers = {
        "GAT": partial(pyg.GATConv, WIDTH, 8, 8),
        "GATv2": partial(pyg.GATv2Conv, WIDTH, 8, 8),
        "Transformer": partial(pyg.TransformerConv, WIDTH, 8, 8),
        "SAGE with max": partial(pyg.SAGEConv, WIDTH, WIDTH, "max"),
    }
    for graph in options.graphs or ("pubmed", "tolokers"):
        edges = load_edges(graph)
        x, count = torch.randn(int(edges.max()) + 1, WIDTH).requires_grad_(), edges.shape[1]
        cases = {name: (make(), edges) for name, make in layers.items()}
        if graph == "pubmed":
            relations = torch.randint(90, (count,))
            cases["RGCN, 90 relations"] = pyg.RGCNConv(WIDTH, WIDTH, 90, 30), edges, relations
            cases["HGT"] = OneKind(pyg.HGTConv), edges
            cases["HAN"] = OneKind(pyg.HANConv), edges
        if graph == "tolokers":
            cases["a user's weighted sum"] = WeightedSum(), edges, torch.rand(count)
            cases["RGCN, 4 relations"] = (
                pyg.RGCNConv(WIDTH, WIDTH, 4),
                edges,
                torch.arange(count) % 4,
            )
        for name, (layer, *given) in cases.items():
            ours = partial(step, dfnets.accelerate(copy.deepcopy(layer)), x, *given)
            theirs = partial(step, layer, x, *given)
            own, ratio = speed_ups({"ours": ours, "theirs": theirs}, options.seconds)
            share = peak_bytes(ours) / peak_bytes(theirs) if graph == "tolokers" else None
            row = {"graph": graph, "layer": name, "ms": own, "speed-up": ratio}
            yield row | {"share of PyG's memory": share}


class TwoLayers(nn.Module):
    """The network of PyG's tutorials, with dropout on the input."""

    def __init__(self, kind: str, features: int, classes: int) -> None:
        super().__init__()
        if kind == "GAT":
            self.first = pyg.GATConv(features, 8, heads=8, dropout=0.6)
            self.second = pyg.GATConv(64, classes, concat=False, dropout=0.6)
        else:
            conv = getattr(pyg, f"{kind}Conv")
            self.first, self.second = conv(features, 16), conv(16, classes)
        self.rate, self.activation = (0.6, nn.ELU()) if kind == "GAT" else (0.5, nn.ReLU())

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = nn.functional.dropout(x, self.rate, self.training)
        x = self.activation(self.first(x, edge_index))
        return self.second(nn.functional.dropout(x, self.rate, self.training), edge_index)


def tutorials(options: Options) -> Rows:
    def train(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x, edges)[nodes], labels[nodes]).backward()
        optimizer.step()

    for graph, kind in itertools.product(("cora", "citeseer", "pubmed"), ("GCN", "SAGE", "GAT")):
        data = read_planetoid(graph)
        edges = to_undirected(remove_self_loops(torch.from_numpy(data.edge_index))[0])
        x, labels = torch.tensor(data.features.toarray()).float(), torch.tensor(data.labels)
        nodes, model = torch.tensor(data.split.train), TwoLayers(kind, x.shape[1], data.num_classes)
        torch.compiler.reset()
        contenders = {
            "PyG": (model, x),
            "one": (dfnets.accelerate(copy.deepcopy(model)), x),
            "two": (dfnets.accelerate(copy.deepcopy(model)), dfnets.sparsify(x)),
            "compiled": (torch.compile(copy.deepcopy(model)), x),
        }
        fast, sparse = contenders["two"]
        require_agreement([fast.eval()(sparse, edges)], [model.eval()(x, edges)], 1e-4)
        calls = {
            name: partial(train, each.train(), torch.optim.Adam(each.parameters(), 0.01), given)
            for name, (each, given) in contenders.items()
        }
        calls["compiled"]()
        plain, one, two, compiled = race(dict(calls), options.seconds).values()
        yield {
            "graph": graph,
            "model": kind,
            "PyG's ms": 1e3 * plain,
            "accelerate": plain / one,
            "with sparsify": plain / two,
            "accelerate, against compiled": compiled / one,
            "with sparsify, against compiled": compiled / two,
        }


def molecules(options: Options) -> Rows:
    """MUTAG's graphs, with a new tensor in every call as a loader gives them."""
    folder = data_root() / "MUTAG/raw"
    edges = torch.from_numpy(np.loadtxt(folder / "MUTAG_A.txt", np.int64, delimiter=",")).T - 1
    owners = torch.from_numpy(np.loadtxt(folder / "MUTAG_graph_indicator.txt", np.int64)) - 1

    def batch(first: int, size: int) -> tuple[Tensor, Tensor]:
        is_kept = (owners >= first) & (owners < first + size)
        own = edges[:, is_kept[edges[0]]] - is_kept.nonzero()[0]
        return torch.randn(int(is_kept.sum()), WIDTH).requires_grad_(), own

    def on_next(model: nn.Module, batches: Iterator[tuple[Tensor, Tensor]]) -> list[Tensor]:
        x, own = next(batches)
        return step(model, x, own.clone())

    kinds = pyg.GCN, pyg.GraphSAGE, pyg.GIN, pyg.GAT
    for size in (1, 32):
        batches, row = [batch(first, size) for first in range(0, 150, 10)], {"molecules": size}
        for kind in kinds:
            theirs = kind(WIDTH, WIDTH, 3)
            ours, other = (
                partial(on_next, model, itertools.cycle(batches))
                for model in (dfnets.accelerate(copy.deepcopy(theirs)), theirs)
            )
            row[kind.__name__] = speed_ups({"ours": ours, "theirs": other}, 2 * options.seconds)[1]
        yield row


class PreparedSGConv(pyg.SGConv):
    """PyG's layer would normalise again, or else cache the result of propagating."""

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        for _ in range(self.K):
            x = self.propagate(adjacency, x=x, edge_weight=None)
        return self.lin(x)


class PreparedChebConv(pyg.ChebConv):
    """PyG's layer has neither a CSR path nor a way to skip normalising."""

    def __norm__(self, adjacency: Tensor, *_: object, **__: object) -> tuple[Tensor, None]:
        return adjacency, None

    def message_and_aggregate(self, adj_t: Tensor, x: Tensor) -> Tensor:
        return spmm(adj_t, x, reduce="sum")


def stand_ins(options: Options) -> Rows:
    """Against PyG on a CSR adjacency that is already normalised."""
    edges = load_edges("pubmed")
    looped, bare = (
        to_torch_csr_tensor(*gcn_norm(edges, add_self_loops=on)) for on in (True, False)
    )
    x = torch.randn(len(bare), WIDTH).requires_grad_()
    cases = {
        "APPNP(10, 0.1)": (dfnets.nn.APPNP(10, 0.1), pyg.APPNP(10, 0.1, normalize=False), looped),
        "SGConv(K=2)": (dfnets.nn.SGConv(64, 64, 2), PreparedSGConv(64, 64, 2), looped),
        "TAGConv(K=3)": (dfnets.nn.TAGConv(64, 64), pyg.TAGConv(64, 64, normalize=False), bare),
        "ChebConv(K=3)": (dfnets.nn.ChebConv(64, 64, 3), PreparedChebConv(64, 64, 3), -bare),
    }
    for name, (ours, theirs, adjacency) in cases.items():
        ours.load_state_dict(theirs.state_dict())
        calls = {
            "ours": partial(step, ours, x, edges),
            "theirs": partial(step, theirs, x, adjacency),
        }
        own, ratio = speed_ups(dict(calls), 2 * options.seconds)
        yield {"layer": name, "ms": own, "speed-up": ratio}
