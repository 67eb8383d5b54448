"""What can be told about a matrix that the user built: its symmetry, and whether it is centred."""

import numpy as np
import scipy.sparse

from dfnets.graph._csr import Entries, sparse_entries
from dfnets.graph._spectrum import Spectrum, bound_spectrum, eigenvalue_range, to_scipy

HOW_TO_CENTRE = (
    "build it from the adjacency matrix, as operator = dfnets.laplacian(adjacency, normalization="
    "None) for D - A, and design the filter with lambda_max=operator.lambda_max"
)
_SLACK = 1e-6


def symmetrised(entries: Entries) -> Entries:
    """The mean of the matrix and its transpose if only rounding parts them, or else the matrix."""
    host = to_scipy(entries)
    difference = abs(host - host.T)
    beyond_rounding = difference > 4 * np.finfo(host.dtype).eps * abs(host)
    if entries.values.requires_grad or not difference.count_nonzero() or beyond_rounding.nnz:
        return entries
    mean = sparse_entries("matrix", host / 2 + host.T / 2)
    return mean._replace(values=mean.values.to(entries.values.device))


def spectrum_of(
    host: scipy.sparse.csr_array, symmetric: bool, lambda_max: float | None
) -> Spectrum:
    """Raises if the matrix is said to be centred for `lambda_max`, and clearly is not."""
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
    """Whether its entries off the diagonal are negative, and its lowest frequency is 0."""
    diagonal = host.diagonal()
    joining = host - scipy.sparse.diags_array(diagonal)
    if not joining.count_nonzero() or joining.max() > 0 or diagonal.min() < 0 or not diagonal.any():
        return False
    small = _SLACK * diagonal.max()
    if any(abs(host.sum(axis)).max() <= small for axis in (0, 1)):
        return True
    return symmetric and eigenvalue_range(host).lowest >= -small
