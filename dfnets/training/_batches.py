"""Batches for several ranks, and for mini-batch training."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Trainer
from torch import Tensor

from dfnets.data import GraphBatch, GraphDataModule
from dfnets.graph._shares import SharedOperator, Shares, even_counts
from dfnets.training._filtered import FilteredFeatures


@dataclasses.dataclass
class SharedBatch(GraphBatch):
    """One rank's rows of the graph. `nodes` counts from its first row."""

    all_labels: Tensor  # of every rank's nodes, rank by rank
    shares: Shares  # of those


@dataclasses.dataclass
class NodeBatch:
    """Some nodes, whose features are already filtered."""

    features: FilteredFeatures
    nodes: Tensor
    labels: Tensor
    all_labels: Tensor
    shares: Shares


def shared_batch(data: GraphDataModule, split: str, trainer: Trainer) -> SharedBatch:
    device = trainer.strategy.root_device
    rows = Shares(even_counts(data.dataset.num_nodes, trainer.world_size), trainer.global_rank)
    key = (device, rows.own.start, rows.own.stop)
    if key not in data._prepared_parts:
        with torch.inference_mode(False):
            operator = SharedOperator(data._build_operator().to(device), rows)
            data._prepared_parts[key] = data._feature_rows(device, rows.own), operator
    nodes = np.sort(data._nodes_of(split))
    counts = np.diff(np.searchsorted(nodes, np.cumsum([0, *rows.counts]))).tolist()
    shares, labels = Shares(counts, rows.rank), data._labels_of(nodes, device)
    own = torch.tensor(nodes[shares.own] - rows.own.start, device=device).long()
    features, operator = data._prepared_parts[key]
    return SharedBatch(features, operator, own, labels[shares.own], labels, shares)


class NodeBatches:
    """A loader. Each batch is dealt out to the ranks, so the result is the same on any number."""

    def __init__(
        self,
        data: GraphDataModule,
        split: str,
        trainer: Trainer,
        features: FilteredFeatures,
        size: int,
    ) -> None:
        self._data, self._trainer, self._features = data, trainer, features
        self._nodes = data._nodes_of(split)
        self._shuffles = split == "train"
        self._size = size if self._shuffles else len(self._nodes)  # metrics need all nodes at once

    def __len__(self) -> int:
        return math.ceil(len(self._nodes) / self._size)

    def __iter__(self) -> Iterator[Any]:
        nodes, trainer = self._nodes, self._trainer
        if self._shuffles:  # by the epoch, so that a resumed run sees the same batches
            nodes = np.random.default_rng(
                [torch.initial_seed(), trainer.current_epoch]
            ).permutation(nodes)
        for part in np.array_split(nodes, len(self)):
            part = np.sort(part).astype(np.int64)  # reads the disk in order
            shares = Shares(even_counts(len(part), trainer.world_size), trainer.global_rank)
            labels = self._data._labels_of(part, trainer.strategy.root_device)
            own = torch.from_numpy(part[shares.own])
            yield NodeBatch(self._features, own, labels[shares.own], labels, shares)
