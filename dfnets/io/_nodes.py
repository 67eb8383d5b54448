"""Joins a graph to the tables that describe its nodes, by their ids."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._edge_list import GraphFile
from dfnets.io._ids import (
    ID_NAMES,
    Dictionary,
    check_ids,
    choose_ids,
    comparable,
    numbered,
    places_of,
    require_row_order,
    without_points,
)
from dfnets.io._source import ReadContext
from dfnets.io._table import NUMBER, TEXT, Table, chunks, matches, name_key, sample, without_totals
from dfnets.io._values import is_gap, share_of_numbers


class Nodes(NamedTuple):
    """Holds the nodes' `ids` as Arrow text, the edges as places among those, and their table."""

    ids: Any
    edge_index: np.ndarray
    table: Table | None = None
    id_column: int | None = None


def possible_ids(table: Table, id_column: str | int | None) -> Any:
    """Returns the cells that may be ids, in a table whose header may not be known yet."""
    named = table.matching(ID_NAMES) if id_column is None else table.lookup(id_column)
    body = table.columns[:40] if table.names else table.rows(slice(1, None)).columns[:40]
    found = [table.columns[column] for column in named]
    if id_column is None:  # other numbers would pass for ids too easily
        distinct = [cells for cells in body if len(pc.unique(cells[:2000])) == len(cells[:2000])]
        found += [cells for cells in distinct if not named or share_of_numbers(cells) < 0.5]
    return pa.chunked_array([c for cells in found for c in chunks(cells)], TEXT)


def with_names(table: Table, ids: Any) -> Table:
    """Returns a table about the nodes that have these `ids`, with its header if it has one."""
    if table.names is None:
        first = table.row(0)
        is_data = bool(NUMBER.fullmatch(first[0]))
        is_node = places_of(pa.array(first, TEXT), ids) >= 0
        for column, cells in enumerate(table.columns[:40] if first[0] else []):
            is_data |= bool(first[column]) and first[column] in cells[1:200].to_pylist()
            is_data |= is_node[column] and (places_of(sample(cells, 50), ids) >= 0).mean() > 0.5
        if first == [*map(str, range(table.width))] and "0" in table.columns[0][1:].to_pylist():
            is_data = False  # pandas numbers unnamed columns
        table = table if is_data else table.with_header()
    if not len(table):
        raise ValueError(f"{table.path} has a header but no rows; check that it was saved whole.")
    return table.contiguous()


def join_nodes(
    graph: GraphFile, table: Table, id_column: str | int | None, aside: set[int], adds: bool
) -> Nodes:
    """Joins a graph to its node table.

    Args:
        id_column: As the user gave it.
        aside: The columns that cannot be the ids.
        adds: Adds the ends of edges that the table lacks, with empty rows.
    """
    column = None if id_column is None else table.find(id_column, "id_column")
    if graph.is_numbered:
        return _join_matrix(graph, table, column, aside)
    column = choose_ids(table, graph.names, aside) if column is None else column
    if column is None:
        table.context.notes.append(f"{table.path.name} has no ids, so its rows are nodes 0, 1, ...")
        ids, among = numbered(len(table)), "the row numbers"
    else:
        if places_of(table.columns[column][-1:], graph.names)[0] < 0:
            table = without_totals(table, column)
        table = _without_units(table, column, graph.names)
        check_ids(table, column)
        ids, among = table.columns[column], f"the column {table.name(column)!r}"
    graph, is_other = with_sides_apart(graph, ids, "" if column is None else table.name(column))

    def why(name: str, is_unrelated: bool) -> str:
        remedy = "Nor are most others; spell the ids alike, or set --data.id_column"
        remedy = remedy if is_unrelated else "Add it there, or set --data.add_unknown_nodes true"
        return f"the node {name[:60]!r} is unknown: it is not in {among} of {table.path}. {remedy}"

    ids, edge_index = place_edges(graph, ids, is_other | adds, why, table.context)
    if added := len(ids) - len(table):
        table = table.rows(np.r_[np.arange(len(table)), np.full(added, -1)])
    return Nodes(ids, edge_index, table, column)


def nodes_of_edges(graph: GraphFile, context: ReadContext, count: int | None = None) -> Nodes:
    """Returns the nodes of a graph without a table. A matrix of features may give their `count`."""
    if graph.is_numbered:
        return Nodes(graph.names, graph.pairs)
    graph, _ = with_sides_apart(graph, None, "")
    if count is not None:

        def why(name: str, _: bool) -> str:
            rows = f"the features' rows are the nodes 0 to {count - 1}"
            return f"the node {name[:60]!r} is unknown; {rows}, unless --data.nodes lists their ids"

        return Nodes(*place_edges(graph, numbered(count), False, why, context))
    if (plain := comparable(without_points(graph.names))) is not graph.names:
        codes = (merged := Dictionary()).add(plain)
        if len(merged) < len(plain):
            context.notes.append("ids such as 5.0 and 5, or two encodings of é, are one node")
            return Nodes(merged.texts(), codes[graph.pairs])
    return Nodes(graph.names, graph.pairs)


def with_sides_apart(graph: GraphFile, ids: Any, id_name: str) -> tuple[GraphFile, np.ndarray]:
    """Gives the two sets of a bipartite graph distinct names, as in "item_id:7".

    The set that a table's `ids` describe keeps its names. Also tells which names are of the other.
    """
    is_other, names = np.zeros(len(graph.names), bool), graph.names
    if graph.sides is None:
        return graph, is_other
    is_target = np.arange(len(names)) >= graph.sides.first
    kinds = pa.array(graph.sides.kinds, TEXT).take(is_target.astype(np.int8))
    marked = pc.binary_join_element_wise(kinds, names, pa.scalar(":", TEXT))
    if ids is not None and (places_of(marked, ids) < 0).all():
        is_held, sides = places_of(names, ids) >= 0, (~is_target, is_target)
        if len(pc.unique(names)) == len(names) and all(is_held[side].any() for side in sides):
            return graph, is_other  # the table lists both sets, and no id is in both
        likeness = [
            (name_key(kind) == name_key(id_name), is_held[side].sum() / max(side.sum(), len(ids)))
            for kind, side in zip(graph.sides.kinds, sides, strict=True)
        ]
        is_other = is_target if likeness[0] >= likeness[1] else ~is_target
        marked = pc.if_else(is_other, marked, names)
    return dataclasses.replace(graph, names=marked), is_other


def place_edges(
    graph: GraphFile, ids: Any, may_add: Any, why: Callable[[str, bool], str], context: ReadContext
) -> tuple[Any, np.ndarray]:
    """Returns the ids, with any that were added, and the edges as places among them.

    Args:
        may_add: For all of the graph's names or for each, whether it may be added if it is lacking.
        why: Words the refusal of a name, and is told whether most others are lacking too.
    """
    places = places_of(graph.names, ids)
    is_known = places >= 0
    if not graph.names.filter(is_known).equals(ids.take(places[is_known])):
        plain = without_points(ids)
        if not plain.equals(ids) and len(pc.unique(plain)) == len(ids):
            context.notes.append("ids such as 5.0 were matched with 5")
            ids = plain
    if not is_known.all():
        is_unrelated = 10 * is_known.sum() < min(len(ids), len(places))
        if (refused := (~is_known & (is_unrelated | ~np.asarray(may_add)))[graph.pairs]).any():
            edge, side = np.argwhere(refused.T)[0]
            name = graph.names[int(graph.pairs[side, edge])].as_py()
            raise ValueError(f"{graph.where(edge)}: {why(name, is_unrelated)}.")
        added = np.unique(graph.pairs[~is_known[graph.pairs]])
        places[added] = len(ids) + np.arange(len(added))
        ids = pa.concat_arrays([ids, graph.names.take(added)])
    return ids, places[graph.pairs]


def _without_units(table: Table, column: int, names: Any) -> Table:
    """Drops a first row that names no node, and has words where the rows below have numbers."""
    first = pa.array(table.row(0), TEXT)
    if len(table) < 3 or matches(first, r"^[-+$]?\d").any():
        return table
    words = np.flatnonzero(~is_gap(first) | (table.cell(0, column) == ""))
    above_numbers = (share_of_numbers(table.columns[c][1:]) == 1 for c in words if c != column)
    if not any(above_numbers) or places_of(first[column : column + 1], names)[0] >= 0:
        return table
    table.context.notes.append(f"{table.where(0)} was left out, as a row of units")
    return table.rows(slice(1, None))


def _join_matrix(graph: GraphFile, table: Table, column: int | None, aside: set[int]) -> Nodes:
    """The nodes keep the matrix's order, which the file's other arrays share."""
    usual = table.matching(ID_NAMES) if column is None else [column]
    if len(usual) > 1:
        raise ValueError(
            f"{table.path}: the id column is ambiguous: it could be any of {table.listed(usual)}; "
            "choose it with --data.id_column."
        )
    ids, count, column = graph.names, len(graph.names), usual[0] if usual else None
    if column is None and table.names is None and table.width > 1 and 0 not in aside:
        column = 0 if len(pc.unique(table.columns[0])) == len(table) else None
    if column is None:
        require_row_order(table, aside)
        if not re.fullmatch(r"[01]", ids[0].as_py()):  # the file has names of its own
            held = [2 * (places_of(cells, ids) >= 0).sum() > len(table) for cells in table.columns]
            column = held.index(True) if any(held) else None
    if column is not None:
        check_ids(table, column)
        given = table.columns[column]
        counted = [numbered(count, first) for first in (0, 1) if len(table) == count]
        for tried in (ids, *counted):
            if (places_of(given, tried) >= 0).all():
                return Nodes(tried, graph.pairs, table.rows(places_of(tried, given)), column)
        if (known := places_of(given, ids) >= 0).mean() > 0.5:
            name = table.cell(row := int(known.argmin()), column)
            raise table.error(row, f"{graph.path} has no node {name[:60]!r}; correct the id.")
        require_row_order(table, set(range(table.width)) - {column})
        ids = given
    if len(table) != count:
        raise ValueError(
            f"{table.path} has {len(table):,} rows but {graph.path} has {count:,} nodes; give a "
            f"row for each, or an id column that names them from {graph.names[0].as_py()} on."
        )
    table.context.notes.append(f"the rows of {table.path.name} follow those of {graph.path.name}")
    return Nodes(ids, graph.pairs, table, column)


def by_id(table: Table, ids: Any, id_column: str | int | None) -> tuple[Table, int]:
    """Returns a further table about the nodes, with its rows in their order, and its id column."""
    named = table.matching([name_key(str(id_column or "id"))]) or table.matching(ID_NAMES | {""})
    column = named[0] if named else choose_ids(table, ids, set())
    if column is None:
        raise ValueError(f"{table.path} has no id column; add one, named id.")
    check_ids(table, column)
    if (unknown := places_of(table.columns[column], ids) < 0).any():
        name = table.cell(row := int(unknown.argmax()), column)
        raise table.error(row, f"the node {name[:60]!r} is unknown; correct or remove the row.")
    return table.rows(places_of(ids, table.columns[column])), column


def check_links(graph: GraphFile, nodes: Nodes, context: ReadContext) -> None:
    """Hardly any graph is nearly all isolated nodes, but a misread one often is."""
    count, listed = len(nodes.ids), nodes.edge_index.shape[1]
    is_linked = np.zeros(count, bool)
    is_linked[nodes.edge_index.ravel()] = True
    if 10 * (linked := int(is_linked.sum())) >= count:
        return
    problem = f"{graph.path} joins only {linked:,} of the {count:,} nodes"
    if listed > linked**2 > 0:
        raise ValueError(
            f"{problem}, by {listed:,} edges that mostly repeat; name the columns of their ends "
            "with --data.source_column and --data.target_column."
        )
    context.warn(f"{problem}; check that it is whole, and that both files use the same ids")
