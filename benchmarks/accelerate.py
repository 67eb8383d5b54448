"""`accelerate` and the layers against PyG itself: forward with backward, with 64 channels."""

import argparse
import copy
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.sparse
import torch
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, to_torch_csr_tensor, to_undirected

import dfnets
from benchmarks.common import describe_machine, print_header, print_row, race, require_agreement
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
    leaves = [x, *model.parameters(), *(part for part in graph if part.requires_grad)]
    torch.autograd.grad(y, leaves, x.detach(), allow_unused=True)
    return [y]


def speed_ups(calls: dict[str, Callable[[], list[Tensor]]], seconds: float) -> list[float]:
    """The first call's milliseconds, and how many times as long each other takes."""
    first, *others = calls.values()
    for other in others:
        require_agreement(first(), other(), 1e-3)
    own, *rest = race(dict(calls), seconds).values()
    return [1e3 * own, *(time / own for time in rest)]


def whole_graphs(graphs: list[str], seconds: float) -> None:
    print_header("graph", "model", "ms", "against edge_index", "against CSR")
    rows = []
    for graph in graphs:
        edges = load_edges(graph)
        x = torch.randn(int(edges.max()) + 1, WIDTH).requires_grad_()
        for name, model, best, adjacency in models(edges, len(x)):
            best.load_state_dict(model.state_dict())
            calls = {
                "ours": partial(step, dfnets.accelerate(copy.deepcopy(model)), x, edges),
                "edge_index": partial(step, model, x, edges),
                "CSR": partial(step, best, x, adjacency),
            }
            rows.append(speed_ups(dict(calls), seconds))
            print_row([graph, name, *rows[-1]])
    print_row(
        ["geometric mean", "", "", *map(statistics.geometric_mean, [*zip(*rows, strict=True)][1:])]
    )


def new_graphs(seconds: float) -> None:
    def on_next(model: nn.Module, x: Tensor, graphs: Iterator[Tensor]) -> list[Tensor]:
        return step(model, x, next(graphs).clone())

    print_header("nodes", "degree", "GCNConv", "SGConv", "its stand-in", "ChebConv", "its stand-in")
    for nodes, degree in itertools.product((600, 5000, 30_000), (2, 5)):
        x, row = torch.randn(nodes, WIDTH).requires_grad_(), []
        graphs = [to_undirected(torch.randint(nodes, (2, nodes * degree // 2))) for _ in range(4)]
        for name, options in {"GCNConv": {}, "SGConv": {"K": 2}, "ChebConv": {"K": 3}}.items():
            theirs = getattr(pyg, name)(WIDTH, WIDTH, **options)
            contenders = [theirs, dfnets.accelerate(copy.deepcopy(theirs))]
            if hasattr(dfnets.nn, name):
                contenders.append(getattr(dfnets.nn, name)(WIDTH, WIDTH, **options))
                contenders[-1].load_state_dict(theirs.state_dict())
            for ours in contenders[1:]:
                require_agreement(step(ours, x, graphs[0]), step(theirs, x, graphs[0]), 1e-4)
            calls = {
                str(place): partial(on_next, model, x, itertools.cycle(graphs))
                for place, model in enumerate(contenders)
            }
            first, *others = race(dict(calls), seconds / 4).values()
            row += [first / time for time in others]
        print_row([nodes, degree, *row])


def peak_bytes(call: Callable[[], object]) -> int:
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = [event for event in profile.profiler.kineto_results.events() if event.nbytes()]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))


def learned_weights(seconds: float) -> None:
    edges = load_edges("pubmed")
    x = torch.randn(int(edges.max()) + 1, WIDTH).requires_grad_()
    weights, theirs = (torch.rand(edges.shape[1]) + 0.1).requires_grad_(), pyg.APPNP(10, 0.1)
    contenders = {
        "accelerated": dfnets.accelerate(copy.deepcopy(theirs)),
        "stand-in": dfnets.nn.APPNP(10, 0.1),
    }
    print_header("APPNP(10, 0.1) with learned weights", "ms", "speed-up", "share of PyG's peak")
    for name, ours in contenders.items():
        own, other = (partial(step, model, x, edges, weights) for model in (ours, theirs))
        figures = speed_ups({"ours": own, "theirs": other}, seconds)
        print_row([name, *figures, peak_bytes(own) / peak_bytes(other)])


class WeightedSum(pyg.MessagePassing):
    """A layer as a user would write it."""

    def __init__(self) -> None:
        super().__init__("add")
        self.lin = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, edge_index: Tensor, weight: Tensor) -> Tensor:
        return self.propagate(edge_index, x=self.lin(x), weight=weight)

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        return weight.view(-1, 1) * x_j


def messages(graphs: list[str], seconds: float) -> None:
    layers = {
        "GAT": partial(pyg.GATConv, WIDTH, 8, 8),
        "GATv2": partial(pyg.GATv2Conv, WIDTH, 8, 8),
        "Transformer": partial(pyg.TransformerConv, WIDTH, 8, 8),
        "SAGE with max": partial(pyg.SAGEConv, WIDTH, WIDTH, "max"),
    }
    print_header("graph", "layer", "ms", "speed-up", "share of PyG's peak")
    ratios = []
    for graph in graphs:
        edges = load_edges(graph)
        x, count = torch.randn(int(edges.max()) + 1, WIDTH).requires_grad_(), edges.shape[1]
        cases = {name: (make(), edges) for name, make in layers.items()}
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
            figures = speed_ups({"ours": ours, "theirs": theirs}, seconds)
            share = peak_bytes(ours) / peak_bytes(theirs) if graph == "tolokers" else ""
            ratios += figures[1:] if name in layers else []
            print_row([graph, name, *figures, share])
    print_row(["geometric mean of the first four", "", "", statistics.geometric_mean(ratios), ""])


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


def training_steps(seconds: float) -> None:
    def train(model: nn.Module, optimizer: torch.optim.Optimizer, x: Tensor) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x, edges)[nodes], labels[nodes]).backward()
        optimizer.step()

    print_header("graph", "model", "PyG's ms", "one line", "two lines", "two against torch.compile")
    rows = []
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
        plain, one, two, compiled = race(dict(calls), seconds).values()
        rows.append([plain / one, plain / two, compiled / two])
        print_row([graph, kind, 1e3 * plain, *rows[-1]])
    print_row(["geometric mean", "", "", *map(statistics.geometric_mean, zip(*rows, strict=True))])


def molecules(seconds: float) -> None:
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
    print_header("molecules in a call", *(kind.__name__ for kind in kinds))
    for size in (1, 32):
        batches, row = [batch(first, size) for first in range(0, 150, 10)], []
        for kind in kinds:
            theirs = kind(WIDTH, WIDTH, 3)
            ours, other = (
                partial(on_next, model, itertools.cycle(batches))
                for model in (dfnets.accelerate(copy.deepcopy(theirs)), theirs)
            )
            row.append(speed_ups({"ours": ours, "theirs": other}, seconds)[1])
        print_row([size, *row])


def changing_graphs(seconds: float) -> None:
    """Three `FeedbackConv`s of two steps, on 600 nodes and 650 edges."""

    def run(layers: nn.ModuleList, graphs: Iterator[Tensor], is_new: bool) -> None:
        y, edges = x, next(graphs).clone() if is_new else next(graphs)
        for layer in layers:
            y = layer(y) if isinstance(layer, nn.Linear) else layer(y, edges)
        torch.autograd.grad(y, [x, *layers.parameters()], x.detach())

    x = torch.randn(600, WIDTH).requires_grad_()
    graphs = [to_undirected(torch.randint(600, (2, 650))) for _ in range(4)]
    conv = partial(dfnets.nn.FeedbackConv, WIDTH, WIDTH, steps=2, tie_weights=True)
    ours = nn.ModuleList(conv() for _ in range(3))
    theirs = nn.ModuleList(
        layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), pyg.APPNP(2, 0.1))
    )
    cases = (ours, graphs[:1], False), (ours, graphs[:2], False), (ours, graphs, True)
    calls = {
        str(place): partial(run, layers, itertools.cycle(given), is_new)
        for place, (layers, given, is_new) in enumerate([*cases, (theirs, graphs, True)])
    }
    one, two, new, by_pyg = race(dict(calls), 2 * seconds).values()
    print_header("two graphs in turn, as a multiple of one", "new graphs, against Linear and APPNP")
    print_row([two / one, by_pyg / new])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", help="for the tables whole and messages")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support|Sparse invariant")
    torch.manual_seed(0)
    print(describe_machine())
    tables = {
        "whole": partial(whole_graphs, options.graphs or ["pubmed", "ogbn_arxiv"]),
        "messages": partial(messages, options.graphs or ["pubmed", "ogbn_arxiv", "tolokers"]),
        "steps": training_steps,
        "molecules": molecules,
        "changing": changing_graphs,
        "new": new_graphs,
        "learned": learned_weights,
    }
    for name in options.tables or tables:
        print()
        tables[name](options.seconds)


if __name__ == "__main__":
    main()
