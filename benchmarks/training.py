"""A training step against the same model in PyG, and Lightning's share of an epoch.

The model is one Eq. 13 layer of 64 units with the first-order filter at 10 steps, dropout of 0.5
on features and hidden units, a linear head, and fused Adam.
"""

import argparse
import copy
import logging
import tempfile
import warnings
from collections.abc import Callable

import torch
import torch.nn.functional as F
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops, to_torch_csr_tensor, to_undirected

from benchmarks.baselines import message_passing
from benchmarks.common import (
    describe_machine,
    print_header,
    print_row,
    race,
    require_agreement,
    torch_csr,
)
from dfnets.data import Planetoid
from dfnets.nn import DFNet
from dfnets.training import EpochProgress, NodePredictor, RunRecorder

STEPS, CONTRACTION, DROPOUT = 10, 0.9, 0.5
MOST_DENSE_CELLS = 2**28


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


def compare_steps(name: str, seconds: float, device: str) -> list[object]:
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
    ratios = (times[k] / times["ours"] if k in times else "" for k in ("dense", "best"))
    return [name, 1e3 * times["ours"], *ratios]


def lightning_share(epochs: int = 200) -> str:
    """`fit` as the command line runs it, against a bare loop with the same step and validation."""
    data = Planetoid("cora")
    train, val = data.batch("train"), data.batch("val")

    def with_lightning() -> None:
        with tempfile.TemporaryDirectory() as folder:
            callbacks = [RunRecorder(folder), EpochProgress()]
            options = {"logger": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
            trainer = Trainer(accelerator="cpu", max_epochs=epochs, callbacks=callbacks, **options)
            trainer.fit(NodePredictor(data.num_features, data.num_classes), data)

    def bare() -> None:
        model = NodePredictor(data.num_features, data.num_classes).network
        step = stepper(
            model, lambda: model(train.features, train.operator, nodes=train.nodes), train.labels
        )
        for _ in range(epochs):
            step()
            with torch.inference_mode():
                logits = model.eval()(val.features, val.operator, nodes=val.nodes)
                F.cross_entropy(logits, val.labels).item()
                (logits.argmax(1) == val.labels).float().mean().item()

    times = race({"lightning": with_lightning, "bare": bare}, 15)
    whole, core = (1e3 * times[label] / epochs for label in ("lightning", "bare"))
    return f"Cora epoch: {whole:.1f} ms, {core:.1f} ms without Lightning ({1 - core / whole:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10.0, help="for each graph")
    parser.add_argument("--graphs", nargs="+", default=["cora", "pubmed"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse CSR tensor support|Sparse invariant|.*LeafSpec")
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    print(describe_machine(options.device), "\n")
    print_header("graph", "ms", "PyG, dense features", "PyG at its best")
    for name in options.graphs:
        print_row(compare_steps(name, options.seconds, options.device))
    if options.device == "cpu":
        print("\n" + lightning_share())


if __name__ == "__main__":
    main()
