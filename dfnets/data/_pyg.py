"""A DataModule from a dataset of PyTorch Geometric or OGB."""

from collections.abc import Sequence
from typing import Any

import torch

from dfnets.data._arrays import Arrays
from dfnets.io import TaskChoice


class PyGDataset(Arrays):
    """Serves a PyG dataset of one graph, with its transform, as `Arrays` serves a `Data`.

    The split is that of the graph's masks, or else of OGB's `get_idx_split`, or else it is drawn.
    If there is only a training mask, half of the other nodes validate and half test.
    A checkpoint never names the dataset, so later commands need the run's `--config`.

    Args:
        dataset: Such as `torch_geometric.datasets.KarateClub()`. A config gives its `class_path`.
        task: "multiclass", "multilabel" or "regression". Default: as the labels suggest.
        split_shares: Of train, val and test, for the draw.
        split_seed: Draws the split, or picks one of several masks.
        use_stored_split: If false, the split is drawn even if the dataset has one.
        self_loops: Gives each node a loop.
        directed: Keeps the edges' directions, for a model that filters along and against them.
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
        )
        self.save_hyperparameters(ignore="dataset")


def _only_graph(dataset: Any) -> Any:
    name = type(dataset).__name__
    if not isinstance(dataset, torch.utils.data.Dataset):
        raise TypeError(f"dataset must be a PyG dataset, but it is a {name}; give that to Arrays.")
    if (count := len(dataset)) != 1:  # type: ignore[arg-type]
        raise ValueError(
            f"{name} has {count:,} graphs, and PyGDataset serves one; pass dataset[:1], or serve "
            "them all to a task of your own with torch_geometric.data.lightning.LightningDataset."
        )
    graph = dataset[0]
    if hasattr(graph, "node_types"):
        raise ValueError(
            f"{name} has several types of nodes or edges; give it a transform that returns "
            "data.to_homogeneous()."
        )
    return graph


def _edges_of(graph: Any) -> Any:
    """Returns the edge list, or the matrix that `ToSparseTensor` has made of it."""
    if getattr(graph, "edge_index", None) is not None:
        return graph.edge_index
    if hasattr(graph, "adj_t"):
        return graph.adj_t.t()
    raise ValueError("the dataset's graph has no edge_index; give it a transform that adds edges.")


def _labels_of(graph: Any, dataset: Any) -> torch.Tensor | None:
    """OGB keeps classes as a column, which is of floats if some are missing."""
    labels = getattr(graph, "y", None)
    if labels is None or labels.shape[1:] != (1,):
        return labels
    has_classes = "classification" in getattr(dataset, "task_type", "")
    return labels[:, 0].nan_to_num(-1).long() if has_classes else labels[:, 0]


def _split_of(graph: Any, dataset: Any, seed: int) -> list[torch.Tensor] | None:
    train, val, test = (getattr(graph, f"{part}_mask", None) for part in ("train", "val", "test"))
    none = torch.empty(0, dtype=torch.int64)
    if train is None:
        if not hasattr(dataset, "get_idx_split"):
            return None
        parts = dataset.get_idx_split()
        return [parts["train"], parts.get("valid", parts.get("val", none)), parts.get("test", none)]
    if val is None and test is None and train.ndim == 1 and not train.all():
        others = (~train.bool()).nonzero()[:, 0]
        order = torch.randperm(len(others), generator=torch.Generator().manual_seed(seed))
        return [train.bool(), *(half.sort().values for half in others[order].tensor_split(2))]
    return [none if mask is None else mask.bool() for mask in (train, val, test)]
