"""Checks, standardises and joins blocks of features."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

_SPARSE_BELOW = 0.1
_MOST_DEVIATIONS = 50  # an outlier in new data must not swamp its neighbours

FeatureMatrix: TypeAlias = np.ndarray | scipy.sparse.sparray
"""This has a row for each node, and is dense or sparse."""


def dense(matrix: FeatureMatrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def checked_matrix(origin: str, matrix: Any, num_nodes: int, *, gaps: bool) -> FeatureMatrix:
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


def standardised(values: np.ndarray, shift: ArrayLike, scale: ArrayLike) -> np.ndarray:
    """A gap becomes 0."""
    with np.errstate(over="ignore"):
        scaled = np.clip(np.subtract(values, shift) / scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return np.nan_to_num(scaled.astype(np.float32), copy=False)


def is_far_outside(scaled: np.ndarray) -> np.ndarray:
    """Tells for each standardised column whether a quarter of its values are 8 deviations out.

    By Chebyshev's inequality, at most one in 64 were so in training.
    """
    return 4 * (abs(scaled) > 8).sum(0) > np.maximum((scaled != 0).sum(0), 1)


def joined_columns(blocks: list[Any]) -> FeatureMatrix:
    """One float32 matrix, sparse if most of it is zero."""
    counts = (b.nnz if scipy.sparse.issparse(b) else np.count_nonzero(b) for b in blocks)
    if sum(counts) < _SPARSE_BELOW * sum(block.shape[0] * block.shape[1] for block in blocks):
        parts = [scipy.sparse.coo_array(block) for block in blocks]
        return scipy.sparse.hstack(parts, "csr", np.float32)
    filled = [dense(block) for block in blocks]
    return (np.hstack(filled) if len(filled) > 1 else filled[0]).astype(np.float32, copy=False)
