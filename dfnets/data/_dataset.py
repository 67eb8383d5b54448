"""A graph with features, labels and a split."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch

from dfnets.graph import is_sparse, sparse_entries, to_scipy
from dfnets.io import Task


class Split(NamedTuple):
    """Holds the indices of the `train`, `val` and `test` nodes, as three integer arrays."""

    train: np.ndarray
    val: np.ndarray
    test: np.ndarray


class DrawnSplit(Split):
    """Marks a split that was drawn or cut by shares, and so says nothing of any one node."""


def no_split() -> Split:
    """Returns the split of a graph without labels."""
    return Split(*np.empty((3, 0), int))


@dataclasses.dataclass(frozen=True)
class NodeDataset:
    """Holds a graph with its features, labels and split, as a `GraphDataModule` reads it.

    It does not change once it is made. `dataclasses.replace` makes another from it.
    It takes tensors in place of arrays, and masks as the parts of a split, and converts them.

    Attributes:
        edge_index: `[2, E]` integers.
        features: `[N, C]`, a numpy array or a scipy sparse matrix.
        labels: `[N]` classes from 0, and -1 for an unlabelled node. For the other tasks
            `[N, num_classes]` floats, and NaN for an unlabelled node.
        num_classes: One more than the largest class; or the number of labels or targets.
        split: The labelled nodes to train, validate and test on.
        edge_weight: `[E]`, if the edges have weights.
        task: "multiclass", "multilabel" or "regression".
        node_ids: The text of each node's id. Default: its number.
        class_names: Of the classes, labels or targets. Default: their numbers.
        encoding: How the features were made, as plain data for a checkpoint to carry.
        notes: What the reader used, ignored and assumed.
        directed: Whether an edge leads from its first node to its second, and not back.
        unseen: The labelled nodes that a trained model never saw, and that `validate` and `test`
            score apart from `split`. `as_trained` sets this.
        edge_values: The edges' own columns that features were made from, each `[E]`.
        until: For a split by time. Given this dataset and some nodes, it returns the data as it was
            when the last of those came.
        plan: The options of `Files` with every one filled in, if the data came from files.
    """

    edge_index: np.ndarray
    features: Any
    labels: np.ndarray
    num_classes: int
    split: Split
    edge_weight: np.ndarray | None = None
    task: Task = "multiclass"
    node_ids: np.ndarray | None = None
    class_names: list[str] | None = None
    encoding: list[dict[str, Any]] | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    directed: bool = False
    unseen: Split | None = None
    edge_values: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    until: Callable[["NodeDataset", np.ndarray], "NodeDataset"] | None = None
    plan: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("edge_index", "features", "labels", "edge_weight"):
            if isinstance(values := getattr(self, name), torch.Tensor):
                object.__setattr__(self, name, on_host(values))
        if not all(isinstance(part, np.ndarray) and part.dtype != bool for part in self.split):
            object.__setattr__(self, "split", Split(*map(_as_indices, self.split)))

    @property
    def num_nodes(self) -> int:
        """This is N, the number of rows of the features."""
        return int(self.features.shape[0])

    @property
    def labelled(self) -> np.ndarray:
        """This `[N]` array is true for the nodes that have a label."""
        return is_labelled(self.labels)


def on_host(values: Any) -> Any:
    if values is None or scipy.sparse.issparse(values):
        return values
    if is_sparse(values):
        return to_scipy(sparse_entries("features", values))
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    array = np.asarray(values)
    # numpy would turn a NaN among names into the name "nan".
    return np.array(values, object) if array.dtype.kind == "U" else array


def _as_indices(nodes: Any) -> np.ndarray:
    nodes = on_host(nodes)
    if not nodes.size:
        return np.empty(0, np.int64)
    return np.flatnonzero(nodes) if nodes.dtype == bool else nodes


def is_labelled(labels: np.ndarray) -> np.ndarray:
    return labels >= 0 if labels.ndim == 1 else ~np.isnan(labels[:, 0])


def normalize_rows(features: Any) -> Any:
    """Divides each row by the sum of its magnitudes. Zero rows stay zero; sparse stays sparse.

    Examples:
        >>> normalize_rows(np.array([[1, 3], [0, 0]])).tolist()
        [[0.25, 0.75], [0.0, 0.0]]
    """
    dtype = np.float64 if features.dtype == np.float64 else np.float32
    features = features.astype(dtype)
    totals = np.asarray(abs(features).sum(1)).ravel()
    scale = 1 / np.where(totals > 0, totals, 1)
    if scipy.sparse.issparse(features):
        return scipy.sparse.csr_array(scipy.sparse.diags_array(scale) @ features)
    return features * scale[:, None]
