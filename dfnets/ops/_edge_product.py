"""Sums over each node's neighbours with weights that are learned, as attention needs."""

from typing import NamedTuple

import torch
from torch import Tensor

from dfnets.graph import GraphOperator, Links, SortedEntries, once_for_each_operator
from dfnets.ops._backends import Backend, runs_natively
from dfnets.ops._linked import linked_product
from dfnets.ops._reference import multiply


class Pattern(NamedTuple):
    """An operator's entries in the caller's numbering, sorted by row."""

    rows: Tensor
    columns: Tensor
    by_column: Tensor  # sorts them by column
    matrix: tuple[Tensor, Tensor]  # offsets and columns
    transposed: tuple[Tensor, Tensor]


@once_for_each_operator
def pattern_of(operator: GraphOperator) -> Pattern:
    stored, nodes, count = operator._single[0], operator._order.long(), operator.num_nodes
    keys = nodes[stored.rows()] * count + nodes[stored.columns]
    keys = (keys[stored.values != 0] if operator._is_padded else keys).sort().values
    return _from_entries(keys // count, keys % count, count)


def pattern_around(pattern: Pattern, nodes: Tensor) -> tuple[Pattern, Tensor, Tensor]:
    """Keeps only the rows `nodes`, and numbers them and their neighbours anew.

    Returns that pattern, the old number of each of its nodes, and the new ones of `nodes`.
    """
    is_near = pattern.rows.new_zeros(len(pattern.matrix[0]) - 1, dtype=torch.bool)
    entries = is_near.index_fill_(0, nodes.long(), True)[pattern.rows].nonzero()[:, 0]
    rows, columns = pattern.rows[entries], pattern.columns[entries]
    near, places = is_near.index_fill_(0, columns, True).nonzero()[:, 0], is_near.cumsum(0) - 1
    smaller = _from_entries(places[rows], places[columns], len(near))
    return smaller, near, places.index_select(0, nodes)


def _from_entries(rows: Tensor, columns: Tensor, count: int) -> Pattern:
    by_column = columns.argsort(stable=True)
    bounds = torch.arange(count + 1, device=rows.device)
    matrix = torch.searchsorted(rows, bounds), columns.int()
    transposed = torch.searchsorted(columns[by_column], bounds), rows[by_column].int()
    return Pattern(rows, columns, by_column, matrix, transposed)


def edge_product(pattern: Pattern, weights: Tensor, dense: Tensor, backend: Backend) -> Tensor:
    """The matrix of `pattern` with the `[E]` values `weights`, times `[N, F]`."""
    dtype = torch.promote_types(dense.dtype, torch.float32)
    operands = weights.to(dtype).contiguous(), dense.to(dtype).contiguous()
    if runs_natively(backend, dense.device) and not torch.compiler.is_compiling():
        by_column = SortedEntries(*pattern.transposed, pattern.by_column)
        links = Links(SortedEntries(*pattern.matrix, None), by_column)
        return linked_product(links, *operands).to(dense.dtype)
    return multiply(pattern.rows, pattern.columns, *operands, dense.shape[0]).to(dense.dtype)
