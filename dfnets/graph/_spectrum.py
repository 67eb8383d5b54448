"""What is known about an operator's eigenvalues."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

HOW_TO_CENTRE = (
    "build it from the adjacency matrix, as operator = dfnets.laplacian(adjacency, normalization="
    "None) for D - A, and design the filter with lambda_max=operator.lambda_max"
)
_MOST_NODES_SOLVED_DENSELY = 256
_PADDING = 2e-3  # Lanczos approaches the largest eigenvalue from below
_SLACK = 1e-6
_POWER_STEPS = 20
# From a random start, so many Lanczos steps miss by this share of the spectrum's width with a
# chance below 1e-8, on any graph (Kuczynski and Wozniakowski 1992).
_LANCZOS_STEPS, _LANCZOS_MISS = 160, 0.009


class Spectrum(NamedTuple):
    """Bounds each polynomial f of the operator L. The 2-norm of f(L) is at most `distortion` times

    - the maximum of |f| on [-radius, radius], if `real`;
    - the sum of |f_j| radius^j otherwise.
    """

    radius: float
    real: bool
    distortion: float


UNKNOWN = Spectrum(math.inf, real=False, distortion=math.inf)


class Range(NamedTuple):
    """The extreme eigenvalues as found, which may lie a little inside, and a bound on them all."""

    lowest: float
    highest: float
    highest_bound: float

    @property
    def estimate(self) -> float:
        """The highest eigenvalue with a small margin, which suffices on all but rare graphs."""
        return min(round(self.highest * (1 + _PADDING), 5), self.highest_bound)


def eigenvalue_range(matrix: scipy.sparse.csr_array) -> Range:
    """Finds them for a symmetric matrix, by a fixed number of Lanczos steps from a seeded start."""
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
    """Bounds any matrix M, also an asymmetric one, by max (|M| v) / v (Collatz-Wielandt)."""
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


def spectrum_of(
    host: scipy.sparse.csr_array, symmetric: bool, lambda_max: float | None
) -> Spectrum:
    """Bounds a user's matrix. Raises if it is said to be centred for `lambda_max`, and is not."""
    spectrum = bound_spectrum(host, symmetric)
    if lambda_max is None:
        return spectrum
    half, is_off = lambda_max / 2, is_uncentred_laplacian(host, symmetric)
    if symmetric and not is_off and spectrum.radius > half * (1 + 1e-12):
        lowest, highest, bound = eigenvalue_range(host)
        # A lambda_max that is only too low leaves the lowest frequency in its place.
        is_off = lowest < -half * (1 + _SLACK) or (highest > half and lowest > -0.98 * half)
        radius = half if highest <= half * (1 + _SLACK) else min(bound, spectrum.radius)
        spectrum = spectrum._replace(radius=radius)
    if is_off:
        raise ValueError(
            f"with lambda_max={lambda_max:g}, matrix must be a Laplacian less {half:g} times the "
            f"identity, but its eigenvalues are elsewhere; subtract that, or {HOW_TO_CENTRE}."
        )
    return spectrum


def is_uncentred_laplacian(host: scipy.sparse.csr_array, symmetric: bool) -> bool:
    """Says whether its entries off the diagonal are negative, and its lowest frequency is 0."""
    diagonal = host.diagonal()
    joining = host - scipy.sparse.diags_array(diagonal)
    if not joining.count_nonzero() or joining.max() > 0 or diagonal.min() < 0 or not diagonal.any():
        return False
    small = _SLACK * diagonal.max()
    if any(abs(host.sum(axis)).max() <= small for axis in (0, 1)):
        return True
    return symmetric and eigenvalue_range(host).lowest >= -small
