"""`accelerate` against PyG itself: forward with backward, with 64 channels."""

import argparse
import copy
import itertools
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=["pubmed", "ogbn_arxiv"])
    parser.add_argument("--tables", nargs="+", default=["whole", "new", "learned"])
    parser.add_argument("--seconds", type=float, default=2.0)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support|Sparse invariant")
    torch.manual_seed(0)
    print(describe_machine())
    tables = {
        "whole": partial(whole_graphs, options.graphs),
        "new": new_graphs,
        "learned": learned_weights,
    }
    for name in options.tables:
        print()
        tables[name](options.seconds)


if __name__ == "__main__":
    main()
