"""Joins a graph file to a table of nodes, by their ids."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.ids import (
    ID_NAMES,
    check_ids,
    choose_ids,
    numbered,
    places_of,
    require_row_order,
    without_points,
)
from dfnets.data._readers.interning import Dictionary
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.table import Dialect, Table, as_array, as_text

_POINTS_DROPPED = "ids such as 5.0 were matched with 5"
_TOTALS = {"total", "totals", "sum", "grand total"}


class Nodes(NamedTuple):
    ids: Any  # an Arrow array of text
    edge_index: np.ndarray
    weights: np.ndarray | None
    table: Table | None  # a row for each node
    id_column: int | None


def with_names(table: Table) -> Table:
    if table.names is None and all(NUMBER.fullmatch(cell) for cell in table.row(0)[:1]):
        raise table.error(0, "the file has no header; add a first line such as id,label.")
    table = table.with_header().contiguous()
    if not len(table):
        raise ValueError(f"{table.path} has a header but no rows; check that it was saved whole.")
    return table


def join(
    graph: GraphFile,
    dialect: Dialect,
    table: Table | None,
    id_column: str | None,
    aside: set[int],
    add_unknown: bool,
    rows: int | None = None,
) -> Nodes:
    """`aside` has the columns that cannot be the ids. `rows` is the length of a feature matrix."""
    if table is None:
        return _without_table(graph, rows, dialect)
    asked = None if id_column is None else table.find(id_column, "id_column")
    if graph.names is None:
        return _join_matrix(graph, table, asked, aside)
    column = choose_ids(table, graph.names, aside) if asked is None else asked
    if column is None:
        table.dialect.notes.append(f"{table.path.name} has no ids, so its rows are nodes 0, 1, ...")
        ids = numbered(len(table))
    else:
        table = _without_totals(table, column, graph.names)
        check_ids(table, column)
        ids = table.columns[column]
    places, pairs, skipped = places_of(graph.names, ids), graph.pairs, 0
    if (places < 0).any():
        plain_names, plain_ids = without_points(graph.names), without_points(ids)
        found = places_of(plain_names, plain_ids)
        if (found < 0).sum() < (places < 0).sum() and len(pc.unique(plain_ids)) == len(ids):
            table.dialect.notes.append(_POINTS_DROPPED)
            graph, ids, places = dataclasses.replace(graph, names=plain_names), plain_ids, found
    if graph.may_start_with_header and (places[pairs[:, 0]] < 0).all():
        pairs, skipped = pairs[:, 1:], 1
        table.dialect.notes.append(f"{graph.where(0)} names no node, so it is the header")
    if (places < 0).any() and (unknown := places[pairs] < 0).any():
        is_unrelated = 10 * (places >= 0).sum() < min(len(ids), len(places))
        if not add_unknown or is_unrelated:
            edge = int(unknown.any(0).argmax())
            name = graph.names[int(pairs[unknown[:, edge].argmax(), edge])].as_py()
            raise _unknown_node(graph.where(edge + skipped), name, table, column, is_unrelated)
        added, places = np.unique(pairs[unknown]), places.copy()
        places[added] = len(ids) + np.arange(len(added))
        ids = pa.concat_arrays([ids, graph.names.take(added)])
        table = _reordered(table, np.r_[np.arange(len(table)), np.full(len(added), -1)])
    return Nodes(ids, places[pairs], graph.weights, table, column)


def _without_table(graph: GraphFile, rows: int | None, dialect: Dialect) -> Nodes:
    if graph.names is None:
        return Nodes(matrix_ids(graph), graph.pairs, graph.weights, None, None)
    if rows is None:
        ids, pairs, plain = graph.names, graph.pairs, Dictionary()
        codes = plain.add(without_points(ids))
        if len(plain) < len(ids):
            dialect.notes.append(_POINTS_DROPPED)
            ids, pairs = plain.texts(), codes[pairs]
        if graph.may_start_with_header and not np.isin(pairs[:, 0], pairs[:, 1:]).any():
            dialect.warn(
                f"{graph.where(0)} was read as an edge, though no other names its ends; if it is "
                "the header, set --data.edge_header true"
            )
        return Nodes(ids, pairs, graph.weights, None, None)
    pairs = places_of(without_points(graph.names), numbered(rows))[graph.pairs]
    if (pairs < 0).any():
        raise ValueError(
            f"{graph.where(int((pairs < 0).any(0).argmax()))}: a node is unknown; the features' "
            f"rows are the nodes 0 to {rows - 1}, unless --data.nodes lists their ids."
        )
    return Nodes(numbered(rows), pairs, graph.weights, None, None)


def _unknown_node(
    where: str, name: str, table: Table, column: int | None, is_unrelated: bool
) -> ValueError:
    among = "the row numbers" if column is None else f"the column {table.name(column)!r}"
    remedy = (
        "Add it there, choose other ids with --data.id_column, or set --data.add_unknown_nodes true"
    )
    if is_unrelated:
        remedy = "Nor are most others; spell the ids alike, or choose others with --data.id_column"
    return ValueError(
        f"{where}: the node {name[:60]!r} is unknown: it is not in {among} of {table.path}. "
        f"{remedy}."
    )


def _without_totals(table: Table, column: int, names: Any) -> Table:
    last = table.columns[column][-1:]
    others = [cell for i, cell in enumerate(table.row(len(table) - 1)) if i != column and cell]
    is_total = last[0].as_py().casefold() in _TOTALS and others and all(map(NUMBER.match, others))
    if not is_total or places_of(last, names)[0] >= 0:
        return table
    table.dialect.notes.append(f"{table.where(len(table) - 1)} was left out, as a row of totals")
    return table.rows(slice(None, len(table) - 1))


def matrix_ids(graph: GraphFile) -> Any:
    stored = graph.arrays.get("node_names", graph.arrays.get("node_ids"))
    if stored is not None and stored.shape == (graph.count,) and stored.dtype.kind in "iuSU":
        ids = pc.utf8_trim_whitespace(as_text(pa.array(stored.tolist())))
        if len(pc.unique(ids)) == graph.count:
            return ids
    return numbered(graph.count, graph.first_number)


def _join_matrix(graph: GraphFile, table: Table, column: int | None, aside: set[int]) -> Nodes:
    """The nodes keep the matrix's order, which the file's other arrays share."""
    usual = table.matching(ID_NAMES) if column is None else [column]
    if len(usual) > 1:
        raise ValueError(
            f"{table.path}: the id column is ambiguous: it could be any of {table.listed(usual)}; "
            "choose it with --data.id_column."
        )
    ids, column = matrix_ids(graph), usual[0] if usual else None
    if column is None:
        require_row_order(table, aside)
        column = None if ids.equals(numbered(len(ids), graph.first_number)) else _holder(table, ids)
    if column is not None:
        check_ids(table, column)
        given = without_points(table.columns[column])
        is_whole = len(table) == graph.count
        for candidate in [ids, *(numbered(graph.count, first) for first in (0, 1) if is_whole)]:
            if (places_of(given, candidate) >= 0).all():
                table = _reordered(table, places_of(candidate, given))
                return Nodes(candidate, graph.pairs, graph.weights, table, column)
        known = places_of(given, ids) >= 0
        if known.mean() > 0.5:
            row = int(known.argmin())
            raise table.error(
                row, f"{graph.path} has no node {table.cell(row, column)[:60]!r}; correct the id."
            )
        require_row_order(table, set(range(len(table.columns))) - {column})
        ids = table.columns[column]
    if len(table) != graph.count:
        raise ValueError(
            f"{table.path} has {len(table):,} rows but {graph.path} has {graph.count:,} nodes; "
            f"give a row for each, or an id column that numbers them from {graph.first_number}."
        )
    table.dialect.notes.append(f"the rows of {table.path.name} follow those of {graph.path.name}")
    return Nodes(ids, graph.pairs, graph.weights, table, column)


def _holder(table: Table, ids: Any) -> int | None:
    """The column that holds most of a matrix's own names, if any does."""
    found = (2 * (places_of(cells, ids) >= 0).sum() > len(table) for cells in table.columns)
    return next((column for column, holds in enumerate(found) if holds), None)


def _reordered(table: Table, rows: np.ndarray) -> Table:
    """Row -1 is an empty one."""
    taken = pa.array(rows, mask=rows < 0)
    columns = [column.take(taken).fill_null("") for column in table.columns]
    return dataclasses.replace(table, columns=columns, records=as_array(table.records)[rows])


def by_id(table: Table, ids: Any, id_column: str | None) -> tuple[Table, int]:
    """A further table about the nodes, with a row for each in their order, and its id column."""
    named = table.matching([id_column or "id"]) or table.matching(ID_NAMES | {""})
    column = named[0] if named else choose_ids(table, ids, set())
    if column is None:
        raise ValueError(f"{table.path} has no id column; add one, named id.")
    check_ids(table, column)
    given = table.columns[column]
    if (places_of(given, ids) < 0).any():
        given, ids = without_points(given), without_points(ids)
    if (unknown := places_of(given, ids) < 0).any():
        row = int(unknown.argmax())
        raise table.error(
            row, f"the node {table.cell(row, column)[:60]!r} is unknown; correct or remove the row."
        )
    return _reordered(table, places_of(ids, given)), column


def check_row_order(path: Path, nodes: Nodes) -> None:
    """A file without ids follows the nodes' order, unless their numbers suggest another."""
    for first in (0, 1):
        rows = places_of(nodes.ids, numbered(len(nodes.ids), first))
        if rows.min() >= 0 and (np.diff(rows) != 1).any():
            raise ValueError(
                f"the rows of {path} could follow the order in which the nodes are listed, or "
                "their numbers, and the two differ; put both in the order of the numbers."
            )


def check_links(graph: GraphFile, nodes: Nodes, dialect: Dialect) -> None:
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
    dialect.warn(f"{problem}; check that it is whole, and that both files use the same ids")
