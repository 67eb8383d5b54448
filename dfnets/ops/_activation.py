"""An activation and dropout in one pass, with a mask that is a function of each entry's place."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dfnets._dispatch import is_recorded
from dfnets.ops._kernel import Gradients, Needed, Op, is_key, launch
from dfnets.ops._matmul import BLOCK_ROWS, beats_blas, bias_gradient, fits_product, matmul
from dfnets.ops._spmm import draw_key, kept_entries

Activation = Literal["linear", "relu", "gelu"]
_CODES = {"linear": 0, "relu": 1, "gelu": 2}
_PLAIN: dict[str, Any] = {"linear": lambda x: x, "relu": torch.relu, "gelu": nn.functional.gelu}


def activate(
    x: Tensor, activation: Activation, dropout: float = 0.0, first_row: int | None = None
) -> Tensor:
    """Applies the activation to `[..., N, F]`, and then dropout.

    With `first_row`, the mask is the one that these rows have in a matrix where they start there.
    """
    if not dropout:
        return _activate(x, "gelu", None, 0.0, 0) if activation == "gelu" else _PLAIN[activation](x)
    if first_row is None and (not x.is_cpu or is_recorded()):
        return nn.functional.dropout(_PLAIN[activation](x), dropout)
    mask = draw_key(x.device), dropout, (first_row or 0) * x.shape[-1]
    if x.dtype == torch.float32:
        return _activate(x, activation, *mask)
    # In other precisions the kernel still draws the mask, many times faster than torch can.
    kept = _activate(x.new_ones(x.shape, dtype=torch.float32), "linear", *mask) != 0
    return _PLAIN[activation](x) * kept / (1 - dropout)


def activated_matmul(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: Activation,
    dropout: float = 0.0,
    first_row: int | None = None,
) -> Tensor:
    """Returns the `matmul` of `activate`, whose result is never stored."""
    if not _fuses(x, *weight.shape):
        return matmul(activate(x, activation, dropout, first_row), weight, bias)
    mask = draw_key(x.device) if dropout else None, dropout, (first_row or 0) * x.shape[-1]
    return _activated_matmul(x, weight, bias, activation, *mask)


class DroppedFeatures:
    """Holds dense features and a dropout mask, which is applied only within each product.

    That saves a copy of the features, which would be kept until backward.
    """

    def __init__(self, x: Tensor, dropout: float, first_row: int | None) -> None:
        self._x, self.shape, self.dtype, self.device = x, x.shape, x.dtype, x.device
        self._mask = draw_key(x.device), dropout, (first_row or 0) * x.shape[-1]

    @staticmethod
    def suits(x: Any, width: int) -> bool:
        """Says whether a kernel would multiply such features by a weight of this width."""
        return isinstance(x, Tensor) and _fuses(x, x.shape[-1], width)

    def project(self, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _activated_matmul(self._x, weight, bias, "linear", *self._mask)

    def to_dense(self) -> Tensor:
        return _activate(self._x, "linear", *self._mask)


def _fuses(x: Tensor, depth: int, width: int) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and beats_blas(depth, width) and not is_recorded()


def _reference(
    x: Tensor, activation: str, key: Tensor | None, dropout: float, first: int
) -> Tensor:
    if key is None:
        return _PLAIN[activation](x)
    copies = torch.arange(math.prod(x.shape[:-2]), device=x.device)[:, None]
    places = torch.arange(first, first + math.prod(x.shape[-2:]), device=x.device) % 2**32
    kept = kept_entries(copies, places, key, dropout).view(x.shape)
    return _PLAIN[activation](x) * kept / (1 - dropout)


def _run(
    x: Tensor,
    upstream: Tensor | None,
    activation: str,
    key: Tensor | None,
    dropout: float,
    first: int,
) -> Tensor:
    """Returns the result, or with `upstream` the gradient."""
    result, size = torch.empty_like(x), x.shape[-2] * x.shape[-1]
    operands = x, upstream, x.numel() // size, size, _CODES[activation], key, dropout, first, result
    launch("activate", size, 4 * x.numel(), *operands)
    return result


def _fits(x: Tensor, _activation: str, key: Tensor | None, _dropout: float, _first: int) -> bool:
    return x.ndim > 1 and is_key(key, x)


_activate = Op(
    "activate",
    _reference,
    lambda x, *settings: (_run(x, None, *settings),),
    lambda _, upstream, x, *settings: [_run(x, upstream, *settings)],
    fits=_fits,
    saves_result=lambda _, activation, *__: activation != "gelu",  # only the sign counts
)


def _product_reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str,
    key: Tensor | None,
    dropout: float,
    first: int,
) -> Tensor:
    return matmul(_activate(x, activation, key, dropout, first), weight, bias)


def _product_fits(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    _activation: str,
    key: Tensor | None,
    _dropout: float,
    _first: int,
) -> bool:
    return x.ndim > 1 and is_key(key, x) and fits_product(x.shape[:-1], x.shape[-1], weight, bias)


def _launch_product(kernel: str, call: Any, *operands: Any, sums: Tensor | None = None) -> None:
    x = call.x
    rows, depth = x.shape[-2:]
    sizes = x.numel() // (rows * depth), rows, depth
    activating = _CODES[call.activation], call.key, call.dropout, call.first
    work, spare = 8 * x.numel(), BLOCK_ROWS * depth
    launch(kernel, rows, work, x, *sizes, *activating, *operands, sums=sums, spare=spare)


def _product(*arguments: Any) -> tuple[Tensor]:
    call = _activated_matmul.named._make(arguments)
    width = call.weight.shape[1]
    result = call.x.new_empty(*call.x.shape[:-1], width)
    stride = width if call.bias is not None and call.bias.ndim > 1 else 0
    _launch_product("activated_matmul", call, call.weight, width, call.bias, stride, result)
    return (result,)


def _product_gradients(needed: Needed, upstream: Tensor, *arguments: Any) -> Gradients:
    call = _activated_matmul.named._make(arguments)
    of_x = torch.empty_like(call.x) if needed.x else None
    of_weight = torch.empty_like(call.weight)
    operands = call.weight.T.contiguous(), call.weight.shape[1], upstream, of_x
    _launch_product("activated_matmul_gradients", call, *operands, sums=of_weight)
    return of_x, of_weight, bias_gradient(upstream, call.bias) if needed.bias else None


_activated_matmul: Op = Op(
    "activated_matmul",
    _product_reference,
    _product,
    _product_gradients,
    fits=_product_fits,
    unread=lambda _: ["bias"],
)
