"""An activation and dropout in one pass, with a mask that is a function of each entry's place."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dfnets.ops._backends import Backend
from dfnets.ops._fused import Gradients, can_fuse, fuse, launch
from dfnets.ops._product import draw_key, kept_entries
from dfnets.ops._projection import fits_kernels, project
from dfnets.ops._tall import BLOCK_ROWS, beats_blas, column_sums

Activation = Literal["linear", "relu", "gelu"]
_CODES = {"linear": 0, "relu": 1, "gelu": 2}
_PLAIN: dict[str, Any] = {"linear": lambda x: x, "relu": torch.relu, "gelu": nn.functional.gelu}


def activate(
    x: Tensor, activation: Activation, dropout: float, first_row: int | None, backend: Backend
) -> Tensor:
    """Applies the activation to `[..., N, F]`, and then dropout.

    With `first_row`, the mask is the one that these rows have in a matrix where they start there.
    """
    if not dropout:
        is_quicker = activation == "gelu" and can_fuse(backend, x)
        return _fused(x, activation, None, 0.0, 0) if is_quicker else _PLAIN[activation](x)
    if first_row is None and (not x.is_cpu or torch.compiler.is_compiling()):
        return nn.functional.dropout(_PLAIN[activation](x), dropout)
    mask = draw_key(x.device), dropout, (first_row or 0) * x.shape[-1]
    if can_fuse(backend, x):
        return _fused(x, activation, *mask)
    # In other precisions the kernel still draws the mask, many times faster than torch can.
    if x.dtype != torch.float32 and can_fuse(
        backend, ones := x.new_ones(x.shape, dtype=torch.float32)
    ):
        return _PLAIN[activation](x) * (_run(ones, None, "linear", *mask) != 0) / (1 - dropout)
    return _plain(x, activation, *mask)


def activate_and_project(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: Activation,
    dropout: float,
    first_row: int | None,
    backend: Backend,
) -> Tensor:
    """`project` of `activate`, whose result is never stored."""
    if not (fits_kernels(None, (weight, bias, x), backend) and beats_blas(*weight.shape)):
        return project(
            [activate(x, activation, dropout, first_row, backend)], weight, bias, backend
        )
    key = draw_key(x.device) if dropout else None
    return _fused_product(x, weight, bias, activation, key, dropout, (first_row or 0) * x.shape[-1])


def _plain(x: Tensor, activation: str, key: Tensor | None, dropout: float, first: int) -> Tensor:
    if key is None:
        return _PLAIN[activation](x)
    copies = torch.arange(math.prod(x.shape[:-2]), device=x.device)[:, None]
    places = torch.arange(first, first + math.prod(x.shape[-2:]), device=x.device) % 2**32
    kept = kept_entries(copies, places, key, dropout).view(x.shape)
    return _PLAIN[activation](x) * kept / (1 - dropout)


def _run(x: Tensor, upstream: Tensor | None, activation: str, *mask: Any) -> Tensor:
    result, size = torch.empty_like(x), x.shape[-2] * x.shape[-1]
    sizes = x.numel() // size, size
    launch("activate", size, 4 * x.numel(), x, upstream, *sizes, _CODES[activation], *mask, result)
    return result


def _forward(x: Tensor, *settings: Any) -> tuple[Tensor]:
    return (_run(x, None, *settings),)


def _backward(_: Any, upstream: Tensor, x: Tensor, *settings: Any) -> Gradients:
    return [_run(x, upstream, *settings)]


_fused = fuse(_plain, _forward, _backward)


def _plain_product(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    return project([_plain(x, *settings)], weight, bias, "reference")


def _launch_product(kernel: str, x: Tensor, settings: Any, *rest: Any, **options: Any) -> None:
    (rows, depth), (activation, *mask) = x.shape[-2:], settings
    operands = x, x.numel() // (rows * depth), rows, depth, _CODES[activation], *mask, *rest
    launch(kernel, rows, 8 * x.numel(), *operands, spare=BLOCK_ROWS * depth, **options)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> tuple[Tensor]:
    width = weight.shape[1]
    result, stride = x.new_empty(*x.shape[:-1], width), width * (bias is not None and bias.ndim > 1)
    _launch_product("activated_matmul", x, settings, weight, width, bias, stride, result)
    return (result,)


def _product_gradients(
    needed: Any, upstream: Tensor, x: Tensor, weight: Tensor, bias: Any, *settings: Any
) -> Gradients:
    of_x, of_weight = torch.empty_like(x), torch.empty_like(weight)
    operands = weight.T.contiguous(), weight.shape[1], upstream, of_x
    _launch_product("activated_matmul_gradients", x, settings, *operands, sums=of_weight)
    if not needed[2]:
        return of_x, of_weight
    return of_x, of_weight, column_sums(upstream) if bias.ndim == 1 else upstream


_fused_product = fuse(_plain_product, _product, _product_gradients)
