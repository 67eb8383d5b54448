"""Decides how a set of files is read. Everything else takes the plan, and guesses nothing.

A choice rests on the first of these that settles it:

1. The user's option, or what the format itself declares.
2. A usual name from `_names`, or the usual place in a file without names, unless the values
   refute it.
3. The ids of the node table.

Otherwise the user is asked. How a column counts or ranges may raise a question, and may order the
answers that it offers.

This file has the order of the choices. The files `_plan_*` beside it each make one kind of choice.
"""

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._cells import is_place_name, name_in_plan, place_name
from dfnets.io._inputs import Command, Inputs
from dfnets.io._nodes import check_links
from dfnets.io._notes import question
from dfnets.io._options import Column, Plan, features_among
from dfnets.io._plan_ends import check_header, plan_ends, usual_pairs
from dfnets.io._plan_kinds import edge_kinds, node_kinds
from dfnets.io._plan_nodes import (
    follow_index,
    ids_of_signal,
    plan_labels,
    plan_node_roles,
    plan_split,
)
from dfnets.io._plan_sides import are_two_sets, plan_node_side
from dfnets.io._plan_weights import plan_ratings, plan_weight_and_time
from dfnets.io._stated import check_ignored, stated_column
from dfnets.io._table import Cells, Table, name_key


def make_plan(files: Inputs, options: Plan) -> Plan:
    """Returns the options with every one filled in.

    Raises:
        ValueError: If the files leave a choice open. It shows the columns, and the options to set.
    """
    ids = None
    if files.node_file is not None:
        ids = evidence.possible_ids(files.node_file, options.id_column)
    plan = plan_edges(files, options, ids)
    plan = plan_node_roles(files, plan)
    check_links(files.graph(plan), files.nodes(plan), files.context)
    check_ignored(files, plan)
    plan = plan_labels(files, plan)
    return plan.but(node_columns=node_kinds(files, plan), edge_columns=edge_kinds(files, plan))


def plan_edges(files: Inputs, options: Plan, ids: Cells | None = None) -> Plan:
    """Fills in what concerns the edges alone. `ids` are those that a table of nodes may hold."""
    plan = plan_ends(files, options, ids) if files.has_edge_list else options
    table = files.edge_head(plan) if files.has_edge_list else files.listed(plan).edges
    if table is None:
        has_values = files.listed(plan).weights is not None
        plan = plan.but(weight_column="weight" if has_values else None)
    else:
        plan = plan_weight_and_time(files, table, plan)
    check_header(files, plan, is_stated=options.edge_header is not None)
    if plan.bipartite is None:
        plan = plan.but(bipartite=are_two_sets(files, plan, ids))
    if files.minds_dislikes:
        plan = plan_ratings(files, table, plan)
    if files.command != "fit":
        check_ignored(files, plan)
    return plan


def plan_signal(files: Inputs, options: Plan, signal: Table | None) -> Plan:
    """Plans the edges, and the ids in the table of a signal on them."""
    if signal is None:
        return plan_node_side(files, plan_edges(files, options), None)
    has_ids = options.id_column is not None or signal.matching(usual.SIGNAL_IDS)
    ids = evidence.possible_ids(signal, options.id_column) if has_ids else None
    plan = plan_edges(files, options, ids)
    column = stated_column(signal, plan, "id_column")
    if column is None:
        column = ids_of_signal(signal, files.graph(plan))
    plan = plan.but(id_column=None if column is None else name_in_plan(signal, column))
    return plan_node_side(files, plan, signal)


def follow_plan(files: Inputs, plan: Plan) -> Plan:
    """Returns a stored plan as it applies to later files. None of its choices is made again.

    It only gains what it could not have: the ends and ids of tables where the run had a matrix or
    GraphML, a header where the run's file had none, and a split where the run drew its own.
    """
    table = files.node_file
    if files.has_edge_list and plan.source_column is None:
        ids = None if table is None else evidence.possible_ids(table, plan.id_column)
        plan = plan_ends(files, plan, ids)
    elif files.has_edge_list and plan.edge_header is False:
        plan = _with_later_header(files.edge_head(plan), plan)
    if files.has_edge_list:
        _require_edge_columns(files.edge_head(plan), plan, files.command)
    if table is not None and plan.node_header is None:
        plan = plan_node_roles(files, plan)
    elif table is not None and not plan.node_header:
        plan = plan.but(node_header=bool(usual.IDS & set(map(name_key, table.row(0)))))
    elif files.command == "fit":
        plan = follow_index(files, plan)
    if plan.bipartite and plan.node_side is None and files.command == "fit":
        plan = plan_node_side(files, plan, files.node_table(plan))
    if files.command == "fit" and (nodes := files.node_table(plan)) is not None:
        _require_placed_columns(files, plan)
        stored = plan.split_column
        is_there = stored is not None and nodes.lookup(stored, by_number=False)
        plan = plan if is_there else plan_split(nodes, plan.but(split_column=None))
        plan = plan_labels(files, plan)
    return plan


def _require_edge_columns(head: Table, plan: Plan, command: Command) -> None:
    """`recommend` can do without a later file's counts, but not without its ratings."""
    summarised = [name for name in features_among(plan.edge_columns) if name.lower() != "weight"]
    needed: dict[Column | None, str] = dict.fromkeys(summarised, "add it")
    if plan.min_rating is not None:
        needed[plan.weight_column] = "add the ratings"
    elif plan.weight_column is not None and plan.use_weights and command != "recommend":
        needed.setdefault(plan.weight_column, "add it, or set --data.use_weights false")
    for end in ("target_column", "source_column"):
        other = "" if command == "recommend" else f", or name another with --data.{end}"
        needed[getattr(plan, end)] = f"give the file the header of the first{other}"
    ends = plan.source_column, plan.target_column
    for name, remedy in reversed(needed.items()):
        found = head.lookup(str(name))
        # A frame's index comes last, where a file without a header had its weights.
        is_index = bool(found) and head.is_unnamed(found[0]) and name not in ends
        if not found or is_index:
            raise question(head, f"it has no column {name!r}, which the plan needs", remedy)


def _require_placed_columns(files: Inputs, plan: Plan) -> None:
    """Columns that share a name go by their places, which shift if an earlier column is dropped."""
    placed = [name for name in features_among(plan.node_columns) if is_place_name(name)]
    if not placed:
        return
    table = files.nodes(plan).table
    if table is None or table.names is None:
        return
    named = [name for name in plan.node_columns or () if not is_place_name(name)]
    others = {column for name in named for column in table.lookup(name, by_number=False)}
    names = [name for name in table.names if name]
    if len(set(names)) < len(names):
        others.update(table.matching({""}))
    for name in placed:
        if others.intersection(table.lookup(name)):
            problem = f"the plan knows {name!r} by its place, where another column now is"
            raise question(table, problem, "keep every column of the first table in its place")


def _with_later_header(head: Table, plan: Plan) -> Plan:
    """The columns keep the names that their places gave them."""
    found = usual_pairs(head.names or head.row(0))
    if len(found) != 1:
        return plan
    source, target = map(place_name, found[0])
    return plan.but(edge_header=True, source_column=source, target_column=target)
