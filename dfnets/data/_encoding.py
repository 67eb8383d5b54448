"""Makes features from matrices and from the graph itself. Each `fit_` gives a plain `Part`."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse

from dfnets.data._schema import Part

_SPARSE_BELOW = 0.1
_MOST_DEVIATIONS = 50  # an outlier in new data must not swamp its neighbours
_MOST_NEIGHBOUR_COLUMNS = 50_000


def checked_matrix(origin: str, matrix: Any, num_nodes: int, *, gaps: bool) -> Any:
    """A dense or CSR `[N, C]` matrix of finite numbers. A dense one may have NaN, with `gaps`."""
    if matrix.ndim == 1 and not scipy.sparse.issparse(matrix):
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.shape[0] != num_nodes or not matrix.shape[1]:
        raise ValueError(
            f"{origin} has the shape {list(matrix.shape)}, but the graph has {num_nodes:,} nodes; "
            "give one row of features for each."
        )
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{origin} must hold real numbers, but its dtype is {matrix.dtype}.")
    if scipy.sparse.issparse(matrix):
        matrix = scipy.sparse.coo_array(matrix)
        rows = matrix.row[~np.isfinite(matrix.data)]
    else:
        rows = np.flatnonzero((np.isinf(matrix) if gaps else ~np.isfinite(matrix)).any(1))
    if len(rows):
        raise ValueError(f"{origin}, row {rows.min()} from 0: a feature is not finite; replace it.")
    return matrix.tocsr() if scipy.sparse.issparse(matrix) else matrix


def standardisation(values: np.ndarray) -> tuple[float, float]:
    """The shift and scale of a column. One of 0s and 1s, or mostly of zeros, keeps its zeros."""
    present = values[~np.isnan(values)].astype(np.float64)
    filled = present[present != 0]
    if not len(filled):
        return 0.0, 1.0
    unit = np.abs(filled).max()  # so that squares cannot overflow
    if 2 * len(filled) < len(present) or (filled == 1).all():
        return 0.0, float(unit * np.sqrt(np.mean((filled / unit) ** 2)))
    return float(unit * np.mean(present / unit)), float(unit * np.std(present / unit)) or 1.0


def standardised(values: np.ndarray, shift: Any, scale: Any) -> np.ndarray:
    """A gap becomes 0."""
    with np.errstate(over="ignore"):
        scaled = np.clip((values - shift) / scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return np.nan_to_num(scaled.astype(np.float32), copy=False)


def is_far_outside(scaled: np.ndarray) -> np.ndarray:
    """Tells for each standardised column whether a quarter of its values are 8 deviations out.

    By Chebyshev's inequality, at most one in 64 were so in training.
    """
    return 4 * (abs(scaled) > 8).sum(0) > np.maximum((scaled != 0).sum(0), 1)


def fit_matrix(matrix: Any, *, rescale: bool) -> Part:
    """A dense matrix is scaled column by column, and a sparse one as a whole."""
    pairs = []
    if rescale and scipy.sparse.issparse(matrix):
        pairs = [standardisation(np.r_[matrix.data, np.zeros(matrix.nnz + 1)])]
    elif rescale:
        pairs = [standardisation(column) for column in matrix.T]
    shift, scale = ([pair[side] for pair in pairs] for side in (0, 1))
    return {"kind": "matrix", "width": int(matrix.shape[1]), "shift": shift, "scale": scale}


def encode_matrix(origin: str, matrix: Any, part: Part) -> Any:
    if matrix.shape[1] != part["width"]:
        raise ValueError(
            f"{origin} has {matrix.shape[1]:,} columns, but the model was trained on "
            f"{part['width']:,}; give the same columns."
        )
    if not part["scale"]:
        return matrix.astype(np.float32, copy=False)
    shift, scale = np.array(part["shift"]), np.array(part["scale"])
    if scipy.sparse.issparse(matrix) and not shift.any():
        values = standardised(matrix.data, 0, scale[matrix.indices if len(scale) > 1 else 0])
        encoded = scipy.sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    else:
        dense = matrix.toarray() if scipy.sparse.issparse(matrix) else matrix
        encoded = values = standardised(dense, shift, scale)
    if (far := is_far_outside(values[:: 1 + len(values) // 10_000])).any():
        which = f" in the columns {np.flatnonzero(far)[:10].tolist()}" if far.ndim else ""
        warnings.warn(
            f"{origin} has values{which} far outside the range that the model was trained on, so "
            "predictions may be off; check their units.",
            stacklevel=1,
        )
    return encoded


def fit_neighbours(edge_index: np.ndarray, ids: list[str]) -> Part:
    """A graph without features describes each node by which of these nodes it is joined to."""
    degrees = np.bincount(edge_index.ravel(), minlength=len(ids))
    chosen = np.sort(np.argsort(-degrees, kind="stable")[:_MOST_NEIGHBOUR_COLUMNS])
    return {"kind": "neighbours", "ids": [ids[node] for node in chosen]}


def encode_neighbours(
    edge_index: np.ndarray, ids: list[str], part: Part, is_alone: bool = True
) -> Any:
    """Rows of length at most 1, and a last column with the logarithm of the degree."""
    count, column_of = len(ids), {name: place for place, name in enumerate(part["ids"])}
    columns = np.array([column_of.get(name, -1) for name in ids])
    [known] = np.nonzero(columns >= 0)
    if is_alone and not len(known):
        raise ValueError(
            "the model was trained without features, so it knows nodes by their neighbours' ids, "
            "and this graph has none of those; train a model on this graph."
        )
    present = np.ones(edge_index.shape[1], bool)
    joined = scipy.sparse.csr_array((present, tuple(edge_index)), (count, count))
    joined = (joined + joined.T).astype(np.float32)
    degrees = np.diff(joined.indptr)
    choice = scipy.sparse.csr_array(
        (np.ones(len(known), "f4"), (known, columns[known])), (count, len(column_of))
    )
    rows = scipy.sparse.diags_array(degrees.clip(1) ** -0.5) @ (joined @ choice)
    return scipy.sparse.hstack([rows, scipy.sparse.csr_array(np.log1p(degrees)[:, None] / 10)])


def side_by_side(blocks: list[Any]) -> Any:
    """One float32 matrix, sparse if most of it is zero."""
    counts = (b.nnz if scipy.sparse.issparse(b) else np.count_nonzero(b) for b in blocks)
    if sum(counts) < _SPARSE_BELOW * sum(block.shape[0] * block.shape[1] for block in blocks):
        parts = [scipy.sparse.coo_array(block) for block in blocks]
        return scipy.sparse.hstack(parts, "csr", np.float32)
    dense = [block.toarray() if scipy.sparse.issparse(block) else block for block in blocks]
    return (np.hstack(dense) if dense[1:] else dense[0]).astype(np.float32, copy=False)
