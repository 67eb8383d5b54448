"""What every reader of a graph file returns."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dfnets.data._readers.table import Table


@dataclasses.dataclass
class GraphFile:
    """The edges that a file holds, and what comes with them.

    Attributes:
        pairs: `[2, E]` places in `names`.
        names: The nodes' ids as an Arrow array, or None for a matrix, whose nodes are numbered.
        where: Names the file and line of an edge.
        count: The number of a matrix's nodes.
        first_number: What the file calls its first node.
        may_start_with_header: The first edge is text that could also be two column names.
        is_undirected: The file says so.
        nodes: The node table that the file carries.
        arrays: The features, labels and splits that an `.npz` carries.
    """

    path: Path
    pairs: np.ndarray
    weights: np.ndarray | None
    where: Callable[[int], str]
    names: Any = None
    count: int = 0
    first_number: int = 0
    may_start_with_header: bool = False
    is_undirected: bool = False
    nodes: Table | None = None
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def check_weights(self) -> None:
        if self.weights is None:
            return
        if self.weights.dtype.kind not in "biuf" or self.weights.shape != self.pairs.shape[1:]:
            raise ValueError(f"{self.path} must hold one real weight for each edge; save it anew.")
        for bad, problem in (
            (~np.isfinite(self.weights), "is not finite; correct it"),
            (
                self.weights < 0,
                "is negative; use weights of at least 0, or set --data.use_weights false",
            ),
        ):
            if bad.any():
                edge = int(bad.argmax())
                raise ValueError(
                    f"{self.where(edge)}: the weight {self.weights[edge]:g} {problem}."
                )
