"""What a checkpoint keeps about its data, so that the model can be run on other data."""

from typing import Any, TypedDict, get_args

from dfnets.data._dataset import NodeDataset
from dfnets.data._encoder import Encoder
from dfnets.data._parts import MatrixPart
from dfnets.io import Task


class Schema(TypedDict):
    """Holds the task, the class names and the feature encoding that a model was trained with."""

    task: Task
    class_names: list[str]
    encoding: list[dict[str, Any]] | None  # None for a dataset that makes its own features
    self_loops: bool


def schema_of(dataset: NodeDataset, self_loops: bool) -> Schema:
    names = dataset.class_names or range(dataset.num_classes)
    return Schema(
        task=dataset.task,
        class_names=[str(name) for name in names],
        encoding=dataset.encoding,
        self_loops=bool(self_loops),
    )


def encoder_of(data: NodeDataset) -> Encoder:
    """Returns the dataset's encoder. One that makes its own features counts as a bare matrix."""
    if data.encoding is None:
        return Encoder((MatrixPart(data.features.shape[1], [], []),))
    return Encoder.from_plain(data.encoding)


def own_columns(data: NodeDataset) -> int:
    """Counts the feature columns that come before those which were made from the graph."""
    return data.features.shape[1] - sum(part.width for part in encoder_of(data).graph_parts)


def is_schema(stored: object) -> bool:
    if not isinstance(stored, dict) or stored.keys() != Schema.__annotations__.keys():
        return False
    try:
        Encoder.from_plain(stored["encoding"] or [])
    except (KeyError, TypeError, AttributeError):
        return False
    return stored["task"] in get_args(Task) and isinstance(stored["class_names"], list)
