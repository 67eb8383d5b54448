"""Products and sums of a tall dense matrix, on which BLAS and torch spend too long packing."""

import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets._native import instruction_set
from dfnets.ops._kernel import Gradients, Needed, Op, launch

BLOCK_ROWS = 96
_WIDEST = 128
_MOST_WEIGHTS = 2**17  # they must stay in a core's own cache


def matmul(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Returns `x @ weight + bias`, for a bias that is one row or all of them."""
    return _matmul(x, weight, bias)


def matmul_if_quicker(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor | None:
    """Returns what `matmul` does, or None unless a kernel would run and beat BLAS."""
    is_suited = route(x, weight, bias) == "direct" and _matmul.fits(x, weight, bias)
    if not (is_suited and beats_blas(*weight.shape)):
        return None
    return _matmul.run("direct", x, keeping_layout(weight), bias)


def keeping_layout(weight: Tensor) -> Tensor:
    """Returns a view of a matrix, whose gradient is transposed in memory if the matrix is.

    torch's products do the same, so programs flatten a `Linear`'s gradient with `view`.
    """
    if weight.is_contiguous() or not (weight.requires_grad and torch.is_grad_enabled()):
        return weight
    stored = weight.T
    return stored.flatten().view_as(stored).T


def column_sums(x: Tensor, *, of_squares: bool = False) -> Tensor:
    """Sums a tensor, or its squares, over all dimensions but the last."""
    return _column_sums(x, of_squares)


def fits_product(rows: tuple[int, ...], depth: int, weight: Tensor, bias: Tensor | None) -> bool:
    """Says whether the kernels can multiply rows of this depth by `weight`, and add `bias`."""
    width = weight.shape[-1]
    if bias is not None and (
        bias.dtype != weight.dtype or bias.shape not in ((width,), (*rows, width))
    ):
        return False
    is_single = weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_single and weight.shape == (depth, width)


def beats_blas(depth: int, width: int) -> bool:
    is_small = min(depth, width) <= _WIDEST and depth * width <= _MOST_WEIGHTS
    return is_small and instruction_set() in ("avx512", "avx2")


def tall_product(
    x: Tensor, weight: Tensor, start: Tensor | None = None, result: Tensor | None = None
) -> Tensor:
    """Returns start + x @ weight, all contiguous. `start` is one row or all, even `result`."""
    depth, width = weight.shape
    rows, is_whole = x.numel() // depth, start is not None and start.ndim > 1
    result = x.new_empty(*x.shape[:-1], width) if result is None else result
    if beats_blas(depth, width):
        operands = x, depth, weight, width, start, is_whole * width, result
        launch("matmul", rows, rows * depth * width // 4, *operands)
    elif start is None:
        torch.mm(x.view(rows, depth), weight, out=result.view(rows, width))
    else:
        torch.addmm(start.view(-1, width), x.view(rows, depth), weight, out=result.view(-1, width))
    return result


def write_transposed_product(x: Tensor, y: Tensor, result: Tensor) -> None:
    """Writes x' @ y, summed over any batch, for contiguous tensors."""
    depth, width = result.shape
    rows = x.numel() // depth
    if beats_blas(depth, width):
        work, size = rows * depth * width // 4, depth * width
        launch("transposed_matmul", rows, work, x, depth, y, width, sums=result, spare=size)
    else:
        torch.mm(x.view(rows, depth).T, y.view(rows, width), out=result)


def bias_gradient(upstream: Tensor, bias: Tensor) -> Tensor:
    return column_sums(upstream) if bias.ndim == 1 else upstream


def _matmul_reference(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight if bias is None else x @ weight + bias


def _matmul_backward(
    needed: Needed, upstream: Tensor, x: Tensor, weight: Tensor, bias: Tensor
) -> Gradients:
    of_x = tall_product(upstream, weight.T.contiguous()) if needed.x else None
    of_weight = torch.empty_like(weight) if needed.weight else None
    if of_weight is not None:
        write_transposed_product(x, upstream, of_weight)
    return of_x, of_weight, bias_gradient(upstream, bias) if needed.bias else None


def _sums_reference(x: Tensor, of_squares: bool) -> Tensor:
    return (x.square() if of_squares else x).sum(tuple(range(x.ndim - 1)))


def _sums_forward(x: Tensor, of_squares: bool) -> tuple[Tensor]:
    width, sums = x.shape[-1], x.new_empty(x.shape[-1])
    rows = x.numel() // width
    launch("column_sums", rows, x.numel(), x, width, of_squares, sums=sums, spare=width)
    return (sums,)


_matmul = Op(
    "matmul",
    _matmul_reference,
    lambda x, weight, bias: (tall_product(x, weight, bias),),
    _matmul_backward,
    fits=lambda x, weight, bias: fits_product(x.shape[:-1], x.shape[-1], weight, bias),
    unread=lambda _: ["bias"],
)
_column_sums = Op(
    "column_sums",
    _sums_reference,
    _sums_forward,
    fits=lambda x, _: x.ndim > 1 and 0 not in x.stride(),
)
