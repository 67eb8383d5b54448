"""The one sparse matrix type that the kernels take."""

from collections.abc import Callable
from typing import Any, NamedTuple

import scipy.sparse
import torch
from torch import Tensor

from dfnets._dispatch import as_array, can_read_values, route
from dfnets._native import modules

MOST_NODES = 2**31 - 1  # columns are 32-bit; offsets are 64-bit


class Adjacency(NamedTuple):
    """A sparse matrix of any shape, compressed by rows (CSR) and, for gradients, by columns.

    Row i holds what node i receives. Entries may repeat, and then add up. The values are `[E]`, or
    `[E, heads]` for a matrix of the same pattern in each head.

    Examples:
        >>> matrix = Adjacency.from_edges(torch.tensor([1, 0]), torch.tensor([2, 1]), (2, 3))
        >>> matrix.with_weights(torch.tensor([5.0, 7.0])).to_scipy().toarray().tolist()
        [[0.0, 7.0, 0.0], [0.0, 0.0, 5.0]]
    """

    offsets: Tensor  # [rows + 1], int64
    columns: Tensor  # [E], int32
    values: Tensor
    column_offsets: Tensor  # the same three for the transpose
    rows: Tensor
    column_values: Tensor | None  # None where `places` must put them in order when they are needed
    # Only a matrix that was made from a list of edges has these, and can take other values.
    places: Tensor | None = None  # for each entry of the transpose, the entry here
    edges: Tensor | None = None  # for each entry, its position in that list

    @staticmethod
    def from_edges(
        rows: Tensor, columns: Tensor, shape: tuple[int, int], weights: Tensor | None = None
    ) -> "Adjacency":
        """Sorts a list of entries on its own device. They keep their order within a row.

        Raises:
            IndexError: If an index lies outside `shape`. A traced program does not check.
        """
        rows, columns = rows.long().contiguous(), columns.long().contiguous()
        sort = _sort_by_counting if route(rows, columns) == "direct" else sort_plainly
        offsets, columns, edges, column_offsets, rows, places = sort(rows, columns, shape)
        ones = torch.ones_like(edges, dtype=torch.float32)
        pattern = Adjacency(offsets, columns, ones, column_offsets, rows, ones, places, edges)
        return pattern if weights is None else pattern.with_weights(weights)

    @staticmethod
    def from_scipy(matrix: scipy.sparse.csr_array, *, symmetric: bool) -> "Adjacency":
        """Shares the matrix's memory where it can. A symmetric one is stored once."""

        def parts(form: scipy.sparse.csr_array) -> tuple[Tensor, Tensor, Tensor]:
            offsets, columns, values = map(torch.from_numpy, (form.indptr, form.indices, form.data))
            return offsets.long(), columns.int(), values

        by_row = parts(matrix)
        return Adjacency(*by_row, *(by_row if symmetric else parts(matrix.T.tocsr())))

    @property
    def shape(self) -> tuple[int, int]:
        return self.offsets.shape[0] - 1, self.column_offsets.shape[0] - 1

    @property
    def nbytes(self) -> int:
        return sum({id(part): part.nbytes for part in self if part is not None}.values())

    def entry_rows(self) -> Tensor:
        """Returns the row of each entry."""
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.columns.shape[0])

    def with_weights(self, weights: Tensor) -> "Adjacency":
        """Returns the matrix with these values, given in the order of its list of edges."""
        assert self.edges is not None
        return self.with_values(weights.index_select(0, self.edges))

    def with_values(self, values: Tensor) -> "Adjacency":
        """Returns the matrix with these values, given in the order of its entries."""
        assert self.places is not None
        by_column = values.index_select(0, self.places) if values.ndim == 1 else None
        return Adjacency(*self[:2], values, *self[3:5], by_column, *self[6:])

    def transposed(self) -> "Adjacency":
        values = self.column_values
        if values is None:
            assert self.places is not None
            values = self.values.index_select(0, self.places)
        return Adjacency(self.column_offsets, self.rows, values, *self[:3])

    def compact(self, *, symmetric: bool = False) -> "Adjacency":
        """Returns the matrix in the least memory, which leaves it unable to take other values."""
        return Adjacency(*self[:3], *(self if symmetric else self.transposed())[:3])

    def map_values(self, function: Callable[[Tensor], Tensor]) -> "Adjacency":
        """Returns the matrix with a function applied to each value."""
        values, by_column = function(self.values), self.column_values
        if by_column is not None:
            by_column = values if by_column is self.values else function(by_column)
        return Adjacency(*self[:2], values, *self[3:5], by_column, *self[6:])

    def with_dtype(self, dtype: torch.dtype) -> "Adjacency":
        return self if self.values.dtype == dtype else self.map_values(lambda v: v.to(dtype))

    def to(self, device: torch.device | str) -> "Adjacency":
        distinct = {id(part): part for part in self if part is not None}
        moved: dict[int, Any] = {key: part.to(device) for key, part in distinct.items()}
        return Adjacency._make(moved.get(id(part)) for part in self)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Returns the matrix on the host, where it may share memory with this one."""
        offsets, columns, values = map(as_array, self[:3])
        return scipy.sparse.csr_array((values, columns, offsets), self.shape)


def sort_plainly(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> tuple[Tensor, ...]:
    """The reference for csrc/cpu/adjacency.h, in ops of fixed shapes."""

    def offsets_of(nodes: Tensor, count: int) -> Tensor:
        counts = nodes.new_zeros(count).scatter_add(0, nodes, torch.ones_like(nodes))
        return torch.cat([nodes.new_zeros(1), counts.cumsum(0)])

    is_outside = (rows < 0) | (rows >= shape[0]) | (columns < 0) | (columns >= shape[1])
    if can_read_values() and is_outside.any():  # a GPU would otherwise fail an assertion
        raise IndexError("an edge names a node that does not exist")
    edges = rows.argsort(stable=True)
    rows, columns = rows.index_select(0, edges), columns.index_select(0, edges)
    places = columns.argsort(stable=True)
    by_row = offsets_of(rows, shape[0]), columns.int(), edges
    return *by_row, offsets_of(columns, shape[1]), rows.index_select(0, places).int(), places


def _sort_by_counting(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> tuple[Tensor, ...]:
    if max(shape) > MOST_NODES:
        raise IndexError(f"a graph may have at most {MOST_NODES} nodes.")
    parts: list[Tensor] = []
    for count in shape:
        narrow = torch.empty_like(rows, dtype=torch.int32)
        parts += [rows.new_empty(count + 1), narrow, torch.empty_like(rows)]
    addresses = tuple([part.data_ptr() for part in (rows, columns, *parts)])
    modules["cpu"].sort_edges(addresses, rows.shape[0], *shape)
    return tuple(parts)
