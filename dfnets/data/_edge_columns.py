"""Reads the edge table's own columns, and tells which edges there were at a time."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from dfnets import io
from dfnets.data._dataset import NodeDataset
from dfnets.data._feature_columns import column_values, encode_column, fit_column
from dfnets.data._schema import Part

_SAMPLED_ROWS = 20_000
_MOST_KINDS, _MOST_VALUES = 20, 64
_CLOCK = re.compile(r"(?i)(^|[\W_])(time|timestamp|ts|date|datetime|day|step|month|year|at)$")


def fit_edge_columns(graph: io.GraphFile, rows: np.ndarray, ignored: list[Any]) -> list[Part]:
    """Returns a part for each column of numbers, times or a few kinds, as these rows show it."""
    if graph.edges is None:
        return [] if graph.weights is None else [{"kind": "number", "name": "weight"}]
    context = dataclasses.replace(graph.edges.context, notes=[])
    table = graph.edges.rows(rows[:: 1 + len(rows) // _SAMPLED_ROWS]).contiguous()
    table, parts, width = dataclasses.replace(table, context=context), list[Part](), 0
    for column in range(table.width):
        name = table.name(column)
        if io.name_keys(name) & io.name_keys(*ignored) or len(table.lookup(name)) > 1:
            continue
        try:
            part = fit_column(table, column, False, False)
            if isinstance(part, str) or part["kind"] == "text" or io.name_keys(name) & io.ID_NAMES:
                continue
            part, count = part | {"name": name}, len(part.get("values", [name]))
            if count <= _MOST_KINDS and width + count <= _MOST_VALUES:
                edge_values(graph, [part])
                parts, width = [*parts, part], width + count
        except ValueError as error:  # the graph itself is still sound
            context.warn(f"the edges' column {name!r} is not used: {str(error).rstrip('.')}")
    return parts


def edge_values(graph: io.GraphFile, parts: list[Part]) -> dict[str, np.ndarray]:
    """Returns a number for each edge from each part, or one from each of a category's values."""
    table, found = graph.edges, {}
    for part in parts:
        name = part["name"]
        if name.lower() == "weight" and not (table and "shift" in part and table.lookup(name)):
            weights = np.ones(graph.pairs.shape[1]) if graph.weights is None else graph.weights
            found[name] = weights.astype(np.float64)
        elif table is None:
            raise ValueError(f"the model needs the edges' column {name!r}; pass an edge list.")
        elif part["kind"] == "category":
            block = encode_column(table.contiguous(), part).toarray().T
            found |= {f"{name} = {kind}": v for kind, v in zip(part["values"], block, strict=True)}
        else:
            found[name] = column_values(table.contiguous(), part)
    return found


def times_in(table: io.Table, column: int) -> np.ndarray:
    """Reads the column of `split_by`, or that of the edges' times. Dates become Unix times."""
    form, is_twofold = None, False
    if io.share_of_numbers(table.columns[column]) <= 0.5:
        form, is_twofold = io.date_format(table.columns[column])
        if form is None or is_twofold:
            raise ValueError(
                f"{table.path}: split_by needs numbers or clear dates in {table.name(column)!r}; "
                "write them like 2026-01-31."
            )
    found = io.parse_dates(table, column, form) if form else io.parse_numbers(table, column)
    return io.with_odd_as_gaps(table, column, found)


def clock_of(table: io.Table | None, split_by: str, ignored: list[Any]) -> int | None:
    """Finds the column that says when each edge was made."""
    if table is None:
        return None
    free = [c for c in range(table.width) if c not in table.matching(io.name_keys(*ignored))]
    named = [c for c in free if _CLOCK.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", table.name(c)))]
    same = [c for c in table.matching(io.name_keys(split_by)) if c in free]
    timed = [c for c in free if io.holds_times(table, c)]
    found = same or [c for c in named if c in timed] or named or timed
    if found[1:]:
        raise ValueError(
            f"{table.path}: any of {table.listed(found)} could say when an edge was made; list the "
            "others in --data.ignore_columns."
        )
    return found[0] if found else None


@dataclasses.dataclass
class Timeline:
    """Holds when each node and each edge came to be. A node with NaN was always there."""

    nodes: np.ndarray
    edges: np.ndarray

    def until(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Tells which nodes, and which edges, there were when the last of these nodes came."""
        end = np.nanmax(self.nodes[nodes], initial=-np.inf)
        return ~(self.nodes > end), self.edges <= end

    def dataset(
        self, features_of: Callable[..., Any], whole: NodeDataset, nodes: np.ndarray
    ) -> NodeDataset:
        """Returns the data as it was then. Later nodes keep their rows, which are empty."""
        is_there, is_made = self.until(nodes)
        return dataclasses.replace(
            whole,
            features=features_of(is_there, is_made),
            edge_index=whole.edge_index[:, is_made],
            edge_weight=None if whole.edge_weight is None else whole.edge_weight[is_made],
            edge_values={name: values[is_made] for name, values in whole.edge_values.items()},
            until=None,
        )
