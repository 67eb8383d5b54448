"""A rectangular sparse matrix, with dropout on its entries, times a dense one."""

from typing import Any

import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.graph import Csr
from dfnets.ops._backends import Backend, runs_natively
from dfnets.ops._guards import guard_product
from dfnets.ops._launch import launch_product
from dfnets.ops._recursion import MATRICES, library
from dfnets.ops._reference import multiply

_WORD = 2**32 - 1

library.define(
    f"sparse_product(Tensor dense, Tensor? key, float dropout, bool transposed, {MATRICES}) "
    "-> Tensor"
)
_native_product = torch.ops.dfnets.sparse_product.default


def draw_key(device: torch.device) -> Tensor:
    """Fixes one dropout mask, with torch's generator."""
    return torch.randint(2**31, (3,), device=device)


def sparse_product(
    matrix: Csr,
    transposed: Csr,
    dense: Tensor,
    key: Tensor | None,
    dropout: float,
    backend: Backend,
) -> Tensor:
    learns_values = matrix.values.requires_grad and torch.is_grad_enabled()
    if runs_natively(backend, dense.device, learns_values):
        return _native_product(dense, key, dropout, False, *matrix, *transposed)
    values = dropped_values(matrix, key, dropout)
    return multiply(matrix.rows(), matrix.columns, values, dense, matrix.offsets.shape[0] - 1)


def dropped_values(matrix: Csr, key: Tensor | None, dropout: float) -> Tensor:
    if key is None:
        return matrix.values
    kept = kept_entries(matrix.rows(), matrix.columns.long(), key, dropout)
    return matrix.values * kept / (1 - dropout)


def kept_entries(rows: Tensor, columns: Tensor, key: Tensor, dropout: float) -> Tensor:
    """The mask of csrc/common/dropout.h."""
    hashed = ((rows * (key[0] | 1) & _WORD) + (columns * (key[1] | 1) & _WORD) + key[2]) & _WORD
    for _ in range(2):
        hashed = (hashed ^ (hashed >> 16)) * 0x45D9F3B & _WORD
    return hashed >= int(dropout * 2**32)


def _forward(
    dense: Tensor, key: Tensor | None, dropout: float, transposed: bool, *matrices: Tensor
) -> Tensor:
    matrix = Csr(*matrices[:3])
    guard_product(matrix, dense, key)
    return launch_product(matrix, dense, key, dropout, transposed)


def _allocate(dense: Tensor, *rest: Any) -> Tensor:
    offsets = rest[3]
    return dense.new_empty(offsets.shape[0] - 1, dense.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, key, ctx.dropout, ctx.transposed, *matrices = inputs
    ctx.save_for_backward(key, *matrices)


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    key, *matrices = ctx.saved_tensors
    swapped = (*matrices[3:], *matrices[:3])
    return _native_product(upstream, key, ctx.dropout, not ctx.transposed, *swapped), *[None] * 9


for _device in modules:
    library.impl("sparse_product", _forward, _device.upper())
torch.library.register_fake("dfnets::sparse_product", _allocate, lib=library)
torch.library.register_autograd(
    "dfnets::sparse_product", _differentiate, setup_context=_save, lib=library
)
