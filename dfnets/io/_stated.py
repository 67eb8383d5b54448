"""Finds the columns that the options name, as places in a table."""

from collections.abc import Mapping

from dfnets.io._cells import name_in_plan, place_name
from dfnets.io._inputs import Inputs
from dfnets.io._options import FEATURE_KINDS, Column, Columns, Kind, Plan
from dfnets.io._table import Table, as_list, name_key

Ends = tuple[int, int]


def stated_column(table: Table, plan: Plan, name: str) -> int | None:
    """Returns the column that the option of this `name` asks for, or None if it is open."""
    given: Column | None = getattr(plan, name)
    return None if given is None else table.find(given, name)


def stated_kinds(table: Table, kinds: Mapping[str, Kind] | None, name: str) -> dict[int, Kind]:
    """A column that is not used may be absent."""
    return {
        table.find(column, name, by_number=False): kind
        for column, kind in (kinds or {}).items()
        if kind in FEATURE_KINDS or table.lookup(column, by_number=False)
    }


def columns_of(table: Table, *options: Columns) -> set[int]:
    """Returns the columns that any of these options names, as far as the table has them."""
    return {c for given in options for name in as_list(given) for c in table.lookup(name)}


def ends_in(head: Table, plan: Plan) -> Ends:
    source = head.find(str(plan.source_column), "source_column")
    return source, head.find(str(plan.target_column), "target_column")


def ignored_columns(files: Inputs, table: Table, plan: Plan) -> set[int]:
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


def check_ignored(files: Inputs, plan: Plan) -> None:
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
        is_in_a_table = any(ignored_columns(files, table, only) for table in present)
        is_in_matrix = name_key(str(name)) in in_matrix
        is_a_place = is_in_a_table and not any(t.lookup(name, by_number=False) for t in present)
        if features and is_in_matrix and is_a_place:
            raise ValueError(
                f"{name!r} in ignore_columns could be a place, or the column of that name in "
                f"{features.path}; give those columns names that are no numbers."
            )
        if is_in_a_table or is_in_matrix:
            continue
        if not present:
            raise ValueError(f"no table has the column {name!r}; omit --data.ignore_columns.")
        raise ValueError(
            f"{present[-1].path} has no column {name!r}, which ignore_columns asks for; its "
            f"columns are {present[-1].listed()}."
        )
