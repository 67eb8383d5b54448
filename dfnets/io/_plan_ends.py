"""Decides whether an edge list has a header, and which columns are the ends of an edge."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._cells import name_in_plan
from dfnets.io._inputs import Inputs
from dfnets.io._notes import option, question
from dfnets.io._options import Plan
from dfnets.io._stated import Ends, ends_in, ignored_columns, stated_column
from dfnets.io._table import NUMBER, TEXT, Cells, Table
from dfnets.io._values import holds_times, share_of_numbers


def plan_ends(files: Inputs, plan: Plan, ids: Cells | None) -> Plan:
    """Fills in the layout of an edge list, and its ends. `ids` are those of the nodes, if any."""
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


def _starts_with_header(head: Table, ids: Cells | None) -> bool:
    """Judges a first row that the format has not shown to be a header."""
    if evidence.starts_with_made_up_names(head) or evidence.has_text_above_numbers(head):
        return True
    first = head.row(0)
    if any(map(NUMBER.fullmatch, first)):
        return False
    if ids is None or len(head) < 2:
        return bool(usual_pairs(first))
    shares, _ = evidence.shares_of_ids(head.rows(slice(1, None)), ids)
    are_ids_below = (shares > 0.5).sum() > 1
    names_no_node = not evidence.share_among(pa.array(first, TEXT), ids)
    return names_no_node and bool(are_ids_below or usual_pairs(first))


def check_header(files: Inputs, plan: Plan, is_stated: bool) -> None:
    """Sets the first row against all the edges."""
    if not files.has_edge_list or files.edge_source.format == ".parquet":
        return
    head, graph = files.edge_head(plan), files.listed(plan)
    either = "set --data.edge_header true if it is a header, or --data.edge_header false if not"
    if plan.edge_header:
        ends = (head.name(column) for column in ends_in(head, plan))
        places = np.array([pc.index(graph.names, name).as_py() for name in ends])
        if places.min() >= 0 and (places[:, None] == graph.pairs).all(0).any():
            raise ValueError(f"{head.path} repeats its header among the edges; keep only one.")
        if not is_stated and places.max() >= 0 and not evidence.has_made_up_names(head):
            raise question(head, "its first row looks like a header, but names a node", either)
    elif not is_stated and files.node_file is None:
        are_words = not any(re.search(r"\d", cell) for cell in head.row(0))
        if are_words and evidence.is_first_edge_apart(graph):
            raise question(head, "no other edge has an end of the first row", either)


def _choose_ends(files: Inputs, head: Table, plan: Plan, ids: Cells | None) -> Ends:
    source = stated_column(head, plan, "source_column")
    target = stated_column(head, plan, "target_column")
    if source is not None and target is not None:
        if source == target:
            raise question(head, "the source and the target are one column", "name two")
        return source, target
    taken = _with_another_use(files, head, plan) - {source, target}
    free = [column for column in range(head.width) if column not in taken][: evidence.MOST_COLUMNS]
    problem = "it is unclear which columns are the ends of an edge"
    if evidence.has_made_up_names(head):
        ends, doubt = _ends_by_place(head, free, ids)
        problem = doubt or problem
    else:
        is_ordered = files.command == "recommend" and source is None and target is None
        ends = _ends_by_name(head, free, ids, is_ordered and plan.bipartite is not False)
    for first, second in (ends, ends[::-1]) if ends else ():
        if source in (None, first) and target in (None, second):
            return first, second
    raise _ends_question(files, head, problem, _likely_ends(head, free, source, target))


def _with_another_use(files: Inputs, head: Table, plan: Plan) -> set[int | None]:
    """The columns that are no ends, since the options say so or since they are an index."""
    taken = {stated_column(head, plan, "weight_column"), stated_column(head, plan, "time_column")}
    taken |= {*ignored_columns(files, head, plan), *head.matching(usual.INDEXES)}
    for name in plan.edge_columns or ():
        taken.update(head.lookup(name, by_number=False))
    return taken


def _ends_question(files: Inputs, head: Table, problem: str, likely: Ends) -> ValueError:
    source, target = likely
    example = f"{option('source_column', head, source)} {option('target_column', head, target)}"
    if files.command == "recommend":
        return question(head, problem, f"name the users and then the items, as in {example}")
    if head.width > len(head):
        problem += " (an adjacency matrix is read from an .npz)"
    return question(head, problem, f"name them, as in {example}")


def _ends_by_name(head: Table, free: list[int], ids: Cells | None, is_ordered: bool) -> Ends | None:
    """`is_ordered` says that it matters which end comes first, as for users and items."""
    if head.width > 2:
        others = head.matching(usual.WEIGHTS | usual.TIMES)
        free = [column for column in free if column not in others]
    if len(free) != 2:
        return _ends_among_many(head, [c for c in free if evidence.may_be_ids(head, c)], ids)
    if ranks := _ranks_of_pairs(head, free):
        return next(iter(ranks))
    return _in_order(head, (free[0], free[1]), is_ordered and head.width > 2)


def _ends_among_many(head: Table, possible: list[int], ids: Cells | None) -> Ends | None:
    """The plainest pair of usual names, or else the two columns that hold the nodes' ids."""
    ranks = _ranks_of_pairs(head, possible)
    shares, held = evidence.shares_of_ids(head, ids)
    held = [column for column in held if column in possible]
    if len(held) == 2:  # the node table refutes a pair that holds none of its ids
        ranks = {pair: rank for pair, rank in ranks.items() if shares[list(pair)].max() > 0.5}
    plainest = [pair for pair, rank in ranks.items() if rank == min(ranks.values())]
    if len(plainest) == 1:
        return plainest[0]
    if len(held) != 2:
        return None
    left, right = held
    if (right, left) in ranks or usual.are_prefixed_pair(head.name(right), head.name(left)):
        return right, left
    return left, right


def _ranks_of_pairs(head: Table, columns: list[int]) -> dict[Ends, int]:
    """The pairs whose names say source and target. The lower its rank, the plainer a pair is."""
    ranks = {}
    for source, target in itertools.permutations(columns, 2):
        names = head.name(source), head.name(target)
        if pair := usual.usual_pair(*names):
            ranks[source, target] = pair.rank
        elif usual.are_prefixed_pair(*names) and {source, target} == set(columns[:2]):
            ranks[source, target] = 2
    return ranks


def _in_order(head: Table, ends: Ends, needs_a_name: bool) -> Ends | None:
    """One usual name tells users from items."""
    first, second = (usual.stem(head.name(column)) for column in ends)
    is_in_order = first in usual.USERS or second in usual.ITEMS
    is_reversed = second in usual.USERS or first in usual.ITEMS
    if is_reversed and not is_in_order:
        return ends[1], ends[0]
    return None if needs_a_name and not is_in_order else ends


def _ends_by_place(
    head: Table, free: list[int], ids: Cells | None
) -> tuple[Ends | None, str | None]:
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


def usual_pairs(names: list[str]) -> list[Ends]:
    pairs = itertools.permutations(range(min(len(names), evidence.MOST_COLUMNS)), 2)
    return [(a, b) for a, b in pairs if usual.usual_pair(names[a], names[b])]
