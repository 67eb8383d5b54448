"""The options that say how to read a set of files. With every one filled in, they are a plan."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, Self

Column = str | int
"""This is a column's name, or its place from 1. A plan calls the third "column 3" if need be."""
Columns = Column | Sequence[Column] | None

Kind = Literal["number", "date", "category", "text", "id", "constant", "empty", "ignored"]
"""This says what a column holds. The first four are features, and the others are not used."""
FEATURE_KINDS = ("number", "date", "category", "text")

NodeSide = Literal["sources", "targets", "both", "prefixed"]
"""This says which of two sets of nodes keep their plain ids, as the node table spells them."""

Task = Literal["multiclass", "multilabel", "regression"]
"""Each node has one class, any of several labels, or numbers."""
TaskChoice = Literal["auto", "multiclass", "multilabel", "regression"]
"""This is a `Task`, or "auto" for the one that the labels suggest."""


class TableInMemory(Protocol):
    """This is a pandas DataFrame or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Plan:
    """Holds the `--data.*` options, which `dfnets.data.Files` and `dfnets recommend` describe.

    As the user gives them, None leaves a choice open. In what `make_plan` returns, nothing is
    open: a column that is None does not exist, and an option that is None does not apply.
    """

    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    ignore_columns: Columns = None

    edge_sheet: str | int | None = None
    edge_separator: str | None = None
    edge_header: bool | None = None
    source_column: Column | None = None
    target_column: Column | None = None
    bipartite: bool | None = None
    weight_column: Column | None = None
    use_weights: bool = True
    min_rating: float | None = None
    time_column: Column | None = None
    use_times: bool = True
    skip_bad_rows: bool = False
    graph_columns: bool = False
    edge_columns: Mapping[str, Kind] | None = None

    node_sheet: str | int | None = None
    node_separator: str | None = None
    node_header: bool | None = None
    id_column: Column | None = None
    node_side: NodeSide | None = None
    add_unknown_nodes: bool = False
    feature_sheet: str | int | None = None
    feature_columns: Columns = None
    categorical_columns: Columns = None
    trusted_columns: Columns = None
    node_columns: Mapping[str, Kind] | None = None

    label_column: Columns = None
    task: TaskChoice = "auto"
    label_separator: str | None = None
    missing_labels: Sequence[str | int] | None = None

    split_column: Column | None = None
    split_by: Column | None = None
    split_file: Any = None
    split_sheet: str | int | None = None
    use_stored_split: bool = True

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> Self:
        """Takes its options from settings that may hold others too."""
        names = {field.name for field in dataclasses.fields(cls)}
        given = {name: value for name, value in settings.items() if name in names}
        given |= {name: _as_python(name, given[name]) for name in given.keys() - {"split_file"}}
        for name in ("node_columns", "edge_columns"):
            if given.get(name):  # YAML reads the name 2020 as a number
                given[name] = {str(column): kind for column, kind in given[name].items()}
        return cls(**given)

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def _as_python(name: str, value: Any) -> Any:
    """Columns may be named by `frame.columns` or by numpy's values, but not given themselves."""
    if hasattr(value, "iloc"):
        raise TypeError(
            f"{name} cannot be a {type(value).__name__}; put the values in the table, and give the "
            "names of their columns."
        )
    return value.tolist() if hasattr(value, "tolist") else value


def features_among(columns: Mapping[str, Kind] | None) -> dict[str, Kind]:
    return {name: kind for name, kind in (columns or {}).items() if kind in FEATURE_KINDS}
