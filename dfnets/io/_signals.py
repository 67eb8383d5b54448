"""Reads and writes a signal, which has a row of numbers for each node of a graph."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dfnets._files import atomic_write
from dfnets.io._edge_list import GraphFile
from dfnets.io._ids import check_ids, numbered, places_of, require_row_order
from dfnets.io._inputs import Inputs
from dfnets.io._matrices import read_npy
from dfnets.io._names import SIGNAL_IDS
from dfnets.io._nodes import Unknown, place_edges, with_sides_apart
from dfnets.io._notes import describe_edges
from dfnets.io._options import Plan
from dfnets.io._plan import plan_signal
from dfnets.io._source import ReadContext, Source
from dfnets.io._table import NUMBER, TEXT, Table, as_numpy, name_keys
from dfnets.io._table_formats import Sheet, read_table
from dfnets.io._values import is_gap, read_numbers
from dfnets.io._writing import write_table

_FILL = ", or pass --fill to fill the gaps"


class Signal(NamedTuple):
    """Holds `[N]` or `[N, F]` values with NaN for a gap, and the file's header and ids, if any."""

    values: np.ndarray
    names: list[str] | None = None
    id_name: str | None = None
    ids: pa.Array | None = None

    def node_name(self, node: int) -> str:
        return str(node) if self.ids is None else self.ids[node].as_py()


def read_signal_on_graph(
    signal_path: Path, graph_path: Path, options: Plan, gaps: bool, context: ReadContext
) -> tuple[Signal, GraphFile]:
    """Returns the signal, and the graph with `pairs` that are rows of the signal.

    `gaps` allows those, and gives a row of them to each node that the signal lacks. The context's
    notes begin with the plan.
    """
    source = context.open(signal_path)
    table = None if source.format == ".npy" else _read_table(source, options)
    files = Inputs(options, graph_path, command="filter", context=context)
    plan = plan_signal(files, options, table)
    graph = files.graph(plan)
    context.notes[:0] = describe_edges(files, plan)
    signal = _from_array(source, gaps) if table is None else _from_table(table, plan, gaps)
    count = len(signal.values)
    if graph.is_numbered and (signal.ids is None or signal.ids.equals(numbered(count))):
        is_listed, nodes = bool({"edge_index", "edges"} & graph.arrays.keys()), len(graph.names)
        if nodes > count or (nodes < count and not is_listed):
            raise ValueError(f"{graph_path} has {nodes} nodes, but the signal has {count} rows.")
        return signal, graph

    def why(unknown: Unknown) -> str:
        if signal.ids is not None:
            return f"the signal has no node {unknown.name!r}; add a row for it{_FILL * (not gaps)}"
        return (
            f"there is no node {unknown.name!r}; the signal's rows are the nodes 0 to {count - 1}, "
            "unless it has a column named id"
        )

    ids = numbered(count) if signal.ids is None else signal.ids
    graph, _ = with_sides_apart(graph, plan)
    ids, pairs = place_edges(graph, ids, gaps and signal.ids is not None, why, context)
    if len(ids) > count:
        values = np.pad(signal.values, ((0, len(ids) - count), (0, 0)), constant_values=np.nan)
        signal = signal._replace(values=values, ids=ids)
    return signal, graph.but(pairs=pairs)


def write_signal(path: Path, signal: Signal, *, verbatim: bool = False) -> int:
    """Writes a `.npy`, or a table as `write_table` does, and returns what that returns."""
    if path.suffix.lower() == ".npy":
        with atomic_write(path) as file:
            np.save(file, signal.values)
        return 0
    frame = pd.DataFrame(signal.values.reshape(len(signal.values), -1), columns=signal.names)
    if signal.ids is not None:
        ids = frame.index if signal.ids.equals(numbered(len(frame))) else as_numpy(signal.ids)
        frame.insert(0, signal.id_name, ids, allow_duplicates=True)
    return write_table(path, frame, header=signal.names is not None, verbatim=verbatim)


def _from_array(source: Source, gaps: bool) -> Signal:
    values = read_npy(source)
    is_real = values.dtype.kind in "biuf" and values.ndim in (1, 2)
    if not is_real or (np.isinf(values) if gaps else ~np.isfinite(values)).any():
        remedy = _FILL * (not gaps)
        raise ValueError(f"{source.path} must hold finite numbers, as [N] or [N, F]{remedy}.")
    return Signal(np.array(values, np.float64))


def _read_table(source: Source, options: Plan) -> Table:
    """The last row of text above the numbers is the header."""
    sheet = Sheet(options.node_sheet, "node_sheet", ("signal", "node"))
    table = read_table(source, SIGNAL_IDS | name_keys(options.id_column), sheet)
    if table.names is None and table.has_title and (table.separator, table.width) == (",", 2):
        problem = "has one name over two columns; name both, or use decimal points"
        raise ValueError(f"{table.path} {problem}.")
    if table.names is None and table.starts_as_pandas_writes():
        table = table.with_header()
    while table.names is None and _starts_with_text(table):
        below = table.rows(slice(1, None))
        table = below if len(below) and _starts_with_text(below) else table.with_header()
    return table.contiguous()


def _starts_with_text(table: Table) -> bool:
    """A row with any number in it is data, so that a typing error is not taken for a header."""
    cells = [cell for cell in table.row(0) if cell]
    is_value = (re.match(r"(?i)\W{0,2}\d[\d.,]*\W?$|[-+]?inf(inity)?$", cell) for cell in cells)
    return not (
        any(map(NUMBER.fullmatch, cells)) or any(is_value) or is_gap(pa.array(cells, TEXT)).any()
    )


def _from_table(table: Table, plan: Plan, gaps: bool) -> Signal:
    at = None if plan.id_column is None else table.find(plan.id_column, "id_column")
    columns = [c for c in range(table.width) if c != at and not table.lists.get(c)]
    if not columns or not len(table):
        raise ValueError(f"{table.path} holds no rows of numbers; check that it was saved whole.")
    remedy = _FILL * (not gaps)
    values = np.stack([read_numbers(table, c, gaps=gaps, remedy=remedy) for c in columns], 1)
    names = table.names and [table.names[column] for column in columns]
    if at is None:
        if gaps and table.records[-1] - table.records[0] >= len(table):
            problem = "has empty lines and no ids; write NA for a gap, or remove them"
            raise ValueError(f"{table.path} {problem}.")
        if table.width > 1:
            require_row_order(table, set(range(1, table.width)), "add a column of ids, named id")
        return Signal(values, names)
    check_ids(table, at)
    ids, name = table.columns[at], table.names[at] if table.names else None
    if (order := places_of(numbered(len(ids)), ids)).min() >= 0:
        return Signal(values[order], names, name, numbered(len(ids)))
    return Signal(values, names, name, ids)
