"""Serves one graph, whole, to Lightning."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from dfnets._plain import plain_part
from dfnets.data._dataset import NodeDataset, Task, normalize_rows
from dfnets.data._prepared import PreparedGraph, spilled
from dfnets.data._record import DataRecord, inputs_of, kept_split, warn_of_what_is_lacking
from dfnets.data._schema import Schema
from dfnets.data._splits import check_split, read_split
from dfnets.data._summary import describe
from dfnets.graph import GraphOperator
from dfnets.ops import SparseFeatures

Purpose = Literal["resume", "score", "predict", "inspect"]
"""This says what a run's data is read again for, and so how much of it may have changed."""
_LABEL_NEEDS = {
    "resume": "required",
    "score": "required",
    "predict": "unread",
    "inspect": "optional",
}
_PATH_OPTIONS = ("edges", "nodes", "features", "split_file", "root")


@dataclasses.dataclass
class GraphBatch:
    """Holds the whole graph, and the labels of one split's nodes alone.

    Attributes:
        features: `[N, C]`, dense or sparse.
        operator: The graph's centred Laplacian.
        nodes: `[n]`, the indices of the split's nodes.
        labels: `[n]` classes, or `[n, K]` floats.
    """

    features: Tensor | SparseFeatures
    operator: GraphOperator
    nodes: Tensor
    labels: Tensor


class Once:
    """Serves one batch, without the start-up that a DataLoader has in every epoch."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch

    def __iter__(self) -> Iterator[Any]:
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
        self._label_need = "required"
        self._prepared_parts: dict[Any, Any] = {}
        self._adapted_to: tuple[Any, ...] | None = None
        self._loader_maker: Callable[[str], Any] | None = None

    def read(self) -> NodeDataset:
        """Returns the graph with its features, labels and split."""
        raise NotImplementedError(f"{type(self).__name__} must implement read().")

    @cached_property
    def dataset(self) -> NodeDataset:
        """This is what `read` gave, with the chosen split. It is read once."""
        dataset = dataclasses.replace(self.read())
        dataset.edge_index = spilled(dataset.edge_index)
        if self._split_file is not None and self._label_need != "unread":
            which = self.hparams.get("split_seed", 0)
            dataset.split = read_split(self._split_file, dataset.num_nodes, which)
        if self._label_need == "required":
            origin, trains = self._split_file or "the split", self._trained_schema is None
            check_split(origin, dataset.split, dataset.labelled, trains=trains)
        if self._normalize:
            dataset.features = normalize_rows(dataset.features)
        return dataset

    @property
    def num_features(self) -> int:
        """The features have this many columns."""
        return int(self.dataset.features.shape[1])

    @property
    def num_classes(self) -> int:
        """There are this many classes, labels or targets."""
        return int(self.dataset.num_classes)

    @cached_property  # so that a subclass may have an attribute of this name
    def task(self) -> Task:
        """This is "multiclass", "multilabel" or "regression"."""
        return self.dataset.task

    def describe(self) -> str:
        """Says what was read: sizes, columns, classes, the split and homophily."""
        return describe(self.dataset)

    def prepared_graph(self) -> PreparedGraph:
        """Returns the graph as tensors, for loaders and tasks of your own."""
        return PreparedGraph(self.dataset, self._self_loops, self._lambda_max, self._prepared_parts)

    def during(self, split: str) -> Self:
        """Returns the data as a split sees it. One that was cut by time sees nothing later."""
        whole = self.dataset
        if whole.until is None or split == "test":
            return self
        nodes = np.sort(self.prepared_graph().nodes(split))
        if (key := nodes.tobytes()) not in self._prepared_parts:
            self._prepared_parts[key] = whole.until(whole, nodes), {}
        twin = copy.copy(self)
        twin.dataset, twin._prepared_parts = self._prepared_parts[key]
        twin.dataset = dataclasses.replace(twin.dataset, split=whole.split)
        return twin

    def batch(self, split: str, device: torch.device | str = "cpu") -> GraphBatch:
        """Returns the batch of "train", "val" or "test", prepared once for each device."""
        graph = self.during(split).prepared_graph()
        nodes = graph.nodes(split)
        indices, labels = torch.tensor(nodes, device=device).long(), graph.labels(nodes, device)
        return GraphBatch(graph.features(device), graph.operator(device), indices, labels)

    def data_record(self) -> DataRecord:
        """Returns what a checkpoint keeps: the source, schema, split and fingerprint."""
        graph = self.prepared_graph()
        return DataRecord(
            source_of(self), graph.schema(), inputs_of(self.dataset, graph.fingerprint())
        )

    def as_trained(self, record: DataRecord, purpose: Purpose) -> Self:
        """Returns a copy as a trained model must see it, with its encoding and its split.

        Raises:
            ValueError: If the data has changed so that `purpose` cannot be served soundly.
        """
        asked = purpose, record.schema, record.inputs and record.inputs["digests"]
        if asked == self._adapted_to:  # so that nothing is said twice
            return self
        twin = self._read_as(record, _LABEL_NEEDS[purpose])
        twin._adapted_to = asked
        if record.schema and record.schema["encoding"] and twin.dataset.encoding is None:
            raise ValueError(
                f"the model has a feature encoding, which {type(self).__name__} cannot apply; "
                "use Files or Arrays."
            )
        if purpose == "predict":
            warn_of_what_is_lacking(twin.dataset, twin.prepared_graph().fingerprint(), record)
        elif purpose != "inspect" and record != DataRecord():
            source = source_of(self)
            options = " and ".join(f"--data.{name}" for name in paths_in(source["arguments"]))
            # A run from before an option existed lacks it.
            then = record.source or {"name": None, "arguments": {}}
            then = then | {"arguments": source["arguments"] | then["arguments"]}
            split, unseen = kept_split(
                twin.dataset,
                twin.prepared_graph().fingerprint(),
                record.inputs,
                resumes=purpose == "resume",
                is_same_source=bool(options) and source == then,
                remedy=f"point {options} at the run's files" if options else "use the run's data",
            )
            twin.dataset = dataclasses.replace(twin.dataset, split=split, unseen=unseen)
        return twin

    def new_nodes(self) -> Self | None:
        """Returns a copy whose split is the labelled nodes that `as_trained` found to be new."""
        if self.dataset.unseen is None:
            return None
        twin = copy.copy(self)
        twin.dataset = dataclasses.replace(self.dataset, split=self.dataset.unseen, unseen=None)
        return twin

    def centred_for(self, lambda_max: float) -> Self:
        """Returns a copy whose operator suits a model's filters, unless `lambda_max` was set."""
        twin = copy.copy(self)
        twin._lambda_max = lambda_max if self._lambda_max == 2 else self._lambda_max
        return twin

    def serve_with(self, make_loader: Callable[[str], Any] | None) -> None:
        """Lets a task make the loader of each split, or with None goes back to one batch each."""
        self._loader_maker = make_loader

    def train_dataloader(self) -> Any:
        return self._loader("train")

    def val_dataloader(self) -> Any:
        return self._loader("val")

    def test_dataloader(self) -> Any:
        return self._loader("test")

    def predict_dataloader(self) -> Any:
        return Once(self)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch  # it was made there

    def _loader(self, split: str) -> Any:
        if self._loader_maker is not None:
            return self._loader_maker(split)
        device = "cpu" if self.trainer is None else self.trainer.strategy.root_device
        return whole_graph_loader(self, split, device)

    def _read_as(self, record: DataRecord, label_need: str) -> Self:
        """Returns a copy with a run's settings. It reads the data anew only if that is needed."""
        twin, schema, source = copy.copy(self), record.schema, record.source or {"name": "."}
        # A user's own class may mean something else by these names.
        settings = {} if "." in source["name"] else source["arguments"]
        if schema is not None and schema["encoding"] is not None:
            settings = {"self_loops": schema["self_loops"]}
        twin._self_loops = settings.get("self_loops", self._self_loops)
        twin._normalize = settings.get("normalize_features", self._normalize)
        is_read = "dataset" in vars(self) and twin._normalize == self._normalize
        if is_read and (
            self.dataset.encoding is None
            or schema in (None, self._trained_schema, self.prepared_graph().schema())
        ):
            return twin
        vars(twin).pop("dataset", None)
        twin._prepared_parts, twin._trained_schema, twin._label_need = {}, schema, label_need
        return twin


def whole_graph_loader(data: GraphDataModule, split: str, device: torch.device | str) -> Once:
    batch = data.batch(split, device)
    batch.nodes, order = batch.nodes.sort()  # as on several ranks, for the same dropout masks
    batch.labels = batch.labels[order]
    return Once(batch)


def source_of(data: LightningDataModule) -> dict[str, Any]:
    """Names a DataModule and its arguments, with paths that hold from any folder."""
    kind, arguments = type(data), plain_part(data.hparams)
    if not kind.__module__.startswith("dfnets."):
        return {"name": f"{kind.__module__}.{kind.__qualname__}", "arguments": arguments}
    paths = {name: os.path.abspath(path) for name, path in paths_in(arguments).items()}
    return {"name": kind.__name__, "arguments": arguments | paths}


def paths_in(arguments: dict[str, Any]) -> dict[str, str]:
    """Returns those of a DataModule's arguments that name files or folders."""
    return {k: v for k, v in arguments.items() if k in _PATH_OPTIONS and isinstance(v, str)}
