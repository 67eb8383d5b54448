"""Sums over each node's neighbours with weights that are learned, as attention needs."""

import warnings
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets.graph import Csr, GraphOperator
from dfnets.ops._backends import Backend, runs_natively
from dfnets.ops._guards import guard_product
from dfnets.ops._launch import launch_product
from dfnets.ops._reference import multiply


class Pattern(NamedTuple):
    """An operator's entries in the caller's numbering, sorted by row."""

    rows: Tensor
    columns: Tensor
    by_column: Tensor  # sorts them by column
    matrix: tuple[Tensor, Tensor]  # offsets and columns
    transposed: tuple[Tensor, Tensor]


_patterns: "weakref.WeakKeyDictionary[GraphOperator, Pattern]" = weakref.WeakKeyDictionary()


def pattern_of(operator: GraphOperator) -> Pattern:
    if operator not in _patterns:
        with torch.inference_mode(False):
            _patterns[operator] = _find_pattern(operator)
    return _patterns[operator]


def _find_pattern(operator: GraphOperator) -> Pattern:
    stored, nodes, count = operator._single[0], operator._order.long(), operator.num_nodes
    keys = (nodes[stored.rows()] * count + nodes[stored.columns]).sort().values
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
        return _EdgeProduct.apply(*operands, pattern).to(dense.dtype)
    return multiply(pattern.rows, pattern.columns, *operands, len(dense)).to(dense.dtype)


class _EdgeProduct(torch.autograd.Function):
    """Keeps nothing of size E x F, unlike gathering and scattering."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, dense: Tensor, pattern: Pattern) -> Tensor:
        ctx.save_for_backward(weights, dense)
        ctx.pattern, matrix = pattern, Csr(*pattern.matrix, weights)
        guard_product(matrix, dense, None)
        return launch_product(matrix, dense, None, 0.0, False)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        (weights, dense), pattern, gradient = (
            ctx.saved_tensors,
            ctx.pattern,
            upstream[0].contiguous(),
        )
        transposed = Csr._make((*pattern.transposed, weights[pattern.by_column]))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant)")
            shape = len(dense), len(dense)
            mask = torch.sparse_csr_tensor(
                pattern.matrix[0], pattern.columns, weights, shape, check_invariants=False
            )
            of_weights = torch.sparse.sampled_addmm(mask, gradient, dense.T, beta=0).values()
        return of_weights, launch_product(transposed, gradient, None, 0.0, False), None
