"""The stand-ins against PyG on a CSR adjacency that is already normalised: Pubmed, 64 channels."""

import warnings
from functools import partial

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, spmm, to_torch_csr_tensor, to_undirected

import dfnets
from benchmarks.common import describe_machine, print_header, print_row, race, require_agreement
from dfnets.data import read_planetoid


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


def run_once(layer: torch.nn.Module, x: Tensor, graph: Tensor, upstream: Tensor) -> list[Tensor]:
    y = layer(x, graph)
    return [y, torch.autograd.grad(y, [x, *layer.parameters()], upstream)[0]]


def main() -> None:
    warnings.filterwarnings("ignore", "Sparse CSR tensor support|Sparse invariant")
    edges = to_undirected(
        remove_self_loops(torch.from_numpy(read_planetoid("pubmed").edge_index))[0]
    )
    looped, bare = (
        to_torch_csr_tensor(*gcn_norm(edges, add_self_loops=on)) for on in (True, False)
    )
    x, upstream = torch.randn(2, len(bare), 64)
    cases = {
        "APPNP(10, 0.1)": (dfnets.nn.APPNP(10, 0.1), pyg.APPNP(10, 0.1, normalize=False), looped),
        "SGConv(K=2)": (dfnets.nn.SGConv(64, 64, 2), PreparedSGConv(64, 64, 2), looped),
        "TAGConv(K=3)": (dfnets.nn.TAGConv(64, 64), pyg.TAGConv(64, 64, normalize=False), bare),
        "ChebConv(K=3)": (dfnets.nn.ChebConv(64, 64, 3), PreparedChebConv(64, 64, 3), -bare),
    }
    print(describe_machine(), "\n")
    print_header("layer", "ms", "speed-up")
    for name, (ours, theirs, adjacency) in cases.items():
        ours.load_state_dict(theirs.state_dict())
        calls = {
            "ours": partial(run_once, ours, x.requires_grad_(), edges, upstream),
            "theirs": partial(run_once, theirs, x, adjacency, upstream),
        }
        require_agreement(calls["ours"](), calls["theirs"](), 1e-4)
        times = race(calls, 4)
        print_row([name, 1e3 * times["ours"], times["theirs"] / times["ours"]])


if __name__ == "__main__":
    main()
