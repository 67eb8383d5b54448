"""Decides what each column without a role holds: numbers, dates, categories, text or nothing."""

import numpy as np
import pyarrow.compute as pc

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._cells import name_in_plan, place_name, without_errors
from dfnets.io._ids import Dictionary
from dfnets.io._inputs import Inputs
from dfnets.io._options import FEATURE_KINDS, Kind, Plan
from dfnets.io._plan_nodes import split_columns
from dfnets.io._stated import columns_of, ignored_columns, stated_kinds
from dfnets.io._table import Table, as_list, as_numpy, matches
from dfnets.io._values import (
    date_format,
    parse_dates,
    parse_numbers,
    share_of_numbers,
    with_odd_as_gaps,
)

_FEW_VALUES = 20
_SAMPLED_EDGES = 20_000
_MOST_EDGE_CATEGORIES, _MOST_EDGE_VALUES = 20, 64


def node_kinds(files: Inputs, plan: Plan) -> dict[str, Kind]:
    """Leaves out the columns that have a role, and those that the user's options exclude."""
    table = files.nodes(plan).table
    if table is None:
        return {}

    def with_elements(columns: set[int]) -> set[int]:
        return {each for column in columns for each in (column, *table.lists.get(column, ()))}

    def chosen(name: str) -> set[int]:
        return with_elements({table.find(each, name) for each in as_list(getattr(plan, name))})

    id_column = "id" if files.has_own_ids(plan) else plan.id_column
    with_role = columns_of(table, id_column, plan.label_column, plan.split_column, plan.split_by)
    only, categorical = chosen("feature_columns"), chosen("categorical_columns")
    if taken := (only | categorical) & with_role:
        raise ValueError(
            f"{table.listed(taken)} holds ids, labels or the split, so it cannot be a feature."
        )
    stated = stated_kinds(table, plan.node_columns, "node_columns")
    excluded = with_elements(with_role | ignored_columns(files, table, plan))
    excluded |= {column for column, elements in table.lists.items() if elements}
    excluded |= set(split_columns(table)) - only - categorical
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


def edge_kinds(files: Inputs, plan: Plan) -> dict[str, Kind]:
    """Takes numbers, dates and a few categories, which the graph columns summarise."""
    table = files.graph(plan).edges
    if table is None or not plan.graph_columns:
        return {}
    head = files.edge_head(plan) if files.has_edge_list else table
    ignored = {name_in_plan(head, column) for column in ignored_columns(files, head, plan)}
    indices = {place_name(column) for column in head.matching({""})}
    stated = stated_kinds(table, plan.edge_columns, "edge_columns")
    some = table.rows(np.arange(0, len(table), 1 + len(table) // _SAMPLED_EDGES)).contiguous()
    kinds, width = dict[str, Kind](), 0
    for column in range(table.width):
        if (name := table.name(column)) in ignored:
            continue
        is_index = name in indices or table.is_named(column, usual.IDS)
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
    is_id_like = usual.ID_LIKE.search(table.name(column)) and len(distinct) == filled
    if not is_wanted and (table.is_unnamed(column) or is_id_like):
        return "id"
    is_varied = len(distinct) > max(_FEW_VALUES, filled / 2) or len(distinct) == len(table)
    otherwise: Kind = "ignored" if is_varied and not is_wanted else "category"
    is_list = column in table.lists
    if not is_list and share_of_numbers(cells) > 0.5:
        is_code = matches(distinct, r"^0\d+$").any()  # by its leading zeros
        is_number = not is_code and _reads_as_numbers(table, column, len(distinct))
        return "number" if is_number else otherwise
    form, is_twofold = date_format(cells)
    if form is not None:
        return "date" if _reads_as_dates(table, column, form, is_twofold) else otherwise
    is_text = (is_list or is_varied) and evidence.share_words(cells, is_list)
    return "text" if is_text else otherwise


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


def _reads_as_dates(table: Table, column: int, form: str, is_twofold: bool) -> bool:
    try:
        if is_twofold:
            raise ValueError("its days and months could be swapped; write them like 2026-01-31")
        with_odd_as_gaps(table, column, parse_dates(table, column, form))
    except ValueError as error:
        table.context.warn(f"{table.name(column)!r} is not used as time: {error}".rstrip("."))
        return False
    return True
