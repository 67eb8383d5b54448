"""Serves one graph, whole, to Lightning."""

import copy
import dataclasses
import os
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from dfnets._lazy import cached_property
from dfnets._lightning import LightningDataModule
from dfnets._migrations._parts import current_data_state
from dfnets._plain import plain_part
from dfnets.data._dataset import NodeDataset, normalize_rows
from dfnets.data._prepared import PreparedGraph, spilled
from dfnets.data._record import DataRecord, inputs_of, kept_split, warn_of_what_is_lacking
from dfnets.data._splits import check_split, read_split
from dfnets.data._summary import describe
from dfnets.graph import GraphOperator
from dfnets.io import Task
from dfnets.ops import SparseFeatures

Purpose = Literal["resume", "score", "predict", "inspect"]
"""This says what a run's data is read again for, and so how much of it may have changed."""
LabelNeed = Literal["required", "optional", "unread"]
_LABEL_NEEDS: dict[Purpose, LabelNeed] = {
    "resume": "required",
    "score": "required",
    "predict": "unread",
    "inspect": "optional",
}
_PATH_OPTIONS = ("edges", "nodes", "features", "split_file", "root")


class Reading(NamedTuple):
    """Says what a DataModule reads for: a new model, or the one that a `record` describes."""

    record: DataRecord = DataRecord()
    labels: LabelNeed = "required"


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

    The dataset is read once, and never changes. A method that gives other data, such as
    `as_trained`, returns another module of the same class.

    Args:
        split_file: An `.npz` with `train_idx`, `val_idx` and `test_idx` (or `train_mask` and so
            on) to use instead of the dataset's own split.
        normalize_features: Divides each node's features by the sum of their magnitudes.
        self_loops: As in `laplacian`.
        lambda_max: As in `laplacian`. A `NodePredictor` with filters uses theirs instead.
    """

    def __init__(
        self,
        split_file: str | None = None,
        normalize_features: bool = False,
        self_loops: bool = True,
        lambda_max: float = 2.0,
    ) -> None:
        super().__init__()
        self._split_file = split_file
        self._normalize = normalize_features
        self._self_loops = self_loops
        self._lambda_max = lambda_max
        self._reading = Reading()
        self._adapted_to: tuple[object, ...] | None = None  # what `as_trained` was last asked
        self._prepared_parts: dict[Hashable, Any] = {}
        self._loader_maker: Callable[[str], Any] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(current_data_state(state, Reading()))

    def read(self) -> NodeDataset:
        """Returns the graph with its features, labels and split."""
        raise NotImplementedError(f"{type(self).__name__} must implement read().")

    @cached_property
    def dataset(self) -> NodeDataset:
        """This is what `read` gave, with the chosen split. It is read once."""
        read, need = self.read(), self._reading.labels
        split = read.split
        if self._split_file is not None and need != "unread":
            split = read_split(self._split_file, read.num_nodes, self.hparams.get("split_seed", 0))
        if need == "required":
            trains = self._reading.record.schema is None
            check_split(self._split_file or "the split", split, read.labelled, trains=trains)
        features = normalize_rows(read.features) if self._normalize else read.features
        edge_index = spilled(read.edge_index)
        return dataclasses.replace(read, edge_index=edge_index, features=features, split=split)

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
        key = nodes.tobytes()
        if key not in self._prepared_parts:
            self._prepared_parts[key] = whole.until(whole, nodes), {}
        then, parts_then = self._prepared_parts[key]
        earlier = self._serving(dataclasses.replace(then, split=whole.split))
        earlier._prepared_parts = parts_then
        return earlier

    def batch(self, split: str, device: torch.device | str = "cpu") -> GraphBatch:
        """Returns the batch of "train", "val" or "test", prepared once for each device."""
        graph = self.during(split).prepared_graph()
        nodes = graph.nodes(split)
        indices, labels = torch.tensor(nodes, device=device).long(), graph.labels(nodes, device)
        return GraphBatch(graph.features(device), graph.operator(device), indices, labels)

    def data_record(self) -> DataRecord:
        """Returns what a checkpoint keeps: the source, schema, split and fingerprint."""
        graph, source = self.prepared_graph(), source_of(self)
        source["arguments"] |= self.dataset.plan or {}
        return DataRecord(source, graph.schema(), inputs_of(self.dataset, graph.fingerprint()))

    def as_trained(self, record: DataRecord, purpose: Purpose) -> Self:
        """Returns a copy as a trained model must see it, with its encoding and its split.

        Raises:
            ValueError: If the data has changed so that `purpose` cannot be served soundly.
        """
        asked = purpose, record.schema, record.inputs and record.inputs["digests"]
        if asked == self._adapted_to:  # so that nothing is said twice
            return self
        trained = self._reading_for(Reading(record, _LABEL_NEEDS[purpose]))
        dataset = trained.dataset
        if record.schema and record.schema["encoding"] and dataset.encoding is None:
            raise ValueError(
                f"the model has a feature encoding, which {type(self).__name__} cannot apply; "
                "use Files or Arrays."
            )
        if purpose == "predict":
            warn_of_what_is_lacking(dataset, trained.prepared_graph().fingerprint(), record)
        elif purpose != "inspect" and record != DataRecord():
            dataset = trained._with_split_of(record, resumes=purpose == "resume")
        trained = trained._serving(dataset)
        trained._adapted_to = asked
        return trained

    def new_nodes(self) -> Self | None:
        """Returns a copy whose split is the labelled nodes that `as_trained` found to be new."""
        if (unseen := self.dataset.unseen) is None:
            return None
        return self._serving(dataclasses.replace(self.dataset, split=unseen, unseen=None))

    def centred_for(self, lambda_max: float) -> Self:
        """Returns a copy whose operator suits filters that were designed for this bound."""
        centred = copy.copy(self)
        centred._lambda_max = lambda_max
        return centred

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

    def _serving(self, dataset: NodeDataset) -> Self:
        """Returns a module with another dataset. A copy keeps all that a subclass added."""
        other = copy.copy(self)
        vars(other)["dataset"] = dataset
        return other

    def _reading_for(self, reading: Reading) -> Self:
        """Returns a module with a run's settings. It reads the data anew only if that is needed."""
        settings = _settings_of(reading.record)
        other = copy.copy(self)
        other._self_loops = settings.get("self_loops", self._self_loops)
        other._normalize = settings.get("normalize_features", self._normalize)
        if other._normalize != self._normalize or not self._has_read_as(reading.record):
            other._reading = reading
            other._prepared_parts = {}
            vars(other).pop("dataset", None)
        return other

    def _has_read_as(self, record: DataRecord) -> bool:
        if "dataset" not in vars(self):
            return False
        if self.dataset.encoding is None or record.schema in (None, self._reading.record.schema):
            return True
        stored = record.source["arguments"] if record.source else {}
        has_its_plan = (self.dataset.plan or {}).items() <= stored.items()
        return has_its_plan and record.schema == self.prepared_graph().schema()

    def _with_split_of(self, record: DataRecord, resumes: bool) -> NodeDataset:
        paths = paths_in(source_of(self)["arguments"])
        stored_paths = paths_in(record.source["arguments"]) if record.source else {}
        options = " and ".join(f"--data.{name}" for name in paths)
        split, unseen = kept_split(
            self.dataset,
            self.prepared_graph().fingerprint(),
            record.inputs,
            resumes=resumes,
            is_same_source=bool(paths) and paths == stored_paths,
            remedy=f"point {options} at the run's files" if options else "use the run's data",
        )
        return dataclasses.replace(self.dataset, split=split, unseen=unseen)


def _settings_of(record: DataRecord) -> dict[str, Any]:
    """Returns a run's options for its data. With an encoding, only the loops are left to them."""
    if record.schema is not None and record.schema["encoding"] is not None:
        return {"self_loops": record.schema["self_loops"]}
    is_users_class = record.source is not None and "." in record.source["name"]
    if record.source is None or is_users_class:  # which may mean something else by these names
        return {}
    return record.source["arguments"]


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
