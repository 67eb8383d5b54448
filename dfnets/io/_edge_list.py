"""Reads a table of edges by a plan, and says what every reader of a graph returns."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dfnets.io._cells import is_place_name, name_in_plan, place_name
from dfnets.io._ids import GAP_WORDS, Dictionary, first_lost_id
from dfnets.io._matrices import Matrix
from dfnets.io._options import Plan
from dfnets.io._table import Table, as_numpy, concatenate, name_key, without_totals

SKIP = "set --data.skip_bad_rows true to leave such rows out"


class Sides(NamedTuple):
    """Describes two sets of nodes. The `first` names are the sources', and the rest the targets'.

    The same name may occur in both sets. `kinds` has a word for each, such as its column's name.
    """

    first: int
    kinds: tuple[str, str]


@dataclasses.dataclass(frozen=True)
class GraphFile:
    """Holds the edges of a file, and what comes with them.

    Attributes:
        pairs: `[2, E]` places in `names`.
        weights: `[E]`, or None if all are 1.
        where: Names the file and line of an edge.
        names: The nodes' ids as an Arrow array of text.
        is_numbered: The file is a matrix, and `names` only labels its rows.
        is_undirected: The file says so.
        shape: That of a matrix which was stored as one, and so may have two sets of nodes.
        sides: Is set if the sources and the targets are two sets of nodes.
        edges: The edges' other columns under the plan's names, with a row for each edge.
        nodes: The node table that the file carries.
        features: The matrix of features that an `.npz` carries.
        arrays: All of its arrays, among which may be labels and a split.
    """

    path: Path
    pairs: np.ndarray
    weights: np.ndarray | None
    where: Callable[[int], str]
    names: pa.Array
    is_numbered: bool = False
    is_undirected: bool = False
    shape: tuple[int, int] | None = None
    sides: Sides | None = None
    edges: Table | None = None
    nodes: Table | None = None
    features: Matrix | None = None
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def but(self, **changes: Any) -> "GraphFile":
        return dataclasses.replace(self, **changes)

    def only(self, is_kept: np.ndarray) -> "GraphFile":
        """Returns these edges. The ids of an edge list that they do not use go too."""
        [kept] = is_kept.nonzero()
        if not len(kept):
            raise ValueError(f"{self.path} has no row that can be used; check its columns.")
        pairs, names = self.pairs[:, kept], self.names
        if not self.is_numbered and self.shape is None and self.nodes is None:
            codes, used = pd.factorize(pairs.ravel())
            pairs, names = codes.reshape(2, -1).astype(pairs.dtype), names.take(used)
        return self.but(
            pairs=pairs,
            names=names,
            weights=None if self.weights is None else self.weights[kept],
            where=lambda edge: self.where(int(kept[edge])),
            edges=None if self.edges is None else self.edges.rows(kept),
        )


def read_edge_list(head: Table, later: Iterator[Table], plan: Plan, remedy: str) -> GraphFile:
    """Numbers the ends part by part, so that their text is never all in memory.

    `head` is the first part of the table, with its header if it has one. `remedy` is a further
    way past a row that lacks an end.
    """
    first = with_cytoscape_ends(head)
    source, target = _find_ends(first, plan)
    others = [column for column in range(first.width) if column not in (source, target)]
    planned = {plan.weight_column, plan.time_column, *(plan.edge_columns or ())}
    names = [place_name(c) if place_name(c) in planned else name_in_plan(first, c) for c in others]

    ids = Dictionary(max(1, torch.get_num_threads() // 2))  # the other threads parse the next part
    codes, rest = [], []
    headed = (with_cytoscape_ends(dataclasses.replace(part, names=head.names)) for part in later)
    for part in itertools.chain([first], headed):
        left, right = sorted((source, target))
        # A row of totals lacks an end, or has a word among numbers.
        if len(part) and (not part.cell(-1, right) or part.cell(0, left).isdecimal()):
            part = without_totals(part, left)
        numbered = ids.add(part.columns[source]), ids.add(part.columns[target])
        codes.append(torch.from_numpy(np.stack(numbered)))
        rest.append(dataclasses.replace(part.select(others), names=names))
    table = concatenate(rest)
    pairs = torch.cat(codes, 1).numpy()
    graph = GraphFile(table.path, pairs, None, table.where, ids.texts(), edges=table)
    return _with_both_ends(graph, (first.name(source), first.name(target)), plan, table, remedy)


def _find_ends(table: Table, plan: Plan) -> list[int]:
    """If only one end goes by its place, it is pandas' unnamed index, which may have moved."""
    planned = {"source_column": plan.source_column, "target_column": plan.target_column}
    unnamed, ends = table.matching({""}), []
    has_index = len(unnamed) == 1 and sum(map(is_place_name, planned.values())) == 1
    for option, name in planned.items():
        is_index = has_index and is_place_name(name) and not table.matching({name_key(str(name))})
        ends.append(unnamed[0] if is_index else table.find(str(name), option))
        table.require_text(ends[-1])
    return ends


def with_cytoscape_ends(table: Table) -> Table:
    """Cytoscape's edge table has both ends in one cell, as in "a (binds) b"."""
    names = table.matching({"name", "sharedname"})
    if not names or not table.matching({"interaction"}) or table.matching({"source"}):
        return table
    found = pc.extract_regex(table.columns[names[0]], r"^(?P<a>.+) \([^()]+\) (?P<b>.+)$")
    if len(found) and found.null_count == len(found):
        return table
    ends = [pc.struct_field(found, [place]).fill_null("") for place in (0, 1)]
    headers = [*(table.names or []), "source", "target"]
    return dataclasses.replace(table, names=headers, columns=[*table.columns, *ends])


def _with_both_ends(
    graph: GraphFile, ends: tuple[str, str], plan: Plan, table: Table, other_remedy: str
) -> GraphFile:
    """Refuses a row that lacks an id, or leaves it out if the plan says so."""
    is_word = as_numpy(pc.is_in(graph.names, GAP_WORDS))
    if plan.skip_bad_rows:
        is_missing = is_word | as_numpy(pc.equal(graph.names, ""))
        if (is_bad := is_missing[graph.pairs].any(0)).any():
            note_skipped(graph, is_bad, "an end is missing", table.context.notes)
            graph, is_word = graph.only(~is_bad), is_word[:0]
    # NA is a name among names. So each end is judged apart, since one may hold only numbers.
    groups = [np.unique(end) for end in graph.pairs] if is_word.any() else []
    for codes in (None, *groups):
        if lost := first_lost_id(graph.names if codes is None else graph.names.take(codes)):
            code = lost.place if codes is None else codes[lost.place]
            row, side = np.argwhere(code == graph.pairs.T)[0]
            remedy = f"fill it in, or {other_remedy}" if lost.is_missing else "restore it, as text"
            raise ValueError(f"{graph.where(row)}: {ends[side]!r} {lost.problem}; {remedy}.")
    return graph


def note_skipped(graph: GraphFile, is_bad: np.ndarray, cause: str, notes: list[str]) -> None:
    first = graph.where(int(is_bad.argmax()))
    notes.append(f"{is_bad.sum():,} rows were left out, since {cause}; the first is {first}")
