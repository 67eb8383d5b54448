"""Reads a graph's file as who has what: users, items, counts or ratings, and times."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dfnets.io._edge_columns import EdgeOptions
from dfnets.io._edge_list import GraphFile, Sides
from dfnets.io._graphs import read_graph
from dfnets.io._ids import ID_NAMES, places_of
from dfnets.io._matrices import read_npz
from dfnets.io._source import Source
from dfnets.io._table import matches, name_key
from dfnets.io._tables import Sheet, read_table
from dfnets.io._values import (
    date_format,
    holds_times,
    parse_dates,
    parse_numbers,
    share_of_numbers,
    with_odd_as_gaps,
)

_AMOUNTS = {"rating", "stars", "score", "count", "plays", "playcount", "clicks", "quantity"}
_TIMES = {"time", "timestamp", "date", "datetime", "ts"}
_PEOPLE = "user", "customer", "client", "member", "visitor", "listener", "reviewer"
_USERS = {"uid", *(noun + end for noun in _PEOPLE for end in ("", "id", "name"))}
# Two columns whose names have only such words hold nodes of one kind, if they share any.
_NODE = re.compile(
    r"(source|src|from|start|target|dst|to|end|node|vertex|id|user|person|friend|follow\w*|\d)+"
)


class Interactions(NamedTuple):
    """Holds `[2, E]` places among the `users` and the `items`, which are ids as Arrow text.

    On a graph of one kind of node, both are all its nodes. `times` are numbers, or seconds.
    """

    pairs: np.ndarray
    weights: np.ndarray | None
    times: np.ndarray | None
    users: Any
    items: Any
    bipartite: bool


def read_interactions(
    source: Source, asked: EdgeOptions, time_column: str | None = None, *, timed: bool = True
) -> Interactions:
    """Reads two sets of nodes, unless `asked` or the file itself says that they are one."""
    notes = source.context.notes
    earlier = len(notes)

    def read(**changes: Any) -> GraphFile:
        nonlocal asked
        del notes[earlier:]
        return read_graph(source, asked := asked._replace(**changes))

    is_guessed = asked.bipartite is None
    graph = read(bipartite=not _has_one_set(source) if is_guessed else asked.bipartite)
    if is_guessed and graph.sides and _is_one_kind(graph, graph.sides):
        graph = read(bipartite=False)
    if graph.sides and asked.source_column is asked.target_column is None:
        first, second = graph.sides.kinds
        if name_key(second) in _USERS and name_key(first) not in _USERS:
            graph = read(source_column=second, target_column=first)
    if (table := graph.edges) and asked.use_weights and graph.weight_column is None:
        amounts = [c for c in table.matching(_AMOUNTS) if share_of_numbers(table.columns[c]) == 1]
        if amounts:
            graph = read(weight_column=table.name(amounts[0]))
    times = _times(graph, time_column) if timed else None
    if graph.sides is None:
        if is_guessed:
            notes.append(
                f"{source.path.name} seems to link nodes of one kind; if it has users and items, "
                "set --data.bipartite true"
            )
        return Interactions(graph.pairs, graph.weights, times, graph.names, graph.names, False)
    users, items = graph.names[: graph.sides.first], graph.names[graph.sides.first :]
    if is_guessed and (places_of(users, items) >= 0).any():
        notes.append(
            f"{source.path.name} has ids that name both a user and an item, which were kept apart; "
            "if it links nodes of one kind, set --data.bipartite false"
        )
    return Interactions(graph.pairs - [[0], [len(users)]], graph.weights, times, users, items, True)


def read_listed_ids(source: Source, ids: Any) -> np.ndarray:
    """Returns the distinct places in `ids` of a table's column of users, or else of its first."""
    table = read_table(source, _USERS | ID_NAMES, Sheet(None, "users", ("user",)))
    column = [*table.matching(_USERS), *table.matching(ID_NAMES), 0][0]
    if (places := places_of(table.columns[column], ids)).min(initial=0) < 0:
        row = int(places.argmin())
        raise table.error(
            row,
            f"the user {table.cell(row, column)[:60]!r} has no interactions; remove it, or give "
            "its items with --new_users. If it is a header, name it user.",
        )
    return pd.unique(places)


def _has_one_set(source: Source) -> bool:
    if source.format == ".npz":
        return bool({"edge_index", "edges"} & read_npz(source).keys())
    return source.format == ".graphml"


def _is_one_kind(graph: GraphFile, sides: Sides) -> bool:
    """Numbers may be alike by chance, so with those it takes symmetry or a header to tell."""
    users, items = graph.names[: sides.first], graph.names[sides.first :]
    if graph.edges is None:  # a matrix
        rows, columns = graph.pairs.astype(np.int64) - [[0], [len(users)]]
        places = np.sort(rows * len(items) + columns), np.sort(columns * len(items) + rows)
        return len(users) == len(items) and np.array_equal(*places)
    shared = users.filter(places_of(users, items) >= 0)
    if len(shared) < 0.2 * min(len(users), len(items)):
        return False
    if all(_NODE.fullmatch(name_key(kind)) for kind in sides.kinds) and sides.is_named:
        return True
    return bool(matches(shared, r"^\d+$").mean() < 0.5)


def _times(graph: GraphFile, asked: str | None) -> np.ndarray | None:
    if (table := graph.edges) is None:
        if asked is not None:
            raise ValueError(f"{graph.path} is not a table; omit --data.time_column.")
        return None
    if asked is None:
        others = [column for column in range(table.width) if column != graph.weight_column]
        found = table.matching(_TIMES) + [column for column in others if holds_times(table, column)]
    else:
        found = [
            table.find(f"column {asked}" if asked.isdecimal() else asked, "time_column", False)
        ]
    for column in found:
        form, is_twofold = date_format(table.columns[column])
        if form and is_twofold:
            raise ValueError(
                f"{table.path}: in {table.name(column)!r} either the day or the month could come "
                "first; write it like 2026-01-31."
            )
        if form or asked or share_of_numbers(table.columns[column]) > 0.5:
            values = parse_dates(table, column, form) if form else parse_numbers(table, column)
            notes = table.context.notes  # the edge list's reader knows no use for times
            notes[:] = [re.sub(r"(?s)(has edges from .*); ignored: .*", r"\1", n) for n in notes]
            notes.append(f"{table.name(column)!r} gives the order in time")
            return with_odd_as_gaps(table, column, values)
    return None
