"""The parts of an encoder that make features from the graph, as it was at some time."""

import dataclasses
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from typing import Self

import numpy as np
import scipy.sparse

from dfnets.data._graph_columns import Links, Summary, edge_summaries, landmark_positions, positions
from dfnets.data._parts import CategoryPart, ColumnPart, Part, RawGraph, ScaledPart, Selection
from dfnets.data._scaling import standardisation, standardised

_MOST_NEIGHBOUR_COLUMNS = 50_000


@dataclasses.dataclass(frozen=True)
class NeighboursPart(Part):
    """Describes a node without features by which of the nodes with these `ids` it is joined to.

    `known` has a few edges by which the graph is recognised. Earlier releases stored none.
    """

    kind = "neighbours"
    ids: list[str]
    known: bytes | None

    @classmethod
    def fit(cls, raw: RawGraph, edge_index: np.ndarray) -> Self:
        degrees = np.bincount(edge_index.ravel(), minlength=raw.count)
        chosen = np.sort(np.argsort(-degrees, kind="stable")[:_MOST_NEIGHBOUR_COLUMNS])
        known = Links(raw.keys, edge_index).remember(chosen[:0], np.empty(0))
        return cls(_composed(chosen if raw.ids is None else raw.ids[chosen]), known)

    def column_names(self) -> list[str]:
        return [*(f"joined to {node}" for node in self.ids), "degree"]

    @property
    def width(self) -> int:
        return len(self.ids) + 1

    @property
    def extra_columns(self) -> int:
        return 1

    @property
    def title(self) -> str:
        return "the neighbours that it knows"

    def transform(
        self, raw: RawGraph, edge_index: np.ndarray, is_alone: bool
    ) -> scipy.sparse.sparray:
        """Returns rows of length at most 1, and a last column with the logarithm of the degree."""
        count = raw.count
        column_of = {name: column for column, name in enumerate(_composed(self.ids))}
        ids = _composed(range(count) if raw.ids is None else raw.ids)
        columns = np.array([column_of.get(name, -1) for name in ids])
        [known] = np.nonzero(columns >= 0)
        is_other = self.known is not None and not Links(raw.keys, edge_index).continues(self.known)
        if is_other or (is_alone and not len(known)):
            raise ValueError(
                "the model was trained on no columns other than text, so it knows nodes by their "
                "neighbours' ids, and this graph has few of those neighbours. If it grew from the "
                "model's, include the earlier edges. Otherwise train a model on this graph."
            )
        present = np.ones(edge_index.shape[1], bool)
        joined = scipy.sparse.csr_array((present, tuple(edge_index)), (count, count))
        joined = (joined + joined.T).astype(np.float32)
        degrees = np.diff(joined.indptr)
        entries = np.ones(len(known), "f4"), (known, columns[known])
        choice = scipy.sparse.csr_array(entries, (count, len(self.ids)))
        rows = scipy.sparse.diags_array(degrees.clip(1) ** -0.5) @ (joined @ choice)
        return scipy.sparse.hstack([rows, scipy.sparse.csr_array(np.log1p(degrees)[:, None] / 10)])


def _composed(ids: Iterable[object]) -> list[str]:
    return [unicodedata.normalize("NFC", str(name)) for name in ids]


@dataclasses.dataclass(frozen=True)
class WeightPart(ColumnPart):
    """Stands for the weights of a graph that has no table of edges."""

    kind = "weight"


@dataclasses.dataclass(frozen=True)
class EdgesPart(Part):
    """Summarises each node's edges, and their own `columns`.

    Attributes:
        has_sides: A node's edges in and out are summarised apart.
        clock: The column of times, under a split by time. It counts back from the latest edge,
            since ages recur in a later period and times do not.
        is_signed: A weight was negative, so the weights serve only as a column.
        names: Of the summaries. Each is divided by its `unit`, shortened as by a logarithm, and
            standardised by its `shift` and `scale`.
    """

    kind = "edges"
    columns: list[ColumnPart]
    has_sides: bool
    clock: str | None
    is_signed: bool
    names: list[str] = dataclasses.field(default_factory=list)
    unit: list[float] = dataclasses.field(default_factory=list)
    shift: list[float] = dataclasses.field(default_factory=list)
    scale: list[float] = dataclasses.field(default_factory=list)

    def fitted_to(self, links: Links) -> Self:
        names, units, shifts, scales = [], [], [], []
        for name, column, values in self._summaries(links):
            sizes = abs(values[abs(values) > 0])
            unit = float(np.median(sizes)) if len(sizes) else 1.0
            shift, scale = standardisation(np.arcsinh(values / unit))
            names.append(name)
            units.append(unit)
            shifts.append(shift)
            # Where degrees hardly vary, a new one must not swamp the rest.
            scales.append(max(scale, 0.5) if column is None else scale)
        return dataclasses.replace(self, names=names, unit=units, shift=shifts, scale=scales)

    def column_names(self) -> list[str]:
        return self.names

    def edge_values(self, raw: RawGraph) -> dict[str, np.ndarray]:
        """Returns a number for each edge from each column, or from each value of a category."""
        found, table = {}, raw.edge_table
        for part in self.columns:
            is_absent = table is None or not table.lookup(part.name, by_number=False)
            if isinstance(part, WeightPart) or (is_absent and part.name.lower() == "weight"):
                weights = np.ones(raw.edge_index.shape[1]) if raw.weights is None else raw.weights
                found[part.name] = weights.astype(np.float64)
            elif table is None:
                raise ValueError(
                    f"the model needs the edges' column {part.name!r}; pass an edge list to Files."
                )
            elif isinstance(part, CategoryPart):
                shares = part.encode(table).toarray().T
                found |= dict(zip(part.column_names(), shares, strict=True))
            else:
                assert isinstance(part, ScaledPart)
                found[part.name] = part.values(table)
        return found

    def links(self, raw: RawGraph, values: dict[str, np.ndarray], is_made: Selection) -> Links:
        """Returns the edges that `is_made` selects, with their `edge_values`."""
        values = {name: column[is_made] for name, column in values.items()}
        if self.clock in values:
            values[self.clock] = values[self.clock] - np.nanmax(values[self.clock], initial=-np.inf)
        return Links(raw.keys, raw.edge_index[:, is_made], values)

    def transform(self, links: Links) -> np.ndarray:
        found = {name: values for name, _, values in self._summaries(links)}
        summaries = np.stack([found[name] for name in self.names], 1)
        return standardised(np.arcsinh(summaries / self.unit), self.shift, self.scale)

    def places_by_column(self) -> dict[str, list[int]]:
        """Returns the places of the summaries that each of the edges' columns gives."""
        owners = {part.name: part.name for part in self.columns}
        for part in self.columns:
            if isinstance(part, CategoryPart):
                del owners[part.name]
                owners |= dict.fromkeys(part.column_names(), part.name)
        nothing = Links(np.arange(1), np.zeros((2, 0), int), dict.fromkeys(owners, np.zeros(0)))
        place_of = {name: place for place, name in enumerate(self.names)}
        places = defaultdict(list)
        for name, column, _ in self._summaries(nothing):
            if column is not None and name in place_of:
                places[owners[column]].append(place_of[name])
        return places

    def _summaries(self, links: Links) -> list[Summary]:
        categories = [part for part in self.columns if isinstance(part, CategoryPart)]
        shares = {name for part in categories for name in part.column_names()}
        return list(edge_summaries(links, self.has_sides, shares))


@dataclasses.dataclass(frozen=True)
class PositionPart(Part):
    """Says where in the graph a node is, from the `size` coordinates that are `known` of others."""

    kind = "position"
    size: int
    known: bytes

    @classmethod
    def fit(cls, links: Links) -> Self:
        return cls(*landmark_positions(links))

    def column_names(self) -> list[str]:
        return [f"neighbours' position {column}" for column in range(self.size)]

    def transform(self, links: Links) -> np.ndarray:
        return positions(links, self.size, self.known)
