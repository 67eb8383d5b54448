"""Decides which columns of the nodes are the ids, the labels and the split, and what task it is."""

import pyarrow as pa
import pyarrow.compute as pc

from dfnets.io import _evidence as evidence
from dfnets.io import _names as usual
from dfnets.io._cells import (
    MISSING_LABELS,
    emptied,
    holds_split_words,
    is_place_name,
    label_numbers,
    label_places,
    name_in_plan,
    spell_missing,
)
from dfnets.io._edge_list import GraphFile
from dfnets.io._ids import comparable, numbered, places_of, without_points
from dfnets.io._inputs import Inputs
from dfnets.io._matrices import LABEL_ARRAYS, first_of
from dfnets.io._nodes import prefixed_names
from dfnets.io._notes import option, question
from dfnets.io._options import Plan, Task
from dfnets.io._plan_sides import plan_node_side
from dfnets.io._stated import columns_of, stated_column
from dfnets.io._table import Cells, Table, as_list, matches, name_key, sample_cells
from dfnets.io._tasks import MOST_CLASSES_GUESSED, task_of_numbers
from dfnets.io._values import GAPS, is_gap, parse_numbers, share_of_numbers, with_odd_as_gaps


def plan_node_roles(files: Inputs, plan: Plan) -> Plan:
    """Fills in the layout of the node table, its ids, labels and split, and its side."""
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
    if (by := stated_column(table, plan, "split_by")) is not None:
        plan = plan.but(split_by=name_in_plan(table, by))
    plan = plan_split(table, _plan_label_column(table, graph, plan))
    if not files.has_own_ids(plan):
        column = stated_column(table, plan, "id_column")
        column = _choose_ids(table, graph, plan) if column is None else column
        plan = plan.but(id_column=None if column is None else name_in_plan(table, column))
    return plan_node_side(files, plan, table)


def _plan_label_column(table: Table, graph: GraphFile, plan: Plan) -> Plan:
    found = [table.find(name, "label_column") for name in as_list(plan.label_column)]
    for column in found:
        table.require_text(column)
    if not found and first_of(graph.arrays, *LABEL_ARRAYS) is None:
        is_pair = table.names is None and table.width <= 2
        named = [table.width - 1] if is_pair else table.matching(usual.LABELS)
        named = [column for column in named if column not in columns_of(table, plan.ignore_columns)]
        # Gephi and GraphML call a node's title its label.
        found = [column for column in named if not evidence.is_distinct(table, column)]
        found = found if len(found) == 1 else []
    names = [name_in_plan(table, column) for column in found]
    return plan.but(label_column=names[0] if len(names) == 1 else names or None)


def plan_split(table: Table, plan: Plan) -> Plan:
    column = stated_column(table, plan, "split_column")
    has_another = plan.split_file is not None or plan.split_by is not None
    if column is None and plan.use_stored_split and not has_another:
        taken = columns_of(table, plan.ignore_columns, plan.label_column)
        column = next((c for c in split_columns(table) if c not in taken), None)
    return plan.but(split_column=None if column is None else name_in_plan(table, column))


def split_columns(table: Table) -> list[int]:
    named = table.matching(usual.SPLITS) if table.names else [table.width - 1]
    return [column for column in named if holds_split_words(table.columns[column])]


def _choose_ids(table: Table, graph: GraphFile, plan: Plan) -> int | None:
    """The column with a usual name, or else the one that holds the ends. None means row numbers."""
    free = _without_a_use(table, plan)
    named = [column for column in table.matching(usual.IDS) if column in free]
    if graph.is_numbered:
        found = named or _ids_of_matrix(table, graph, free)
    else:
        found = _holding_ends(table, graph, named) or _holding_ends(table, graph, free) or named
    ignored = columns_of(table, plan.ignore_columns)
    kept = [column for column in found if column not in ignored]
    if kept and all(table.columns[column].equals(table.columns[kept[0]]) for column in kept):
        # A copy of the ids would become a feature, unless it is an index.
        return ([c for c in kept if not table.is_named(c, usual.INDEXES)] or kept)[-1]
    if _are_row_numbers(graph, table) and not kept and not (set(found) & set(named)):
        return None
    problem = f"it could be any of {table.listed(kept)}"
    if not found:
        problem = f"none of {table.listed(free)} holds the ids that the edges use"
    elif not kept:
        problem = f"{table.listed(found)} would be it, but is ignored"
    example = option("id_column", table, [*kept, *found, *free, 0][0])
    raise question(table, f"the id column is ambiguous: {problem}", f"name it, as in {example}")


def follow_index(files: Inputs, plan: Plan) -> Plan:
    """Finds the ids in a later table, if the run's were pandas' unnamed index or the row numbers.

    These are one thing in several forms. The index is the first column of a CSV and the last of a
    frame, and a frame has none while it counts from 0.
    """
    was_index = is_place_name(plan.id_column)
    if not (was_index or plan.id_column is None) or files.has_own_ids(plan):
        return plan
    table, graph = files.node_table(plan), files.graph(plan)
    if table is None:
        return plan
    in_place = table.lookup(str(plan.id_column)) if was_index else []
    if in_place and name_in_plan(table, in_place[0]) == plan.id_column:
        return plan
    unnamed = table.matching({""})
    if was_index:
        # A column that has only taken the index's place yields to the row numbers.
        in_place = [] if _are_row_numbers(graph, table) else in_place
        possible = unnamed + table.matching(usual.IDS | usual.INDEXES) + in_place
    else:
        free = set(_without_a_use(table, plan)) - columns_of(table, plan.ignore_columns)
        possible = [c for c in unnamed if c in free and evidence.is_distinct(table, c)]
        possible = [] if graph.is_numbered else possible  # a matrix's rows go by their order
    column = next((c for c in possible if _holding_ends(table, graph, [c])), None)
    if column is None and was_index and unnamed:
        column = unnamed[0]  # for the join to say which ids it lacks
    return plan.but(id_column=None if column is None else name_in_plan(table, column))


def _without_a_use(table: Table, plan: Plan) -> list[int]:
    taken = columns_of(table, plan.label_column, plan.split_column, plan.split_by)
    taken |= columns_of(table, plan.feature_columns, plan.categorical_columns)
    taken |= columns_of(table, [*(plan.node_columns or ())])
    return [column for column in range(table.width) if column not in taken]


def _are_row_numbers(graph: GraphFile, table: Table) -> bool:
    return graph.is_numbered or places_of(graph.names, numbered(len(table))).min() == 0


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
        if share >= 0.3 or (share and _are_mostly_ends(cells, graph)):
            found[column] = share
    if len(found) > 1:
        distinct = {c: share for c, share in found.items() if evidence.is_distinct(table, c)}
        found = distinct or found
    if graph.sides is not None and (named := _named_as_an_end(table, graph, list(found))):
        return named
    return [column for column, share in found.items() if share >= 1] or list(found)


def _are_mostly_ends(cells: Cells, graph: GraphFile) -> bool:
    return evidence.share_among(sample_cells(cells), graph.names) >= 0.5


def _named_as_an_end(table: Table, graph: GraphFile, columns: list[int]) -> list[int]:
    assert graph.sides is not None
    return [c for c in columns if table.is_named(c, set(map(name_key, graph.sides.kinds)))]


def _ids_of_matrix(table: Table, graph: GraphFile, free: list[int]) -> list[int]:
    is_first_distinct = 0 in free and evidence.is_distinct(table, 0)
    if table.names is None and table.width > 1 and is_first_distinct:
        return [0]
    if graph.names[0].as_py() in ("0", "1"):  # the matrix only numbers its rows
        return []
    return [c for c in free if evidence.share_among(table.columns[c], graph.names) > 0.5]


def ids_of_signal(signal: Table, graph: GraphFile) -> int | None:
    """Any numbers may be the signal itself, so they are ids only if the row numbers cannot be."""
    if named := signal.matching(usual.SIGNAL_IDS) or signal.matching({""}):
        return named[0]
    are_rows = evidence.share_among(graph.names, numbered(len(signal))) == 1
    columns = list(range(min(signal.width, evidence.MOST_COLUMNS)))
    if are_rows or signal.width == 1:
        columns = [c for c in columns if not evidence.holds_numbers(signal, c)]
    least = {column: 0.9 if evidence.holds_numbers(signal, column) else 0.5 for column in columns}
    found = [
        column
        for column in columns
        if evidence.share_among(sample_cells(signal.columns[column]), graph.names) > least[column]
    ]
    if len(found) > 1:
        remedy = f"name it, as in {option('id_column', signal, found[0])}"
        raise question(signal, f"any of {signal.listed(found)} could be the id column", remedy)
    return found[0] if found else None


def plan_labels(files: Inputs, plan: Plan) -> Plan:
    """Fills in the task, the labels that mean unlabelled, and what parts several in a cell."""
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
            '--data.missing_labels "[-1]" if it means unlabelled, or else '
            '--data.missing_labels "[]".'
        )
    return [*missing, "-1"]


def _label_separator(distinct: Cells, plan: Plan) -> str | None:
    if plan.label_separator is not None:
        return plan.label_separator
    marks = [mark for mark in "|;" if pc.any(pc.match_substring(distinct, mark)).as_py()]
    if plan.task == "multilabel":
        return [*marks, ","][0]
    return next((mark for mark in marks if evidence.lists_labels(distinct, mark)), None)


def _task_of_column(origin: str, labels: Table, distinct: Cells) -> Task:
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
