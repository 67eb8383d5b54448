"""A list of edges, sorted for products on its own device. Repeated edges stay apart."""

from typing import NamedTuple

import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.graph._csr import MOST_NODES, Csr
from dfnets.graph._tracing import has_plain_tensors


class SortedEntries(NamedTuple):
    offsets: Tensor
    columns: Tensor
    places: Tensor | None  # of the entries in the list; None if that was sorted already

    def with_values(self, listed: Tensor) -> Csr:
        values = listed if self.places is None else listed.index_select(0, self.places)
        return Csr(self.offsets, self.columns, values.contiguous())


class Links(NamedTuple):
    """The pattern of a matrix, and that of its transpose."""

    by_row: SortedEntries
    by_column: SortedEntries

    def transposed(self) -> "Links":
        return Links(self.by_column, self.by_row)

    def with_values(self, listed: Tensor) -> tuple[Csr, Csr]:
        return self.by_row.with_values(listed), self.by_column.with_values(listed)


def link(rows: Tensor, columns: Tensor, shape: tuple[int, int]) -> Links:
    """Raises `IndexError`, on the CPU, for an index outside `shape`."""
    rows, columns = rows.long().contiguous(), columns.long().contiguous()
    is_native = rows.is_cpu and "cpu" in modules and has_plain_tensors() and type(rows) is Tensor
    if is_native and max(shape) > MOST_NODES:
        raise IndexError(f"a graph may have at most {MOST_NODES} nodes.")
    sort = _counting_sort if is_native else plain_sort
    return Links(sort(rows, columns, *shape), sort(columns, rows, *shape[::-1]))


def plain_sort(rows: Tensor, columns: Tensor, row_count: int, _: int) -> SortedEntries:
    places = rows.argsort(stable=True)
    counts = rows.new_zeros(row_count + 1).scatter_add(0, rows + 1, torch.ones_like(rows))
    return SortedEntries(counts.cumsum(0), columns.index_select(0, places).int(), places)


def _counting_sort(rows: Tensor, columns: Tensor, *shape: int) -> SortedEntries:
    parts = (
        rows.new_empty(shape[0] + 1),
        torch.empty_like(rows, dtype=torch.int32),
        torch.empty_like(rows),
    )
    given = rows.data_ptr(), columns.data_ptr(), rows.shape[0], *shape
    modules["cpu"].sort_entries(*given, *[part.data_ptr() for part in parts])
    return SortedEntries(*parts)
