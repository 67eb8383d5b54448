"""Reads a graph's file as who has what: users, items, counts or ratings, and times."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dfnets.io._edge_list import GraphFile
from dfnets.io._graphs import edge_times, with_one_spelling
from dfnets.io._ids import places_of
from dfnets.io._inputs import Inputs
from dfnets.io._names import IDS, USERS
from dfnets.io._options import Plan
from dfnets.io._plan import follow_plan
from dfnets.io._source import ReadContext, Source
from dfnets.io._table import Cells, name_keys
from dfnets.io._table_formats import Sheet, read_table


class Interactions(NamedTuple):
    """Holds `[2, E]` places among the `users` and the `items`, which are ids as Arrow text.

    On a graph of one kind of node, both are all its nodes. A pair that is not liked has the weight
    0. `times` are numbers, or seconds.
    """

    pairs: np.ndarray
    weights: np.ndarray | None
    times: np.ndarray | None
    users: pa.Array
    items: pa.Array


def liked_weights(files: Inputs, plan: Plan) -> np.ndarray | None:
    """Returns the edges' weights with 0 for a dislike, or None if all are 1."""
    graph = _rated_graph(files, plan)
    if plan.min_rating is None:
        return graph.weights
    ratings = np.ones(graph.pairs.shape[1]) if graph.weights is None else graph.weights
    is_liked = (ratings >= plan.min_rating) & (ratings > 0)
    files.context.notes.append(
        f"--data.min_rating is {plan.min_rating:g}, so {is_liked.sum():,} of the "
        f"{len(ratings):,} rows in {graph.path.name} are likes; the others are neither "
        "evidence nor hits"
    )
    return np.where(is_liked, ratings if plan.use_weights else 1.0, 0.0)


def _rated_graph(files: Inputs, plan: Plan) -> GraphFile:
    """Ratings are read even where they are not to be weights."""
    return files.graph(plan.but(use_weights=plan.use_weights or plan.min_rating is not None))


def read_interactions(files: Inputs, plan: Plan) -> Interactions:
    graph = with_one_spelling(_rated_graph(files, plan), files.context.notes)
    weights = liked_weights(files, plan)
    times = edge_times(graph, plan)
    if graph.sides is None:
        return Interactions(graph.pairs, weights, times, graph.names, graph.names)
    users, items = graph.names[: graph.sides.first], graph.names[graph.sides.first :]
    return Interactions(graph.pairs - [[0], [len(users)]], weights, times, users, items)


def read_later_interactions(path: Path, plan: Plan, context: ReadContext) -> Interactions:
    """Reads a further file by the plan of the first. It needs neither times nor counts."""
    plan = plan.but(time_column=None)
    files = Inputs(plan, path, command="recommend", context=context)
    plan = follow_plan(files, plan)
    table, weight = files.listed(plan).edges, plan.weight_column
    has_no_counts = weight is not None and table is not None and not table.lookup(weight, False)
    if has_no_counts and plan.min_rating is None:
        context.notes.append(
            f"{files.edge_source.path.name} has no {weight!r}, so each row counts 1"
        )
        plan = plan.but(weight_column=None)
    if table is not None:
        unused = [c for c in range(table.width) if c not in table.lookup(weight or "", False)]
        if unused:
            context.notes.append(f"ignored in {table.path.name}: {table.listed(unused)}")
    return read_interactions(files, plan)


def read_listed_ids(source: Source, plan: Plan, ids: Cells) -> np.ndarray:
    """Returns the distinct places in `ids` of a table's column of users, or else of its first."""
    planned = name_keys(plan.source_column) if plan.edge_header else set()
    named = {user + ending for user in USERS for ending in ("", "id")}
    table = read_table(source, planned | named | IDS, Sheet(None, "users", ("user",)))
    column = [*table.matching(planned), *table.matching(named), *table.matching(IDS), 0][0]
    if (places := places_of(table.columns[column], ids)).min(initial=0) < 0:
        row = int(places.argmin())
        raise table.error(
            row,
            f"the user {table.cell(row, column)[:60]!r} has no interactions; remove it, or give "
            "its items with --new_users. If it is a header, name it user.",
        )
    return pd.unique(places)
