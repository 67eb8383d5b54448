"""Gives a plan to a run that stored none, as those before checkpoint 6 did.

They kept the options as they were typed, the names of the columns that became features, and
whether the edges had weights. What that leaves open is settled by the rules of their time.
"""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from dfnets import io
from dfnets._migrations._parts import current_part
from dfnets.io._cells import MISSING_LABELS, name_in_plan
from dfnets.io._evidence import possible_ids
from dfnets.io._ids import numbered
from dfnets.io._nodes import prefixed_names
from dfnets.io._plan_ends import plan_ends
from dfnets.io._plan_nodes import plan_node_roles
from dfnets.io._plan_sides import declares_two_sets
from dfnets.io._values import GAPS, holds_times

_KINDS = {"number": "number", "time": "date", "category": "category", "text": "text"}
_WEIGHTS = {"weights", "edgeweight", "w", "value", "strength"}
_SOURCES = re.compile(r"(source|from)(node)?(id)?|src(id)?|nodea|startid|citing|id1|node1")
_OPPOSITES = """source/target src/dst from/to start/end source/destination source/dest src/dest
orig/dest origin/destination origin/dest sender/receiver sender/recipient payer/payee head/tail
parent/child subject/object citing/cited follower/followee follower/followed out/in left/right 1/2
0/1 a/b u/v"""
_NO_WEIGHTS = re.compile(r"(?i)time|date|year|day|step|type|kind|label|class|id\b|index")
_CLOCK = re.compile(r"(?i)(^|[\W_])(time|timestamp|ts|date|datetime|day|step|month|year|at)$")


def plan_of_earlier_run(
    files: io.Inputs, options: io.Plan, schema: Mapping[str, Any], inputs: Mapping[str, Any] | None
) -> io.Plan:
    """`schema` and `inputs` are the run's. Checkpoints 1 and 2 have no `inputs`."""
    parts = [current_part(part) for part in schema["encoding"]]
    summary = next((part for part in parts if part["kind"] == "edges"), None)
    of_edges = [current_part(part) for part in summary["columns"]] if summary else []
    is_konect = declares_two_sets(files) and all("version" in p for p in schema["encoding"])
    plan = options.but(
        node_columns=_kinds(parts),
        edge_columns=_kinds(of_edges),
        bipartite=is_konect if options.bipartite is None else options.bipartite,
        missing_labels=_missing_labels(options, schema["class_names"]),
    )
    if files.has_edge_list:
        plan = _with_ends(files, plan)

    was_weighted = None if inputs is None else inputs["weighted"]
    was_weighted = True if summary and summary["is_signed"] else was_weighted
    plan = plan.but(weight_column=_weight(files, plan, was_weighted))
    if plan.time_column is None and plan.split_by is not None:
        plan = plan.but(time_column=summary["clock"] if summary else _clock(files, plan))

    # The side is provisional, so that nothing is asked which the run's own rule settles.
    planned = plan_node_roles(files, plan.but(node_side="sources" if plan.bipartite else None))
    if not plan.bipartite:
        return planned
    return planned.but(node_side=plan.node_side or _node_side(files, planned))


def _with_ends(files: io.Inputs, plan: io.Plan) -> io.Plan:
    """Two names that differed in a pair of opposite words led. Others kept the file's order."""
    table = files.node_file
    ids = None if table is None else possible_ids(table, plan.id_column)
    if plan.source_column is not None or plan.target_column is not None:
        return plan_ends(files, plan, ids)
    try:
        planned = plan_ends(files, plan, ids)
    except ValueError:
        if (ends := _likely_ends(files.edge_head(plan))) is None:
            raise
        return plan_ends(files, plan.but(source_column=ends[0], target_column=ends[1]), ids)
    source, target = str(planned.source_column), str(planned.target_column)
    head = files.edge_head(planned)
    if _SOURCES.fullmatch(io.name_key(source)) or _are_opposites(source, target):
        return planned
    if _are_opposites(target, source) or head.lookup(source) > head.lookup(target):
        return planned.but(source_column=target, target_column=source)
    return planned


def _likely_ends(head: io.Table) -> tuple[str, str] | None:
    """The only pair of opposite names, or else the first two of three columns."""
    names = (head.names or head.row(0))[:40]
    pairs = [(a, b) for a, b in itertools.permutations(names, 2) if _are_opposites(a, b)]
    if len(pairs) == 1:
        return pairs[0]
    is_numbered = len(head.columns[0].unique()) == len(head)
    return ("column 1", "column 2") if head.width == 3 and not is_numbered else None


def _are_opposites(source: str, target: str) -> bool:
    first, second = (
        {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)}
        for name in (source, target)
    )
    return "/".join([*(first - second), *(second - first)]) in _OPPOSITES.split()


def _kinds(parts: list[dict[str, Any]]) -> dict[str, str]:
    return {part["name"]: _KINDS[part["kind"]] for part in parts if part["kind"] in _KINDS}


def _missing_labels(options: io.Plan, classes: list[str]) -> Any:
    """A class that the run was trained on is kept in any case."""
    if options.missing_labels is not None:
        return options.missing_labels
    if options.task == "multiclass" and all(name.isdecimal() for name in classes):
        return [*MISSING_LABELS, *GAPS, "-1"]
    return MISSING_LABELS


def _weight(files: io.Inputs, plan: io.Plan, was_weighted: bool | None) -> str | int | None:
    """The column with a usual name, or the one that followed the ends."""
    table = files.edge_head(plan) if files.has_edge_list else files.listed(plan).edges
    if table is None:
        return None if was_weighted is False else "weight"
    if plan.weight_column is not None and plan.use_weights:
        return name_in_plan(table, table.find(plan.weight_column, "weight_column"))
    if was_weighted is False or not plan.use_weights:
        return None
    if named := table.matching({"weight"}) or table.matching(_WEIGHTS):
        return name_in_plan(table, named[0])
    if not files.has_edge_list:
        return None
    ends = [table.find(str(end), "an end") for end in (plan.source_column, plan.target_column)]
    following = max(ends) + 1
    numbers = [name for name, kind in (plan.edge_columns or {}).items() if kind == "number"]
    numbers = [name for name in numbers if not name.startswith("column ")]  # an index is unnamed
    if numbers and table.names is not None:
        return numbers[0]
    if following == table.width:
        return None
    is_third = (
        table.width - len(table.matching({""})) == 3
        and not _SOURCES.fullmatch(io.name_key(table.name(ends[0])))
        and (was_weighted or not _NO_WEIGHTS.search(table.name(following)))
    )
    return name_in_plan(table, following) if table.names is None or is_third else None


def _clock(files: io.Inputs, plan: io.Plan) -> str | None:
    """The column that was named as `split_by` is, or for a time, or that held times."""
    if (table := files.listed(plan).edges) is None:
        return None
    ignored = table.matching(io.name_key(str(name)) for name in io.as_list(plan.ignore_columns))
    free = [column for column in range(table.width) if column not in ignored]
    same = [c for c in table.matching({io.name_key(str(plan.split_by))}) if c in free]
    named = [c for c in free if _CLOCK.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", table.name(c)))]
    timed = [column for column in free if holds_times(table, column)]
    found = same or [column for column in named if column in timed] or named or timed
    return table.name(found[0]) if found else None


def _node_side(files: io.Inputs, plan: io.Plan) -> io.NodeSide:
    """The set that was named as the table's ids are, or else whose ids were most like them."""
    graph, table = files.graph(plan), files.node_table(plan)
    if table is None or graph.sides is None:
        return "prefixed"
    column = None if plan.id_column is None else table.find(plan.id_column, "id_column")
    ids = numbered(len(table)) if column is None else table.columns[column]
    if (io.places_of(prefixed_names(graph), ids) >= 0).any():
        return "prefixed"
    is_held, first = io.places_of(graph.names, ids) >= 0, graph.sides.first
    sides = is_held[:first], is_held[first:]
    if len(graph.names.unique()) == len(graph.names) and all(side.any() for side in sides):
        return "both"
    id_key = io.name_key(str(plan.id_column))
    likeness = [
        (io.name_key(kind) == id_key, side.sum() / max(len(side), len(ids)))
        for kind, side in zip(graph.sides.kinds, sides, strict=True)
    ]
    return "sources" if likeness[0] >= likeness[1] else "targets"
