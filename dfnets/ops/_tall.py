"""Products and sums of a tall float32 matrix on the CPU, for kernels' forward and backward."""

import torch
from torch import Tensor

from dfnets.ops._backends import instruction_set
from dfnets.ops._fused import can_fuse, launch

BLOCK_ROWS = 96
_WIDEST = 128
_MOST_WEIGHTS = 2**17  # they must stay in a core's own cache


def tall_product(
    x: Tensor, weight: Tensor, start: Tensor | None = None, result: Tensor | None = None
) -> Tensor:
    """start + x @ weight, all contiguous. `start` is one row or all rows, and may be `result`."""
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


def column_sums(x: Tensor, *, of_squares: bool = False) -> Tensor:
    """Sums a contiguous tensor over all dimensions but the last."""
    width = x.shape[-1]
    sums = x.new_empty(width)
    launch(
        "column_sums", x.numel() // width, x.numel(), x, width, of_squares, sums=sums, spare=width
    )
    return sums


def sum_of_rows(x: Tensor) -> Tensor:
    """`column_sums` for any tensor, and with gradients."""
    if not torch.is_grad_enabled() and x.is_contiguous() and can_fuse("auto", x):
        return column_sums(x)
    return x.sum(tuple(range(x.ndim - 1)))


def beats_blas(depth: int, width: int) -> bool:
    is_small = min(depth, width) <= _WIDEST and depth * width <= _MOST_WEIGHTS
    return is_small and instruction_set() in ("avx512", "avx2")
