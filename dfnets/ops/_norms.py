"""Layer norm and column lengths, for matrices too narrow or too tall for torch's to be quick."""

import torch
from torch import Tensor, nn

from dfnets.ops._kernel import Gradients, Needed, Op, launch
from dfnets.ops._matmul import column_sums


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """Normalises over the last dimension."""
    return _op(x, weight, bias, eps)


def column_lengths(x: Tensor) -> Tensor:
    """Returns the length of each column of a matrix, or that of a vector, without a gradient."""
    if x.ndim == 2 and x.dtype == torch.float32 and x.is_cpu and x.is_contiguous():
        return column_sums(x.detach(), of_squares=True).sqrt_()
    return torch.linalg.vector_norm(x.detach(), dim=0)


def _reference(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return nn.functional.layer_norm(x, weight.shape, weight, bias, eps)


def _forward(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> tuple[Tensor]:
    result, width = torch.empty_like(x), x.shape[-1]
    launch("layer_norm", x.numel() // width, 8 * x.numel(), x, width, weight, bias, eps, result)
    return (result,)


def _backward(
    _: Needed, upstream: Tensor, x: Tensor, weight: Tensor, _bias: Tensor, eps: float
) -> Gradients:
    width = x.shape[-1]
    of_x, sums = torch.empty_like(x), x.new_empty(2, width)
    operands = x, width, weight, eps, upstream, of_x
    launch("layer_norm_gradients", x.numel() // width, 16 * x.numel(), *operands, sums=sums)
    return of_x, *sums


def _fits(x: Tensor, weight: Tensor, bias: Tensor, _: float) -> bool:
    return x.shape[-1:] == weight.shape == bias.shape and x.dtype == weight.dtype == bias.dtype


_op = Op("layer_norm", _reference, _forward, _backward, fits=_fits)
