"""The task that numeric labels pose, whether they come from a table or from an array."""

import numpy as np

from dfnets.io._options import Task

MOST_CLASSES_GUESSED = 20


def task_of_numbers(origin: str, numbers: np.ndarray) -> Task:
    """`numbers` is `[N, K]`, with NaN in the gaps."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if numbers.shape[1] > 1:
        return "multilabel" if np.isin(distinct, (0, 1)).all() else "regression"
    if (distinct != distinct.round()).any():
        return "regression"
    counts_up = len(distinct) and distinct[0] <= 1 and distinct[-1] <= len(distinct)
    if len(distinct) <= MOST_CLASSES_GUESSED or counts_up:
        return "multiclass"
    raise ValueError(
        f"{origin} has {len(distinct):,} different whole numbers, which could be classes or "
        "amounts; set --data.task multiclass or --data.task regression."
    )
