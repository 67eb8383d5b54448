"""Serves one graph, whole, to Lightning."""

import copy
import dataclasses
import warnings
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import scipy.sparse
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from dfnets.data._cache import cached_operator, content_key, is_worth_caching
from dfnets.data._dataset import NodeDataset, Task, normalize_rows
from dfnets.data._schema import Schema, schema_of
from dfnets.data._splits import check_split, read_split
from dfnets.data._summary import describe
from dfnets.graph import GraphOperator, laplacian
from dfnets.ops import SparseFeatures


@dataclasses.dataclass
class GraphBatch:
    """The whole graph, and the labels of one split's `nodes` alone."""

    features: Tensor | SparseFeatures
    operator: GraphOperator
    nodes: Tensor
    labels: Tensor


class Once:
    """A loader of one batch, without the start-up that a DataLoader has in every epoch."""

    def __init__(self, batch: GraphBatch) -> None:
        self.batch = batch

    def __iter__(self) -> Iterator[GraphBatch]:
        yield self.batch

    def __len__(self) -> int:
        return 1


class GraphDataModule(LightningDataModule):
    """Serves one graph. A subclass implements `read`.

    Args:
        split_file: An `.npz` with `train_idx`, `val_idx` and `test_idx` (or `train_mask` and so
            on) to use instead of the dataset's own split.
        normalize_features: Divides each node's features by the sum of their magnitudes.
        self_loops: As in `laplacian`.
        lambda_max: As in `laplacian`. The model's filter must have the same.
    """

    def __init__(
        self,
        split_file: str | None = None,
        normalize_features: bool = False,
        self_loops: bool = True,
        lambda_max: float = 2.0,
    ) -> None:
        super().__init__()
        self._split_file, self._normalize, self._self_loops = (
            split_file,
            normalize_features,
            self_loops,
        )
        self._lambda_max = lambda_max
        self._trained_schema: Schema | None = None  # a trained model's, which `read` is to follow
        self._label_need: Literal["required", "optional", "unread"] = "required"
        self._prepared_parts: dict[Any, Any] = {}  # by device, share or filter

    def read(self) -> NodeDataset:
        raise NotImplementedError(f"{type(self).__name__} must implement read().")

    @cached_property
    def dataset(self) -> NodeDataset:
        """What `read` gave, with the chosen split, read once."""
        dataset = dataclasses.replace(self.read())
        if self._split_file is not None and self._label_need != "unread":
            dataset.split = read_split(self._split_file, dataset.num_nodes)
        if self._label_need == "required":
            check_split(self._split_file or "the split", dataset.split, dataset.labelled)
        if self._normalize:
            dataset.features = normalize_rows(dataset.features)
        return dataset

    @property
    def num_features(self) -> int:
        return int(self.dataset.features.shape[1])

    @property
    def num_classes(self) -> int:
        return int(self.dataset.num_classes)

    @cached_property  # so that a subclass may have an attribute of this name
    def task(self) -> Task:
        return self.dataset.task

    def describe(self) -> str:
        """What was read: sizes, columns, classes, the split and homophily."""
        return describe(self.dataset)

    def batch(self, split: str, device: torch.device | str = "cpu") -> GraphBatch:
        """The batch of "train", "val" or "test". The graph is prepared once for each device."""
        nodes = self._nodes_of(split)
        indices = torch.tensor(nodes, device=device).long()
        return GraphBatch(*self._graph_on(device), indices, self._labels_of(nodes, device))

    def train_dataloader(self) -> Any:
        return self._loader("train")

    def val_dataloader(self) -> Any:
        return self._loader("val")

    def test_dataloader(self) -> Any:
        return self._loader("test")

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch  # it was made there

    def _nodes_of(self, split: str) -> np.ndarray:
        nodes = getattr(self.dataset.split, split)
        if len(nodes) == 0:
            raise ValueError(f"the split has no {split} node; add some, or skip that stage.")
        return nodes

    def _labels_of(self, nodes: np.ndarray, device: torch.device | str) -> Tensor:
        labels = torch.tensor(self.dataset.labels[nodes], device=device)
        return labels.long() if labels.ndim == 1 else labels.float()

    def _own_schema(self) -> Schema:
        return schema_of(self.dataset, self._self_loops)

    def _following(
        self, schema: Schema | None, labels: Literal["required", "optional", "unread"]
    ) -> "GraphDataModule":
        """The data as a trained model must see it. A copy, unless it has been read so already."""
        if "dataset" in vars(self):
            is_same = schema in (None, self._trained_schema, self._own_schema())
            if is_same or self.dataset.encoding is None:
                return self
        twin = copy.copy(self)
        vars(twin).pop("dataset", None)
        twin._prepared_parts, twin._trained_schema, twin._label_need = {}, schema, labels
        if schema is not None and schema["encoding"] is not None:
            twin._self_loops = schema["self_loops"]
        return twin

    def _graph_on(
        self, device: torch.device | str
    ) -> tuple[Tensor | SparseFeatures, GraphOperator]:
        device = torch.device(device)
        if device not in self._prepared_parts:
            with torch.inference_mode(False):
                self._prepared_parts[device] = (
                    self._feature_rows(device),
                    self._build_operator().to(device),
                )
        return self._prepared_parts[device]

    def _loader(self, split: str) -> Any:
        if self.trainer is None:
            return Once(self.batch(split, "cpu"))
        # A model may want the graph spread over the ranks, or cut into batches of nodes.
        own_loader = getattr(self.trainer.lightning_module, "_own_loader", None)
        loader = own_loader and own_loader(self, split)
        if loader:
            return loader
        batch = self.batch(split, self.trainer.strategy.root_device)
        batch.nodes, order = batch.nodes.sort()  # as on several ranks, for the same dropout masks
        batch.labels = batch.labels[order]
        return Once(batch)

    def _feature_rows(
        self, device: torch.device, rows: slice | None = None
    ) -> Tensor | SparseFeatures:
        features = self.dataset.features
        if scipy.sparse.issparse(features):
            features = features if rows is None else features.tocsr()[rows]
            return SparseFeatures(features).to(device, torch.float32)
        with warnings.catch_warnings():  # a mapped file is never written to
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.as_tensor(features[rows or slice(None)]).to(device, torch.float32)

    def _graph_key(self) -> str:
        data = self.dataset
        arrays = (a if a is None else np.asarray(a) for a in (data.edge_index, data.edge_weight))
        return content_key(*arrays, data.num_nodes, self._self_loops, self._lambda_max)

    def _build_operator(self) -> GraphOperator:
        data = self.dataset
        build = partial(
            laplacian,
            data.edge_index,
            data.edge_weight,
            num_nodes=data.num_nodes,
            self_loops=self._self_loops,
            lambda_max=self._lambda_max,
            dtype=torch.float32,
        )
        is_large = is_worth_caching(16 * np.shape(data.edge_index)[1])
        return cached_operator(self._graph_key(), build) if is_large else build()
