"""The encoder, which turns a graph's columns into features. It is fitted once, and then applied."""

from __future__ import annotations  # so that naming `io.Table` does not load Arrow

import dataclasses
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, Self, get_args, get_origin, get_type_hints

import numpy as np
import scipy.sparse

from dfnets import io
from dfnets._migrations import PART_VERSION, current_part
from dfnets.data._graph_parts import EdgesPart, NeighboursPart, PositionPart, WeightPart
from dfnets.data._parts import (
    CategoryPart,
    ColumnPart,
    DatePart,
    MatrixPart,
    NumberPart,
    Part,
    RawGraph,
    Selection,
    TextPart,
)
from dfnets.data._scaling import FeatureMatrix, joined_columns

_SAMPLED_EDGES = 20_000
_OF_NODES = NumberPart, DatePart, CategoryPart, TextPart, MatrixPart
_OF_GRAPH = NeighboursPart, EdgesPart, PositionPart
_CLASSES = {each.kind: each for each in (*_OF_NODES, *_OF_GRAPH, WeightPart)}
EVERY = slice(None)


class Period(NamedTuple):
    """Selects the nodes and the edges that there were at some time. The default is all."""

    nodes: Selection = EVERY
    edges: Selection = EVERY


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Holds the parts, in the order of their features: the nodes' own, and then the graph's."""

    parts: tuple[Part, ...]

    @classmethod
    def fit(cls, raw: RawGraph, plan: io.Plan, period: Period, is_directed: bool | None) -> Self:
        """Fits the plan's columns to one period.

        `is_directed` is what the user or the file says of the edges, and None if neither does.
        """
        parts: list[Part] = []
        if raw.node_table is not None:
            rows = None if period.nodes is EVERY else np.arange(raw.count)[period.nodes]
            parts += _fit_columns(raw.node_table, plan.node_columns, rows, period)
        if raw.matrix is not None:
            values = raw.matrix.values if period.nodes is EVERY else raw.matrix.values[period.nodes]
            parts.append(MatrixPart.fit(raw.matrix._replace(values=values), rescale=True))
        if all(isinstance(part, TextPart) for part in parts):
            parts.append(NeighboursPart.fit(raw, raw.edge_index[:, period.edges]))
        if plan.graph_columns:
            edges = _unfitted_edges(raw, plan, period, is_directed)
            links = edges.links(raw, edges.edge_values(raw), period.edges)
            parts += [edges.fitted_to(links), PositionPart.fit(links)]
        return cls(tuple(parts))

    def transform(self, raw: RawGraph) -> Encoded:
        own = [part.transform(raw) for part in self.parts if isinstance(part, _OF_NODES)]
        return Encoded(self, raw, own, self.edges.edge_values(raw) if self.edges else {})

    def without_graph_parts(self) -> Self:
        return type(self)(tuple(part for part in self.parts if isinstance(part, _OF_NODES)))

    @property
    def graph_parts(self) -> list[Part]:
        return [part for part in self.parts if isinstance(part, _OF_GRAPH)]

    @property
    def edges(self) -> EdgesPart | None:
        """This is the first part of the graph columns, if there are any."""
        return next((part for part in self.parts if isinstance(part, EdgesPart)), None)

    @property
    def has_sides(self) -> bool:
        return self.edges is not None and self.edges.has_sides

    @property
    def graph_columns_width(self) -> int:
        return sum(part.width for part in self.parts if isinstance(part, EdgesPart | PositionPart))

    def describe(self) -> list[str]:
        """Says which features come from the graph."""
        lines = []
        for place, part in enumerate(self.parts):
            if isinstance(part, NeighboursPart):
                lacking = "no features but text" if place else "no features"
                lines.append(f"there are {lacking}, so each node is described by its neighbours")
            elif isinstance(part, EdgesPart):
                listed = ", ".join(repr(column.name[:40]) for column in part.columns)
                of_edges = f"the mean, total, extremes and spread of the edges' {listed}; "
                lines += [
                    f"graph columns: degrees; {of_edges if listed else ''}position; "
                    "--data.graph_columns false omits them",
                    "for trees also: neighbours' known labels, and their features' mean, extremes "
                    "and spread",
                ]
        return lines

    def to_plain(self) -> list[dict[str, Any]]:
        return [_to_plain(part) for part in self.parts]

    @classmethod
    def from_plain(cls, stored: list[dict[str, Any]]) -> Self:
        """Takes what `to_plain` gave, in any release.

        Raises:
            KeyError: Or TypeError, if it is something else.
        """
        return cls(tuple(map(_from_plain, stored)))


@dataclasses.dataclass(frozen=True)
class Encoded:
    """Holds the nodes' `own` blocks of features, and makes the graph's from all edges or some."""

    encoder: Encoder
    raw: RawGraph
    own: list[FeatureMatrix]
    edge_values: dict[str, np.ndarray]

    def blocks(self, is_made: Selection = EVERY) -> list[FeatureMatrix]:
        """Returns the features of each part."""
        blocks, edges = list(self.own), self.encoder.edges
        links = edges.links(self.raw, self.edge_values, is_made) if edges else None
        for part in self.encoder.parts:
            if isinstance(part, NeighboursPart):
                ends = self.raw.edge_index[:, is_made]
                blocks.append(part.transform(self.raw, ends, is_alone=not self.own))
            elif isinstance(part, EdgesPart | PositionPart) and links is not None:
                blocks.append(part.transform(links))
        return blocks

    def features_at(self, is_there: np.ndarray, is_made: np.ndarray) -> FeatureMatrix:
        """Returns the features of some period. The rows of later nodes are empty."""
        features = joined_columns(self.blocks(is_made))
        return scipy.sparse.diags_array(is_there, dtype=np.float32, format="csr") @ features


def _fit_columns(
    whole: io.Table, kinds: Mapping[str, io.Kind] | None, rows: np.ndarray | None, period: Period
) -> list[ColumnPart]:
    table = whole if rows is None else whole.rows(rows).contiguous()
    parts: list[ColumnPart] = []
    for name, kind in io.features_among(kinds).items():
        column = table.find(name, "the plan", by_number=False)
        part: ColumnPart | None
        if period.nodes is not EVERY and len(table.columns[column].unique()) < 2:
            part = None  # a network would have untrained weights for its later values
        elif kind == "number":
            part = NumberPart.fit(name, table, column)
        elif kind == "date":
            part = DatePart.fit(name, table, column, whole)
        else:
            part = (TextPart if kind == "text" else CategoryPart).fit(name, table, column)
        if part is None or not part.width:
            table.context.notes.append(
                f"{name!r} is not used, since it tells no training rows apart"
            )
        else:
            parts.append(part)
    return parts


def _unfitted_edges(
    raw: RawGraph, plan: io.Plan, period: Period, is_directed: bool | None
) -> EdgesPart:
    columns: list[ColumnPart] = [] if raw.weights is None else [WeightPart("weight")]
    if raw.edge_table is not None:
        rows = np.arange(raw.edge_index.shape[1])[period.edges]
        rows = rows[:: 1 + len(rows) // _SAMPLED_EDGES]
        columns = _fit_columns(raw.edge_table, plan.edge_columns, rows, period)
    is_signed = bool(raw.weights is not None and (raw.weights < 0).any())
    # A table with columns of its own lists events, which have a direction.
    lists_events = is_signed or any(part.name.lower() != "weight" for part in columns)
    has_clock = plan.split_by is not None and plan.time_column is not None and plan.use_times
    return EdgesPart(
        columns,
        has_sides=lists_events if is_directed is None else is_directed,
        clock=str(plan.time_column) if has_clock else None,
        is_signed=is_signed,
    )


def _to_plain(part: Part) -> dict[str, Any]:
    fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    if isinstance(part, EdgesPart):
        fields["columns"] = [_to_plain(column) for column in part.columns]
    return {"kind": part.kind, "version": PART_VERSION, **fields}


def _from_plain(stored: dict[str, Any]) -> Any:
    stored = current_part(stored)
    part_class = _CLASSES[stored["kind"]]
    fields = {name: stored[name] for name in _field_types(part_class)}
    for name, allowed in _field_types(part_class).items():
        if not isinstance(fields[name], allowed):
            raise TypeError(f"a part's {name} is of the wrong type.")
    if part_class is EdgesPart:
        fields["columns"] = [_from_plain(column) for column in fields["columns"]]
    return part_class(**fields)


@cache
def _field_types(part_class: type[Part]) -> dict[str, tuple[type, ...]]:
    """The plain types that each field may have, without looking into lists."""

    def outer(hint: Any) -> tuple[type, ...]:
        if get_origin(hint) in (None, list):
            return (get_origin(hint) or hint,)
        members = get_args(hint)  # of a union, or the values of a Literal
        return (str,) if isinstance(members[0], str) else sum(map(outer, members), ())

    hints = get_type_hints(part_class)
    return {field.name: outer(hints[field.name]) for field in dataclasses.fields(part_class)}
