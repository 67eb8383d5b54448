"""Puts a plan into words, and words the questions that `make_plan` has to ask."""

import json
from collections import defaultdict
from collections.abc import Mapping

import pyarrow.compute as pc

from dfnets._shell import shell_words
from dfnets._text import printable, shortened
from dfnets.io._cells import name_in_plan, place_name
from dfnets.io._inputs import Inputs
from dfnets.io._options import Column, Columns, Kind, Plan
from dfnets.io._table import Table, as_list

_MOST_SHOWN = 20  # columns
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_KINDS = {"number": "numbers", "date": "dates", "category": "categories", "text": "text"}
_KINDS |= {"id": "ignored, being ids", "constant": "ignored, being constant"}
_KINDS |= {"empty": "ignored, being empty", "ignored": "ignored"}


def question(table: Table, problem: str, remedy: str) -> ValueError:
    """Returns a refusal that shows the table's columns, each with a few of its values."""
    shown = range(min(table.width, _MOST_SHOWN))
    names = shortened((table.name(column) for column in shown), 30)
    lines = [f"{table.path}: {problem}; {remedy}. Its columns are:"]
    for column, name in zip(shown, names, strict=True):
        values = pc.unique(table.columns[column][:200])[:4].to_pylist()
        examples = ", ".join(printable(value[:24]) for value in values if value)
        lines.append(f"  {column + 1:2}  {name:{max(map(len, names))}}  {examples}")
    if table.width > _MOST_SHOWN:
        lines.append(f"  and {table.width - _MOST_SHOWN:,} more")
    return ValueError("\n".join(lines))


def option(name: str, table: Table, column: int) -> str:
    """Returns an option that names a column, as it is typed in a shell."""
    value = name_in_plan(table, column)
    if value == place_name(column) and not table.matching({str(column + 1)}):
        value = str(column + 1)
    return f"--data.{name} {shell_words(printable(value))}"


def list_option(name: str, columns: list[Column]) -> str:
    """Returns an option that lists columns, as it is typed in a shell."""
    names = [str(column) for column in columns]
    is_plain = len(names) == 1 and not names[0].startswith("[")
    value = names[0] if is_plain else json.dumps(names, ensure_ascii=False)
    return f"--data.{name} {shell_words(printable(value))}"


def describe_plan(files: Inputs, plan: Plan) -> list[str]:
    """Returns lines that account for every column of the edges and of the nodes."""
    lines = describe_edges(files, plan)
    table = files.nodes(plan).table
    if table is not None:
        id_column = "id" if files.has_own_ids(plan) else plan.id_column
        roles = {"id": id_column, "label": plan.label_column, "split": plan.split_column}
        roles["time"] = plan.split_by
        lines += _describe_table(table, roles, plan.node_columns or {})
        if id_column is None:
            lines.append("  there are no ids, so the rows are the nodes in their order")
    features = files.feature_file(plan)
    if features is not None and features.matrix is not None:
        lines.append(f"{features.path.name}: a matrix of {features.matrix.shape[-1]:,} features")
    return lines


def describe_edges(files: Inputs, plan: Plan) -> list[str]:
    graph, roles = files.listed(plan), dict[str, Columns]()
    if files.has_edge_list:
        has_users = files.command == "recommend" and plan.bipartite
        roles["user" if has_users else "source"] = plan.source_column
        roles["item" if has_users else "target"] = plan.target_column
    is_rated = plan.min_rating is not None
    if plan.use_weights or is_rated:
        roles["rating" if is_rated else "weight"] = plan.weight_column
    if plan.use_times:
        roles["time"] = plan.time_column
    table = files.edge_head(plan) if files.has_edge_list else graph.edges
    if table is None:
        lines = [f"{graph.path.name}: a matrix"]
    else:
        lines = _describe_table(table, roles, plan.edge_columns or {})
        if plan.weight_column is None and plan.use_weights and graph.edges and graph.edges.width:
            lines.append("  no weight; --data.weight_column names one")
    if plan.bipartite:
        lines.append("  the ends are two sets of nodes; --data.bipartite false makes them one")
    elif files.command == "recommend":
        lines.append("  the ends are one set of nodes; --data.bipartite true makes them two")
    return lines


def _describe_table(
    table: Table, roles: dict[str, Columns], kinds: Mapping[str, Kind]
) -> list[str]:
    groups: dict[str, list[int]] = defaultdict(list)
    for role, names in roles.items():
        for name in as_list(names):
            groups[role] += table.lookup(name)
    with_role = {column for columns in groups.values() for column in columns}
    for kind, title in _KINDS.items():
        named = [name for name in kinds if kinds[name] == kind]
        columns = [column for name in named for column in table.lookup(name, by_number=False)]
        groups[title] += [
            c for c in columns if not (title.startswith("ignored") and c in with_role)
        ]
    accounted = {column for columns in groups.values() for column in columns}
    vectors = {column for column, elements in table.lists.items() if elements}
    elements = {element for column in with_role for element in table.lists.get(column, ())}
    groups["ignored"] += sorted(set(range(table.width)) - accounted - vectors - elements)
    lines = [f"  {title}: {table.listed(columns)}" for title, columns in groups.items() if columns]
    return [_layout(table), *lines]


def _layout(table: Table) -> str:
    facts = ["a header" if table.names is not None else "no header"]
    if table.sheet is not None:
        facts.insert(0, f"the sheet {table.sheet!r}")
    if table.separator is not None:
        facts.append(f"parted by {_SEPARATORS.get(table.separator, repr(table.separator))}")
    return f"{table.path.name}: {', '.join(facts)}"
