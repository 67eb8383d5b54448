"""Labels as the tasks take them, from an array."""

from typing import NamedTuple

import numpy as np

from dfnets.data._schema import Schema
from dfnets.io import MOST_CLASSES_GUESSED, Task, TaskChoice, task_of_numbers

_LARGEST_TARGET = 1e18  # its square is still a float32


class Labels(NamedTuple):
    values: np.ndarray
    task: Task
    names: list[str]


def no_labels(count: int, schema: Schema | None) -> Labels:
    task, names = (schema["task"], schema["class_names"]) if schema else ("multiclass", [])
    if task == "multiclass":
        return Labels(np.full(count, -1), task, names)
    return Labels(np.broadcast_to(np.float32("nan"), (count, len(names))), task, names)


def class_places(
    origin: str, found: list[str], names: list[str] | None
) -> tuple[np.ndarray, list[str]]:
    """Returns the number of each class that was found, and the `names`: by default, sorted."""
    if names is None:
        names = sorted(set(found), key=_natural_order)
    place = {name: number for number, name in enumerate(names)}
    if unknown := [name for name in found if name not in place]:
        raise ValueError(
            f"{origin} has the class {unknown[0][:60]!r}, which the model was not trained on; "
            "clear those labels, or train a new model."
        )
    return np.array([place[name] for name in found], np.int64), names


def _natural_order(name: str) -> tuple[int, str]:
    return (len(name) if name.isdecimal() else 2**31), name


def numeric_labels(origin: str, numbers: np.ndarray, task: Task, names: list[str]) -> Labels:
    """Multi-label or regression labels from `[N, K]` numbers."""
    gaps = np.isnan(numbers)
    allowed = np.isin(numbers, (0, 1)) if task == "multilabel" else abs(numbers) < _LARGEST_TARGET
    expected = "0 or 1" if task == "multilabel" else f"below {_LARGEST_TARGET:g} in size"
    for bad, problem in (
        (gaps.any(1) & ~gaps.all(1), "only some of its labels; give all of them, or none"),
        (~(allowed | gaps).all(1), f"a label that is not {expected}; correct it"),
    ):
        if bad.any():
            raise BadLabel(origin, int(bad.argmax()), problem)
    return Labels(numbers.astype(np.float32), task, names)


class BadLabel(ValueError):
    def __init__(self, origin: str, row: int, problem: str) -> None:
        super().__init__(f"{origin}: node {row} has {problem}.")
        self.row, self.problem = row, problem


def labels_from_array(
    origin: str,
    given: np.ndarray,
    count: int,
    task: TaskChoice,
    schema: Schema | None,
    class_names: np.ndarray | None = None,
) -> Labels:
    """Unlabelled is NaN, None or empty text; among classes, a negative number too."""
    if given.ndim not in (1, 2) or len(given) != count or not given.size:
        raise ValueError(f"{origin} must be [{count}] or [{count}, K], but is {list(given.shape)}.")
    given = given.reshape(count, -1)
    task = schema["task"] if schema else task
    trained_names = schema["class_names"] if schema else None
    if given.dtype.kind in "OSU":
        if given.shape[1] > 1 or task not in ("auto", "multiclass"):
            raise ValueError(f"{origin} must be numbers, or one class name for each node.")
        texts = np.array([_class_name(label) for label in given[:, 0].tolist()])
        return _classes(origin, texts, texts != "", trained_names)
    if given.dtype.kind not in "biuf":
        raise ValueError(f"{origin} must be real numbers or text, but its dtype is {given.dtype}.")
    stored_names = _names_in(class_names)
    if task == "auto":
        is_single_integer = given.dtype.kind != "f" and given.shape[1] == 1
        task = "multiclass" if is_single_integer else task_of_numbers(origin, given.astype(float))
    if task == "multiclass":
        return _numbered_classes(origin, given, stored_names, trained_names)
    numbered = [str(column) for column in range(given.shape[1])]
    names = stored_names if len(stored_names) == len(numbered) else numbered
    return numeric_labels(origin, given.astype(np.float64), task, trained_names or names)


def _numbered_classes(
    origin: str, given: np.ndarray, stored_names: list[str], trained_names: list[str] | None
) -> Labels:
    """The file's names stand for the numbers, unless the model was trained on the numbers."""
    numbers = given.astype(np.float64)
    is_known = numbers[:, 0] >= 0
    if given.shape[1] > 1 or np.isinf(numbers).any() or (numbers[is_known] % 1).any():
        raise ValueError(f"{origin} must be one whole number for each node, or task another one.")
    classes = np.where(is_known, given[:, 0], 0).astype(np.int64)
    are_named = len(stored_names) > classes.max() and set(trained_names or ()) <= set(stored_names)
    if not are_named:
        return _classes(origin, classes, is_known, trained_names)
    in_order = [stored_names[number] for number in np.unique(classes[is_known])]
    return _classes(origin, np.array(stored_names)[classes], is_known, trained_names or in_order)


def _names_in(array: np.ndarray | None) -> list[str]:
    if array is None or array.ndim != 1 or array.dtype.kind not in "SU":
        return []
    names = [
        (x.decode(errors="replace") if isinstance(x, bytes) else x).strip() for x in array.tolist()
    ]
    return names if len(set(names)) == len(names) and all(names) else []


def _class_name(label: object) -> str:
    """Returns empty text for a gap, such as NaN or None."""
    if isinstance(label, bytes):
        return label.decode()
    is_number = isinstance(label, float | np.number) and not np.isnan(label)
    return str(label) if is_number or isinstance(label, str | int) else ""


def _classes(origin: str, values: np.ndarray, known: np.ndarray, names: list[str] | None) -> Labels:
    found, codes = np.unique(values[known], return_inverse=True)
    places, names = class_places(origin, [str(name) for name in found], names)
    labels = np.full(len(values), -1)
    labels[known] = places[codes]
    return Labels(labels, "multiclass", names)


def check_learnable(origin: str, labels: Labels) -> None:
    if labels.task != "multiclass":
        return
    counts = np.bincount(labels.values[labels.values >= 0])
    if len(counts) < 2:
        raise ValueError(f"{origin} has fewer than two classes; label nodes of at least two.")
    if counts.max() == 1 or (len(counts) > MOST_CLASSES_GUESSED and counts.mean() < 1.5):
        raise ValueError(
            f"{origin} gives nearly every node a class of its own; choose other labels "
            "(--data.label_column), or label more nodes."
        )
