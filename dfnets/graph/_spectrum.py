"""What is known about an operator's eigenvalues."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from dfnets.graph._csr import Entries

_MOST_NODES_SOLVED_DENSELY = 256
_TOLERANCE = 1e-4
_PADDING = 2e-3  # Lanczos approaches the largest eigenvalue from below
_POWER_STEPS = 20
# From a random start, so many Lanczos steps miss by this share of the spectrum's width with a
# chance below 1e-8, on any graph (Kuczynski and Wozniakowski 1992).
_LANCZOS_STEPS, _LANCZOS_MISS = 160, 0.009


class Spectrum(NamedTuple):
    """For every polynomial f, the 2-norm of f(L) is at most `distortion` times

    - the maximum of |f| on [-radius, radius], if `real`;
    - the sum of |f_j| radius^j otherwise.
    """

    radius: float
    real: bool
    distortion: float


def to_scipy(entries: Entries) -> scipy.sparse.csr_array:
    values = entries.values.detach().cpu().numpy()
    return scipy.sparse.csr_array((values, (entries.rows, entries.columns)), entries.shape)


def largest_frequency(laplacian: Entries) -> float:
    """The largest eigenvalue of a symmetric normalised Laplacian, rounded up and at most 2."""
    matrix = to_scipy(laplacian)
    if not (abs(matrix.data) > 1e-12).any():
        return 2.0  # every frequency is 0, and an interval needs a length
    if matrix.shape[0] <= _MOST_NODES_SOLVED_DENSELY:
        return min(float(np.linalg.eigvalsh(matrix.toarray())[-1]) * (1 + 1e-12), 2.0)
    start = np.random.default_rng(0).standard_normal(matrix.shape[0])
    try:
        [largest] = scipy.sparse.linalg.eigsh(
            matrix, 1, which="LA", v0=start, tol=_TOLERANCE, return_eigenvectors=False
        )
    except scipy.sparse.linalg.ArpackError:
        return 2.0
    # ARPACK restarts at random, so its last digits vary.
    return min(round(float(largest) * (1 + _PADDING), 5), 2.0)


class Range(NamedTuple):
    """The extreme eigenvalues as seen from within, and a bound that none exceeds."""

    lowest: float
    highest: float
    highest_bound: float


def eigenvalue_range(matrix: scipy.sparse.csr_array) -> Range:
    """For a symmetric matrix. Unlike ARPACK's, its time does not depend on gaps in the spectrum."""
    matrix = matrix.astype(np.float64)
    unit = abs(matrix).sum(1).max(initial=0)  # which also bounds every eigenvalue
    if unit == 0:
        return Range(0.0, 0.0, 0.0)
    if matrix.shape[0] <= _MOST_NODES_SOLVED_DENSELY:
        values, miss = np.linalg.eigvalsh(matrix.toarray() / unit), 1e-12
    else:
        values, miss = _ritz_values(matrix / unit), _LANCZOS_MISS
    bound = min(values[-1] + miss * (values[-1] - values[0]), 1.0)
    return Range(*(float(unit * value) for value in (values[0], values[-1], bound)))


def _ritz_values(matrix: scipy.sparse.csr_array) -> np.ndarray:
    vector = np.random.default_rng(0).standard_normal(matrix.shape[0])
    vector, earlier = vector / np.linalg.norm(vector), np.zeros_like(vector)
    diagonal, lengths = list[float](), [0.0]
    while not diagonal or (len(diagonal) < _LANCZOS_STEPS and lengths[-1] > 1e-12):
        image = matrix @ vector - lengths[-1] * earlier
        diagonal.append(float((image * vector).sum()))
        image -= diagonal[-1] * vector
        lengths.append(math.sqrt((image * image).sum()))
        earlier, vector = vector, image / (lengths[-1] or 1)
    return scipy.linalg.eigvalsh_tridiagonal(diagonal, lengths[1:-1])


def bound_spectrum(matrix: scipy.sparse.csr_array, symmetric: bool) -> Spectrum:
    """A proven bound for any matrix M: each positive v gives max (|M| v) / v (Collatz-Wielandt)."""
    magnitudes = abs(matrix).astype(np.float64)
    radius, spread = math.inf, 1.0
    # The second start is the best vector for a normalised adjacency matrix without weights.
    for vector in (np.ones(matrix.shape[0]), np.sqrt(np.diff(matrix.indptr).clip(1))):
        for _ in range(_POWER_STEPS):
            image = magnitudes @ vector
            ratio = float((image / vector).max(initial=0))
            if ratio < radius:
                radius, spread = ratio, float(vector.max(initial=1) / vector.min(initial=1))
            if ratio == 0:
                break
            vector += image / ratio
    distortion = 1.0 if symmetric else spread * math.sqrt(matrix.shape[0])
    return Spectrum(radius, symmetric, distortion)
