"""For the `filter` command: signals with a row for each node, on nodes numbered from 0."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dfnets._files import atomic_write
from dfnets.data._readers.delimited import read_table
from dfnets.data._readers.edge_list import EdgeColumns, choose_columns, header_names
from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.graph_formats import MATRIX_KINDS, read_graph
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.matrices import read_npy
from dfnets.data._readers.numbers import is_gap, read_numbers
from dfnets.data._readers.table import Dialect, Table, as_numpy
from dfnets.data._readers.text import kind_of
from dfnets.data._writing import write_table

_NODE_NAMES = {"", "id", "node", "nodeid", "index"}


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
    while len(table) > 1 and _starts_with_names(table):  # the last line of text is the header
        table = (
            table.rows(slice(1, None))
            if _starts_with_names(table.rows(slice(1, 2)))
            else table.with_header()
        )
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


def _starts_with_names(table: Table) -> bool:
    """A row with any number in it is data, so that a typing error is not taken for a header."""
    if table.names is not None:
        return False
    first = table.row(0)
    if first == ["", *map(str, range(len(first) - 1))]:  # pandas' index and unnamed columns
        return True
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
    table = read_table(path, Dialect(), header_names(EdgeColumns()), only_numbers=True)
    table, ends, weight = choose_columns(table, EdgeColumns())
    weights = None if weight is None else read_numbers(table, weight, gaps=False)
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
