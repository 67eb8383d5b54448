"""What a trained model says about each node."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from dfnets.data import Task, write_table

_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq")


@dataclasses.dataclass(frozen=True)
class Predictions:
    """
    Attributes:
        task: "multiclass", "multilabel" or "regression".
        class_names: Of the K classes, labels or targets.
        ids: `[N]`, as they were read.
        values: `[N]` places in `class_names`, `[N, K]` booleans, or `[N, K]` numbers.
        probabilities: `[N, K]`; None for regression.
        embeddings: `[N, F]`, the last hidden layer, if it was asked for.
    """

    task: Task
    class_names: list[str]
    ids: np.ndarray
    values: np.ndarray
    probabilities: np.ndarray | None
    embeddings: np.ndarray | None

    def to_frame(self) -> Any:
        """A pandas frame: `id`, `prediction`, `probability_<class>`, `embedding_<number>`.

        Several labels are joined by |. Several targets get a `prediction_<name>` each.
        """
        import pandas as pd

        names = np.array(self.class_names, object)
        columns: dict[str, Any] = {"id": self.ids}
        if self.task == "multiclass":
            columns["prediction"] = names[self.values]
        elif self.task == "multilabel":
            columns["prediction"] = ["|".join(names[row]) for row in self.values]
        elif len(names) == 1:
            columns["prediction"] = self.values[:, 0]
        else:
            columns |= {f"prediction_{n}": v for n, v in zip(names, self.values.T, strict=True)}
        if self.probabilities is not None:
            chances = zip(names, self.probabilities.T, strict=True)
            columns |= {f"probability_{name}": values for name, values in chances}
        if self.embeddings is not None:
            columns |= {f"embedding_{i}": values for i, values in enumerate(self.embeddings.T)}
        return pd.DataFrame(columns)

    def save(self, path: str | os.PathLike[str], *, verbatim: bool = False) -> None:
        """Writes `to_frame()` as CSV, TSV or Parquet, by the suffix.

        In the first two, text that a spreadsheet would run as a formula gets a leading apostrophe,
        unless `verbatim`.
        """
        if Path(path).suffix.lower() not in _SUFFIXES:
            raise ValueError(
                f"{path} has the suffix of another format; use .csv, .tsv or .parquet."
            )
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_table(path, self.to_frame(), verbatim=verbatim)
