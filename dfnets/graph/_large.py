"""Builds a Laplacian whose weights need no gradient, in little more memory than the result."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._dispatch import as_array
from dfnets.graph._adjacency import MOST_NODES
from dfnets.graph._inputs import Edges
from dfnets.graph._normalize import node_scales
from dfnets.graph._operator import fast_order

_CHUNK = 2**20  # entries whose values are worked out at once


class LargeLaplacian(NamedTuple):
    matrix: scipy.sparse.csr_array  # row and column i stand for node order[i]
    order: np.ndarray
    degrees: Tensor
    diagonal: Tensor | None  # before centring, where that may cancel it


def large_laplacian(
    edges: Edges,
    self_loops: bool,
    directed: bool,
    normalization: str | None,
    centre: float,
    dtype: torch.dtype = torch.float64,
    *,
    reorder: bool = True,
) -> LargeLaplacian:
    """Returns the Laplacian less `centre` times the identity. `_normalize.py` is its reference."""
    n = edges.num_nodes
    rows, columns, weights = distinct_edges(edges, directed)
    loops, is_loop = np.zeros(n), rows == columns
    loops[rows[is_loop]] = weights[is_loop]
    if self_loops:
        loops[loops == 0] = 1
    rows, columns, weights = (part[~is_loop] for part in (rows, columns, weights))
    counted = None if weights.dtype == bool else weights
    with np.errstate(over="ignore"):
        totals = sum(np.bincount(side, counted, n) for side in (rows, columns)[: 2 - directed])
        degrees = check_degrees(torch.from_numpy(totals + loops))
    scale = column_scale = np.ones(n)
    if normalization is not None:
        scale = as_array(node_scales(degrees, normalization))
    if normalization == "sym":
        column_scale = scale
    if normalization == "in_out":
        leaving = check_degrees(torch.from_numpy(np.bincount(columns, counted, n) + loops))
        column_scale = as_array(node_scales(leaving, normalization))
    diagonal = (1 - centre) - scale * column_scale * loops
    if normalization is None:
        diagonal[:] = totals - centre
    uncentred = None
    if not directed and (normalization is None or counted is not None):
        shares = np.where(scale > 0, totals * scale * column_scale, 1)
        uncentred = torch.from_numpy(shares)
    if directed:  # a node that nothing points to sends nothing
        sends = (column_scale != 0)[columns]
        rows, columns, weights = (part[sends] for part in (rows, columns, weights))

    index = np.int32 if 2 * len(rows) + n <= MOST_NODES else np.int64
    offsets = np.r_[0, np.bincount(rows, minlength=n).cumsum()].astype(index)
    matrix = scipy.sparse.csr_array((weights, columns, offsets), (n, n))
    del rows, columns, weights, counted, is_loop, totals, loops
    others = _diagonal_marks(diagonal != 0, matrix.dtype, index)
    if not directed:
        others = others + matrix.T.tocsr()
    matrix = matrix + others
    del others

    order = fast_order(matrix) if reorder else np.arange(n, dtype=np.int32)
    matrix = matrix[order]
    offsets, columns, values = _renumbered(matrix, order, scale, column_scale, diagonal, dtype)
    del matrix
    return LargeLaplacian(
        scipy.sparse.csr_array((values, columns, offsets), (n, n)), order, degrees, uncentred
    )


def check_degrees(degrees: Tensor) -> Tensor:
    if not degrees.isfinite().all() or not (1 / degrees[degrees > 0]).isfinite().all():
        raise ValueError("edge_weight is too large or too small to normalise; rescale it.")
    return degrees


def distinct_edges(edges: Edges, directed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns targets, sources and each edge's largest weight (True if none is given), sorted."""
    sources, targets = edges.sources, edges.targets
    keys = (targets if directed else np.maximum(sources, targets)).astype(np.int64)
    keys <<= 32
    keys |= (sources if directed else np.minimum(sources, targets)).astype(np.uint32)
    if edges.weights is None:
        keys.sort()
    else:
        places = keys.argsort()
        keys, weights = keys[places], as_array(edges.weights)[places]
        del places
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    keys = keys[is_first]
    if edges.weights is None:
        weights = np.ones(len(keys), bool)
    else:
        weights = np.maximum.reduceat(weights, np.flatnonzero(is_first))
        keys, weights = keys[weights != 0], weights[weights != 0]
    ends = keys.astype("<i8", copy=False).view("<i4")
    return ends[1::2], ends[::2], weights


def _diagonal_marks(is_stored: np.ndarray, dtype: np.dtype, index: type) -> scipy.sparse.csr_array:
    nodes, offsets = np.flatnonzero(is_stored), np.r_[0, is_stored.cumsum()]
    return scipy.sparse.csr_array(
        (np.ones(len(nodes), dtype), nodes.astype(index), offsets.astype(index)),
        (len(is_stored),) * 2,
    )


def _renumbered(
    matrix: scipy.sparse.csr_array,
    order: np.ndarray,
    scale: np.ndarray,
    column_scale: np.ndarray,
    diagonal: np.ndarray,
    dtype: torch.dtype,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Offsets, columns and values, from an adjacency matrix whose rows are already in `order`."""
    position = np.empty_like(order)
    position[order] = np.arange(len(order), dtype=order.dtype)
    for start in range(0, matrix.nnz, _CHUNK):
        part = matrix.indices[start : start + _CHUNK]
        part[:] = position[part]
    matrix.has_sorted_indices = False
    matrix.sort_indices()
    offsets, columns = matrix.indptr, matrix.indices
    scale, column_scale, diagonal = scale[order], column_scale[order], diagonal[order]
    values = np.empty(matrix.nnz, np.float64 if dtype == torch.float64 else np.float32)
    cuts = np.searchsorted(offsets, np.arange(0, matrix.nnz, _CHUNK, dtype=offsets.dtype))
    for first, last in zip(cuts, [*cuts[1:], len(order)], strict=False):
        span = slice(offsets[first], offsets[last])
        rows = np.repeat(np.arange(first, last), np.diff(offsets[first : last + 1]))
        # Multiplying the two scales first makes entries (i, j) and (j, i) equal to the last bit.
        joining = -(scale[rows] * column_scale[columns[span]] * matrix.data[span])
        values[span] = np.where(rows == columns[span], diagonal[rows], joining)
    return offsets, columns, values
