"""What a trained model says about each node, and why."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._text import printable, shortened
from dfnets.data import NodeDataset, PreparedGraph, Task
from dfnets.io import prepare_table_path, write_table
from dfnets.ops import SparseFeatures
from dfnets.training._trees import Trees

_TRIED_FOR_EACH = 3


@dataclasses.dataclass(frozen=True)
class Predictions:
    """Holds what a trained model says about each of the N nodes of a graph.

    Attributes:
        task: "multiclass", "multilabel" or "regression".
        class_names: Of the K classes, labels or targets.
        ids: `[N]`, as they were read.
        values: `[N]` places in `class_names`, `[N, K]` booleans, or `[N, K]` numbers.
        probabilities: `[N, K]`; None for regression.
        embeddings: `[N, F]`, the last hidden layer, if it was asked for.
        splits: `[N]`, "train", "val", "test" or empty, once `with_labels` has added them. A node
            that the run never saw is "new" if `test` scores it, and "new_val" if `validate` does.
        labels: The true ones, as in `NodeDataset`, likewise.
    """

    task: Task
    class_names: list[str]
    ids: np.ndarray
    values: np.ndarray
    probabilities: np.ndarray | None
    embeddings: np.ndarray | None
    splits: np.ndarray | None = None
    labels: np.ndarray | None = None

    def with_labels(self, data: NodeDataset) -> "Predictions":
        """Returns a copy with each node's split and true label, from the same graph's data."""
        splits = np.full(len(self.ids), "", object)
        for name, nodes in data.split._asdict().items():
            splits[nodes] = name
        if data.unseen is not None:
            splits[data.unseen.val], splits[data.unseen.test] = "new_val", "new"
        return dataclasses.replace(self, splits=splits, labels=data.labels)

    def to_frame(self) -> Any:
        """Returns a pandas frame: `id`, `prediction`, `probability_<class>`, `embedding_<n>`.

        Several labels are joined by |. Several targets get a `prediction_<name>` each. After
        `with_labels` there are `split` and `label` too.
        """
        import pandas as pd

        names = np.array(self.class_names, object)
        columns: dict[str, Any] = {"id": self.ids, **self._columns("prediction", self.values)}
        if self.labels is not None:
            columns |= {"split": self.splits, **self._columns("label", self.labels)}
        if self.probabilities is not None:
            chances = zip(names, self.probabilities.T, strict=True)
            columns |= {f"probability_{name}": values for name, values in chances}
        if self.embeddings is not None:
            columns |= {f"embedding_{i}": values for i, values in enumerate(self.embeddings.T)}
        return pd.DataFrame(columns)

    def save(self, path: str | os.PathLike[str], *, verbatim: bool = False) -> int:
        """Writes `to_frame()` as CSV, TSV, Parquet or a workbook, by the suffix.

        In the first two, text that a spreadsheet would run as a formula gets a leading apostrophe,
        unless `verbatim`. It returns the number of such cells.
        """
        return save_table(path, self.to_frame(), verbatim=verbatim)

    def _columns(self, title: str, values: np.ndarray) -> dict[str, Any]:
        """Returns the columns for predictions or labels. A missing label gives an empty cell."""
        names = np.array(self.class_names, object)
        if self.task == "multiclass":
            return {title: np.append(names, "")[values]}
        if self.task == "multilabel":
            return {title: ["|".join(names[row == 1]) for row in values]}
        if len(names) == 1:
            return {title: values[:, 0]}
        return {f"{title}_{name}": column for name, column in zip(names, values.T, strict=True)}


def save_table(path: str | os.PathLike[str], frame: Any, *, verbatim: bool) -> int:
    """Writes a frame of predictions, and returns how many cells got an apostrophe."""
    prepare_table_path(path)
    return write_table(path, frame, verbatim=verbatim)


class Explanation(NamedTuple):
    """Lists what weighed most in one node's prediction, the heaviest first.

    A weight is how far the prediction falls when a feature is cleared in all nodes, or a node's
    features are all cleared. For classes it is in log-odds, and for a regression in its units.
    A cleared number is its column's mean. Trees add their Shapley values, by their share, and each
    summary of the neighbours counts as a feature. Nodes are weighed by the network alone.

    Attributes:
        node: Its id.
        target: The class, label or target that is explained.
        features: Names and weights.
        nodes: Ids and weights of the nodes nearby, among which it may be itself.
    """

    node: str
    target: str
    features: list[tuple[str, float]]
    nodes: list[tuple[str, float]]

    def describe(self) -> str:
        """Returns the text that `predict --explain` prints."""
        lines = [printable(f"How much each adds to {self.target!r} for the node {self.node!r}:")]
        for title, pairs in (
            ("Features", self.features),
            ("Itself and its neighbours", self.nodes),
        ):
            shown = zip(shortened((name for name, _ in pairs), 60), pairs, strict=True)
            lines += [f"  {title}", *(f"    {weight:+8.3g}  {name}" for name, (_, weight) in shown)]
        return "\n".join(lines)


class _WithFeatures(PreparedGraph):
    def __init__(self, graph: PreparedGraph, features: Any) -> None:
        vars(self).update(vars(graph))
        self._features = features

    def features(self, *_: Any) -> Any:
        return self._features


def explain_node(
    run: Callable[[PreparedGraph], Tensor],
    finish: Callable[[Tensor], Tensor],
    trees: Trees | None,
    graph: PreparedGraph,
    node: int,
    task: Task,
    names: list[str],
    count: int,
    device: torch.device,
    chosen: int | None,
) -> Explanation:
    """Picks candidates by their gradients, and weighs each by clearing it.

    `run` gives the network's outputs for all nodes, and `finish` calibrates outputs. `chosen` is
    the predicted class, if there is one.
    """
    matrix = graph.dataset.features
    listed = matrix.tocoo() if scipy.sparse.issparse(matrix) else None
    values = torch.tensor(matrix if listed is None else listed.data, dtype=torch.float32)
    rows, columns = (
        (torch.arange(len(values))[:, None], torch.arange(values.shape[1])[None])
        if listed is None
        else (torch.from_numpy(side).long() for side in listed.coords)
    )

    def outputs_for(given: Tensor) -> Tensor:
        if listed is not None:
            places = torch.stack([rows, columns])
            given = torch.sparse_coo_tensor(places, given, listed.shape, check_invariants=False)
        features = given if listed is None else SparseFeatures(given)
        return run(_WithFeatures(graph, features.to(device)))[node].float()

    def evidence(outputs: Tensor) -> Tensor:
        outputs = finish(outputs[None])[0].cpu()
        others = outputs[torch.arange(len(outputs)) != target]
        return outputs[target] - (others.logsumexp(0) if task == "multiclass" else 0)

    alone = outputs_for(values.requires_grad_())
    outputs, share, shifts = alone.detach(), 0.0, dict[str, Tensor]()
    if trees is not None:
        share, (own, shifts) = trees.share, trees.contributions(graph, node, outputs)
        outputs = outputs.lerp(own, share)
    target = (0 if task == "regression" else int(outputs.argmax())) if chosen is None else chosen
    [gradient] = torch.autograd.grad(evidence(alone), values, materialize_grads=True)
    shares = (gradient * values).detach().abs()

    @torch.no_grad()
    def when_cleared(places: Tensor, labels: Any) -> dict[str, Tensor]:
        totals = np.bincount(places.expand_as(shares).flatten(), shares.flatten())
        tried = [p for p in np.argsort(-totals)[: _TRIED_FOR_EACH * count] if totals[p] > 0]
        return {str(labels[p]): outputs_for(values * (places != p)) - alone for p in tried}

    def heaviest(start: Tensor, changes: dict[str, Any]) -> list[tuple[str, float]]:
        weights = {n: float(evidence(start) - evidence(start + c)) for n, c in changes.items()}
        return sorted(weights.items(), key=lambda pair: -abs(pair[1]))[:count]

    ids = (
        range(graph.dataset.num_nodes) if graph.dataset.node_ids is None else graph.dataset.node_ids
    )
    changes: dict[str, Any] = when_cleared(columns, graph.feature_names())
    changes = {
        name: (1 - share) * changes.get(name, 0) - share * shifts.get(name, 0)
        for name in changes | shifts
    }
    found = heaviest(outputs, changes), heaviest(alone.detach(), when_cleared(rows, ids))
    return Explanation(str(ids[node]), names[target], *found)
