"""A task and a DataModule of your own: which pairs of papers cite one another?

dfnets fit --config examples/link_prediction.yaml
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn
from torchmetrics.functional.classification import binary_auroc

from dfnets import GraphOperator, SparseFeatures, laplacian
from dfnets.data import read_planetoid
from dfnets.nn import FeedbackConv
from dfnets.training import BaseTask


class Pairs(NamedTuple):
    features: SparseFeatures
    operator: GraphOperator
    linked: Tensor  # [2, E]
    unlinked: Tensor  # [2, E]; empty in training, which draws its own in every step


class HeldOutLinks(LightningDataModule):
    """Splits a graph's edges 85/5/10. The operator holds only the training edges."""

    def __init__(self, name: str = "cora", split_seed: int = 0) -> None:
        super().__init__()
        self.save_hyperparameters()
        data, random = read_planetoid(name), np.random.default_rng(split_seed)
        count, self.num_features = data.features.shape
        listed = scipy.sparse.coo_array(
            (np.ones(data.edge_index.shape[1]), data.edge_index), (count, count)
        )
        adjacency = (listed + listed.T).tocsr()
        edges = random.permutation(np.stack(scipy.sparse.triu(adjacency, 1).nonzero()), axis=1)
        drawn = random.integers(count, size=(2, edges.shape[1]))
        others = drawn[:, (adjacency[drawn[0], drawn[1]] == 0) & (drawn[0] != drawn[1])]
        cuts = [round(share * edges.shape[1]) for share in (0.05, 0.15)]
        val, test, train = (torch.tensor(part).long() for part in np.split(edges, cuts, axis=1))
        no_val, no_test, _ = map(torch.tensor, np.split(others, cuts, axis=1))
        graph = SparseFeatures(data.features), laplacian(train, num_nodes=count)
        self.train = Pairs(*graph, train, train[:, :0])
        self.val, self.test = Pairs(*graph, val, no_val), Pairs(*graph, test, no_test)

    def train_dataloader(self) -> torch.utils.data.DataLoader:
        return _once(self.train)

    def val_dataloader(self) -> torch.utils.data.DataLoader:
        return _once(self.val)

    def test_dataloader(self) -> torch.utils.data.DataLoader:
        return _once(self.test)


def _once(batch: Pairs) -> torch.utils.data.DataLoader:
    return torch.utils.data.DataLoader([batch], batch_size=None)  # type: ignore[arg-type]


class LinkPredictor(BaseTask):
    """Scores a pair of nodes by the cosine of their filtered embeddings."""

    default_monitor = "val_roc_auc"

    def __init__(self, in_channels: int, width: int = 64, sharpness: float = 3.0) -> None:
        super().__init__()
        self.encoder, self.sharpness = FeedbackConv(in_channels, width, tie_weights=True), sharpness

    def forward(self, batch: Pairs) -> tuple[Tensor, Tensor]:
        """Returns the logit of each pair, and whether the pair is linked."""
        embeddings = nn.functional.normalize(self.encoder(batch.features, batch.operator))
        ends = torch.cat([batch.linked, batch.unlinked], 1)
        first, second = (embeddings.index_select(0, nodes) for nodes in ends)
        is_linked = torch.arange(len(first), device=self.device) < batch.linked.shape[1]
        return self.sharpness * (first * second).sum(1), is_linked

    def training_step(self, batch: Pairs) -> Tensor:
        drawn = torch.randint_like(batch.linked, batch.operator.num_nodes)
        logits, is_linked = self(batch._replace(unlinked=drawn))
        loss = nn.functional.binary_cross_entropy_with_logits(logits, is_linked.float())
        self.record({"train_loss": loss}, len(logits))
        return loss

    def validation_step(self, batch: Pairs) -> None:
        self.record({"val_roc_auc": binary_auroc(*self(batch))}, 1)

    def test_step(self, batch: Pairs) -> None:
        self.record({"test_roc_auc": binary_auroc(*self(batch))}, 1)
