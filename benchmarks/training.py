"""A training step against the same model in PyG, and whole epochs of the shipped configs.

The step's model is one Eq. 13 layer of 64 units with the first-order filter at 10 steps, dropout of
0.5 on features and hidden units, a linear head, and fused Adam.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn import APPNP
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, to_torch_csr_tensor, to_undirected

from benchmarks.common import Options, Rows, measure_fit, race, require_agreement, torch_csr
from dfnets.data import Planetoid
from dfnets.nn import DFNet
from dfnets.training import NodePredictor

STEPS, CONTRACTION, DROPOUT = 10, 0.9, 0.5
MOST_DENSE_CELLS = 2**28
EPOCHS = {
    "cora": 400,
    "pubmed": 150,
    "nell_network": 60,
    "minesweeper": 40,
    "paper/dfnet_cora": 100,
    "paper/dfnet_att_cora": 30,
    "paper/dfnet_nell": 10,
    "paper/dfnet_att_nell": 10,
}


def message_passing(adjacency: Tensor, weights: Tensor | None) -> Callable[[Tensor], Tensor]:
    """One PyG hop, on an `edge_index` with weights or on a transposed CSR adjacency."""
    layer = APPNP(K=1, alpha=0.0, normalize=False)
    return lambda x: layer.propagate(adjacency, x=x, edge_weight=weights)


class PygModel(nn.Module):
    """The weights of a DFNet, on PyG's propagation with a precomputed normalisation."""

    def __init__(self, model: DFNet, data: Planetoid, best: bool) -> None:
        super().__init__()
        self.layer, self.head = copy.deepcopy((model.block.layers[0], model.head))
        dataset = data.dataset
        edges = to_undirected(remove_self_loops(torch.from_numpy(dataset.edge_index))[0])
        edges, weights = gcn_norm(edges, num_nodes=dataset.num_nodes)
        device = model.head.weight.device
        edges, weights = edges.to(device), weights.to(device)
        self.features = torch_csr(dataset.features, device)
        if best:
            self.hop = message_passing(to_torch_csr_tensor(edges, weights), None)
        else:
            self.hop, self.features = message_passing(edges, weights), self.features.to_dense()

    def forward(self, nodes: Tensor) -> Tensor:
        x = self.features
        if x.is_sparse_csr:
            values = F.dropout(x.values(), DROPOUT, self.training)
            x = torch.sparse_csr_tensor(
                x.crow_indices(), x.col_indices(), values, x.shape, check_invariants=False
            )
        else:
            x = F.dropout(x, DROPOUT, self.training)
        y, source = (x @ torch.cat([self.layer.weight, self.layer.source_weight], 1)).chunk(2, 1)
        forcing = (1 - CONTRACTION) * source
        for _ in range(STEPS):
            y = torch.add(forcing, self.hop(y), alpha=CONTRACTION)
        hidden = F.dropout((y[nodes] + self.layer.bias).relu(), DROPOUT, self.training)
        return hidden @ self.head.weight + self.head.bias


def stepper(model: nn.Module, logits: Callable[[], Tensor], labels: Tensor) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4, fused=True)

    def step() -> None:
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(logits(), labels).backward()
        optimizer.step()

    return step


def compare_steps(name: str, seconds: float, device: str) -> dict[str, Any]:
    data = Planetoid(name)
    batch = data.batch("train", device)
    ours = NodePredictor(data.num_features, data.num_classes).network.to(device)
    models = {"best": PygModel(ours, data, True), "ours": ours}
    if batch.features.shape.numel() <= MOST_DENSE_CELLS:
        models["dense"] = PygModel(ours, data, False)
    logits = {label: lambda m=model: m(batch.nodes) for label, model in models.items()}
    logits["ours"] = lambda: ours(batch.features, batch.operator, nodes=batch.nodes)
    for model in models.values():
        model.eval()
    require_agreement([call() for call in logits.values()], [logits["ours"]()] * len(logits), 1e-4)
    times = race({k: stepper(models[k], logits[k], batch.labels) for k in models}, seconds, device)
    plain = times["dense"] / times["ours"] if "dense" in times else None
    row = {"graph": name, "ms": 1e3 * times["ours"], "PyG with dense features": plain}
    return row | {"PyG at its best": times["best"] / times["ours"]}


def steps(options: Options) -> Rows:
    for name in options.graphs or ("cora", "pubmed"):
        yield compare_steps(name, 8 * options.seconds, options.device)


def epochs(_: Options) -> Rows:
    setup = "from benchmarks.common import time_kernels; result = time_kernels()"
    for config, count in EPOCHS.items():
        run, metrics = measure_fit(config, f"--trainer.max_epochs={count}", setup=setup)
        whole, filtering = metrics["train_seconds"], run.result.pop("feedback_filter")
        yield {
            "config": config,
            "ms": 1e3 * whole / metrics["epochs"],
            "in the filter": f"{filtering / whole:.0%}",
            "in other kernels": f"{sum(run.result.values()) / whole:.0%}",
            "peak, MiB": run.peak,
        }
