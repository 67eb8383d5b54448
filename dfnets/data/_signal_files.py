"""Graphs whose nodes are numbered from 0, and signals with a row for each node, as files."""

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse

from dfnets._files import atomic_write, write_text
from dfnets.data._npz import read_npz
from dfnets.data._numbers import read_numbers

_NODE_COLUMNS = ("", "id", "node", "node_id", "index")
_EDGE_COLUMNS = (("source", "src", "from"), ("target", "dst", "to"), ("weight",))


class Signal(NamedTuple):
    values: np.ndarray
    names: list[str] | None = None
    node_column: str | None = None  # the name of a column that only numbers the rows


def read_signal(path: Path) -> Signal:
    """A `.npy` of shape `[N]` or `[N, F]`, or a text table."""
    if path.suffix.lower() == ".npy":
        try:
            values = np.array(np.load(path, mmap_mode="r", allow_pickle=False))
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is not a readable .npy file ({error}).") from None
        if (
            values.dtype.kind not in "biuf"
            or values.ndim not in (1, 2)
            or not np.isfinite(values).all()
        ):
            raise ValueError(f"{path} must hold finite numbers, as [N] or [N, F].")
        return Signal(values.astype(np.float64))
    header, values, lines = read_numbers(path)
    at = next((i for i, name in enumerate(header or []) if name.lower() in _NODE_COLUMNS), None)
    if header is None or at is None:
        return Signal(values, header)
    nodes = _nodes(path, values[:, at : at + 1], lines, len(values))[:, 0]
    if len(set(nodes.tolist())) < len(nodes):
        raise ValueError(f"{path}: the column {header[at]!r} repeats a node; list each once.")
    return Signal(
        np.delete(values, at, 1)[np.argsort(nodes)], header[:at] + header[at + 1 :], header[at]
    )


def write_signal(path: Path, signal: Signal) -> None:
    if path.suffix.lower() == ".npy":
        with atomic_write(path) as file:
            np.save(file, signal.values)
        return
    text, numbered = io.StringIO(), signal.node_column is not None
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    if signal.names is not None:
        names = [signal.node_column or ""] * numbered + signal.names
        # A spreadsheet would run these as formulas.
        writer.writerow(f"'{name}" if name.startswith(tuple("=+-@")) else name for name in names)
    rows = signal.values.reshape(len(signal.values), -1).tolist()
    writer.writerows([node] * numbered + row for node, row in enumerate(rows))
    write_text(path, text.getvalue())


def read_graph(path: Path, num_nodes: int) -> tuple[Any, Any]:
    """The graph and its edge weights, for `laplacian`: `.npz`, `.mtx`, or a text edge list."""
    if path.suffix.lower() in (".npz", ".mtx"):
        try:
            return (_from_npz if path.suffix.lower() == ".npz" else _from_matrix_market)(
                path, num_nodes
            )
        except (ValueError, KeyError, OverflowError) as error:
            raise ValueError(f"{path} is not a usable graph: {error}") from None
    header, values, lines = read_numbers(path, _edge_columns)
    if values.shape[1] not in (2, 3) or (header and header[0].lower() in ("", "id", "index")):
        raise ValueError(
            f"{path} must have the columns source, target and maybe weight; name them so."
        )
    weights = values[:, 2] if values.shape[1] == 3 else None
    if weights is not None and (weights < 0).any():
        line = lines[int(np.argmax(weights < 0))]
        raise ValueError(f"{path}, line {line}: the weight is negative; use weights of at least 0.")
    return _nodes(path, values[:, :2], lines, num_nodes).T, weights


def _edge_columns(header: list[str]) -> list[int] | None:
    names = [name.lower() for name in header]
    found = [next((i for i, n in enumerate(names) if n in known), None) for known in _EDGE_COLUMNS]
    return None if None in found[:2] else [column for column in found if column is not None]


def _nodes(path: Path, values: np.ndarray, lines: list[int], count: int) -> np.ndarray:
    bad = (values != values.round()) | (values < 0) | (values >= count)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"{path}, line {lines[row]}: there is no node {values[row, column]:g}; the signal's "
            f"{count} rows are the nodes 0 to {count - 1}."
        )
    return values.astype(np.int64)


def _require_size(shape: Any, num_nodes: int) -> None:
    if tuple(shape) != (num_nodes, num_nodes):
        raise ValueError(
            f"its shape is {tuple(map(int, shape))}, but the signal has {num_nodes} rows."
        )


def _from_npz(path: Path, num_nodes: int) -> tuple[Any, Any]:
    arrays = read_npz(path)
    if "edge_index" in arrays:
        return arrays["edge_index"], arrays.get("edge_weight")
    if "format" not in arrays:
        raise ValueError("it needs edge_index, or the arrays of scipy.sparse.save_npz.")
    _require_size(arrays["shape"], num_nodes)
    return scipy.sparse.load_npz(path), None


def _from_matrix_market(path: Path, num_nodes: int) -> tuple[Any, Any]:
    rows, columns, entries, *_ = scipy.io.mminfo(path)
    _require_size((rows, columns), num_nodes)
    if entries > path.stat().st_size:
        raise ValueError(f"it declares {entries} entries, more than it can hold.")
    return scipy.sparse.coo_array(scipy.io.mmread(path, spmatrix=False)), None
