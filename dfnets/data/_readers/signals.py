"""For the `filter` command: a signal with a row for each node, and the graph that it is on."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from dfnets._files import atomic_write
from dfnets.data._readers.delimited import read_table
from dfnets.data._readers.edge_list import Choice, EdgeColumns, choose_columns
from dfnets.data._readers.formats import format_of
from dfnets.data._readers.graph import GraphFile
from dfnets.data._readers.graph_formats import read_graph
from dfnets.data._readers.ids import (
    ID_NAMES,
    check_ids,
    numbered,
    places_of,
    require_row_order,
    without_points,
)
from dfnets.data._readers.layout import NUMBER
from dfnets.data._readers.matrices import read_npy
from dfnets.data._readers.nodes import matrix_ids
from dfnets.data._readers.numbers import has_units, is_gap, read_amounts, read_numbers
from dfnets.data._readers.pipes import keeping_pipes
from dfnets.data._readers.table import Dialect, Table, as_numpy, as_text
from dfnets.data._writing import write_table

_NODE_NAMES = ID_NAMES | {"", "index"}
_ENDS = {"source", "src", "from"}, {"target", "dst", "to"}
_COMMENT = re.compile(r"^[ \t]*(?!#N/A|#[A-Z/0]+[!?])[#%].*$", re.M)
_NUMBER_ON_A_LINE = re.compile(r'^[ \t"]*[-+]?\.?\d', re.M)
_TEXT_ON_A_LINE = re.compile(r"^[ \t]*[^\W\d]", re.M)
_FILL = ", or pass --fill to fill the gaps"


class Signal(NamedTuple):
    values: np.ndarray  # with NaN for a gap
    names: list[str] | None = None
    id_name: str | None = None  # of the column that has the ids
    ids: Any = None


@keeping_pipes()
def read_signal_on_graph(
    signal_path: Path, graph_path: Path, settings: Mapping[str, Any], notes: list[str]
) -> tuple[Signal, GraphFile]:
    """The graph's `pairs` are rows of the signal. `settings` has `fill` and options of `Files`."""
    dialect = Dialect(settings["encoding"], settings["decimal"], notes)
    asked = EdgeColumns(*(settings[f"{key}_column"] for key in ("source", "target", "weight")))
    if asked == EdgeColumns() and settings["edge_header"] is None:
        asked = asked._replace(choose=_columns_of_numbers)
    asked = asked._replace(use_weights=settings["use_weights"], header=settings["edge_header"])
    graph = read_graph(graph_path, dialect, asked._replace(rewrite=_without_comments))
    names = matrix_ids(graph) if graph.names is None else graph.names
    if format_of(signal_path) == ".npy":
        signal = _from_array(signal_path, settings["fill"])
    else:
        signal = _from_table(signal_path, dialect, names, settings["id_column"], settings["fill"])
    if graph.names is not None or (signal.ids is not None and not _is_numbered(signal.ids)):
        return _joined(signal, graph, names, settings["fill"]), graph
    is_listed, rows = bool({"edge_index", "edges"} & graph.arrays.keys()), len(signal.values)
    if graph.count > rows or (graph.count < rows and not is_listed):
        raise ValueError(f"{graph_path} has {graph.count} nodes, but the signal has {rows} rows.")
    return signal, graph


def write_signal(path: Path, signal: Signal) -> None:
    if path.suffix.lower() == ".npy":
        with atomic_write(path) as file:
            np.save(file, signal.values)
        return
    frame = pd.DataFrame(signal.values.reshape(len(signal.values), -1), columns=signal.names)
    if signal.ids is not None:
        ids = frame.index if _is_numbered(signal.ids) else as_numpy(signal.ids)
        frame.insert(0, signal.id_name, ids, allow_duplicates=True)
    write_table(path, frame, header=signal.names is not None)


def _from_array(path: Path, gaps: bool) -> Signal:
    values = read_npy(path)
    is_real = values.dtype.kind in "biuf" and values.ndim in (1, 2)
    if not is_real or (np.isinf(values) if gaps else ~np.isfinite(values)).any():
        raise ValueError(f"{path} must hold finite numbers, as [N] or [N, F]{_FILL * (not gaps)}.")
    return Signal(np.array(values, np.float64))


def _from_table(
    path: Path, dialect: Dialect, nodes: Any, id_name: str | None, gaps: bool
) -> Signal:
    table = read_table(
        path, dialect, _NODE_NAMES - {""}, sheet=("signal",), rewrite=_without_comments
    )
    layout = table.layout
    is_pair = layout and (layout.separator, len(table.columns)) == (",", 2)
    if layout and is_pair and layout.titles[-1:] == [layout.line - 1] and table.names is None:
        raise ValueError(f"{path} has one name over two columns; name both, or use decimal points.")
    if table.names is None and table.starts_as_pandas_writes():
        table = table.with_header()
    table = _below_text(table).contiguous()
    at = table.find(id_name, "id_column") if id_name else _id_column(table, nodes)
    columns = [column for column in range(len(table.columns)) if column != at]
    if not columns or not len(table):
        raise ValueError(f"{path} holds no rows of numbers; check that it was saved whole.")
    values = np.stack([_numbers(table, column, gaps) for column in columns], 1)
    names = table.names and [table.names[column] for column in columns]
    if at is None:
        if gaps and table.records[-1] - table.records[0] >= len(table):
            raise ValueError(
                f"{path} has empty lines and no ids; write NA for a gap, or remove them."
            )
        if _may_hold_ids(table):
            table.dialect.notes.append(
                f"unlike in fit, the rows of {path.name} are the nodes 0, 1, ..., though a column "
                "numbers them otherwise; --data.id_column takes the ids from it"
            )
        return Signal(values, names)
    check_ids(table, at)
    ids, name = table.columns[at], table.names[at] if table.names else None
    order = places_of(numbered(len(ids)), without_points(ids))
    if order.min() >= 0:
        return Signal(values[order], names, name, numbered(len(ids)))
    return Signal(values, names, name, ids)


def _id_column(table: Table, nodes: Any) -> int | None:
    """The column with a usual name, or else one of text that holds the graph's nodes."""
    for column in [*table.matching(_NODE_NAMES - {""}), *table.matching({""})]:
        return column
    for column, cells in enumerate(table.columns):
        if (
            len(cells)
            and not NUMBER.fullmatch(cells[0].as_py())
            and places_of(cells[:1], nodes)[0] >= 0
        ):
            return column
    return None


def _may_hold_ids(table: Table) -> bool:
    try:
        require_row_order(table, set())
    except ValueError:
        return True
    return False


def _numbers(table: Table, column: int, gaps: bool) -> np.ndarray:
    if has_units(table.columns[column]):
        values = read_amounts(table, column)
        if gaps or not np.isnan(values).any():
            return values
    return read_numbers(table, column, gaps=gaps, remedy=_FILL * (not gaps))


def _joined(signal: Signal, graph: GraphFile, names: Any, gaps: bool) -> Signal:
    """Renumbers the graph's edges. With `gaps`, a named node that the signal lacks gets a row."""
    count = len(signal.values)
    ids = numbered(count) if signal.ids is None else signal.ids
    places = places_of(names, ids)
    places = np.where(places < 0, places_of(without_points(names), without_points(ids)), places)
    if graph.may_start_with_header and (places[graph.pairs[:, 0]] < 0).all() and places.max() >= 0:
        graph.pairs = graph.pairs[:, 1:]
    is_unknown = places[graph.pairs] < 0
    if is_unknown.any() and not (gaps and signal.ids is not None and places.max() >= 0):
        edge = int(is_unknown.any(0).argmax())
        name = names[int(graph.pairs[is_unknown[:, edge].argmax(), edge])].as_py()
        raise ValueError(f"{graph.where(edge)}: {_why_unknown(name, signal)}.")
    added = np.unique(graph.pairs[is_unknown])
    places[added] = count + np.arange(len(added))
    graph.pairs = places[graph.pairs]
    if not len(added):
        return signal
    values = np.pad(signal.values, ((0, len(added)), (0, 0)), constant_values=np.nan)
    return signal._replace(values=values, ids=pa.concat_arrays([ids, as_text(names.take(added))]))


def _why_unknown(name: str, signal: Signal) -> str:
    if signal.ids is not None:
        return f"the signal has no node {name[:60]!r}; add a row for it{_FILL}"
    if NUMBER.fullmatch(name):
        number, last = float(name.replace(",", ".")), len(signal.values) - 1
        return f"there is no node {number:g}; the signal's rows are the nodes 0 to {last}"
    return (
        f"{name[:60]!r} is not a finite number; node names must be numbers from 0, unless the "
        "signal has a column named id"
    )


def _is_numbered(ids: Any) -> bool:
    return bool(ids.equals(numbered(len(ids))))


def _columns_of_numbers(table: Table) -> Choice | None:
    """On numbered nodes, the weight is the column named so, or the third of three."""
    if not len(table) or not all(map(NUMBER.fullmatch, table.row(len(table) - 1)[:2])):
        return None
    table = _below_text(table)
    sources, targets = (table.matching(names) for names in _ENDS)
    if sources and targets:
        own = (sources[0], targets[0]), next(iter(table.matching({"weight"})), None)
    elif len(table.columns) in (2, 3) and 0 not in table.matching({"", "id", "index"}):
        own = (0, 1), 2 if len(table.columns) == 3 else None
    else:
        return None
    try:
        is_as_in_fit = choose_columns(table, EdgeColumns())[1:] == own
    except ValueError:
        is_as_in_fit = False
    if not is_as_in_fit:
        table.dialect.notes.append(
            f"unlike in fit, the weight in {table.path.name} is the column named weight, or the "
            "third of three without usual names; --data.weight_column names another"
        )
    return table, *own


def _without_comments(text: str) -> str:
    """Among numbers no cell can start with # or %, so every line that does is a comment."""
    start = text[:20_000]
    is_numeric = len(_NUMBER_ON_A_LINE.findall(start)) >= max(
        1, len(_TEXT_ON_A_LINE.findall(start)) - 2
    )
    return _COMMENT.sub("", text) if is_numeric else text


def _below_text(table: Table) -> Table:
    """The last line of text above the numbers is the header."""
    while table.names is None and _starts_with_text(table):
        below = table.rows(slice(1, None))
        table = below if len(below) and _starts_with_text(below) else table.with_header()
    return table


def _starts_with_text(table: Table) -> bool:
    """A row with any number in it is data, so that a typing error is not taken for a header."""
    gaps = [as_numpy(is_gap(cells[:1]))[0] for cells in table.columns]
    return not any(
        gap or NUMBER.fullmatch(cell) or re.match(r"(?i)#|[-+]?inf(inity)?$", cell)
        for cell, gap in zip(table.row(0), gaps, strict=True)
        if cell
    )
