"""Node features that stay sparse from the file to the product, alone or beside dense columns."""

from collections.abc import Sequence
from typing import Any

import scipy.sparse
import torch
from torch import Tensor

from dfnets._checks import fraction
from dfnets._dispatch import Backend, can_read_values, use_backend
from dfnets._migrations import current_matrix
from dfnets.graph import Adjacency, sparse_entries
from dfnets.ops._activation import DroppedFeatures
from dfnets.ops._matmul import matmul
from dfnets.ops._sparse_matmul import column_moments, sparse_matmul
from dfnets.ops._spmm import draw_key, dropout_factors

LEAST_WORK_TO_SELECT = 2**21  # multiply-adds that take as long as building a sparse matrix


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

    # What is done to X is only noted here, and happens within the next product.
    _key: Tensor | None = None
    _dropout = 0.0
    _affine: tuple[Tensor, Tensor] | None = None
    _row_scale: Tensor | None = None
    _nodes: Tensor | None = None
    _moments: Tensor | None = None  # of X without dropout, once they have been measured

    def __init__(self, matrix: Any) -> None:
        rows, columns, values, shape = sparse_entries("the feature matrix", matrix)
        listed = Adjacency.from_edges(
            torch.tensor(rows), torch.tensor(columns), shape, values.cpu()
        )
        self._store(listed.compact().to(values.device))

    @property
    def shape(self) -> torch.Size:
        """This is `(N, C)`."""
        rows, columns = self._exact.shape
        return torch.Size([rows if self._nodes is None else self._nodes.shape[0], columns])

    @property
    def dtype(self) -> torch.dtype:
        return self._exact.values.dtype

    @property
    def device(self) -> torch.device:
        return self._exact.values.device

    def dropout(self, probability: float, first_row: int | None = None) -> "SparseFeatures":
        """Returns X with stored values dropped with this probability, and the rest scaled up.

        Nothing is copied: the kernel draws the same mask in every product of the result. With
        `first_row`, it is the mask that these rows have in a matrix where they start there.
        """
        if fraction("dropout", probability) == 0:
            return self
        plain = self._plain("dropout")
        key = draw_key(self.device)
        if first_row:
            key = torch.cat([key[:2], (key[2:] + first_row * (key[0] | 1)) % 2**32])
        return plain._replace(_key=key, _dropout=probability)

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
        with use_backend(backend):
            return self.project(weight, None, None)

    def __matmul__(self, weight: Tensor) -> Tensor:
        return self.matmul(weight)

    def to(self, *args: Any, **kwargs: Any) -> "SparseFeatures":
        """Returns the features on another device or with another dtype, never below float32."""
        target = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        dtype = torch.promote_types(target.dtype, torch.float32)
        if (target.device, dtype) == (self.device, self.dtype):
            return self
        plain = self._plain("to")
        return plain._replace()._store(plain._exact.with_dtype(dtype).to(target.device))

    def to_dense(self) -> Tensor:
        """Returns X as an ordinary tensor, with any dropout and batch norm applied."""
        rows, columns, values = self.entries()
        dense = values.new_zeros(self._exact.shape).index_put_((rows, columns), values)
        if self._affine is not None:
            dense = torch.addcmul(self._affine[1], dense, self._affine[0])
        return select(dense if self._row_scale is None else dense * self._row_scale, self._nodes)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Returns a copy of X."""
        return self._plain("to_scipy")._exact.to_scipy().copy()

    def __repr__(self) -> str:
        return f"SparseFeatures(shape={list(self.shape)}, entries={len(self._exact.values)})"

    # What follows serves the layers, and so has no place in the reference.

    @property
    def has_dropout(self) -> bool:
        return self._key is not None

    @property
    def filled(self) -> float:
        # The share of cells that are stored.
        rows, columns = self._exact.shape
        return self._exact.columns.shape[0] / max(rows * columns, 1)

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        # The row, the column and the value of each stored cell, with only dropout applied.
        rows, columns = self._exact.entry_rows(), self._exact.columns.long()
        values = self._exact.values
        if self._key is not None:
            values = values * dropout_factors(rows, columns, self._key, self._dropout, values)
        return rows, columns, values

    def project(self, weight: Tensor, bias: Tensor | None, dense: Tensor | None) -> Tensor:
        # X and any dense columns after it, times `weight`, plus `bias`.
        nodes, columns = self._nodes, self.shape[1]
        if nodes is not None and self._pays_to_select(nodes, weight):
            return self._selected(nodes).project(weight, bias, dense)
        if nodes is not None:
            own, rest = weight.split([columns, weight.shape[0] - columns])
            rows = select(self._replace(_nodes=None).project(own, None, None), nodes)
            rows = rows if bias is None else rows + bias
            return rows if dense is None else matmul(dense, rest, rows)
        folded = *(self._affine or (None, None)), self._row_scale, self._adjacency(weight.dtype)
        return sparse_matmul(weight, bias, dense, *folded, self._key, self._dropout)

    def column_moments(self, dtype: torch.dtype) -> Tensor:
        # The mean and the biased variance of each column, zeros included.
        if self._affine is not None or self._nodes is not None:
            raise ValueError("these features already had batch norm; normalise the originals.")
        columns = self._adjacency(dtype).transposed()
        if self._key is not None or columns.values.requires_grad or not can_read_values():
            return column_moments(columns.values, columns, self._key, self._dropout)
        if self._moments is None or self._moments.dtype != dtype:
            with torch.inference_mode(False):
                self._moments = column_moments(columns.values, columns, None, 0.0)
        return self._moments

    def scale_columns(self, scale: Tensor, shift: Tensor) -> "SparseFeatures":
        # X * scale + shift, which would be dense if it were formed.
        return self._replace(_affine=(scale, shift))

    def scale_rows(self, scale: Tensor) -> "SparseFeatures":
        # X times a constant `[B, N, 1]`, so that products become batches.
        return self._replace(_row_scale=scale.detach())

    def copies(self) -> list["SparseFeatures"]:
        # The batch that `scale_rows` has noted, as one plain matrix for each of its members.
        assert self._row_scale is not None
        plain = self._replace(_row_scale=None)._plain("copies")
        matrix, rows = plain._exact, plain._exact.entry_rows()
        by_column, found = matrix.transposed().values, []
        for scale in self._row_scale[..., 0].to(matrix.values.dtype):
            scaled = matrix._replace(
                values=matrix.values * scale.index_select(0, rows),
                column_values=by_column * scale.index_select(0, matrix.rows),
            )
            found.append(plain._replace()._store(scaled))
        return found

    def select_rows(self, nodes: Tensor) -> "SparseFeatures":
        return self._replace(_nodes=nodes if self._nodes is None else self._nodes[nodes])

    def _store(self, matrix: Adjacency) -> "SparseFeatures":
        self._exact, self._single, self._moments = matrix, matrix.with_dtype(torch.float32), None
        return self

    def _adjacency(self, dtype: torch.dtype) -> Adjacency:
        return self._exact.with_dtype(dtype) if dtype == torch.float64 else self._single

    def _replace(self, **attributes: Any) -> "SparseFeatures":
        # torch.compile cannot trace copy.copy, nor in torch 2.11 the `__dict__` of a new object.
        twin = object.__new__(SparseFeatures)
        for name in ("_exact", "_single", "_key", "_dropout", "_affine", "_row_scale", "_nodes"):
            setattr(twin, name, getattr(self, name))
        for name, value in attributes.items():
            setattr(twin, name, value)
        return twin

    def _plain(self, action: str) -> "SparseFeatures":
        """Returns X with any dropout written into its values."""
        if self._affine is not None or self._nodes is not None:
            raise ValueError(f"these features had batch norm; call {action} on the originals.")
        if self._key is None:
            return self
        rows, columns, values = self.entries()
        matrix = Adjacency.from_edges(rows, columns, self._exact.shape, values).compact()
        return self._replace(_key=None, _dropout=0.0)._store(matrix)

    def _pays_to_select(self, nodes: Tensor, weight: Tensor) -> bool:
        """Says whether a matrix of these rows alone is quicker than multiplying all rows."""
        values, rows = self._single.values, self._single.shape[0]
        is_few = nodes.ndim == 1 and 8 * nodes.shape[0] <= rows
        is_large = (values.shape[0] + rows) * weight.shape[1] >= LEAST_WORK_TO_SELECT
        # Its sizes depend on values, so a GPU would wait, and tracing would fail.
        return is_few and is_large and values.is_cpu and can_read_values()

    def _selected(self, nodes: Tensor) -> "SparseFeatures":
        """Returns a matrix of these rows alone, with any dropout applied."""
        offsets, columns, values = self._exact[:3]
        starts = offsets[:-1].index_select(0, nodes)
        lengths = offsets[1:].index_select(0, nodes) - starts
        rows = torch.repeat_interleave(lengths)
        places = torch.arange(len(rows)) + (starts + lengths - lengths.cumsum(0))[rows]
        columns, values = columns[places], values[places]
        if self._key is not None:
            values = values * dropout_factors(
                nodes[rows], columns, self._key, self._dropout, values
            )
        scale = None if self._row_scale is None else self._row_scale.index_select(-2, nodes)
        twin = self._replace(_key=None, _dropout=0.0, _row_scale=scale, _nodes=None)
        return twin._store(Adjacency.from_edges(rows, columns, (len(nodes), self.shape[1]), values))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._store(Adjacency(*current_matrix(state["_exact"])))


Block = Tensor | SparseFeatures
"""A block of feature columns is dense or sparse."""


def project(blocks: Sequence[Block], weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns the blocks side by side, times `weight`, plus `bias`, which is one row or all."""
    first, last = blocks[0], blocks[-1]
    if len(blocks) == 1 and isinstance(first, Tensor):
        return matmul(first, weight, bias)
    if len(blocks) == 1 and isinstance(first, DroppedFeatures):
        return first.project(weight, bias)
    if isinstance(first, SparseFeatures) and len(blocks) == 1 + isinstance(last, Tensor):
        return first.project(weight, bias, last if isinstance(last, Tensor) else None)
    parts = zip(blocks, weight.split([block.shape[-1] for block in blocks]), strict=True)
    products = [project([block], part) for block, part in parts]
    product = sum(products[1:], products[0])
    return product if bias is None else product + bias


def select(rows: Tensor, nodes: Tensor | None) -> Tensor:
    """Returns the rows `nodes` of a signal, or all of them if that is None."""
    return rows if nodes is None else rows.index_select(max(rows.ndim - 2, 0), nodes)


def select_rows(block: Block, nodes: Tensor | None) -> Block:
    """Returns the rows `nodes` of a block, or all of them if that is None."""
    if isinstance(block, Tensor):
        return select(block, nodes)
    return block if nodes is None else block.select_rows(nodes)
