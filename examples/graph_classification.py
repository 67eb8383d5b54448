"""A task and a DataModule of your own: is a molecule mutagenic? It classifies whole graphs.

One fold and its predictions, and then all ten folds for both kinds of layer, which go on after an
interruption:

    dfnets fit --config examples/graph_classification.yaml --trainer.default_root_dir runs/mutag
    dfnets predict --ckpt_path runs/mutag/best.ckpt --config runs/mutag/config.yaml
    python -m examples.graph_classification

MUTAG is by Debnath et al. (1991), in the form of Kriege and Mutzel (2012).
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
from pytorch_lightning import LightningDataModule
from sklearn.model_selection import StratifiedKFold
from torch import Tensor, nn
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, global_add_pool

from dfnets.data import data_root
from dfnets.experiments import Ledger
from dfnets.nn import DenseBlock, FeedbackConv
from dfnets.training import BaseTask

FOLDS = 10


class Molecules(LightningDataModule):
    """MUTAG in ten stratified folds: `fold` tests, the next one validates, and the rest train."""

    def __init__(self, fold: int = 0, batch_size: int = 32) -> None:
        super().__init__()
        self.save_hyperparameters()
        with tempfile.TemporaryDirectory() as scratch:  # the data's own folder may be read-only
            kind = type("Mutag", (TUDataset,), {"processed_dir": scratch})
            graphs = kind(str(data_root()), "MUTAG")
        self.graphs = graphs
        self.num_features, self.num_classes = graphs.num_features, graphs.num_classes
        splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
        folds = [[graphs[i] for i in held] for _, held in splitter.split(graphs.y, graphs.y)]
        self.test, self.val, *rest = folds[fold:] + folds[:fold]
        self.train, self.batch_size = [graph for part in rest for graph in part], batch_size

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.train, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.val, self.batch_size)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.test, self.batch_size)

    def predict_dataloader(self) -> DataLoader:
        return DataLoader(self.graphs, batch_size=self.batch_size)  # all, in their order


class GraphClassifier(BaseTask):
    """A dense block, a sum over each graph's nodes, and a linear head."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        layer: Literal["feedback", "gcn"] = "feedback",
        width: int = 32,
    ) -> None:
        super().__init__()
        make = partial(FeedbackConv, steps=2) if layer == "feedback" else GCNConv
        self.block = DenseBlock(in_channels, [width] * 3, layer=make)
        self.head = nn.Linear(self.block.out_channels, out_channels)

    def forward(self, batch: Any) -> Tensor:
        hidden = torch.cat(self.block(batch.x, batch.edge_index), 1)
        return self.head(global_add_pool(hidden, batch.batch))

    def training_step(self, batch: Any) -> Tensor:
        return self._score("train", batch)

    def validation_step(self, batch: Any) -> None:
        self._score("val", batch)

    def test_step(self, batch: Any) -> None:
        self._score("test", batch)

    def predict_step(self, batch: Any) -> dict[str, Tensor]:
        """Returns the columns that `dfnets predict` writes."""
        return {"atoms": batch.ptr.diff(), "mutagenic": self(batch).softmax(1)[:, 1]}

    def _score(self, split: str, batch: Any) -> Tensor:
        logits = self(batch)
        loss = nn.functional.cross_entropy(logits, batch.y)
        accuracy = (logits.argmax(1) == batch.y).float().mean()
        self.record({f"{split}_loss": loss, f"{split}_accuracy": accuracy}, batch.num_graphs)
        return loss


if __name__ == "__main__":
    config, ledger = Path(__file__).with_suffix(".yaml"), Ledger("runs/graph_classification.csv")
    for name in ("feedback", "gcn"):
        folds = [{"data.fold": fold, "model.layer": name} for fold in range(FOLDS)]
        scores = [100 * ledger.run(config, f, test=True).metrics["test_accuracy"] for f in folds]
        mean, deviation = statistics.mean(scores), statistics.stdev(scores)
        print(f"{name}: {mean:.1f} ± {deviation:.1f}% of test graphs")
