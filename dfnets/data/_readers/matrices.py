"""Matrices from `.npy`, `.npz` and Matrix Market files."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from dfnets.data._readers.limits import check_count
from dfnets.data._readers.text import read_text

_COMPRESSED = {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array}


def read_npy(path: Path) -> np.ndarray:
    try:  # mapping it checks the declared shape against the file's size
        values = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, OverflowError) as error:
        raise ValueError(f"{path} is not a readable .npy file ({error}); save it anew.") from None
    return values


def read_matrix_market(path: Path) -> tuple[Any, Any]:
    """The matrix as COO, and a function from a row and a column to the line of their entry."""
    text = read_text(path, "latin1", []).encode()
    try:
        rows, columns, entries, *_ = scipy.io.mminfo(io.BytesIO(text))
        if entries > len(text):
            raise ValueError(f"its header declares {entries:,} entries, more than it can hold")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(text + b"\n"), spmatrix=False))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{path} is not a usable Matrix Market file: {error}") from None
    check_count(path, "rows or columns", max(rows, columns), entries)

    def where(row: int, column: int) -> str:
        pairs = b"%d[ \t]+%d|%d[ \t]+%d" % (row + 1, column + 1, column + 1, row + 1)
        found = [*re.finditer(rb"^[ \t]*(" + pairs + rb")\s", text, re.M)]
        line = text.count(b"\n", 0, found[-1].start()) + 1 if found else None
        return f"{path}, " + (f"line {line}" if line else f"entry ({row + 1}, {column + 1})")

    return matrix, where


def stored_sparse(path: Path, arrays: dict[str, np.ndarray], prefix: str) -> Any:
    """The COO matrix in `<prefix>data`, `<prefix>indices` and so on, or None if there is none."""
    parts = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
    if "data" not in parts or "shape" not in parts:
        return None
    data, shape = parts["data"], parts["shape"]
    if shape.shape != (2,) or shape.dtype.kind not in "iu":
        raise ValueError(f"{path}: {prefix}shape must be two integers; save the matrix anew.")
    for count in shape.tolist():
        check_count(path, "rows or columns", count, data.size)
    try:
        form = str(parts.get("format", np.array("csr")).astype(str))
        if form in _COMPRESSED:
            matrix = _COMPRESSED[form]((data, parts["indices"], parts["indptr"]), tuple(shape))
            matrix.check_format(full_check=True)
        elif form == "coo":
            coordinates = parts["coords"] if "coords" in parts else (parts["row"], parts["col"])
            matrix = scipy.sparse.coo_array((data, tuple(coordinates)), tuple(shape))
        else:
            matrix = scipy.sparse.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
        return scipy.sparse.coo_array(matrix)
    except (KeyError, ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{path} holds a broken sparse matrix ({error}); save it anew.") from None


def first_of(arrays: dict[str, np.ndarray], *names: str) -> Any:
    return next((arrays[name] for name in names if name in arrays), None)


def stored_features(path: Path, arrays: dict[str, np.ndarray]) -> Any:
    for prefix in ("attr_", "attr_matrix."):
        if (matrix := stored_sparse(path, arrays, prefix)) is not None:
            return matrix
    return first_of(arrays, "node_features", "features", "x", "node_feat", "feat", "attr_matrix")
