"""Node features that stay sparse from the file to the product."""

from typing import Any

import scipy.sparse
import torch
from torch import Tensor

from dfnets._checks import fraction
from dfnets.graph import Csr, compress, sparse_entries, transpose
from dfnets.ops._backends import Backend
from dfnets.ops._fused import can_fuse, launch
from dfnets.ops._product import draw_key, dropped_values, kept_entries, sparse_product


class SparseFeatures:
    """Holds an immutable sparse `[N, C]` matrix X, prepared once for products `X @ weight`.

    Layers also take scipy and torch sparse matrices, but prepare them again on every call.

    Args:
        matrix: A scipy or torch sparse matrix.

    Examples:
        >>> SparseFeatures(scipy.sparse.eye_array(2) * 3) @ torch.ones(2, 1)
        tensor([[3.],
                [3.]])
    """

    _moments: tuple[Tensor, Tensor] | None = None  # of X without dropout

    def __init__(self, matrix: Any) -> None:
        entries = sparse_entries("the feature matrix", matrix)
        self._store(compress(entries), compress(transpose(entries)))
        self._key: Tensor | None = None
        self._dropout = 0.0
        self._affine: tuple[Tensor, Tensor] | None = None
        self._row_scale: Tensor | None = None

    @property
    def shape(self) -> torch.Size:
        """This is `(N, C)`."""
        return torch.Size([matrix.offsets.shape[0] - 1 for matrix in self._exact])

    @property
    def dtype(self) -> torch.dtype:
        return self._exact[0].values.dtype

    @property
    def device(self) -> torch.device:
        return self._exact[0].values.device

    def dropout(self, probability: float) -> "SparseFeatures":
        """Returns X with stored values dropped with this probability, and the rest scaled up.

        Nothing is copied: the kernel draws the same mask in every product of the result.
        """
        if fraction("dropout", probability) == 0:
            return self
        self._require_plain("dropout")
        dropped = self._copy()
        dropped._key, dropped._dropout = draw_key(self.device), probability
        return dropped

    def matmul(self, weight: Tensor, *, backend: Backend = "auto") -> Tensor:
        """Returns X @ weight for a `[C, F]` weight, computed in float32 at least."""
        if weight.ndim != 2 or weight.shape[0] != self.shape[1] or not weight.is_floating_point():
            raise ValueError(
                f"the features have {self.shape[1]} columns, so weight must be a floating-point "
                f"[{self.shape[1]}, F], but it is {list(weight.shape)} of {weight.dtype}."
            )
        if weight.device != self.device:
            raise ValueError(
                f"weight is on {weight.device} but the features are on {self.device}; use "
                "features.to(weight.device)."
            )
        if weight.dtype == torch.float64:
            dense, matrices = weight, tuple([m.with_dtype(weight.dtype) for m in self._exact])
        else:
            dense, matrices = weight.float(), self._single
        scaled = dense if self._affine is None else self._affine[0][:, None] * dense
        result = sparse_product(matrices[0], matrices[1], scaled, self._key, self._dropout, backend)
        if self._affine is not None:
            result = result + self._affine[1].to(dense.dtype) @ dense
        if self._row_scale is not None:
            result = result * self._row_scale
        return result.to(weight.dtype)

    def __matmul__(self, weight: Tensor) -> Tensor:
        return self.matmul(weight)

    def to(self, *args: Any, **kwargs: Any) -> "SparseFeatures":
        """Returns the features on another device or with another dtype, never below float32."""
        target = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        dtype = torch.promote_types(target.dtype, torch.float32)
        if (target.device, dtype) == (self.device, self.dtype):
            return self
        self._require_plain("to")
        moved = self._copy()
        moved._store(*(matrix.with_dtype(dtype).to(target.device) for matrix in self._exact))
        return moved

    def to_dense(self) -> Tensor:
        """Returns X as an ordinary tensor, with any dropout and batch norm applied."""
        matrix = self._exact[0]
        places = matrix.rows(), matrix.columns.long()
        values = dropped_values(matrix, self._key, self._dropout)
        dense = values.new_zeros(self.shape).index_put_(places, values)
        if self._affine is not None:
            dense = torch.addcmul(self._affine[1], dense, self._affine[0])
        return dense if self._row_scale is None else dense * self._row_scale

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Returns a copy of X."""
        self._require_plain("to_scipy")
        offsets, columns, values = (part.detach().cpu().numpy() for part in self._exact[0])
        return scipy.sparse.csr_array((values, columns, offsets), tuple(self.shape), copy=True)

    def __repr__(self) -> str:
        return f"SparseFeatures(shape={list(self.shape)}, entries={len(self._exact[0].values)})"

    def _store(self, *matrices: Csr) -> None:
        self._exact = matrices  # X and its transpose
        self._single = tuple([matrix.with_dtype(torch.float32) for matrix in matrices])
        self._moments = None

    def _copy(self) -> "SparseFeatures":
        twin = object.__new__(SparseFeatures)  # torch.compile cannot trace copy.copy
        twin._exact, twin._single = self._exact, self._single
        twin._key, twin._dropout, twin._affine = self._key, self._dropout, self._affine
        twin._row_scale = self._row_scale
        return twin

    def _require_plain(self, action: str) -> None:
        if self._key is not None or self._affine is not None:
            raise ValueError(
                f"these features had dropout or batch norm; call {action} on the originals."
            )

    def _column_moments(self, dtype: torch.dtype, backend: Backend) -> tuple[Tensor, Tensor]:
        """The mean and the biased variance of each column, zeros included."""
        if self._affine is not None:
            raise ValueError("these features already had batch norm; normalise the originals.")
        transposed = self._single[1]
        is_fixed = not self._exact[0].values.requires_grad and can_fuse(backend, transposed.values)
        if is_fixed and self._key is None:
            if self._moments is None or self._moments[0].dtype != dtype:
                with torch.inference_mode(False):
                    self._moments = self._measure_columns(dtype, backend)
            return self._moments
        if not is_fixed or dtype != torch.float32:
            return self._measure_columns(dtype, backend)
        sums, share = transposed.values.new_empty(2, self.shape[1]), 1 - self._dropout
        operands = *transposed, self._key, self._dropout, *sums
        launch("dropped_sums", transposed.offsets, transposed.values.shape[0], *operands)
        mean, square = sums.div_(share * self.shape[0])
        return mean, (square / share - mean.square()).clamp_min_(0)

    def _measure_columns(self, dtype: torch.dtype, backend: Backend) -> tuple[Tensor, Tensor]:
        matrix, transposed = (part.with_dtype(dtype) for part in self._exact)
        ones = torch.ones(self.shape[0], 1, dtype=dtype, device=self.device)
        # The transpose's key; indexing by a list would make a GPU wait for the host.
        key = None if self._key is None else torch.cat([self._key[:2].flip(0), self._key[2:]])

        def mean_of(values: Tensor) -> Tensor:
            columns = transposed._replace(values=values)
            total = sparse_product(columns, matrix, ones, key, self._dropout, backend)
            return total[:, 0] / self.shape[0]

        mean = mean_of(transposed.values)
        mean_square = mean_of(transposed.values.square()) / (1 - self._dropout)
        return mean, (mean_square - mean.square()).clamp_min(0)

    def _scaled_and_shifted(self, scale: Tensor, shift: Tensor) -> "SparseFeatures":
        """Stands for X * scale + shift, which would be dense; both fold into the product."""
        twin = self._copy()
        twin._affine = (scale, shift)
        return twin

    def _select(self, nodes: Tensor) -> "SparseFeatures":
        """The rows `nodes`, with any dropout applied."""
        offsets, columns, values = self._single[0]
        starts = offsets[:-1].index_select(0, nodes)
        lengths = offsets[1:].index_select(0, nodes) - starts
        rows, own_offsets = torch.repeat_interleave(lengths), _offsets(lengths)
        places = torch.arange(len(rows)) + (starts - own_offsets[:-1])[rows]
        columns, values = columns[places], values[places]
        if self._key is not None:
            kept = kept_entries(nodes.long()[rows], columns.long(), self._key, self._dropout)
            values = values * kept / (1 - self._dropout)
        by_column = columns.argsort(stable=True)
        counts = columns.bincount(minlength=self.shape[1])
        twin = self._copy()
        twin._store(
            Csr(own_offsets, columns, values),
            Csr(_offsets(counts), rows[by_column].int(), values[by_column]),
        )
        twin._key, twin._dropout = None, 0.0
        if self._row_scale is not None:
            twin._row_scale = self._row_scale.index_select(-2, nodes)
        return twin

    def _starting_at(self, row: int) -> "SparseFeatures":
        """With the dropout mask that these rows have in a matrix where they start at `row`."""
        assert self._key is not None
        twin = self._copy()
        twin._key = torch.cat([self._key[:2], (self._key[2:] + row * (self._key[0] | 1)) % 2**32])
        return twin

    def _with_rows_scaled(self, scale: Tensor) -> "SparseFeatures":
        """Products are multiplied by `scale`, which is `[B, N, 1]`, and so become batches."""
        twin = self._copy()
        twin._row_scale = scale
        return twin


def _offsets(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
