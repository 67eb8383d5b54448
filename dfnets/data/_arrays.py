"""A DataModule from arrays, or from a PyG `Data`."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import scipy.sparse
import torch

from dfnets._checks import one_of, whole_number
from dfnets.data import _encoding
from dfnets.data._dataset import NodeDataset
from dfnets.data._graph_columns import Links, graph_blocks
from dfnets.data._labels import TaskChoice, check_learnable, labels_from_array, no_labels
from dfnets.data._module import GraphDataModule
from dfnets.data._record import keys_of
from dfnets.data._schema import GRAPH_KINDS
from dfnets.data._splits import check_shares, complete_split, has_split, split_from_arrays
from dfnets.graph import is_sparse, read_edges, sparse_entries, to_scipy


class Arrays(GraphDataModule):
    """Serves a graph that is already in memory. The features are used as they are.

    Args:
        graph: Anything that `laplacian` takes. A PyG `Data` also supplies `x`, `y` and its masks.
        features: `[N, C]`, dense or sparse. Default: each node's neighbours.
        labels: `[N]` classes, as numbers or text, or `[N]` or `[N, K]` floats. A negative class,
            NaN, None and empty text mean unlabelled.
        edge_weight: `[E]`.
        split: Indices or masks of the train, val and test nodes. Default: a stratified draw.
        task: "multiclass", "multilabel" or "regression". Default: as the labels suggest.
        split_shares: Of train, val and test, for the draw.
        split_seed: Draws the split, or picks one of several masks.
        self_loops: Gives each node a loop.
        directed: Keeps the edges' directions, for a model that filters along and against them.

    Examples:
        >>> Arrays([[0, 1, 2], [1, 2, 3]], np.eye(4), ["a", "a", "b", "b"]).num_classes
        2
    """

    def __init__(
        self,
        graph: Any,
        features: Any = None,
        labels: Any = None,
        *,
        edge_weight: Any = None,
        split: Sequence[Any] | None = None,
        task: TaskChoice = "auto",
        split_shares: Sequence[float] = (0.6, 0.2, 0.2),
        split_seed: int = 0,
        self_loops: bool = True,
        directed: bool = False,
    ) -> None:
        super().__init__(self_loops=self_loops)
        one_of("task", task, get_args(TaskChoice))
        self._task, self._shares, self._directed = task, check_shares(split_shares), directed
        self._seed = whole_number("split_seed", split_seed, 0)
        self._parts: dict[str, np.ndarray] = {}
        if hasattr(graph, "edge_index"):
            features = getattr(graph, "x", None) if features is None else features
            labels = getattr(graph, "y", None) if labels is None else labels
            masks = (f"{part}_mask" for part in ("train", "val", "test"))
            self._parts = {m: _on_host(getattr(graph, m)) for m in masks if hasattr(graph, m)}
        if split is not None:
            if len(split) != 3:
                raise ValueError("split must have three parts: the train, val and test nodes.")
            parts = zip(("train", "val", "test"), map(_on_host, split), strict=True)
            self._parts = {f"{n}_{'mask' if p.dtype == bool else 'idx'}": p for n, p in parts}
        self._features, self._given_labels = _on_host(features), _on_host(labels)
        rows = [
            a.shape[0] for a in (self._features, self._given_labels) if a is not None and a.ndim
        ]
        self._edges = read_edges(graph, edge_weight, rows[0] if rows else None, directed=directed)
        self._ids = [str(node) for node in graph] if hasattr(graph, "is_multigraph") else None

    def read(self) -> NodeDataset:
        sources, targets, weights, count, _ = self._edges
        edge_index = np.stack([sources, targets])
        features, encoding = self._encode(edge_index, count)
        if self._given_labels is not None and self._label_need != "unread":
            labels = labels_from_array(
                "labels", self._given_labels, count, self._task, self._trained_schema
            )
            if self._trained_schema is None:
                check_learnable("labels", labels)
        elif self._label_need == "required":
            raise ValueError(
                "labels is missing, and training needs it; pass a label for each node."
            )
        else:
            labels = no_labels(count, self._trained_schema)
        given, notes = None, list[str]()
        if has_split(self._parts):
            given = split_from_arrays("split", self._parts, count, self._seed, whole=False)
        return NodeDataset(
            edge_index,
            features,
            labels.values,
            len(labels.names),
            complete_split(given, labels.values, self._shares, self._seed, notes),
            _on_host(weights),
            labels.task,
            None if self._ids is None else np.array(self._ids, object),
            labels.names,
            encoding,
            notes,
            self._directed,
        )

    def _encode(self, edge_index: np.ndarray, count: int) -> tuple[Any, list[dict[str, Any]]]:
        stored = self._trained_schema and self._trained_schema["encoding"]
        if stored and stored[-1]["kind"] in GRAPH_KINDS:  # of a model that was trained on `Files`
            weights = np.ones(edge_index.shape[1]) if self._edges[2] is None else self._edges[2]
            if set(stored[-2]["values"]) - {"weight"}:
                raise ValueError("the model needs the edges' columns; use dfnets.data.Files.")
            links = Links(keys_of(self._ids, count), edge_index, {"weight": _on_host(weights)})
            own, _ = self._encode_own(edge_index, count, stored[:-2])
            return _encoding.side_by_side([own, *graph_blocks(links, stored[-2:])]), stored
        return self._encode_own(edge_index, count, stored)

    def _encode_own(
        self, edge_index: np.ndarray, count: int, stored: Any
    ) -> tuple[Any, list[dict[str, Any]]]:
        kind = "neighbours" if self._features is None else "matrix"
        if stored and [part["kind"] for part in stored] != [kind]:
            raise ValueError(
                "the model was trained on other kinds of features; pass the same kinds, and use "
                "dfnets.data.Files for a model that was trained on a table's columns."
            )
        if self._features is None:
            ids = self._ids or [str(node) for node in range(count)]
            [part] = stored or [_encoding.fit_neighbours(edge_index, ids)]
            return _encoding.side_by_side([_encoding.encode_neighbours(edge_index, ids, part)]), [
                part
            ]
        matrix = _encoding.checked_matrix("features", self._features, count, gaps=False)
        [part] = stored or [_encoding.fit_matrix(matrix, rescale=False)]
        encoded = _encoding.encode_matrix("features", matrix, part)
        return _encoding.side_by_side([encoded]), [part]


def _on_host(values: Any) -> Any:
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
