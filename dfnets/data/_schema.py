"""What a checkpoint keeps about its data, so that the model can be run on other data."""

from typing import Any, TypedDict, get_args

from dfnets.data._dataset import NodeDataset, Task

Part = dict[str, Any]  # says how one run of feature columns is made

# The fields that each kind of part must have. Those that `Files` makes now have "version" 2, a
# number's part has its "unit" and its "typical" size, and a text's may have a "separator".
_PARTS: dict[str, dict[str, Any]] = {
    "number": {"name": str, "shift": float, "scale": float, "marks_gaps": bool},
    "time": {"name": str, "shift": float, "scale": float, "marks_gaps": bool, "format": str},
    "text": {"name": str, "words": list, "weights": list},
    "category": {"name": str, "values": list},
    "matrix": {"width": int, "shift": list, "scale": list},
    "neighbours": {"ids": list},
    "edges": {"has_sides": bool, "columns": list}
    | dict.fromkeys(("values", "names", "unit", "shift", "scale"), list),
    "position": {"width": int, "known": bytes},
}
GRAPH_KINDS = ("edges", "position")  # the parts of `graph_columns`, which come last


class Schema(TypedDict):
    """Holds the task, the class names and the feature encoding that a model was trained with."""

    task: Task
    class_names: list[str]
    encoding: list[Part] | None  # None for a dataset that makes its own features
    self_loops: bool


def schema_of(dataset: NodeDataset, self_loops: bool) -> Schema:
    names = dataset.class_names or range(dataset.num_classes)
    return Schema(
        task=dataset.task,
        class_names=[str(name) for name in names],
        encoding=dataset.encoding,
        self_loops=bool(self_loops),
    )


def column_names(part: Part) -> list[str]:
    """What each of a part's feature columns stands for."""
    if part["kind"] == "neighbours":
        return [*(f"joined to {node}" for node in part["ids"]), "degree"]
    if part["kind"] == "edges":
        return part["names"]
    if part["kind"] == "position":
        return [f"neighbours' position {column}" for column in range(part["width"])]
    if part["kind"] == "matrix":
        return [f"feature {column}" for column in range(part["width"])]
    name = part["name"]
    if part["kind"] == "category":
        return [f"{name} = {value}" for value in part["values"]]
    if part["kind"] == "text":
        return [f"{name} has {word}" for word in part["words"]]
    return [name, f"{name} is missing"][: 1 + part["marks_gaps"]]


def own_columns(data: NodeDataset, made: tuple[str, ...] = ("neighbours", *GRAPH_KINDS)) -> int:
    """Counts the feature columns that come before those of the kinds that the graph `made`."""
    parts = [part for part in data.encoding or [] if part["kind"] in made]
    return data.features.shape[1] - sum(len(column_names(part)) for part in parts)


def is_schema(stored: Any) -> bool:
    if not isinstance(stored, dict) or stored.keys() != Schema.__annotations__.keys():
        return False
    parts = stored["encoding"] or []
    return (
        stored["task"] in get_args(Task)
        and isinstance(stored["class_names"], list)
        and isinstance(parts, list)
        and all(isinstance(part, dict) and _is_part(part) for part in parts)
    )


def _is_part(part: Part) -> bool:
    fields = _PARTS.get(str(part.get("kind")))
    return fields is not None and all(isinstance(part.get(k), kind) for k, kind in fields.items())
