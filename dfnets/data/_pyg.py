"""A DataModule from a dataset of PyTorch Geometric or OGB."""

import dataclasses
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dfnets.data._arrays import Arrays
from dfnets.data._dataset import NodeDataset, on_host
from dfnets.data._splits import one_mask
from dfnets.io import TaskChoice

if TYPE_CHECKING:
    from torch_geometric.data import Data

_TIMES = "edge_time", "time", "t"
_UNUSED = "edge_attr", "edge_type", "pos"


class PyGDataset(Arrays):
    """Serves a PyG dataset of one graph, with its transform, as `Arrays` serves a `Data`.

    The split is that of the graph's masks, or else of OGB's `get_idx_split`, or else it is drawn.
    If there is only a training mask, half of the other nodes validate and half test. If that one
    is missing, the nodes of no other mask train. Link prediction holds out the latest edges, if
    the graph has a time for each in `edge_time`, `time` or `t`.
    A checkpoint never names the dataset, so later commands need the run's `--config`.

    Args:
        dataset: Such as `torch_geometric.datasets.KarateClub()`. A config gives its `class_path`.
        task: "multiclass", "multilabel" or "regression". Default: as the labels suggest.
        split_shares: Of train, val and test, for the draw.
        split_seed: Draws the split, or picks one of several masks.
        use_stored_split: If false, the split is drawn even if the dataset has one.
        self_loops: Gives each node a loop.
        directed: Keeps the edges' directions, for a model that filters along and against them.
        trusted_columns: Columns of `x`, from 0, that seem to be a copy of the label, but are known
            for the nodes to be predicted.

    Attributes:
        edge_times: `[E]`, if the graph has them.
    """

    def __init__(
        self,
        dataset: torch.utils.data.Dataset,
        task: TaskChoice = "auto",
        split_shares: Sequence[float] = (0.6, 0.2, 0.2),
        split_seed: int = 0,
        use_stored_split: bool = True,
        self_loops: bool = True,
        directed: bool = False,
        trusted_columns: Sequence[int] = (),
    ) -> None:
        graph = _only_graph(dataset)
        super().__init__(
            _edges_of(graph),
            getattr(graph, "x", None),
            _labels_of(graph, dataset),
            edge_weight=getattr(graph, "edge_weight", None),
            split=_split_of(graph, dataset, split_seed) if use_stored_split else None,
            task=task,
            split_shares=split_shares,
            split_seed=split_seed,
            self_loops=self_loops,
            directed=directed,
            trusted_columns=trusted_columns,
        )
        self.edge_times = _times_of(graph)
        self._unused = [name for name in _UNUSED if getattr(graph, name, None) is not None]
        self.save_hyperparameters(ignore="dataset", logger=False)

    def read(self) -> NodeDataset:
        data = super().read()
        notes = [f"ignored: {', '.join(map(repr, self._unused))}"] if self._unused else []
        return dataclasses.replace(data, notes=[*notes, *data.notes])


def _only_graph(dataset: torch.utils.data.Dataset) -> "Data":
    name = type(dataset).__name__
    if not isinstance(dataset, torch.utils.data.Dataset):
        raise TypeError(f"dataset must be a PyG dataset, but it is a {name}; give that to Arrays.")
    if (count := len(dataset)) != 1:  # type: ignore[arg-type]
        raise ValueError(
            f"{name} has {count:,} graphs, and PyGDataset serves one; pass dataset[:1], or serve "
            "them all to a task of your own with torch_geometric.data.lightning.LightningDataset."
        )
    graph = dataset[0]
    if isinstance(graph, tuple):
        raise ValueError(
            f"{name} gives {len(graph)} graphs for one, as RandomLinkSplit does; omit that "
            "transform, since link prediction holds out edges itself."
        )
    if hasattr(graph, "node_types"):
        raise ValueError(
            f"{name} has several types of nodes or edges; give it a transform that returns "
            "data.to_homogeneous()."
        )
    return graph


def _edges_of(graph: "Data") -> SimpleNamespace | Tensor:
    """Returns the edge list, or the matrix that `ToSparseTensor` has made of it."""
    if getattr(graph, "edge_index", None) is not None:
        # The count includes isolated nodes, which there may be no feature or label to show.
        return SimpleNamespace(edge_index=graph.edge_index, num_nodes=graph.num_nodes)
    if hasattr(graph, "adj_t"):
        return graph.adj_t.t()
    raise ValueError("the dataset's graph has no edge_index; give it a transform that adds edges.")


def _times_of(graph: "Data") -> np.ndarray | None:
    """`time` may also be that of the nodes, which its length shows."""
    if getattr(graph, "edge_index", None) is None:
        return None
    for name in _TIMES:
        times = getattr(graph, name, None)
        if isinstance(times, Tensor) and times.shape == graph.edge_index.shape[1:]:
            return on_host(times).astype(np.float64)
    return None


def _labels_of(graph: "Data", dataset: torch.utils.data.Dataset) -> Tensor | None:
    """OGB keeps classes as a column, which is of floats if some are missing."""
    labels = getattr(graph, "y", None)
    if labels is None or labels.shape[1:] != (1,):
        return labels
    has_classes = "classification" in getattr(dataset, "task_type", "")
    return labels[:, 0].nan_to_num(-1).long() if has_classes else labels[:, 0]


def _split_of(graph: "Data", dataset: torch.utils.data.Dataset, seed: int) -> list[Tensor] | None:
    train = _mask_of(graph, "train_mask", seed)
    val = _mask_of(graph, "val_mask" if hasattr(graph, "val_mask") else "valid_mask", seed)
    test = _mask_of(graph, "test_mask", seed)
    none = torch.empty(0, dtype=torch.int64)
    if train is None and hasattr(dataset, "get_idx_split"):
        parts = dataset.get_idx_split()
        return [parts["train"], parts.get("valid", parts.get("val", none)), parts.get("test", none)]
    held_out = [mask for mask in (val, test) if mask is not None]
    if held_out:
        train = ~torch.stack(held_out).any(0) if train is None else train
        return [none if mask is None else mask for mask in (train, val, test)]
    if train is None:
        return None
    others = (~train).nonzero()[:, 0]
    order = torch.randperm(len(others), generator=torch.Generator().manual_seed(seed))
    return [train, *(half.sort().values for half in others[order].tensor_split(2))]


def _mask_of(graph: "Data", name: str, seed: int) -> Tensor | None:
    """Of several masks side by side, the seed picks one."""
    if (mask := getattr(graph, name, None)) is None:
        return None
    return torch.from_numpy(one_mask("split", name, on_host(mask), graph.num_nodes, seed))
