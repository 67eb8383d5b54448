"""Decides how a set of files is read. Everything else takes the plan, and guesses nothing.

A choice rests on the first of these that settles it:

1. The user's option, or what the format itself declares.
2. A usual name from `_names`, or the usual place in a file without names, unless the values
   refute it.
3. The ids of the node table.

Otherwise the user is asked. How a column counts or ranges may raise a question, and may order the
answers that it offers.
"""

import itertools
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._cells import (
    MISSING_LABELS,
    emptied,
    holds_split_words,
    label_numbers,
    label_places,
    name_in_plan,
    place_name,
    spell_missing,
    truths_as_digits,
    without_errors,
)
from dfnets.io._edge_list import GraphFile
from dfnets.io._graphs import weight_values
from dfnets.io._ids import Dictionary, comparable, numbered, places_of, without_points
from dfnets.io._inputs import Command, Inputs
from dfnets.io._matrices import LABEL_ARRAYS, first_of
from dfnets.io._nodes import check_links, prefixed_names
from dfnets.io._notes import list_option, option, question
from dfnets.io._options import FEATURE_KINDS, Column, Kind, NodeSide, Plan, Task, features_among
from dfnets.io._table import NUMBER, TEXT, Table, as_list, as_numpy, matches, name_key, sample_cells
from dfnets.io._tasks import MOST_CLASSES_GUESSED, task_of_numbers
from dfnets.io._values import (
    GAPS,
    date_format,
    holds_times,
    is_gap,
    parse_dates,
    parse_numbers,
    share_of_numbers,
    with_odd_as_gaps,
)

_ID_LIKE = re.compile(r"(?i:(^|[\W_])([sug]?u?id|index)|^unnamed: 0|^)$|[a-z]I[dD]$")
_FEW_VALUES = 20
_SAMPLED_EDGES = 20_000
_MOST_EDGE_CATEGORIES, _MOST_EDGE_VALUES = 20, 64
_HIGHEST_RATING = 10
_LIKED_FROM = 0.7  # of the highest rating, which makes 4 of 5 stars a like, and 3 none

Ends = tuple[int, int]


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
    _check_ignored(files, plan)
    plan = _plan_labels(files, plan)
    return plan.but(node_columns=_node_kinds(files, plan), edge_columns=_edge_kinds(files, plan))


def plan_edges(files: Inputs, options: Plan, ids: Any = None) -> Plan:
    """Fills in what concerns the edges alone. `ids` are those that a table of nodes may hold."""
    plan = plan_ends(files, options, ids) if files.has_edge_list else options
    table = files.edge_head(plan) if files.has_edge_list else files.listed(plan).edges
    if table is None:
        has_values = files.listed(plan).weights is not None
        plan = plan.but(weight_column="weight" if has_values else None)
    else:
        plan = _plan_weight_and_time(files, table, plan)
    _check_header(files, plan, is_stated=options.edge_header is not None)
    if plan.bipartite is None:
        plan = plan.but(bipartite=_are_two_sets(files, plan, ids))
    if files.command == "recommend":
        plan = _plan_ratings(files, table, plan)
    if files.command != "fit":
        _check_ignored(files, plan)
    return plan


def plan_signal(files: Inputs, options: Plan, signal: Table | None) -> Plan:
    """Plans the edges, and the ids in the table of a signal on them."""
    if signal is None:
        return plan_node_side(files, plan_edges(files, options), None)
    has_ids = options.id_column is not None or signal.matching(usual.SIGNAL_IDS)
    ids = evidence.possible_ids(signal, options.id_column) if has_ids else None
    plan = plan_edges(files, options, ids)
    column = _stated(signal, plan, "id_column")
    if column is None:
        column = _ids_of_signal(signal, files.graph(plan))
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
    if plan.bipartite and plan.node_side is None and files.command == "fit":
        plan = plan_node_side(files, plan, files.node_table(plan))
    if files.command == "fit" and (nodes := files.node_table(plan)) is not None:
        stored = plan.split_column
        is_there = stored is not None and nodes.lookup(stored, by_number=False)
        plan = plan if is_there else _plan_split(nodes, plan.but(split_column=None))
        plan = _plan_labels(files, plan)
    return plan


def _require_edge_columns(head: Table, plan: Plan, command: Command) -> None:
    """`recommend` can do without a later file's counts, but not without its ratings."""
    summarised = [name for name in features_among(plan.edge_columns) if name.lower() != "weight"]
    needed: dict[Any, str] = dict.fromkeys(summarised, "add it")
    if plan.min_rating is not None:
        needed[plan.weight_column] = "add the ratings"
    elif plan.weight_column is not None and plan.use_weights and command != "recommend":
        needed.setdefault(plan.weight_column, "add it, or set --data.use_weights false")
    for end in ("target_column", "source_column"):
        other = "" if command == "recommend" else f", or name another with --data.{end}"
        needed[getattr(plan, end)] = f"give the file the header of the first{other}"
    for name, remedy in reversed(needed.items()):
        if not head.lookup(name):
            raise question(head, f"it has no column {name!r}, which the plan needs", remedy)


def _with_later_header(head: Table, plan: Plan) -> Plan:
    """The columns keep the names that their places gave them."""
    found = _usual_pairs(head.names or head.row(0))
    if len(found) != 1:
        return plan
    source, target = map(place_name, found[0])
    return plan.but(edge_header=True, source_column=source, target_column=target)


# The header and the ends of an edge list


def _usual_pairs(names: list[str]) -> list[Ends]:
    pairs = itertools.permutations(range(min(len(names), evidence.MOST_COLUMNS)), 2)
    return [(a, b) for a, b in pairs if usual.usual_pair(names[a], names[b])]


def plan_ends(files: Inputs, plan: Plan, ids: Any) -> Plan:
    head = files.edge_head(plan)
    if head.names is None and plan.edge_header is None and _starts_with_header(head, ids):
        head = files.edge_head(plan.but(edge_header=True))
    if head.width < 2:
        raise ValueError(
            f"{head.path} has one column, but an edge needs two; separate its ends with a comma, "
            "a semicolon, a tab or spaces, or set --data.edge_separator."
        )
    source, target = _choose_ends(files, head, plan, None if plan.bipartite else ids)
    return plan.but(
        edge_sheet=head.sheet or plan.edge_sheet,
        edge_separator=head.separator,
        edge_header=head.names is not None,
        source_column=name_in_plan(head, source),
        target_column=name_in_plan(head, target),
    )


def _starts_with_header(head: Table, ids: Any) -> bool:
    """Judges a first row that the format has not shown to be a header."""
    if evidence.starts_with_made_up_names(head) or evidence.has_text_above_numbers(head):
        return True
    first = head.row(0)
    if any(map(NUMBER.fullmatch, first)):
        return False
    if ids is None or len(head) < 2:
        return bool(_usual_pairs(first))
    shares, _ = evidence.shares_of_ids(head.rows(slice(1, None)), ids)
    are_ids_below = (shares > 0.5).sum() > 1
    names_no_node = not evidence.share_among(pa.array(first, TEXT), ids)
    return names_no_node and bool(are_ids_below or _usual_pairs(first))


def _check_header(files: Inputs, plan: Plan, is_stated: bool) -> None:
    """Sets the first row against all the edges."""
    if not files.has_edge_list or files.edge_source.format == ".parquet":
        return
    head, graph = files.edge_head(plan), files.listed(plan)
    either = "set --data.edge_header true if it is a header, or --data.edge_header false if not"
    if plan.edge_header:
        ends = (head.name(column) for column in _ends_in(head, plan))
        places = np.array([pc.index(graph.names, name).as_py() for name in ends])
        if places.min() >= 0 and (places[:, None] == graph.pairs).all(0).any():
            raise ValueError(f"{head.path} repeats its header among the edges; keep only one.")
        if not is_stated and places.max() >= 0 and not evidence.has_made_up_names(head):
            raise question(head, "its first row looks like a header, but names a node", either)
    elif not is_stated and files.node_file is None:
        are_words = not any(re.search(r"\d", cell) for cell in head.row(0))
        if are_words and evidence.is_first_edge_apart(graph):
            raise question(head, "no other edge has an end of the first row", either)


def _choose_ends(files: Inputs, head: Table, plan: Plan, ids: Any) -> Ends:
    source = _stated(head, plan, "source_column")
    target = _stated(head, plan, "target_column")
    if source is not None and target is not None:
        if source == target:
            raise question(head, "the source and the target are one column", "name two")
        return source, target
    taken = {_stated(head, plan, "weight_column"), _stated(head, plan, "time_column")}
    taken |= {*_ignored(files, head, plan), *head.matching({"", "index", "unnamed0"})}
    taken |= {column for name in plan.edge_columns or () for column in head.lookup(name, False)}
    free = [c for c in range(head.width) if c not in taken - {source, target}]
    free = free[: evidence.MOST_COLUMNS]
    problem = "it is unclear which columns are the ends of an edge"
    if evidence.has_made_up_names(head):
        ends, doubt = _ends_by_place(head, free, ids)
        problem = doubt or problem
    else:
        is_ordered = files.command == "recommend" and source is None and target is None
        ends = _ends_by_name(head, free, ids, is_ordered and plan.bipartite is not False)
    for found in (ends, ends[::-1]) if ends else ():
        if source in (None, found[0]) and target in (None, found[1]):
            return found[0], found[1]
    first, second = _likely_ends(head, free, source, target)
    example = f"{option('source_column', head, first)} {option('target_column', head, second)}"
    if files.command == "recommend":
        raise question(head, problem, f"name the users and then the items, as in {example}")
    if head.width > len(head):
        problem += " (an adjacency matrix is read from an .npz)"
    raise question(head, problem, f"name them, as in {example}")


def _ends_by_name(head: Table, free: list[int], ids: Any, is_ordered: bool) -> Ends | None:
    """`is_ordered` says that it matters which end comes first, as for users and items."""
    if head.width > 2:
        others = head.matching(usual.WEIGHTS | usual.TIMES)
        free = [column for column in free if column not in others]
    possible = free if len(free) == 2 else [c for c in free if evidence.may_be_ids(head, c)]
    ranks = {}
    for a, b in itertools.permutations(possible, 2):
        if pair := usual.usual_pair(head.name(a), head.name(b)):
            ranks[a, b] = pair.rank
        elif usual.are_prefixed_pair(head.name(a), head.name(b)) and {a, b} == {*possible[:2]}:
            ranks[a, b] = 2
    if len(free) == 2 and ranks:
        return next(iter(ranks))
    if len(free) == 2:
        return _in_order(head, (free[0], free[1]), is_ordered and head.width > 2)
    shares, held = evidence.shares_of_ids(head, ids)
    held = [column for column in held if column in possible]
    if len(held) == 2:  # the node table refutes a pair that holds none of its ids
        ranks = {pair: rank for pair, rank in ranks.items() if shares[list(pair)].max() > 0.5}
    plainest = [pair for pair, rank in ranks.items() if rank == min(ranks.values())]
    if len(plainest) == 1:
        return plainest[0]
    if len(held) != 2:
        return None
    is_reversed = usual.are_prefixed_pair(head.name(held[1]), head.name(held[0]))
    return (held[1], held[0]) if is_reversed or (held[1], held[0]) in ranks else (held[0], held[1])


def _in_order(head: Table, ends: Ends, needs_a_name: bool) -> Ends | None:
    """One usual name tells users from items."""
    first, second = (usual.stem(head.name(column)) for column in ends)
    is_in_order = first in usual.USERS or second in usual.ITEMS
    is_reversed = second in usual.USERS or first in usual.ITEMS
    if is_reversed and not is_in_order:
        return ends[1], ends[0]
    return None if needs_a_name and not is_in_order else ends


def _ends_by_place(head: Table, free: list[int], ids: Any) -> tuple[Ends | None, str | None]:
    """Returns the ends of a table without names, or else why they may not be its first two."""
    if form := evidence.other_form(head):
        raise ValueError(f"{head.path} seems to be {form}.")
    if len(free) <= 2:
        return (free[0], free[1]) if len(free) == 2 else None, None
    first, second, third = free[:3]
    if evidence.is_sif(head):
        return (first, third), None
    is_typed = evidence.holds_link_types(head, first, second, third)
    if is_typed and len(free) == 3 and share_of_numbers(head.columns[third]) < 0.5:
        values = (evidence.distinct_values(head, column) for column in (first, third))
        if evidence.overlap(*values):  # SIF under another suffix, since names are no weights
            return (first, third), None
    doubt = "it may be SIF, whose second column is a link's type" if is_typed else None
    doubt = doubt or _doubt_of_first_two(head, free)
    shares, held = evidence.shares_of_ids(head, ids)
    held = [column for column in held if column in free]
    if len(held) == 2 and (doubt or not shares[[first, second]].any()):
        return (held[0], held[1]), None
    return None if doubt else (first, second), doubt


def _doubt_of_first_two(head: Table, free: list[int]) -> str | None:
    first, second, third = free[:3]
    if not (evidence.may_be_ids(head, first) and evidence.may_be_ids(head, second)):
        return "its first two columns hold values that are no ids"
    if evidence.holds_unix_times(head, first) and not holds_times(head, second):
        return "its first column seems to hold times"
    may_be_an_end = evidence.may_be_ids(head, third) and not holds_times(head, third)
    if may_be_an_end and evidence.counts_rows(head, first):
        return "its first column only numbers the rows"
    if len(free) > 3 and evidence.name_one_thing(head, first, second):
        return "its first two columns seem to name one thing"
    return None


def _likely_ends(head: Table, free: list[int], source: int | None, target: int | None) -> Ends:
    """Returns the answer that a question offers as its example."""
    others = head.matching(usual.WEIGHTS | usual.TIMES)
    possible = [c for c in free if c not in others and evidence.may_be_ids(head, c)][:12]
    possible = [c for c in possible if not evidence.counts_rows(head, c)]
    possible = possible if len(possible) > 1 else list(range(head.width))[:12]
    sources = possible if source is None else [source]
    targets = possible if target is None else [target]
    values = {column: evidence.distinct_values(head, column) for column in {*sources, *targets}}

    def likelihood(ends: Ends) -> tuple[int, float, bool]:
        first, second = (usual.stem(head.name(column)) for column in ends)
        named = (first in usual.USERS) + (second in usual.ITEMS)
        shared = evidence.overlap(*(values[column] for column in ends))
        return named, round(shared, 1), all(len(values[column]) > 2 for column in ends)

    return max(((a, b) for a in sources for b in targets if a != b), key=likelihood)


# The weight, the time and the sides


def _plan_weight_and_time(files: Inputs, table: Table, plan: Plan) -> Plan:
    ends = _ends_in(table, plan) if files.has_edge_list else ()
    weight, time = _stated(table, plan, "weight_column"), _stated(table, plan, "time_column")
    ignored = _ignored(files, table, plan)
    if weight in ends or time in ends:
        raise question(table, "an end cannot be the weight or the time", "name another column")
    if weight in ignored and plan.use_weights:
        remedy = "take it out of --data.ignore_columns, or set --data.weight_column null"
        raise question(table, f"{plan.weight_column!r} is both the weight and ignored", remedy)
    weight = None if weight in ignored else weight
    others = [column for column in range(table.width) if column not in (*ends, weight, time)]
    free = [column for column in others if column not in ignored]
    is_nameless = files.has_edge_list and evidence.has_made_up_names(table)
    if time is None and plan.use_times:
        time = _choose_time(files, table, plan, free, is_nameless)
        free = [column for column in free if column != time]
    # Ratings tell likes from dislikes, even where they are not to be weights.
    if weight is None and (plan.use_weights or files.command == "recommend"):
        if is_nameless:
            weight = _weight_by_place(table, max(ends) + 1, free)
        else:
            weight = _weight_by_name(table, free)
        if weight is None and files.command != "fit":
            _ask_about_numbers(files, table, plan, free)
    if time is None and plan.use_times and plan.split_by is not None:
        _ask_about_time(
            table, str(plan.split_by), [c for c in others if is_nameless or c != weight]
        )
    return plan.but(
        weight_column=None if weight is None else name_in_plan(table, weight),
        time_column=None if time is None else name_in_plan(table, time),
    )


def _weight_by_name(table: Table, free: list[int]) -> int | None:
    named = [column for column in table.matching({"weight"}) if column in free]
    if not named:
        named = [column for column in table.matching(usual.WEIGHTS) if column in free]
        named = [c for c in named if _holds_numbers(table, c) or _is_named(table, c, usual.RATINGS)]
    if len(named) > 1:
        remedy = f"choose one, as in {option('weight_column', table, named[0])}"
        raise question(table, f"any of {table.listed(named)} could be the weight", remedy)
    return named[0] if named else None


def _weight_by_place(table: Table, column: int, free: list[int]) -> int | None:
    """The column after the ends, unless it holds words."""
    if column not in free or not _holds_numbers(table, column):
        return None
    if evidence.holds_unix_times(table, column):
        return None
    if holds_times(table, column):
        as_weight, as_time = (option(f"{use}_column", table, column) for use in ("weight", "time"))
        remedy = f"set {as_weight} or {as_time}"
        raise question(table, f"{table.name(column)!r} could hold weights or dates", remedy)
    return column


def _ask_about_numbers(files: Inputs, table: Table, plan: Plan, free: list[int]) -> None:
    """`filter` and `recommend` have no other use for numbers, so these may well be the weights."""
    numeric = [c for c in free if _holds_numbers(table, c) and not _ID_LIKE.search(table.name(c))]
    numeric = [c for c in numeric if table.names is None or table.names[c]]
    numeric = [c for c in numeric if not evidence.holds_unix_times(table, c)]
    if not plan.use_weights:  # then only dislikes matter
        numeric = [column for column in numeric if _has_zero_or_less(table, column)]
    if not numeric:
        return
    names = [*as_list(plan.ignore_columns), *(name_in_plan(table, column) for column in numeric)]
    what = "ratings or counts" if files.command == "recommend" else "weights"
    as_weight = option("weight_column", table, numeric[0])
    remedy = f"set {as_weight} if so, or else {list_option('ignore_columns', names)}"
    raise question(table, f"{table.name(numeric[0])!r} could hold {what}", remedy)


def _choose_time(
    files: Inputs, table: Table, plan: Plan, free: list[int], is_nameless: bool
) -> int | None:
    """The column that is named as `split_by` is, or has a usual name, or alone holds dates."""

    def is_readable(column: int) -> bool:
        return _holds_numbers(table, column) or evidence.holds_dates(table, column)

    def holds_clear_times(column: int) -> bool:
        is_unix = is_nameless and evidence.holds_unix_times(table, column)
        return is_unix or evidence.holds_dates(table, column)

    same = {name_key(str(name)) for name in as_list(plan.split_by)}
    found = (
        [column for column in free if _is_named(table, column, same)]
        or [c for c in free if _is_named(table, c, usual.TIMES) and is_readable(c)]
        or [column for column in free[: evidence.MOST_COLUMNS] if holds_clear_times(column)]
    )
    is_needed = files.holds_out_latest or plan.split_by is not None
    if len(found) > 1 and is_needed:
        raise _time_question(table, found)
    return found[0] if len(found) == 1 else None


def _ask_about_time(table: Table, split_by: str, others: list[int]) -> None:
    """A split by time would train on later edges, if their time went unnoticed or were ignored."""

    def unlikelihood(column: int) -> tuple[bool, ...]:
        is_named_alike = name_key(table.name(column)) in name_key(split_by)
        is_whole_number = evidence.may_be_ids(table, column) and _holds_numbers(table, column)
        return not is_named_alike, not holds_times(table, column), not is_whole_number

    possible = [c for c in others if matches(sample_cells(table.columns[c]), r"\d").mean() > 0.5]
    possible = [c for c in possible if not _ID_LIKE.search(table.name(c))]
    if possible:
        raise _time_question(table, sorted(possible, key=unlikelihood))


def _time_question(table: Table, columns: list[int]) -> ValueError:
    remedy = (
        f"name that column, as in {option('time_column', table, columns[0])}, or set "
        "--data.use_times false if none does"
    )
    return question(table, f"{table.listed(columns)} could say when an edge was made", remedy)


def _plan_ratings(files: Inputs, table: Table | None, plan: Plan) -> Plan:
    """Tells ratings, of which only the high ones are likes, from counts."""
    if plan.min_rating is not None and plan.weight_column is None:
        raise ValueError(
            f"{files.edge_source.path} has no ratings for --data.min_rating; name their column "
            "with --data.weight_column."
        )
    if plan.min_rating is not None or plan.weight_column is None:
        return plan
    name = name_key(str(plan.weight_column))
    if name in usual.COUNTS:
        return plan
    values = weight_values(files.listed(plan), plan, [])
    assert values is not None
    values = values[np.isfinite(values)]
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=0))
    if high <= 0:
        return plan
    is_two_valued = bool(np.isin(values, (0, high)).all())
    if low <= -high / 2 or (low == 0 and is_two_valued):  # the scale itself says what is liked
        return plan.but(min_rating=float(values[values > 0].min()))
    default = float(f"{_LIKED_FROM * high:.3g}")
    is_movielens = table is not None and table.separator == "::"
    if name in usual.RATINGS or is_movielens or low < 0:
        return plan.but(min_rating=default)
    if table is None or name in usual.STRENGTHS or is_two_valued or high > _HIGHEST_RATING:
        return plan
    remedy = (
        f"set --data.min_rating {default:g} if lower values are dislikes, or --data.min_rating 0 "
        "if every row above 0 is a like"
    )
    raise question(table, f"{plan.weight_column!r} could hold ratings or counts", remedy)


def _are_two_sets(files: Inputs, plan: Plan, ids: Any) -> bool:
    """Tells whether source 7 and target 7 are two nodes."""
    graph, recommends = files.listed(plan), files.command == "recommend"
    if not files.has_edge_list:
        return recommends and graph.shape is not None and not evidence.is_symmetric(graph)
    head = files.edge_head(plan)
    source, target = (head.name(column) for column in _ends_in(head, plan))
    if declares_two_sets(files) or _are_two_groups(source, target):
        return True
    pair = usual.usual_pair(source, target) or usual.usual_pair(target, source)
    if pair is not None and pair.are_two_kinds:
        return True
    shorter, longer = sorted(map(usual.stem, (source, target)), key=len)
    is_qualified = len(shorter) > 1 and longer.endswith(shorter)  # as in paper and cited_paper
    is_one_kind = pair is not None or is_qualified or usual.are_prefixed_pair(source, target)
    is_nameless = evidence.has_made_up_names(head) or max(len(source), len(target)) == 1
    if not recommends and (is_one_kind or is_nameless):
        return False
    shared = evidence.shared_ids(graph)
    if not len(shared):
        return recommends
    if is_one_kind:
        return False
    # Numbers may be alike by chance, and names hardly are.
    are_numbers = share_of_numbers(shared) >= 0.5
    if recommends and are_numbers:
        return True
    if not recommends and (not are_numbers or _lists_both_ends(graph, ids, source, target)):
        return False
    problem = f"{source!r} and {target!r} could be two kinds of node, but both have the id "
    remedy = (
        "set --data.bipartite true to keep them apart, or --data.bipartite false if an id means "
        "the same node in both"
    )
    raise question(head, problem + repr(shared[0].as_py()[:60]), remedy)


def declares_two_sets(files: Inputs) -> bool:
    """KONECT's files begin with "% bip" if they are bipartite."""
    return bool(re.match(rb"%\s*bip\b", files.edge_source.content[:20]))


def _are_two_groups(source: str, target: str) -> bool:
    """Neo4j names the set of each end, as in :START_ID(User)."""
    groups = [re.search(r":(?:START|END)_ID\((.+)\)$", name) for name in (source, target)]
    return len({group[1] for group in groups if group}) == 2


def _lists_both_ends(graph: GraphFile, ids: Any, source: str, target: str) -> bool:
    """A table of authors 1 to 50 also holds the numbers of papers 1 to 20, so names count too."""
    if ids is None or all(name_key(name).endswith("id") for name in (source, target)):
        return False
    is_known = (places_of(graph.names, ids) >= 0)[graph.pairs]
    return bool(is_known[0].all() == is_known[1].all())


# The roles of the nodes' columns


def plan_node_roles(files: Inputs, plan: Plan) -> Plan:
    graph, given = files.graph(plan), files.node_file
    if given is not None:
        has_header = given.names is not None or plan.node_header
        if has_header is None:
            has_header = not evidence.starts_with_a_node(given, graph.names)
        plan = plan.but(
            node_sheet=given.sheet or plan.node_sheet,
            node_separator=given.separator,
            node_header=has_header,
        )
    table = files.node_table(plan)
    if table is None:
        labels = [name for name in as_list(plan.label_column) if name not in graph.arrays]
        if labels or plan.split_column is not None or plan.split_by is not None:
            raise ValueError(
                "label_column, split_column and split_by need a table; pass --data.nodes."
            )
        return plan_node_side(files, plan, None)
    if (by := _stated(table, plan, "split_by")) is not None:
        plan = plan.but(split_by=name_in_plan(table, by))
    plan = _plan_split(table, _plan_label_column(table, graph, plan))
    if not files.has_own_ids(plan):
        column = _stated(table, plan, "id_column")
        column = _choose_ids(table, graph, plan) if column is None else column
        plan = plan.but(id_column=None if column is None else name_in_plan(table, column))
    return plan_node_side(files, plan, table)


def _plan_label_column(table: Table, graph: GraphFile, plan: Plan) -> Plan:
    found = [table.find(name, "label_column") for name in as_list(plan.label_column)]
    if not found and first_of(graph.arrays, *LABEL_ARRAYS) is None:
        is_pair = table.names is None and table.width <= 2
        named = [table.width - 1] if is_pair else table.matching(usual.LABELS)
        named = [column for column in named if column not in _places(table, plan.ignore_columns)]
        # Gephi and GraphML call a node's title its label.
        found = [column for column in named if len(table.columns[column].unique()) < len(table)]
        found = found if len(found) == 1 else []
    names = [name_in_plan(table, column) for column in found]
    return plan.but(label_column=names[0] if len(names) == 1 else names or None)


def _plan_split(table: Table, plan: Plan) -> Plan:
    column = _stated(table, plan, "split_column")
    has_another = plan.split_file is not None or plan.split_by is not None
    if column is None and plan.use_stored_split and not has_another:
        taken = _places(table, plan.ignore_columns, plan.label_column)
        column = next((c for c in _split_columns(table) if c not in taken), None)
    return plan.but(split_column=None if column is None else name_in_plan(table, column))


def _split_columns(table: Table) -> list[int]:
    named = table.matching(usual.SPLITS) if table.names else [table.width - 1]
    return [column for column in named if holds_split_words(table.columns[column])]


def _choose_ids(table: Table, graph: GraphFile, plan: Plan) -> int | None:
    """The column with a usual name, or else the one that holds the ends. None means row numbers."""
    taken = _places(table, plan.label_column, plan.split_column, plan.split_by)
    taken |= _places(table, plan.feature_columns, plan.categorical_columns)
    taken |= _places(table, [*(plan.node_columns or ())])
    free = [column for column in range(table.width) if column not in taken]
    named = [column for column in table.matching(usual.IDS) if column in free]
    if graph.is_numbered:
        found = named or _ids_of_matrix(table, graph, free)
    else:
        found = _holding_ends(table, graph, named) or _holding_ends(table, graph, free) or named
    ignored = _places(table, plan.ignore_columns)
    kept = [column for column in found if column not in ignored]
    if kept and all(table.columns[column].equals(table.columns[kept[0]]) for column in kept):
        return kept[-1]
    are_rows = graph.is_numbered or places_of(graph.names, numbered(len(table))).min() == 0
    if are_rows and not kept and not (set(found) & set(named)):
        return None
    problem = f"it could be any of {table.listed(kept)}"
    if not found:
        problem = f"none of {table.listed(free)} holds the ids that the edges use"
    elif not kept:
        problem = f"{table.listed(found)} would be it, but is ignored"
    example = option("id_column", table, [*kept, *found, *free, 0][0])
    raise question(table, f"the id column is ambiguous: {problem}", f"name it, as in {example}")


def _holding_ends(table: Table, graph: GraphFile, columns: list[int]) -> list[int]:
    """The columns that hold all ends of the edges, or else those that hold a good part."""
    ends = sample_cells(graph.names, 1000)
    if graph.sides is not None:
        ends = pa.concat_arrays([ends, sample_cells(prefixed_names(graph), 1000)])
    found = {}
    for column in columns:
        cells = table.columns[column]
        share = evidence.share_among(ends, cells) * (1 if graph.sides is None else 2)
        if share < 1 and len(pc.unique(cells[:2000])) < 0.9 * len(cells[:2000]):
            continue  # amounts that repeat may pass for a few ids
        if share >= 0.3 or (
            share and evidence.share_among(sample_cells(cells), graph.names) >= 0.5
        ):
            found[column] = share
    if len(found) > 1:
        distinct = {
            c: s for c, s in found.items() if len(pc.unique(table.columns[c])) == len(table)
        }
        found = distinct or found
    if graph.sides is not None and (named := _named_as_an_end(table, graph, list(found))):
        return named
    return [column for column, share in found.items() if share >= 1] or list(found)


def _named_as_an_end(table: Table, graph: GraphFile, columns: list[int]) -> list[int]:
    assert graph.sides is not None
    return [c for c in columns if _is_named(table, c, set(map(name_key, graph.sides.kinds)))]


def _ids_of_matrix(table: Table, graph: GraphFile, free: list[int]) -> list[int]:
    is_first_distinct = 0 in free and len(pc.unique(table.columns[0])) == len(table)
    if table.names is None and table.width > 1 and is_first_distinct:
        return [0]
    if graph.names[0].as_py() in ("0", "1"):  # the matrix only numbers its rows
        return []
    return [c for c in free if evidence.share_among(table.columns[c], graph.names) > 0.5]


def _ids_of_signal(signal: Table, graph: GraphFile) -> int | None:
    """Any numbers may be the signal itself, so they are ids only if the row numbers cannot be."""
    if named := signal.matching(usual.SIGNAL_IDS) or signal.matching({""}):
        return named[0]
    are_rows = evidence.share_among(graph.names, numbered(len(signal))) == 1
    columns = list(range(min(signal.width, evidence.MOST_COLUMNS)))
    if are_rows or signal.width == 1:
        columns = [c for c in columns if not _holds_numbers(signal, c)]
    least = {column: 0.9 if _holds_numbers(signal, column) else 0.5 for column in columns}
    found = [
        column
        for column in columns
        if evidence.share_among(sample_cells(signal.columns[column]), graph.names) > least[column]
    ]
    if len(found) > 1:
        remedy = f"name it, as in {option('id_column', signal, found[0])}"
        raise question(signal, f"any of {signal.listed(found)} could be the id column", remedy)
    return found[0] if found else None


def plan_node_side(files: Inputs, plan: Plan, table: Table | None) -> Plan:
    """Fills in which of two sets of nodes a table describes."""
    graph = files.graph(plan)
    if graph.sides is None or plan.node_side is not None:
        return plan
    sources, targets = graph.names[: graph.sides.first], graph.names[graph.sides.first :]
    are_distinct = not evidence.share_among(sources, targets)
    if table is None:
        return plan.but(node_side="both" if are_distinct else "prefixed")
    column = _stated(table, plan, "id_column")
    ids = numbered(len(table)) if column is None else table.columns[column]
    if evidence.share_among(prefixed_names(graph), ids):
        return plan.but(node_side="prefixed")
    sides: dict[NodeSide, Any] = {"sources": sources, "targets": targets}
    shares = {side: evidence.share_among(names, ids) for side, names in sides.items()}
    if are_distinct and all(shares.values()):
        return plan.but(node_side="both")
    id_name = None if column is None else usual.stem(table.name(column))
    kinds = dict(zip(sides, graph.sides.kinds, strict=True))
    for found in (
        [side for side in sides if usual.stem(kinds[side]) == id_name],
        [side for side in sides if shares[side] > 0],
        [side for side in sides if shares[side] == 1],
        [side for side in sides if shares[side] == 1 and len(sides[side]) == len(ids)],
    ):
        if len(found) == 1:
            return plan.but(node_side=found[0])
    if not any(shares.values()):
        return plan.but(node_side="sources")  # for the join to say that no id is known
    remedy = "set --data.node_side sources or --data.node_side targets"
    raise question(table, "it could describe the sources or the targets", remedy)


# The task


def _plan_labels(files: Inputs, plan: Plan) -> Plan:
    table = None if plan.label_column is None else files.nodes(plan).table
    if table is None:
        return plan
    columns = [table.find(name, "label_column") for name in as_list(plan.label_column)]
    origin = f"{table.path}, column {table.listed(columns)},"
    labels = table.select(label_places(table, columns, plan.task))
    if labels.width > 1:
        if plan.task == "multiclass":
            raise ValueError("multiclass needs one label_column; set another task, or name one.")
        is_open = plan.task == "auto"
        return plan.but(task=task_of_numbers(origin, label_numbers(labels))) if is_open else plan
    if plan.missing_labels is None:
        plan = plan.but(missing_labels=_missing_labels(labels, plan))
    labels = emptied(labels, spell_missing(labels.columns[0], plan.missing_labels or ()))
    distinct = comparable(pc.unique(labels.columns[0]))
    if plan.task in ("auto", "multilabel") and (separator := _label_separator(distinct, plan)):
        return plan.but(task="multilabel", label_separator=separator)
    return plan.but(task=_task_of_column(origin, labels, distinct)) if plan.task == "auto" else plan


def _missing_labels(labels: Table, plan: Plan) -> list[str]:
    distinct = without_points(pc.unique(labels.columns[0]))
    distinct = distinct.filter(~is_gap(distinct))
    missing = list(MISSING_LABELS)
    if share_of_numbers(distinct) == 1:  # among numbers, "none" and "-" are no classes either
        missing += [gap for gap in GAPS if gap not in map(str.lower, missing)]
    # Beside the classes 0, 1, 2 and so on, -1 means unlabelled. With -1, 0 and 1 it may not.
    if plan.task not in ("auto", "multiclass") or pc.index(distinct, "-1").as_py() < 0:
        return missing
    classes = set(distinct.to_pylist())
    if len(classes) < 3 or classes != set(map(str, range(-1, len(classes) - 1))):
        return missing
    if len(classes) == 3:
        raise ValueError(
            f"{labels.path}: -1 in {labels.listed()} could be a class; set "
            "--data.missing_labels '[-1]' if it means unlabelled, or else "
            "--data.missing_labels '[]'."
        )
    return [*missing, "-1"]


def _label_separator(distinct: Any, plan: Plan) -> str | None:
    if plan.label_separator is not None:
        return plan.label_separator
    marks = [mark for mark in "|;" if pc.any(pc.match_substring(distinct, mark)).as_py()]
    if plan.task == "multilabel":
        return [*marks, ","][0]
    return next((mark for mark in marks if evidence.lists_labels(distinct, mark)), None)


def _task_of_column(origin: str, labels: Table, distinct: Any) -> Task:
    share = share_of_numbers(labels.columns[0])
    if share <= 0.5:
        return "multiclass"
    numbers = parse_numbers(labels, 0)
    is_varied = len(distinct) > MOST_CLASSES_GUESSED
    has_fractions = matches(distinct, r"\d[.,]\d*[1-9]").any()
    if numbers.unit:
        return "regression" if is_varied or has_fractions else "multiclass"
    if share == 1 or has_fractions or (is_varied and share > 0.9):
        values = with_odd_as_gaps(labels, 0, numbers, ", or set --data.task multiclass")
        return task_of_numbers(origin, values[:, None])
    return "multiclass"


# The kind of each other column


def _node_kinds(files: Inputs, plan: Plan) -> dict[str, Kind]:
    """Leaves out the columns that have a role, and those that the user's options exclude."""
    table = files.nodes(plan).table
    if table is None:
        return {}

    def with_elements(columns: set[int]) -> set[int]:
        return {each for column in columns for each in (column, *table.lists.get(column, ()))}

    def chosen(name: str) -> set[int]:
        return with_elements({table.find(each, name) for each in as_list(getattr(plan, name))})

    id_column = "id" if files.has_own_ids(plan) else plan.id_column
    with_role = _places(table, id_column, plan.label_column, plan.split_column, plan.split_by)
    only, categorical = chosen("feature_columns"), chosen("categorical_columns")
    if taken := (only | categorical) & with_role:
        raise ValueError(
            f"{table.listed(taken)} holds ids, labels or the split, so it cannot be a feature."
        )
    stated = _stated_kinds(table, plan.node_columns, "node_columns")
    excluded = with_elements(with_role | _ignored(files, table, plan))
    excluded |= {column for column, elements in table.lists.items() if elements}
    excluded |= set(_split_columns(table)) - only - categorical
    kinds: dict[str, Kind] = {}
    for column in range(table.width):
        if column in excluded or (plan.feature_columns is not None and column not in only):
            continue
        is_wanted = column in only | categorical
        kind = "category" if column in categorical else stated.get(column)
        if kind is None or (is_wanted and kind not in FEATURE_KINDS):
            kind = _kind_of(table, column, is_wanted)
        kinds[name_in_plan(table, column)] = kind
    return kinds


def _edge_kinds(files: Inputs, plan: Plan) -> dict[str, Kind]:
    """Takes numbers, dates and a few categories, which the graph columns summarise."""
    table = files.graph(plan).edges
    if table is None or not plan.graph_columns:
        return {}
    head = files.edge_head(plan) if files.has_edge_list else table
    ignored = {name_in_plan(head, column) for column in _ignored(files, head, plan)}
    indices = {place_name(column) for column in head.matching({""})}
    stated = _stated_kinds(table, plan.edge_columns, "edge_columns")
    some = table.rows(np.arange(0, len(table), 1 + len(table) // _SAMPLED_EDGES)).contiguous()
    kinds, width = dict[str, Kind](), 0
    for column in range(table.width):
        if (name := table.name(column)) in ignored:
            continue
        is_index = name in indices or _is_named(table, column, usual.IDS)
        kind = stated.get(column) or ("id" if is_index else _kind_of_edges(table, some, column))
        count = len(evidence.distinct_values(some, column) - {""}) if kind == "category" else 1
        fits = count <= _MOST_EDGE_CATEGORIES and width + count <= _MOST_EDGE_VALUES
        if kind == "text" or (kind in FEATURE_KINDS and not fits):
            kind = "ignored"
        width += count if kind in FEATURE_KINDS else 0
        kinds[name] = kind
    return kinds


def _kind_of_edges(table: Table, some: Table, column: int) -> Kind:
    """`some` of the table's rows show the kind."""
    try:
        kind = _kind_of(some, column, is_wanted=False)
        if kind == "number" and len(some) < len(table):
            with_odd_as_gaps(table, column, parse_numbers(table, column))
    except ValueError as error:  # the graph itself is still sound
        cause = str(error).rstrip(".")
        table.context.warn(f"the edges' column {table.name(column)!r} is not used: {cause}")
        return "ignored"
    return kind


def _kind_of(table: Table, column: int, is_wanted: bool) -> Kind:
    """A column that `is_wanted` becomes a feature, unless it is empty."""
    cells, dictionary = without_errors(table.columns[column]), Dictionary()
    counts, distinct = np.bincount(dictionary.add(cells)), dictionary.texts()
    is_filled = as_numpy(pc.not_equal(distinct, ""))
    distinct, filled = distinct.filter(is_filled), int(counts[is_filled].sum())
    if not filled:
        return "empty"
    if not is_wanted and len(distinct) == 1 and filled == len(table):
        return "constant"
    is_unnamed = table.names is not None and not table.names[column]
    is_id_like = _ID_LIKE.search(table.name(column)) and len(distinct) == filled
    if not is_wanted and (is_unnamed or is_id_like):
        return "id"
    is_varied = len(distinct) > max(_FEW_VALUES, filled / 2) or len(distinct) == len(table)
    is_list = column in table.lists
    if not is_list and share_of_numbers(cells) > 0.5:
        is_code = matches(distinct, r"^0\d+$").any()  # by its leading zeros
        if not is_code and _reads_as_numbers(table, column, len(distinct)):
            return "number"
    elif (dates := date_format(cells))[0] is not None:
        if _reads_as_dates(table, column, *dates):
            return "date"
    elif (is_list or is_varied) and evidence.share_words(cells, is_list):
        return "text"
    return "ignored" if is_varied and not is_wanted else "category"


def _reads_as_numbers(table: Table, column: int, distinct: int) -> bool:
    found = parse_numbers(table, column)
    if found.doubt and not found.unit:
        raise ValueError(found.doubt)
    try:
        with_odd_as_gaps(table, column, found)
    except ValueError as error:
        is_lost = distinct > _FEW_VALUES  # a few values serve as categories
        say = table.context.warn if is_lost else table.context.notes.append
        say(f"{table.name(column)!r} is not used as numbers: {error}".rstrip("."))
        return False
    return True


def _reads_as_dates(table: Table, column: int, form: Any, is_twofold: bool) -> bool:
    try:
        if is_twofold:
            raise ValueError("its days and months could be swapped; write them like 2026-01-31")
        with_odd_as_gaps(table, column, parse_dates(table, column, form))
    except ValueError as error:
        table.context.warn(f"{table.name(column)!r} is not used as time: {error}".rstrip("."))
        return False
    return True


# The user's options, as places in a table


def _stated(table: Table, plan: Plan, name: str) -> int | None:
    given: Column | None = getattr(plan, name)
    return None if given is None else table.find(given, name)


def _stated_kinds(table: Table, kinds: Any, name: str) -> dict[int, Kind]:
    """A column that is not used may be absent."""
    return {
        table.find(column, name, by_number=False): kind
        for column, kind in (kinds or {}).items()
        if kind in FEATURE_KINDS or table.lookup(column, by_number=False)
    }


def _places(table: Table, *options: Any) -> set[int]:
    return {c for given in options for name in as_list(given) for c in table.lookup(name)}


def _ends_in(head: Table, plan: Plan) -> Ends:
    source = head.find(str(plan.source_column), "source_column")
    return source, head.find(str(plan.target_column), "target_column")


def _ignored(files: Inputs, table: Table, plan: Plan) -> set[int]:
    """A name counts in every table. A bare number is a place among the nodes, if they have a file.

    "column 3" is a place in a table whose third column has no name.
    """
    takes_numbers = files.node_file is None or table.path == files.node_file.path
    if files.node_file is not None and files.node_file.sheet != table.sheet:
        takes_numbers = False
    found = set()
    for name in as_list(plan.ignore_columns):
        for column in table.lookup(name, by_number=takes_numbers):
            is_by_place = name == place_name(column)
            if not is_by_place or name_in_plan(table, column) == name:
                found.add(column)
    return found


def _check_ignored(files: Inputs, plan: Plan) -> None:
    """A misspelled name would leave its column in use."""
    tables = [files.edge_head(plan) if files.has_edge_list else files.listed(plan).edges]
    features = None
    if files.command == "fit":
        tables.append(files.nodes(plan).table)
        features = files.feature_file(plan)
    present = [table for table in tables if table is not None]
    in_matrix = {name_key(name) for name in (features and features.header) or ()}
    for name in as_list(plan.ignore_columns):
        only = plan.but(ignore_columns=[name])
        if name_key(str(name)) in in_matrix or any(_ignored(files, t, only) for t in present):
            continue
        if not present:
            raise ValueError(f"no table has the column {name!r}; omit --data.ignore_columns.")
        raise ValueError(
            f"{present[-1].path} has no column {name!r}, which ignore_columns asks for; its "
            f"columns are {present[-1].listed()}."
        )


def _is_named(table: Table, column: int, keys: set[str]) -> bool:
    return table.names is not None and name_key(table.names[column]) in keys


def _holds_numbers(table: Table, column: int) -> bool:
    """True and false count as numbers."""
    some = table.select([column]).rows(slice(2000))
    return share_of_numbers(truths_as_digits(some, 0).columns[0]) >= 0.5


def _has_zero_or_less(table: Table, column: int) -> bool:
    return bool((parse_numbers(truths_as_digits(table, column), column).values <= 0).any())
