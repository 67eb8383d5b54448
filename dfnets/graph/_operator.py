"""A square sparse matrix, prepared once for filtering."""

import copy
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._checks import positive
from dfnets.graph._csr import Csr, Entries, compress, sparse_entries, transpose
from dfnets.graph._given import spectrum_of, symmetrised
from dfnets.graph._ordering import fast_order
from dfnets.graph._spectrum import Spectrum, to_scipy


class GraphOperator:
    """An operator is a graph as the filters need it: an immutable sparse N x N matrix L.

    Make one with `laplacian` or `from_matrix`.

    An operator with float64 values also keeps them as float32, and each call uses the precision
    of its signal. `to(torch.float32)` frees the float64 values.
    """

    # Row and column i of the stored matrices stand for node _order[i].
    _order: Tensor
    # L and, unless it is symmetric, its transpose: as given, and as float32.
    _exact: tuple[Csr, ...]
    _single: tuple[Csr, ...]
    _spectrum: Spectrum
    _lambda_max: float | None
    _pattern_scale: float | None = None  # the op works it out when it first needs it
    _is_quick = False  # its nodes are not yet in the kernels' order
    _is_padded = False  # its entries of zero are no edges
    _is_as_given = False  # from `from_matrix`

    def __init__(self) -> None:
        raise TypeError("make a GraphOperator with dfnets.laplacian or GraphOperator.from_matrix.")

    @classmethod
    def from_matrix(cls, matrix: Any, *, lambda_max: float | None = None) -> "GraphOperator":
        """Takes a square scipy or torch sparse matrix as it is, symmetric or not.

        Args:
            matrix: L. Repeated entries add up; a torch matrix keeps its gradient. One that is
                symmetric but for rounding is made symmetric.
            lambda_max: If L is a Laplacian less `lambda_max / 2`, that bound, so that a filter
                designed for another is refused.

        Raises:
            ValueError: If `lambda_max` is given, and the matrix is not centred for it.
        """
        entries = sparse_entries("matrix", matrix)
        if entries.shape[0] != entries.shape[1]:
            raise ValueError(f"matrix must be square, but its shape is {entries.shape}.")
        if lambda_max is not None:
            lambda_max = positive("lambda_max", lambda_max)
        host = to_scipy(entries := symmetrised(entries))
        symmetric = (host != host.T).nnz == 0
        operator = assemble(
            entries, symmetric, spectrum_of(host, symmetric, lambda_max), lambda_max
        )
        operator._is_as_given = True
        return operator

    @property
    def num_nodes(self) -> int:
        """L has this many rows and columns."""
        return self._order.shape[0]

    @property
    def num_entries(self) -> int:
        """L stores this many entries, the diagonal included."""
        return self._exact[0].columns.shape[0]

    @property
    def lambda_max(self) -> float | None:
        """L is centred for this highest frequency. A matrix given without one has None."""
        return self._lambda_max

    @property
    def symmetric(self) -> bool:
        """This is true if L equals its transpose."""
        return len(self._exact) == 1

    @property
    def spectral_radius_bound(self) -> float:
        """No eigenvalue of L is larger than this in magnitude."""
        return self._spectrum.radius

    @property
    def norm_bound(self) -> float:
        """The 2-norm of L is at most this."""
        return self._spectrum.radius * self._spectrum.distortion

    @property
    def dtype(self) -> torch.dtype:
        """The values are stored in this precision."""
        return self._exact[0].values.dtype

    @property
    def device(self) -> torch.device:
        """The matrix is on this device."""
        return self._order.device

    @property
    def requires_grad(self) -> bool:
        """This is true if gradients flow to the edges' weights."""
        return self._exact[0].values.requires_grad

    def to(self, *args: Any, **kwargs: Any) -> "GraphOperator":
        """Returns the operator on another device or with another dtype, as `Tensor.to` does.

        Values are never less precise than float32: half precision gives float32.
        """
        target = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if not target.is_floating_point():
            raise TypeError(f"an operator needs a floating-point dtype, but got {target.dtype}.")
        dtype = torch.promote_types(target.dtype, torch.float32)
        if (target.device, dtype) == (self.device, self.dtype):
            return self
        moved = copy.copy(self)
        moved._store(
            self._order.to(target.device),
            [matrix.with_dtype(dtype).to(target.device) for matrix in self._exact],
        )
        return moved

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Returns a copy of L, in the caller's numbering of the nodes."""
        matrix, order = self._exact[0], self._order.cpu().numpy()
        rows, columns = order[matrix.rows().cpu().numpy()], order[matrix.columns.cpu().numpy()]
        return to_scipy(Entries(rows, columns, matrix.values, (self.num_nodes, self.num_nodes)))

    def __repr__(self) -> str:
        return (
            f"GraphOperator(num_nodes={self.num_nodes}, num_entries={self.num_entries}, "
            f"symmetric={self.symmetric}, lambda_max={self.lambda_max}, device='{self.device}')"
        )

    def _store(self, order: Tensor, matrices: list[Csr]) -> None:
        self._order, self._pattern_scale = order, None
        self._exact = tuple(matrices)
        self._single = tuple(matrix.with_dtype(torch.float32) for matrix in matrices)

    def _transposed(self) -> "GraphOperator":
        twin = copy.copy(self)
        twin._exact, twin._single = self._exact[::-1], self._single[::-1]
        return twin

    def _matrices(self, dtype: torch.dtype) -> tuple[Csr, ...]:
        if dtype == torch.float32:
            return self._single
        return tuple([matrix.with_dtype(dtype) for matrix in self._exact])


def assemble(
    entries: Entries, symmetric: bool, spectrum: Spectrum, lambda_max: float | None
) -> GraphOperator:
    """An operator from distinct entries."""
    rows, columns, values, shape = entries
    if not values.requires_grad and not values.all():
        stored = values != 0
        on_host = stored.cpu().numpy()
        rows, columns, values = rows[on_host], columns[on_host], values[stored]
    order = fast_order(scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape))
    position = np.empty_like(order)
    position[order] = np.arange(len(order), dtype=order.dtype)
    renumbered = Entries(position[rows], position[columns], values, shape)
    forms = [renumbered] if symmetric else [renumbered, transpose(renumbered)]
    placed = torch.from_numpy(order).to(values.device)
    return from_parts(placed, [compress(form) for form in forms], spectrum, lambda_max)


def from_parts(
    order: Tensor, matrices: list[Csr], spectrum: Spectrum, lambda_max: float | None
) -> GraphOperator:
    operator = object.__new__(GraphOperator)
    operator._spectrum, operator._lambda_max = spectrum, lambda_max
    operator._store(order, matrices)
    return operator
