"""Takes torch's matrix products to a kernel, where that is quicker than BLAS.

Each of `PRODUCTS` has the arguments of torch's function. It returns None to leave the call to
torch, which also words every error.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dfnets._dispatch import is_ordinary
from dfnets.ops import entries_if_few, gather_rows, matmul_if_quicker, skipping_matmul_if_quicker
from dfnets.pyg._graphs import needs_gradient

FEWEST_ROWS = 2048  # for which the package's dense product beats BLAS
_FEWEST_GATHERED = 2**14  # values
_reshaped = torch.ops.aten._unsafe_view.default  # as in `matmul`, whose result is no view


def product(x: Tensor, weight: Tensor) -> Tensor:
    """Returns `x @ weight`, by a kernel or else by torch."""
    found = _matmul(x, weight)
    return x @ weight if found is None else found


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if not (_is_large(input) and _is_dense(weight) and weight.ndim == 2):
        return None
    return _product(input, weight.t(), bias)


def _matmul(input: Tensor, other: Tensor) -> Tensor | None:
    if not (_is_large(input) and _is_dense(other)):
        return None
    if other.ndim == 2:
        return _product(input, other, None)
    if other.ndim != 3 or input.ndim > 3 or input.shape[-1] != other.shape[1]:
        return None
    if input.ndim == 2:
        return _by_each_weight(input, other)
    if input.shape[0] == 1:
        return _by_each_weight(input[0], other)
    if input.shape[0] != other.shape[0]:
        return None
    # Each copy in an expanded tensor has a gradient of its own.
    if input.stride(0) == 0 and not needs_gradient(input):
        return _by_each_weight(input[0], other)
    if entries_if_few(input[0]) is None:
        return None
    return torch.stack([product(x, weight) for x, weight in zip(input, other, strict=True)])


def _mm(input: Tensor, mat2: Tensor) -> Tensor | None:
    return _matmul(input, mat2) if _have_dimensions(2, input, mat2) else None


def _bmm(input: Tensor, mat2: Tensor) -> Tensor | None:
    is_batch = _have_dimensions(3, input, mat2) and input.shape[0] == mat2.shape[0]
    return _matmul(input, mat2) if is_batch else None


def _addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor | None:
    if not (_have_dimensions(2, mat1, mat2) and _is_large(mat1) and _is_dense(input)):
        return None
    if not {type(beta), type(alpha)} <= {int, float}:
        return None
    if 0 in (beta, alpha):
        return None  # torch then ignores an operand, and any NaN in it
    if input.dtype != torch.float32 or mat2.dtype != torch.float32:
        return None
    start = input if beta == 1 else input * beta
    return _product(mat1, mat2 if alpha == 1 else mat2 * alpha, start)


def _index(input: Tensor, index: object) -> Tensor | None:
    """Taking rows is a product too, and torch is slow to add up their gradients."""
    if type(index) is not Tensor or not (_have_dimensions(2, input) and _have_dimensions(1, index)):
        return None
    is_large = index.shape[0] * input.shape[1] >= _FEWEST_GATHERED and input.is_contiguous()
    return gather_rows(input, index) if is_large else None


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Returns `x @ weight + bias`, for `x` of `[..., C]` and a bias that is one row or all."""
    if x.ndim > 2:
        is_flat = x.is_contiguous() and (bias is None or _have_dimensions(1, bias))
        found = _product(x.flatten(0, -2), weight, bias) if is_flat else None
        return None if found is None else _reshaped(found, (*x.shape[:-1], found.shape[1]))
    if bias is not None and not (_is_dense(bias) and bias.dtype == x.dtype):
        return None
    is_whole = bias is not None and bias.shape == (x.shape[0], weight.shape[1])
    found = skipping_matmul_if_quicker(x, weight, None if is_whole else bias)
    if found is not None:
        return found + bias if bias is not None and is_whole else found
    is_tall = x.shape[0] >= FEWEST_ROWS and x.is_contiguous()
    return matmul_if_quicker(x, weight, bias) if is_tall else None


def _by_each_weight(x: Tensor, weights: Tensor) -> Tensor | None:
    """Multiplies by `[B, C, F]` as by one wide weight, so that `x` is read once."""
    count, depth, width = weights.shape
    weights = weights.flatten().view_as(weights)  # which makes their gradient contiguous
    found = _product(x, weights.transpose(0, 1).reshape(depth, count * width), None)
    if found is None:
        return None
    return found.unflatten(1, (count, width)).transpose(0, 1).contiguous()


def _is_dense(value: Tensor) -> bool:
    return is_ordinary(value) and value.layout == torch.strided and not value.is_nested


def _have_dimensions(count: int, *values: Tensor) -> bool:
    return all(_is_dense(value) and value.ndim == count for value in values)


def _is_large(x: Tensor) -> bool:
    return _is_dense(x) and x.ndim > 1 and x.numel() >= FEWEST_ROWS and x.dtype == torch.float32


PRODUCTS: dict[object, Callable[..., Tensor | None]] = {
    nn.functional.linear: linear,
    **dict.fromkeys([torch.matmul, Tensor.matmul, Tensor.__matmul__], _matmul),
    **dict.fromkeys([torch.mm, Tensor.mm, torch.spmm], _mm),
    **dict.fromkeys([torch.bmm, Tensor.bmm], _bmm),
    **dict.fromkeys([torch.addmm, Tensor.addmm], _addmm),
    Tensor.__getitem__: _index,
}
