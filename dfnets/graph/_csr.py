"""Compressed sparse rows as three dense tensors, and the way there from other sparse types."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets.graph._tracing import under_transform

MOST_NODES = 2**31 - 1  # columns are 32-bit; offsets are 64-bit


class Csr(NamedTuple):
    offsets: Tensor  # [rows + 1], int64
    columns: Tensor  # [entries], int32
    values: Tensor  # [entries]

    def to(self, device: torch.device | str) -> "Csr":
        return Csr(*(part.to(device) for part in self))

    def with_dtype(self, dtype: torch.dtype) -> "Csr":
        if self.values.dtype == dtype:
            return self
        return Csr(self.offsets, self.columns, self.values.to(dtype))

    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.columns.shape[0])


class Entries(NamedTuple):
    """A sparse matrix as a list of entries, whose indices are on the host."""

    rows: np.ndarray
    columns: np.ndarray
    values: Tensor
    shape: tuple[int, int]


def is_sparse(matrix: Any) -> bool:
    if isinstance(matrix, Tensor):
        return matrix.layout != torch.strided
    return bool(scipy.sparse.issparse(matrix))


def carries_gradient(tensor: Tensor | None) -> bool:
    if tensor is None or not tensor.is_floating_point():
        return False
    return tensor.requires_grad or under_transform()


def compress(entries: Entries) -> Csr:
    """Sorts distinct entries by row and column; the values keep their gradient."""
    count = len(entries.rows)
    positions = np.arange(count, dtype=np.int32 if count <= MOST_NODES else np.int64)
    pattern = scipy.sparse.csr_array((positions, (entries.rows, entries.columns)), entries.shape)
    device = entries.values.device
    return Csr(
        torch.from_numpy(pattern.indptr).to(device, torch.int64),
        torch.from_numpy(pattern.indices).to(device, torch.int32),
        entries.values.index_select(0, torch.from_numpy(pattern.data).to(device)),
    )


def transpose(entries: Entries) -> Entries:
    return Entries(entries.columns, entries.rows, entries.values, entries.shape[::-1])


def sparse_entries(name: str, matrix: Any) -> Entries:
    """The entries of a scipy or torch sparse matrix, checked, with floating-point values."""
    if not is_sparse(matrix):
        raise TypeError(
            f"{name} must be a scipy or torch sparse matrix, but it is a {type(matrix).__name__}; "
            "convert it with scipy.sparse.csr_array or Tensor.to_sparse."
        )
    if matrix.ndim != 2 or (isinstance(matrix, Tensor) and matrix.dense_dim()):
        raise ValueError(f"{name} must have two sparse dimensions, but is {tuple(matrix.shape)}.")
    shape = (int(matrix.shape[0]), int(matrix.shape[1]))
    if max(shape) > MOST_NODES:
        raise ValueError(f"{name} has shape {shape}, but at most {MOST_NODES} rows are supported.")
    try:
        read = _torch_entries if isinstance(matrix, Tensor) else _scipy_entries
        rows, columns, values = read(matrix)
    except (ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is not a valid sparse matrix ({error}); build it anew.") from None
    return Entries(rows, columns, real_values(name, values), shape)


def real_values(name: str, values: Tensor) -> Tensor:
    """`values` as float32 or float64, if they are real and finite."""
    if values.is_complex():
        raise TypeError(f"{name} must be real, but its dtype is {values.dtype}.")
    if values.dtype not in (torch.float32, torch.float64):
        values = values.float() if values.is_floating_point() else values.double()
    if not values.isfinite().all():
        bad = values.detach()[~values.isfinite()][0].item()
        raise ValueError(
            f"{name} must be finite, but it holds {bad}; remove or replace that value."
        )
    return values


# Neither library checks indices by default, and both read out of bounds when they are wrong.
def _scipy_entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, Tensor]:
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    listed = matrix.tocoo()
    listed = scipy.sparse.coo_array((listed.data, (listed.row, listed.col)), matrix.shape)
    listed = listed.tocsr().tocoo()  # which adds up repeated entries
    return listed.row, listed.col, torch.tensor(listed.data)


def _torch_entries(matrix: Tensor) -> tuple[np.ndarray, np.ndarray, Tensor]:
    if matrix.layout != torch.sparse_coo:
        by_row = matrix.layout in (torch.sparse_csr, torch.sparse_bsr)
        offsets = (matrix.crow_indices() if by_row else matrix.ccol_indices()).cpu()
        count = (matrix.col_indices() if by_row else matrix.row_indices()).shape[0]
        if offsets[0] != 0 or offsets[-1] != count or (offsets.diff() < 0).any():
            raise ValueError("its offsets do not rise from 0 to the number of entries")
        matrix = matrix.to_sparse_coo()
    indices = matrix._indices().cpu()
    if ((indices < 0) | (indices >= torch.tensor(matrix.shape)[:, None])).any():
        raise ValueError("an index lies outside its shape")
    matrix = matrix.coalesce()
    rows, columns = matrix.indices().cpu().numpy()
    return rows, columns, matrix.values()
