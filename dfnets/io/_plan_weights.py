"""Decides which columns of the edges are the weight and the time, and which ratings are likes."""

import numpy as np

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._cells import name_in_plan
from dfnets.io._graphs import weight_values
from dfnets.io._inputs import Inputs
from dfnets.io._notes import list_option, option, question
from dfnets.io._options import Plan
from dfnets.io._stated import ends_in, ignored_columns, stated_column
from dfnets.io._table import Table, as_list, matches, name_key, sample_cells
from dfnets.io._values import holds_times

_HIGHEST_RATING = 10
_LIKED_FROM = 0.7  # of the highest rating, which makes 4 of 5 stars a like, and 3 none


def plan_weight_and_time(files: Inputs, table: Table, plan: Plan) -> Plan:
    """Fills in `weight_column` and `time_column`, from the columns that are no ends."""
    ends = ends_in(table, plan) if files.has_edge_list else ()
    weight = stated_column(table, plan, "weight_column")
    time = stated_column(table, plan, "time_column")
    ignored = ignored_columns(files, table, plan)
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
    needs_weight = plan.use_weights or files.minds_dislikes
    if weight is None and needs_weight:
        if is_nameless:
            weight = _weight_by_place(table, max(ends) + 1, free)
        else:
            weight = _weight_by_name(table, free)
        if weight is None and (files.command != "fit" or files.is_for_links):
            _ask_about_numbers(files, table, plan, free)
    if time is None and plan.use_times and plan.split_by is not None:
        # A column that is the weight only by its place may be the time after all.
        possible = [column for column in others if is_nameless or column != weight]
        _ask_about_time(table, str(plan.split_by), possible)
    return plan.but(
        weight_column=None if weight is None else name_in_plan(table, weight),
        time_column=None if time is None else name_in_plan(table, time),
    )


def _weight_by_name(table: Table, free: list[int]) -> int | None:
    named = [column for column in table.matching({"weight"}) if column in free]
    if not named:
        named = [
            column
            for column in table.matching(usual.WEIGHTS)
            if column in free
            and (evidence.holds_numbers(table, column) or table.is_named(column, usual.RATINGS))
        ]
    if len(named) > 1:
        remedy = f"choose one, as in {option('weight_column', table, named[0])}"
        raise question(table, f"any of {table.listed(named)} could be the weight", remedy)
    return named[0] if named else None


def _weight_by_place(table: Table, column: int, free: list[int]) -> int | None:
    """The column after the ends, unless it holds words or is a frame's index."""
    if column not in free or table.is_unnamed(column):
        return None
    if not evidence.holds_numbers(table, column) or evidence.holds_unix_times(table, column):
        return None
    if holds_times(table, column):
        as_weight, as_time = (option(f"{use}_column", table, column) for use in ("weight", "time"))
        remedy = f"set {as_weight} or {as_time}"
        raise question(table, f"{table.name(column)!r} could hold weights or dates", remedy)
    return column


def _ask_about_numbers(files: Inputs, table: Table, plan: Plan, free: list[int]) -> None:
    """`filter` and `recommend` have no other use for numbers, so these may well be the weights.

    Link prediction asks only about a column that could tell links from their opposite.
    """

    def may_be_weights(column: int) -> bool:
        if table.is_unnamed(column) or usual.ID_LIKE.search(table.name(column)):
            return False
        is_numeric = evidence.holds_numbers(table, column)
        return is_numeric and not evidence.holds_unix_times(table, column)

    numeric = [column for column in free if may_be_weights(column)]
    if files.is_for_links:
        numeric = [column for column in numeric if evidence.holds_signs(table, column)]
    if not plan.use_weights:  # then only dislikes matter
        numeric = [column for column in numeric if evidence.has_zero_or_less(table, column)]
    if not numeric:
        return
    names = [*as_list(plan.ignore_columns), *(name_in_plan(table, column) for column in numeric)]
    what = "ratings or counts" if files.minds_dislikes else "weights"
    as_weight = option("weight_column", table, numeric[0])
    remedy = f"set {as_weight} if so, or else {list_option('ignore_columns', names)}"
    raise question(table, f"{table.name(numeric[0])!r} could hold {what}", remedy)


def _choose_time(
    files: Inputs, table: Table, plan: Plan, free: list[int], is_nameless: bool
) -> int | None:
    """The column that is named as `split_by` is, or has a usual name, or alone holds dates."""

    def is_readable(column: int) -> bool:
        return evidence.holds_numbers(table, column) or evidence.holds_dates(table, column)

    def holds_clear_times(column: int) -> bool:
        is_unix = is_nameless and evidence.holds_unix_times(table, column)
        return is_unix or evidence.holds_dates(table, column)

    same = {name_key(str(name)) for name in as_list(plan.split_by)}
    found = (
        [column for column in free if table.is_named(column, same)]
        or [c for c in free if table.is_named(c, usual.TIMES) and is_readable(c)]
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
        is_whole = evidence.may_be_ids(table, column) and evidence.holds_numbers(table, column)
        return not is_named_alike, not holds_times(table, column), not is_whole

    possible = [c for c in others if matches(sample_cells(table.columns[c]), r"\d").mean() > 0.5]
    possible = [c for c in possible if not usual.ID_LIKE.search(table.name(c))]
    if possible:
        raise _time_question(table, sorted(possible, key=unlikelihood))


def _time_question(table: Table, columns: list[int]) -> ValueError:
    remedy = (
        f"name that column, as in {option('time_column', table, columns[0])}, or set "
        "--data.use_times false if none does"
    )
    return question(table, f"{table.listed(columns)} could say when an edge was made", remedy)


def plan_ratings(files: Inputs, table: Table | None, plan: Plan) -> Plan:
    """Tells ratings, of which only the high ones are likes, from counts."""
    if plan.min_rating is not None and plan.weight_column is None:
        raise ValueError(
            f"{files.edge_source.path} has no ratings for --data.min_rating; name their column "
            "with --data.weight_column."
        )
    if plan.min_rating is not None or plan.weight_column is None:
        return plan
    name = name_key(str(plan.weight_column))
    is_unweighted_matrix = table is None and not plan.use_weights
    if name in usual.COUNTS or (files.is_for_links and is_unweighted_matrix):
        return plan
    values = weight_values(files.listed(plan), plan, [])
    assert values is not None
    values = values[np.isfinite(values)]
    low, high = float(values.min(initial=np.inf)), float(values.max(initial=0))
    # Among one kind of node, a weight is a link's strength unless its name says otherwise.
    if files.is_for_links and not plan.bipartite and name not in usual.RATINGS:
        return plan.but(min_rating=0.0) if low < 0 else plan
    return plan.but(min_rating=_lowest_like(table, plan, values)) if high > 0 else plan


def _lowest_like(table: Table | None, plan: Plan, values: np.ndarray) -> float | None:
    """Returns None if the values are counts or strengths, of which every one is a like."""
    name = name_key(str(plan.weight_column))
    low, high = float(values.min()), float(values.max())
    is_two_valued = bool(np.isin(values, (0, high)).all())
    is_signed, is_yes_or_no = low <= -high / 2, low == 0 and is_two_valued
    if is_signed or is_yes_or_no:  # the scale itself says what is liked
        return float(values[values > 0].min())
    default = float(f"{_LIKED_FROM * high:.3g}")
    is_movielens = table is not None and table.separator == "::"
    if name in usual.RATINGS or is_movielens or low < 0:
        return default
    if table is None or name in usual.STRENGTHS or is_two_valued or high > _HIGHEST_RATING:
        return None
    remedy = (
        f"set --data.min_rating {default:g} if lower values are dislikes, or --data.min_rating 0 "
        "if every row above 0 is a like"
    )
    raise question(table, f"{plan.weight_column!r} could hold ratings or counts", remedy)
