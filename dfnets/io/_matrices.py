"""Reads `.npy`, `.npz` and Matrix Market files, believing no header and unpickling nothing."""

import io
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import scipy.sparse

from dfnets.io._source import MOST_COMPRESSION, ReadContext, Source, check_count

Matrix: TypeAlias = np.ndarray | scipy.sparse.sparray

LABEL_ARRAYS = ("node_labels", "labels", "y", "label", "node_label")
_FEATURE_ARRAYS = ("node_features", "features", "x", "node_feat", "feat", "attr_matrix")
_COMPRESSED = {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array}
_REAL = rb"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:nan|inf(inity)?))"
# What follows an entry's row and column, by the type in the banner.
_FIELDS = {
    "real": _REAL,
    "double": _REAL,
    "integer": rb"[-+]?\d+(\.0*)?",
    "pattern": rb"(1(\.0*)?)?",
}
_FIELDS["unsigned-integer"] = _FIELDS["integer"]


def read_npy(source: Source) -> np.ndarray:
    """Returns an array that shares the source's memory."""
    try:
        header = io.BytesIO(source.content[: 2**16])
        shape, is_fortran, dtype = _read_header(header, len(source.content))
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
    except (ValueError, EOFError) as error:
        problem = f"{source.path} is not a readable .npy file ({error}); save it anew."
        raise ValueError(problem) from None
    return np.ndarray(shape, dtype, source.content, header.tell(), order="F" if is_fortran else "C")


def read_npz(file: Source | str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """Returns the file's arrays. Those of Python objects are left out."""
    source, arrays = file if isinstance(file, Source) else ReadContext().open(Path(file)), {}
    try:
        with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
            for member in archive.infolist():
                room = min(member.file_size, MOST_COMPRESSION * len(source.content))
                with archive.open(member) as stream:
                    if not _read_header(stream, room)[2].hasobject:
                        stream.seek(0)
                        values = np.lib.format.read_array(stream, allow_pickle=False)
                        arrays[member.filename.removesuffix(".npy")] = values
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        problem = f"{source.path} is not a readable .npz file ({error}); save it anew."
        raise ValueError(problem) from None
    return arrays


def _read_header(file: IO[bytes], room: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the dtype of an array of `room` bytes."""
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > room - file.tell():
        raise ValueError(f"it declares the shape {shape}, more than it holds")
    return shape, is_fortran, dtype


def read_matrix_market(source: Source) -> tuple[scipy.sparse.coo_array, Callable[[int, int], str]]:
    """Returns the matrix as COO, and a function from a row and a column to their entry's line."""
    import scipy.io

    path, (banner, _, rest) = source.path, source.text()[:].lstrip().partition(b"\n")
    text = b"%%MatrixMarket " + b" ".join(banner.lower().split()[1:]) + b"\n" + rest + b"\n"
    try:
        rows, columns, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(text))
        if entries > len(text):
            raise ValueError(f"its header declares {entries:,} entries, more than it can hold")
        if field not in _FIELDS:
            raise ValueError(f"its values are {field}; save real ones")
        # scipy reads as much of a value as it can, and drops the rest.
        body = re.search(rb"^[ \t]*\d.*\n", text, re.M).end()  # type: ignore[union-attr]
        text = text[:body] + text[body:].translate(bytes.maketrans(b"dD", b"ee"))  # Fortran's 1D+02
        entry = rb"\d+[ \t]++\d++[ \t]*+" * (layout == "coordinate") + _FIELDS[field]
        if bad := re.compile(rb"\n(?![ \t]*+(" + entry + rb")?[ \t]*\n).").search(text, body - 1):
            line = text.count(b"\n", 0, bad.end()) + 1
            raise ValueError(f"line {line} is no entry of the type {field}, as the banner says")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(text), spmatrix=False))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise ValueError(f"{path} is not a usable Matrix Market file: {error}") from None
    check_count(path, "rows or columns", max(rows, columns), entries)

    def where(row: int, column: int) -> str:
        pairs = b"%d[ \t]+%d|%d[ \t]+%d" % (row + 1, column + 1, column + 1, row + 1)
        found = [*re.finditer(rb"^[ \t]*(" + pairs + rb")\s", text, re.M)]
        line = text.count(b"\n", 0, found[-1].start()) + 1 if found else None
        return f"{path}, " + (f"line {line}" if line else f"entry ({row + 1}, {column + 1})")

    return matrix, where


def stored_sparse(
    source: Source, arrays: dict[str, np.ndarray], *prefixes: str
) -> scipy.sparse.coo_array | None:
    """Returns the COO matrix in `<prefix>data`, `<prefix>indices` and so on, if there is one."""
    prefix = next((p for p in prefixes if {f"{p}data", f"{p}shape"} <= arrays.keys()), None)
    if prefix is None:
        return None
    parts = {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}
    path, data, shape = source.path, parts["data"], parts["shape"]
    if shape.shape != (2,) or shape.dtype.kind not in "iu":
        raise ValueError(f"{path}: {prefix}shape must be two integers; save the matrix anew.")
    for count in shape.tolist():
        check_count(path, "rows or columns", count, data.size)
    try:
        form = str(parts.get("format", np.array("csr")).astype(str))
        if form in _COMPRESSED:
            matrix = _COMPRESSED[form]((data, parts["indices"], parts["indptr"]), tuple(shape))
        elif form == "coo":
            coordinates = parts["coords"] if "coords" in parts else (parts["row"], parts["col"])
            matrix = scipy.sparse.coo_array((data, tuple(coordinates)), tuple(shape))
        else:
            matrix = scipy.sparse.load_npz(io.BytesIO(source.content))
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        return scipy.sparse.coo_array(matrix)
    except (KeyError, ValueError, TypeError, NotImplementedError) as error:
        raise ValueError(f"{path} holds a broken sparse matrix ({error}); save it anew.") from None


def first_of(arrays: dict[str, np.ndarray], *names: str | int) -> np.ndarray | None:
    """Returns the first of these arrays that is there, or None."""
    return next((arrays[name] for name in map(str, names) if name in arrays), None)


def stored_features(source: Source, arrays: dict[str, np.ndarray]) -> Matrix | None:
    matrix = stored_sparse(source, arrays, "attr_", "attr_matrix.")
    matrix = first_of(arrays, *_FEATURE_ARRAYS) if matrix is None else matrix
    return matrix if matrix is not None and matrix.ndim else None
