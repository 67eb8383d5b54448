"""For the `filter` command: signals with a row for each node, on nodes numbered from 0."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dfnets._files import atomic_write
from dfnets.data._readers.delimited import read_table
from dfnets.data._readers.edge_list import EdgeColumns
from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.graph_formats import MATRIX_KINDS, read_graph
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.matrices import read_npy
from dfnets.data._readers.numbers import is_gap, read_numbers
from dfnets.data._readers.table import Dialect, Table, as_numpy
from dfnets.data._readers.text import kind_of
from dfnets.data._writing import write_table

_NODE_NAMES = {"", "id", "node", "nodeid", "index"}
_EDGE_NAMES = ({"source", "src", "from"}, {"target", "dst", "to"}, {"weight"})


class Signal(NamedTuple):
    values: np.ndarray
    names: list[str] | None = None
    node_column: str | None = None  # the name of a column that only numbers the rows


def read_signal(path: Path) -> Signal:
    """A `.npy` of shape `[N]` or `[N, F]`, or a table."""
    if kind_of(path) == ".npy":
        values = read_npy(path)
        is_real = values.dtype.kind in "biuf" and values.ndim in (1, 2)
        if not is_real or not np.isfinite(values).all():
            raise ValueError(f"{path} must hold finite numbers, as [N] or [N, F].")
        return Signal(np.array(values, np.float64))
    table = read_table(path, Dialect(), _NODE_NAMES - {""}, only_numbers=True)
    if table.names is None and table.starts_as_pandas_writes():
        table = table.with_header()
    table = _below_text(table)
    at = next(iter(table.matching(_NODE_NAMES)), None)
    columns = [column for column in range(len(table.columns)) if column != at]
    if not columns or not len(table):
        raise ValueError(f"{path} holds no rows of numbers; check that it was saved whole.")
    values = np.stack([read_numbers(table, column, gaps=False) for column in columns], 1)
    names = table.names and [table.names[column] for column in columns]
    if table.names is None or at is None:
        return Signal(values, names)
    nodes = _node_numbers(table, at, len(table))
    if len(np.unique(nodes)) < len(nodes):
        raise ValueError(f"{path}: the column {table.name(at)!r} repeats a node; list each once.")
    return Signal(values[np.argsort(nodes)], names, table.names[at])


def _below_text(table: Table) -> Table:
    """The last line of text above the numbers is the header."""
    while table.names is None and _starts_with_text(table):
        below = table.rows(slice(1, None))
        table = below if len(below) and _starts_with_text(below) else table.with_header()
    return table


def _starts_with_text(table: Table) -> bool:
    """A row with any number in it is data, so that a typing error is not taken for a header."""
    first = table.row(0)
    gaps = [as_numpy(is_gap(cells[:1]))[0] for cells in table.columns]
    return not any(
        cell
        and (
            gap
            or NUMBER.fullmatch(cell)
            or cell.lstrip("+-").lower() in ("inf", "infinity")
            or cell[0] == "#"
        )
        for cell, gap in zip(first, gaps, strict=True)
    )


def write_signal(path: Path, signal: Signal) -> None:
    if kind_of(path) == ".npy":
        with atomic_write(path) as file:
            np.save(file, signal.values)
        return
    frame = pd.DataFrame(signal.values.reshape(len(signal.values), -1), columns=signal.names)
    if signal.node_column is not None:
        frame.insert(0, signal.node_column, frame.index, allow_duplicates=True)
    write_table(path, frame, header=signal.names is not None)


def read_numbered_graph(path: Path, num_nodes: int) -> GraphFile:
    if kind_of(path) in MATRIX_KINDS:
        graph = read_graph(path, Dialect(), EdgeColumns())
        is_listed = bool({"edge_index", "edges"} & graph.arrays.keys())
        if graph.count > num_nodes or (graph.count < num_nodes and not is_listed):
            raise ValueError(
                f"{path} has {graph.count} nodes, but the signal has {num_nodes} rows."
            )
        return graph
    table = read_table(path, Dialect(), {*_EDGE_NAMES[0], *_EDGE_NAMES[1]}, only_numbers=True)
    table = _below_text(table)
    columns = [column for names in _EDGE_NAMES for column in table.matching(names)[:1]]
    if not (table.matching(_EDGE_NAMES[0]) and table.matching(_EDGE_NAMES[1])):
        columns = list(range(len(table.columns)))
        if len(columns) not in (2, 3) or 0 in table.matching({"", "id", "index"}):
            raise ValueError(
                f"{path} must have the columns source, target and maybe weight; name them so."
            )
    if not len(table):
        raise ValueError(f"{path} has no edges; node names must be numbers from 0.")
    ends = columns[:2]
    weights = read_numbers(table, columns[2], gaps=False) if columns[2:] else None
    pairs = np.stack([_node_numbers(table, column, num_nodes) for column in ends])
    graph = GraphFile(path, pairs, weights, table.where)
    graph.check_weights()
    return graph


def _node_numbers(table: Table, column: int, count: int) -> np.ndarray:
    values = read_numbers(table, column, gaps=False, remedy="; node names must be numbers from 0")
    if (bad := (values != values.round()) | (values < 0) | (values >= count)).any():
        raise table.error(
            int(bad.argmax()),
            f"there is no node {values[bad][0]:g}; the signal's {count} rows are the nodes 0 to "
            f"{count - 1}.",
        )
    return values.astype(np.int64)
