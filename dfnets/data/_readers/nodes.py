"""Joins a graph file to a table of nodes, by their ids."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.interning import Dictionary
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.table import TEXT, Table, as_array, as_text, first_true, joined

ID_NAMES = {"id", "nodeid", "node", "vertex", "vertexid"}
_TOTALS = {"total", "totals", "sum", "grand total"}


class Nodes(NamedTuple):
    ids: Any  # an Arrow array of text
    edge_index: np.ndarray
    weights: np.ndarray | None
    table: Table | None  # a row for each node
    id_column: int | None


def comparable(texts: Any) -> Any:
    """Accents as one character each, since macOS stores them as two."""
    other = pc.invert(pc.string_is_ascii(texts))
    if not pc.any(other).as_py():
        return texts
    composed = texts.filter(other).to_pandas().str.normalize("NFC")
    return pc.replace_with_mask(texts, other, joined(as_text(pa.array(composed))))


def places_of(names: Any, ids: Any) -> np.ndarray:
    """The place of each name among the ids, or -1."""
    dictionary = Dictionary()
    id_codes, codes = dictionary.add(comparable(ids)), dictionary.add(comparable(names))
    places = np.full(len(dictionary), -1, np.int32)
    places[id_codes] = np.arange(len(ids), dtype=np.int32)
    return places[codes]


def numbered(count: int, first: int = 0) -> Any:
    return pa.array(np.arange(first, first + count)).cast(TEXT)


def check_ids(table: Table, column: int) -> None:
    ids = comparable(table.columns[column])
    if (row := first_true(pc.equal(ids, ""))) is not None:
        raise table.error(
            row, f"the id in {table.name(column)!r} is empty; fill it in, or remove the row."
        )
    first = Dictionary().add(ids)  # up to the first duplicate, a code is a row
    if (repeated := first != np.arange(len(ids))).any():
        row = int(repeated.argmax())
        earlier = f"{table.unit} {table.records[first[row]]}"
        raise table.error(
            row,
            f"the id {table.cell(row, column)[:60]!r} is a duplicate of {earlier}; list each node "
            "once, or choose other ids with --data.id_column.",
        )


def with_names(table: Table) -> Table:
    if table.names is None and all(NUMBER.fullmatch(cell) for cell in table.row(0)[:1]):
        raise table.error(0, "the file has no header; add a first line such as id,label.")
    table = table.with_header().contiguous()
    if not len(table):
        raise ValueError(f"{table.path} has a header but no rows; check that it was saved whole.")
    return table


def join(
    graph: GraphFile,
    table: Table | None,
    id_column: str | None,
    aside: set[int],
    add_unknown: bool,
    rows: int | None = None,
) -> Nodes:
    """`aside` has the columns that cannot be the ids. `rows` is the length of a feature matrix."""
    if table is None:
        return _without_table(graph, rows)
    asked = None if id_column is None else table.find(id_column, "id_column")
    if graph.names is None:
        return _join_matrix(graph, table, asked)
    column = _choose_ids(table, graph.names, aside) if asked is None else asked
    if column is None:
        table.dialect.notes.append(f"{table.path.name} has no ids, so its rows are nodes 0, 1, ...")
        ids = numbered(len(table))
    else:
        table = _without_totals(table, column, graph.names)
        check_ids(table, column)
        ids = table.columns[column]
    places, pairs, skipped = places_of(graph.names, ids), graph.pairs, 0
    if graph.may_start_with_header and (places[pairs[:, 0]] < 0).all():
        pairs, skipped = pairs[:, 1:], 1
        table.dialect.notes.append(f"{graph.where(0)} names no node, so it is the header")
    if (places < 0).any() and (unknown := places[pairs] < 0).any():
        if not add_unknown:
            edge = int(unknown.any(0).argmax())
            name = graph.names[int(pairs[unknown[:, edge].argmax(), edge])].as_py()
            raise _unknown_node(graph.where(edge + skipped), name, table, column)
        added, places = np.unique(pairs[unknown]), places.copy()
        places[added] = len(ids) + np.arange(len(added))
        ids = pa.concat_arrays([ids, graph.names.take(added)])
        table = _reordered(table, np.r_[np.arange(len(table)), np.full(len(added), -1)])
    return Nodes(ids, places[pairs], graph.weights, table, column)


def _without_table(graph: GraphFile, rows: int | None) -> Nodes:
    if graph.names is None:
        return Nodes(_matrix_ids(graph), graph.pairs, graph.weights, None, None)
    if rows is None:
        return Nodes(graph.names, graph.pairs, graph.weights, None, None)
    pairs = places_of(graph.names, numbered(rows))[graph.pairs]
    if (pairs < 0).any():
        raise ValueError(
            f"{graph.where(int((pairs < 0).any(0).argmax()))}: a node is unknown; the features' "
            f"rows are the nodes 0 to {rows - 1}, unless --data.nodes lists their ids."
        )
    return Nodes(numbered(rows), pairs, graph.weights, None, None)


def _unknown_node(where: str, name: str, table: Table, column: int | None) -> ValueError:
    among = "the row numbers" if column is None else f"the column {table.name(column)!r}"
    return ValueError(
        f"{where}: the node {name[:60]!r} is unknown: it is not in {among} of {table.path}. Add "
        "it there, choose other ids with --data.id_column, or set --data.add_unknown_nodes true."
    )


def _choose_ids(table: Table, names: Any, aside: set[int]) -> int | None:
    """The column with a usual name, or else the one that holds the ends of the edges."""
    usual = [column for column in table.matching(ID_NAMES) if column not in aside]
    if len(usual) == 1:
        return usual[0]
    sample = names[:: max(1, len(names) // 1000)]
    found = {
        column: int((places_of(sample, table.columns[column]) >= 0).sum())
        for column in usual or range(len(table.columns))
        if column not in aside
    }
    most = max(found.values(), default=0)
    best = [column for column in found if found[column] == most and 2 * most >= len(sample)]
    distinct = [c for c in best if len(pc.unique(table.columns[c])) == len(table)]
    best = distinct or best
    if best and all(table.columns[column].equals(table.columns[best[0]]) for column in best):
        return best[-1]
    if not best and not usual:
        rows = places_of(names, numbered(len(table)))
        if rows.min() == 0:
            return None
    problem = f"it could be any of {table.listed(best or usual)}"
    if not best and not usual:
        problem = f"none of {table.listed(found)} holds the ids that the edges use"
    raise ValueError(
        f"{table.path}: the id column is ambiguous: {problem}; choose it with --data.id_column."
    )


def _without_totals(table: Table, column: int, names: Any) -> Table:
    last = table.columns[column][-1:]
    others = [cell for i, cell in enumerate(table.row(len(table) - 1)) if i != column and cell]
    is_total = last[0].as_py().casefold() in _TOTALS and others and all(map(NUMBER.match, others))
    if not is_total or places_of(last, names)[0] >= 0:
        return table
    table.dialect.notes.append(f"{table.where(len(table) - 1)} was left out, as a row of totals")
    return table.rows(slice(None, len(table) - 1))


def _matrix_ids(graph: GraphFile) -> Any:
    stored = graph.arrays.get("node_names", graph.arrays.get("node_ids"))
    if stored is not None and stored.shape == (graph.count,) and stored.dtype.kind in "iuSU":
        ids = as_text(pa.array(stored.tolist()))
        if len(pc.unique(ids)) == graph.count:
            return ids
    return numbered(graph.count, graph.first_number)


def _join_matrix(graph: GraphFile, table: Table, column: int | None) -> Nodes:
    """The nodes keep the matrix's order, which the file's other arrays share."""
    usual = table.matching(ID_NAMES) if column is None else [column]
    if len(usual) > 1:
        raise ValueError(
            f"{table.path}: the id column is ambiguous: it could be any of {table.listed(usual)}; "
            "choose it with --data.id_column."
        )
    ids, column = _matrix_ids(graph), usual[0] if usual else None
    if column is not None:
        check_ids(table, column)
        given = table.columns[column]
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
        ids = given
    if len(table) != graph.count:
        raise ValueError(
            f"{table.path} has {len(table):,} rows but {graph.path} has {graph.count:,} nodes; "
            f"give a row for each, or an id column that numbers them from {graph.first_number}."
        )
    table.dialect.notes.append(f"the rows of {table.path.name} follow those of {graph.path.name}")
    return Nodes(ids, graph.pairs, graph.weights, table, column)


def _reordered(table: Table, rows: np.ndarray) -> Table:
    """Row -1 is an empty one."""
    taken = pa.array(rows, mask=rows < 0)
    columns = [column.take(taken).fill_null("") for column in table.columns]
    return dataclasses.replace(table, columns=columns, records=as_array(table.records)[rows])


def by_id(table: Table, ids: Any, id_column: str | None) -> tuple[Table, int]:
    """A further table about the nodes, with a row for each in their order, and its id column."""
    named = table.matching([id_column or "id"]) or table.matching(ID_NAMES | {""})
    column = named[0] if named else _choose_ids(table, ids, set())
    if column is None:
        raise ValueError(f"{table.path} has no id column; add one, named id.")
    check_ids(table, column)
    if (unknown := places_of(table.columns[column], ids) < 0).any():
        row = int(unknown.argmax())
        raise table.error(
            row, f"the node {table.cell(row, column)[:60]!r} is unknown; correct or remove the row."
        )
    return _reordered(table, places_of(ids, table.columns[column])), column


def check_row_order(path: Path, nodes: Nodes) -> None:
    """A file without ids follows the nodes' order, unless their numbers suggest another."""
    for first in (0, 1):
        rows = places_of(nodes.ids, numbered(len(nodes.ids), first))
        if rows.min() >= 0 and (np.diff(rows) != 1).any():
            raise ValueError(
                f"the rows of {path} could follow the order in which the nodes are listed, or "
                "their numbers, and the two differ; put both in the order of the numbers."
            )
