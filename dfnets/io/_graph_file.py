"""What every reader of a graph is asked, and what it returns."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dfnets.io._table import Table


class EdgeOptions(NamedTuple):
    """Holds the options of `dfnets.data.Files` that say how to read the edges."""

    source_column: str | int | None = None
    target_column: str | int | None = None
    weight_column: str | int | None = None
    use_weights: bool = True
    edge_header: bool | None = None
    edge_sheet: str | int | None = None
    bipartite: bool | None = None

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> "EdgeOptions":
        return cls(**{name: settings[name] for name in cls._fields if name in settings})


class Sides(NamedTuple):
    """Describes two sets of nodes. The `first` names are the sources', and the rest the targets'.

    The same name may occur in both sets. `kinds` has a word for each, such as its column's name.
    """

    first: int
    kinds: tuple[str, str]


@dataclasses.dataclass
class GraphFile:
    """Holds the edges of a file, and what comes with them.

    Attributes:
        pairs: `[2, E]` places in `names`.
        weights: `[E]`, or None if all are 1.
        where: Names the file and line of an edge.
        names: The nodes' ids as an Arrow array of text.
        is_numbered: The file is a matrix, and `names` only labels its rows.
        is_undirected: The file says so.
        sides: Is set if the sources and the targets are two sets of nodes.
        edges: The edges' other columns, with a row for each edge.
        nodes: The node table that the file carries.
        features: The matrix of features that an `.npz` carries.
        arrays: All of its arrays, among which may be labels and a split.
    """

    path: Path
    pairs: np.ndarray
    weights: np.ndarray | None
    where: Callable[[int], str]
    names: Any
    is_numbered: bool = False
    is_undirected: bool = False
    sides: Sides | None = None
    edges: Table | None = None
    nodes: Table | None = None
    features: Any = None
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
