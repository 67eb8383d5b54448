"""Reads a table of edges, and says what every reader of a graph returns."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dfnets.io import _edge_columns as guess
from dfnets.io._ids import Dictionary, first_lost_id
from dfnets.io._source import Source
from dfnets.io._table import NUMBER, Table, concatenate, name_keys, without_totals
from dfnets.io._tables import Sheet, read_parts
from dfnets.io._values import read_numbers


class Sides(NamedTuple):
    """Describes two sets of nodes. The `first` names are the sources', and the rest the targets'.

    The same name may occur in both sets. `kinds` has a word for each, such as its column's name.
    """

    first: int
    kinds: tuple[str, str]
    is_named: bool = False  # by a header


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
        weight_column: The place among those of the column that gave the weights.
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
    weight_column: int | None = None
    nodes: Table | None = None
    features: Any = None
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


def read_edge_list(source: Source, asked: guess.EdgeOptions, ids: Any = None) -> GraphFile:
    """`ids` has the texts that may be the ids of a node table, if there is one."""
    known = guess.SOURCES | guess.TARGETS | name_keys(*asked[:3])
    known = set() if asked.edge_header is False else known
    parts = read_parts(source, known, Sheet(asked.edge_sheet, "edge_sheet", ("edge", "link")))
    table = next(parts)  # which decides the columns
    is_guessed = table.names is None and asked.edge_header is None
    if asked.edge_header or (is_guessed and guess.starts_with_header(table, ids)):
        table = table.with_header()
    if not len(table):
        raise ValueError(f"{table.path} has a header but no edges; check that it was saved whole.")
    headed = (dataclasses.replace(part, names=header) for header in [table.names] for part in parts)
    table, later = _with_cytoscape_ends(table), map(_with_cytoscape_ends, headed)
    ends = guess.choose_ends(table, asked, None if asked.bipartite else ids)
    weight = guess.choose_weight(table, asked, ends)
    others = [column for column in range(table.width) if column not in ends]
    ignored = [column for column in others if column != weight]
    table.context.notes.append(
        f"{table.path.name} has edges from {table.name(ends[0])!r} to {table.name(ends[1])!r}"
        + ("" if weight is None else f", weighted by {table.name(weight)!r}")
        + (f"; ignored: {table.listed(ignored)}" if ignored else "")
    )
    is_konect = asked.bipartite is None and re.match(rb"%\s*bip\b", source.content)
    if is_konect and table.context.checks_guesses:
        asked = asked._replace(bipartite=True)
    graph = _from_parts(itertools.chain([table], later), ends, others, asked.bipartite)
    pairs, names = graph.pairs, graph.names
    if source.format != ".parquet" and table.names is not None:
        places = np.array([pc.index(names, table.name(end)).as_py() for end in ends])
        if places.min() >= 0 and (places[:, None] == pairs).all(0).any():
            raise ValueError(f"{table.path} repeats its header among the edges; keep only one.")
        if is_guessed and places.max() >= 0:
            raise ValueError(
                f"{table.path}: its first row looks like a header, but names a node; add the "
                "header source,target, or set --data.edge_header."
            )
    elif is_guessed and ids is None and _is_first_edge_apart(table, pairs):
        table.context.warn(
            f"{table.where(0)} was read as an edge, though no other names its ends; if it is the "
            "header, set --data.edge_header true"
        )
    if weight is not None and graph.edges is not None:
        remedy = ", or set --data.use_weights false"
        graph.weight_column = others.index(weight)
        graph.weights = read_numbers(graph.edges, graph.weight_column, gaps=False, remedy=remedy)
    return graph


def _is_first_edge_apart(table: Table, pairs: np.ndarray) -> bool:
    """Whether the first edge is text, and alone in sharing no end with another."""
    if any(map(NUMBER.fullmatch, table.row(0))):
        return False
    is_apart = (np.bincount(pairs.ravel())[pairs] == 1).all(0)
    return bool(is_apart[0] and is_apart.mean() < 0.5)


def _with_cytoscape_ends(table: Table) -> Table:
    """Cytoscape's edge table has both ends in one cell, as in "a (binds) b"."""
    names = table.matching({"name", "sharedname"})
    if not names or not table.matching({"interaction"}) or table.matching(guess.SOURCES):
        return table
    found = pc.extract_regex(table.columns[names[0]], r"^(?P<a>.+) \([^()]+\) (?P<b>.+)$")
    ends = [pc.struct_field(found, [place]).fill_null("") for place in (0, 1)]
    headers = [*(table.names or []), "source", "target"]
    return dataclasses.replace(table, names=headers, columns=[*table.columns, *ends])


def _from_parts(
    parts: Iterable[Table], ends: tuple[int, int], others: list[int], bipartite: bool | None
) -> GraphFile:
    """Numbers the ends part by part, so that their text is never all in memory."""
    threads = max(1, torch.get_num_threads() // 2)  # the others parse the next part
    sources, codes, rest = Dictionary(threads), [], []
    targets = Dictionary(threads) if bipartite else sources
    for part in parts:
        # A row of totals lacks an end, or has a word among numbers.
        if len(part) and (not part.cell(-1, max(ends)) or part.cell(0, min(ends)).isdecimal()):
            part = without_totals(part, min(ends))
        numbered = sources.add(part.columns[ends[0]]), targets.add(part.columns[ends[1]])
        codes.append(torch.from_numpy(np.stack(numbered)))
        rest.append(dataclasses.replace(part.select(others), names=list(map(part.name, others))))
    table, pairs = concatenate(rest), torch.cat(codes, 1).numpy()
    names, sides = sources.texts(), None
    kinds = part.name(ends[0]), part.name(ends[1])
    if bipartite:
        pairs[1] += len(sources)
        names = pa.concat_arrays([names, targets.texts()])
        sides = Sides(len(sources), kinds if part.names else ("source", "target"), bool(part.names))
    if lost := first_lost_id(names):
        row, side = np.argwhere(lost[0] == pairs.T)[0]
        raise table.error(row, f"{kinds[side]!r} {lost[1]}.")
    is_open = bipartite is None and part.names and table.context.checks_guesses
    if (
        is_open
        and guess.are_two_kinds(*kinds)
        and len(shared := np.intersect1d(pairs[0], pairs[1]))
    ):
        raise ValueError(
            f"{table.path}: {kinds[0]!r} and {kinds[1]!r} seem to name two kinds of node, but "
            f"both have the id {names[int(shared[0])].as_py()[:60]!r}; set --data.bipartite true "
            "to keep them apart, or false if an id means the same node in both."
        )
    return GraphFile(table.path, pairs, None, table.where, names, sides=sides, edges=table)
