"""A DataModule from arrays, or from a PyG `Data`."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from dfnets._checks import one_of, whole_number
from dfnets.data._dataset import NodeDataset, on_host
from dfnets.data._encoder import Encoder
from dfnets.data._graph_parts import EdgesPart, NeighboursPart, PositionPart
from dfnets.data._labels import Labels, check_learnable, labels_from_array, no_labels
from dfnets.data._module import GraphDataModule
from dfnets.data._parts import Matrix, MatrixPart, RawGraph
from dfnets.data._scaling import checked_matrix, joined_columns
from dfnets.data._schema import encoder_of
from dfnets.data._splits import check_shares, complete_split, has_split, split_from_arrays
from dfnets.graph import read_edges
from dfnets.io import ReadContext, TaskChoice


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
        trusted_columns: Columns of the features, from 0, that seem to be a copy of the label, but
            are known for the nodes to be predicted.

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
        trusted_columns: Sequence[int] = (),
    ) -> None:
        super().__init__(self_loops=self_loops)
        one_of("task", task, get_args(TaskChoice))
        self._task = task
        self._directed = directed
        self._trusted = list(trusted_columns)
        self._shares = check_shares(split_shares)
        self._seed = whole_number("split_seed", split_seed, 0)
        self.hparams.update(split_shares=self._shares, split_seed=self._seed)  # for HeldOutEdges
        self._parts: dict[str, np.ndarray] = {}
        if hasattr(graph, "edge_index"):
            features = getattr(graph, "x", None) if features is None else features
            labels = getattr(graph, "y", None) if labels is None else labels
            masks = (f"{part}_mask" for part in ("train", "val", "test"))
            self._parts = {m: on_host(getattr(graph, m)) for m in masks if hasattr(graph, m)}
        if split is not None:
            if len(split) != 3:
                raise ValueError("split must have three parts: the train, val and test nodes.")
            parts = zip(("train", "val", "test"), map(on_host, split), strict=True)
            self._parts = {f"{n}_{'mask' if p.dtype == bool else 'idx'}": p for n, p in parts}
        self._features, self._given_labels = on_host(features), on_host(labels)
        per_node = [each for each in (self._features, self._given_labels) if each is not None]
        count = next((each.shape[0] for each in per_node if each.ndim), None)
        self._edges = read_edges(graph, edge_weight, count, directed=directed)
        self._ids = [str(node) for node in graph] if hasattr(graph, "is_multigraph") else None

    def read(self) -> NodeDataset:
        sources, targets, weights, count, _ = self._edges
        ids = None if self._ids is None else np.array(self._ids, object)
        matrix = None
        if self._features is not None:
            values = checked_matrix("features", self._features, count, gaps=False)
            matrix = Matrix("features", values)
        raw = RawGraph(count, ids, np.stack([sources, targets]), on_host(weights), matrix)
        encoder, labels = self._encoder(raw), self._labels(count)
        given, notes = None, list[str]()
        if has_split(self._parts):
            given = split_from_arrays("split", self._parts, count, self._seed, whole=False)
        data = NodeDataset(
            raw.edge_index,
            joined_columns(encoder.transform(raw).blocks()),
            labels.values,
            len(labels.names),
            complete_split(given, labels.values, self._shares, self._seed, notes),
            raw.weights,
            labels.task,
            ids,
            labels.names,
            encoder.to_plain(),
            [] if self._reading.labels == "unread" else notes,  # they are all about the labels
            self._directed,
        )
        if self._reading.record.schema is None and matrix is not None:
            self._refuse_leaks(data)
        return data

    def _refuse_leaks(self, data: NodeDataset) -> None:
        from dfnets.data._leaks import find_leaks, report_leak  # which loads scipy.stats

        [part], trusted = encoder_of(data).parts, self._trusted
        for leak in find_leaks([part], [data.features], data.labels, data.split):
            if (column := part.column_names().index(leak.column)) not in trusted:
                remedy = (
                    "remove that column from the features, or set trusted_columns to "
                    f"{[*trusted, column]} if it is known for the nodes to be predicted"
                )
                report_leak(leak, remedy, ReadContext(), trains=self._reading.labels == "required")

    def _encoder(self, raw: RawGraph) -> Encoder:
        schema = self._reading.record.schema
        if schema is None or schema["encoding"] is None:
            if raw.matrix is None:
                return Encoder((NeighboursPart.fit(raw, raw.edge_index),))
            return Encoder((MatrixPart.fit(raw.matrix, rescale=False),))
        encoder = Encoder.from_plain(schema["encoding"])
        own = [
            type(part) for part in encoder.parts if not isinstance(part, EdgesPart | PositionPart)
        ]
        if own != [NeighboursPart if raw.matrix is None else MatrixPart]:
            raise ValueError(
                "the model was trained on other kinds of features; pass the same kinds, and use "
                "dfnets.data.Files for a model that was trained on a table's columns."
            )
        return encoder

    def _labels(self, count: int) -> Labels:
        schema, need = self._reading.record.schema, self._reading.labels
        if self._given_labels is None and need == "required":
            raise ValueError(
                "labels is missing, and training needs it; pass a label for each node."
            )
        if self._given_labels is None or need == "unread":
            return no_labels(count, schema)
        labels = labels_from_array("labels", self._given_labels, count, self._task, schema)
        if schema is None:
            check_learnable("labels", labels)
        return labels
