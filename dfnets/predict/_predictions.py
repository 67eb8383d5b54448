"""What a trained model says, as a table."""

import dataclasses
import os
from typing import Any

import numpy as np

from dfnets.data import NodeDataset, Task
from dfnets.io import prepare_table_path, write_table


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
