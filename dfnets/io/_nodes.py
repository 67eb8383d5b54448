"""Joins a graph to the tables that describe its nodes, by the ids that a plan names."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io._edge_list import GraphFile
from dfnets.io._graphs import with_one_spelling
from dfnets.io._ids import check_ids, numbered, places_of, require_row_order, without_points
from dfnets.io._options import Plan, features_among
from dfnets.io._source import ReadContext
from dfnets.io._table import TEXT, TOTALS, Cells, Table, as_list, matches, without_totals
from dfnets.io._values import is_gap, share_of_numbers


class Nodes(NamedTuple):
    """Holds the nodes' `ids` as Arrow text, the edges as places among those, and their table."""

    ids: pa.Array
    edge_index: np.ndarray
    table: Table | None = None


class Unknown(NamedTuple):
    """Describes the ends of edges that a table lacks.

    Attributes:
        name: The first of them.
        are_most: Hardly any end is known.
        are_at_one_end: They are all sources, or all targets, so they may be another kind of node.
    """

    name: str
    are_most: bool
    are_at_one_end: bool


def join_nodes(graph: GraphFile, table: Table, plan: Plan) -> Nodes:
    """Joins a graph to its node table. Without an `id_column`, the rows are the nodes in order."""
    column = None if plan.id_column is None else table.find(plan.id_column, "id_column")
    if column is None:
        require_row_order(table, _columns_in_use(table, plan))
    if graph.is_numbered:
        return _join_matrix(graph, table, column)
    if column is None:
        ids, among = numbered(len(table)), "the row numbers"
    else:
        last = table.columns[column][-1:]
        if TOTALS.fullmatch(last[0].as_py()) and places_of(last, graph.names)[0] < 0:
            table = without_totals(table, column)
        table = _without_units(table, column, graph.names)
        check_ids(table, column)
        ids, among = table.columns[column], f"the column {table.name(column)!r}"
        among = "the unnamed index" if table.is_unnamed(column) else among
    graph, is_other = with_sides_apart(graph, plan)
    is_settled = plan.node_columns is not None and plan.edge_columns is not None  # by a run

    def why(unknown: Unknown) -> str:
        remedy = "Add it there, or set --data.add_unknown_nodes true"
        if unknown.are_most:
            remedy = "Nor are most others; spell the ids alike, or set --data.id_column"
        elif unknown.are_at_one_end and graph.sides is None and not is_settled:
            remedy = (
                "If the two ends are two kinds of node, such as users and films, set "
                "--data.bipartite true. Otherwise add it there, or set --data.bipartite false "
                "--data.add_unknown_nodes true"
            )
        return (
            f"the node {unknown.name!r} is unknown: it is not in {among} of {table.path}. {remedy}"
        )

    may_add = is_other | plan.add_unknown_nodes
    ids, edge_index = place_edges(graph, ids, may_add, why, table.context)
    if added := len(ids) - len(table):
        table = table.rows(np.r_[np.arange(len(table)), np.full(added, -1)])
    return Nodes(ids, edge_index, table)


def _columns_in_use(table: Table, plan: Plan) -> set[int]:
    """The columns that are known to be no ids."""
    roles = plan.label_column, plan.split_column, plan.split_by
    choices = plan.feature_columns, plan.categorical_columns, plan.ignore_columns
    names = [name for option in (*roles, *choices) for name in as_list(option)]
    names += features_among(plan.node_columns)
    return {column for name in names for column in table.lookup(name)}


def nodes_of_edges(graph: GraphFile, plan: Plan, context: ReadContext, count: int | None) -> Nodes:
    """Returns the nodes of a graph without a table. A matrix of features may give their `count`."""
    if graph.is_numbered:
        return Nodes(graph.names, graph.pairs)
    if count is None:
        graph, _ = with_sides_apart(with_one_spelling(graph, context.notes), plan)
        return Nodes(graph.names, graph.pairs)

    def why(unknown: Unknown) -> str:
        rows = f"the features' rows are the nodes 0 to {count - 1}"
        return f"the node {unknown.name!r} is unknown; {rows}, unless --data.nodes lists their ids"

    graph, _ = with_sides_apart(graph, plan)
    return Nodes(*place_edges(graph, numbered(count), False, why, context))


def prefixed_names(graph: GraphFile) -> pa.Array:
    """Returns the ids of two sets with the name of their set in front, as in "item_id:7"."""
    assert graph.sides is not None
    is_target = np.arange(len(graph.names)) >= graph.sides.first
    kinds = pa.array(graph.sides.kinds, TEXT).take(is_target.astype(np.int8))
    return pc.binary_join_element_wise(kinds, graph.names, pa.scalar(":", TEXT))


def with_sides_apart(graph: GraphFile, plan: Plan) -> tuple[GraphFile, np.ndarray]:
    """Gives two sets of nodes distinct ids, and tells which are of a set that has no table."""
    nothing = np.zeros(len(graph.names), bool)
    if graph.sides is None:
        return graph, nothing
    if plan.node_side == "prefixed":
        return graph.but(names=prefixed_names(graph)), nothing
    first = graph.sides.first
    if plan.node_side == "both":
        if (is_shared := places_of(graph.names[:first], graph.names[first:]) >= 0).any():
            name = graph.names[int(is_shared.argmax())].as_py()[:60]
            raise ValueError(
                f"{graph.path}: the id {name!r} is in both sets of nodes, which have had distinct "
                "ids; rename one, or set --data.bipartite false if they are one node."
            )
        return graph, nothing
    is_target = np.arange(len(graph.names)) >= first
    is_other = is_target if plan.node_side == "sources" else ~is_target
    return graph.but(names=pc.if_else(is_other, prefixed_names(graph), graph.names)), is_other


def place_edges(
    graph: GraphFile,
    ids: Cells,
    may_add: np.ndarray | bool,
    why: Callable[[Unknown], str],
    context: ReadContext,
) -> tuple[pa.Array, np.ndarray]:
    """Returns the ids, with any that were added, and the edges as places among them.

    Args:
        may_add: For all of the graph's names or for each, whether it may be added if it is lacking.
        why: Words the refusal of those that may not.
    """
    places = places_of(graph.names, ids)
    is_known = places >= 0
    if not graph.names.filter(is_known).equals(ids.take(places[is_known])):
        plain = without_points(ids)
        if not plain.equals(ids) and len(pc.unique(plain)) == len(ids):
            context.notes.append("ids such as 5.0 were matched with 5")
            ids = plain
    if is_known.all():
        return ids, places[graph.pairs]
    are_most = bool(10 * is_known.sum() < min(len(ids), len(places)))
    is_refused = (~is_known & (are_most | ~np.asarray(may_add)))[graph.pairs]
    if is_refused.any():
        edge, side = np.argwhere(is_refused.T)[0]
        name = graph.names[int(graph.pairs[side, edge])].as_py()[:60]
        unknown = Unknown(name, are_most, not is_refused[1 - side].any())
        raise ValueError(f"{graph.where(edge)}: {why(unknown)}.")
    added = np.unique(graph.pairs[~is_known[graph.pairs]])
    places[added] = len(ids) + np.arange(len(added))
    return pa.concat_arrays([ids, graph.names.take(added)]), places[graph.pairs]


def _without_units(table: Table, column: int, names: Cells) -> Table:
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


def _join_matrix(graph: GraphFile, table: Table, column: int | None) -> Nodes:
    """The nodes keep the matrix's order, which the file's other arrays share."""
    ids, count = graph.names, len(graph.names)
    if column is not None:
        check_ids(table, column)
        given = table.columns[column]
        counted = [numbered(count, first) for first in (0, 1) if len(table) == count]
        for tried in (ids, *counted):
            if (places_of(given, tried) >= 0).all():
                return Nodes(tried, graph.pairs, table.rows(places_of(tried, given)))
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
    return Nodes(ids, graph.pairs, table)


def by_id(table: Table, column: int, ids: Cells) -> Table:
    """Returns a further table about the nodes, with its rows in their order."""
    check_ids(table, column)
    if (unknown := places_of(table.columns[column], ids) < 0).any():
        name = table.cell(row := int(unknown.argmax()), column)
        remedy = "correct or remove the row"
        if table.is_unnamed(column):
            remedy = "it is from the unnamed index, so drop that, or add a column of ids, named id"
        raise table.error(row, f"the node {name[:60]!r} is unknown; {remedy}.")
    return table.rows(places_of(ids, table.columns[column]))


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
