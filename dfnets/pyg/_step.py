"""Runs a model's code under a torch function mode, which takes dropout and products to kernels.

All tensors stay ordinary ones. The mode belongs to one thread and one call. It costs a microsecond
or two for each of torch's functions, so a call with small inputs runs without it.

Gradient checkpointing runs code twice, and both runs must draw the same masks. So whether a call
has the mode depends only on its own arguments, and the mode leaves alone what is checkpointed
within the call, since that will run again when the call has ended.
"""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import Tensor, nn
from torch._C import (
    _get_function_stack_at,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch._C import _len_torch_function_stack as count_modes
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from dfnets._dispatch import can_read_values, is_ordinary
from dfnets._native import modules
from dfnets.ops import dropout
from dfnets.pyg._calls import Model, Record, saving_hooks
from dfnets.pyg._lazy import Lazy, Rule
from dfnets.pyg._products import FEWEST_ROWS, PRODUCTS

_FEWEST_ROWS_WITH_DROPOUT = 256
_VALUES_IN_A_ROW = 64  # a wider row counts as several
_FEWEST_DROPPED = 2**12  # values, which torch drops as soon
_RECOMPUTING = {"torch.utils.checkpoint", "torch.autograd.function"}
_PRODUCTS = {function: Rule.of(ours) for function, ours in PRODUCTS.items()}


class _Step(TorchFunctionMode):
    def __init__(self, model: Model, caller: FrameType) -> None:
        self.model, self.caller, self.saving = model, id(caller), saving_hooks()

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function in _CAUGHT and not is_compiling():
            found = self._by_kernel(function, arguments, options)
            if found is not None:
                return found
        return function(*arguments, **options)

    def _by_kernel(self, function: Any, arguments: Any, options: dict[str, Any]) -> Tensor | None:
        if function is nn.functional.dropout:
            return self._drop(*arguments, **options)
        if function is torch.dropout:
            return self._drop(*arguments) if len(arguments) == 3 and not options else None
        product = _PRODUCTS[function]
        if not product.takes(arguments, options) or self._is_recomputed() or _has_other_modes():
            return None
        return product.apply(*arguments, **options)

    def _drop(self, x: Any, p: Any, training: Any, inplace: Any = False) -> Tensor | None:
        if training is not True or self.model.torch_masks:
            return None
        if not (isinstance(p, float) and 0 < p < 1 and (is_ordinary(x) or type(x) is Lazy)):
            return None
        is_dense = x.layout == torch.strided and not x.is_nested
        if not (is_dense and x.is_cpu and x.is_floating_point() and x.numel() >= _FEWEST_DROPPED):
            return None
        if not can_read_values() or self._is_recomputed():
            return None
        self.model.drew_masks = True
        return dropout(x, p, inplace)

    def _is_recomputed(self) -> bool:
        """Says whether a checkpoint has begun since the call did.

        Without gradients it sets no hooks, but another checkpoint may yet run it again with them.
        """
        frame: FrameType | None = sys._getframe()
        while frame is not None and id(frame) != self.caller:
            if frame.f_globals.get("__name__") in _RECOMPUTING:
                return True
            frame = frame.f_back
        return self.saving != saving_hooks()


_CAUGHT = {nn.functional.dropout, torch.dropout, *PRODUCTS}


def run_step(
    module: nn.Module,
    record: Record,
    method: Callable[..., Any],
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Calls the module's method, under the mode if its arguments are large enough to gain."""
    outer = suspend() if count_modes() else None
    try:
        rows = _most_rows((*arguments, *options.values()))
        is_tiny = rows is not None and rows < _FEWEST_ROWS_WITH_DROPOUT
        if is_tiny or not _may_gain(module, record, rows):
            return method(module, *arguments, **options)
        with _Step(record.model, sys._getframe()):
            return method(module, *arguments, **options)
    finally:
        resume(outer)


def suspend() -> TorchFunctionMode | None:
    """Takes the mode away from code that neither drops nor multiplies. Returns it for `resume`."""
    depth = count_modes()
    if depth and type(_get_function_stack_at(depth - 1)) is _Step:
        return _pop_torch_function_stack()
    return None


def resume(step: TorchFunctionMode | None) -> None:
    if step is not None:
        _push_on_torch_function_stack(step)


def outside_step(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Calls a function with the mode suspended."""
    step = suspend()
    try:
        return function(*arguments, **options)
    finally:
        resume(step)


def _has_other_modes() -> bool:
    """Says whether someone else's mode may give a product another meaning."""
    modes = map(_get_function_stack_at, range(count_modes()))
    return any(type(mode) not in (_Step, DeviceContext) for mode in modes)


def _may_gain(module: nn.Module, record: Record, rows: int | None) -> bool:
    if rows is not None and rows < FEWEST_ROWS:
        if record.drops is None:
            record.drops = any(map(_may_drop, module.modules()))
        if not (record.drops and module.training) or record.model.torch_masks:
            return False
    if rows is None and not all(first.is_cpu for first in islice(module.parameters(), 1)):
        return False
    if record.has_fast_path is None:
        record.has_fast_path = any(isinstance(m, nn.MultiheadAttention) for m in module.modules())
    # Any mode turns off the fused inference of torch's transformers, which also pads otherwise.
    is_barred = record.has_fast_path and not module.training
    return not is_barred and "cpu" in modules and can_read_values()


def _most_rows(values: Iterable[Any], depth: int = 3) -> int | None:
    """Returns the size of the largest tensor on the CPU, or None if there is no tensor at all."""
    most: int | None = None
    rows: int | None
    for value in values:
        if isinstance(value, Tensor):
            rows = _rows_of(value)
        elif value is not None and depth and (parts := _parts_of(value)) is not None:
            rows = _most_rows(parts, depth - 1)
        else:
            continue
        if most is None or (rows is not None and rows > most):
            most = rows
    return most


def _rows_of(tensor: Tensor) -> int:
    size = tensor.numel()
    if type(size) is not int or not size or not tensor.is_cpu or tensor.is_nested:
        return 0  # a tracer gives sizes of other types
    return size // min(tensor.shape[-1], _VALUES_IN_A_ROW) if tensor.ndim > 1 else size


def _parts_of(value: Any) -> Iterable[Any] | None:
    if isinstance(value, (tuple, list)):
        return value[:8]
    if isinstance(value, dict):
        return value.values()
    if hasattr(type(value), "stores"):  # PyG's `Data`, `HeteroData` and `Batch`
        return [part for store in value.stores for part in store.values()]
    return None


def _may_drop(module: nn.Module) -> bool:
    """Guesses whether the module's own code calls dropout. A wrong guess only costs time."""
    if isinstance(module, nn.Dropout):
        return module.p > 0
    for kind in type(module).__mro__:
        is_users = not kind.__module__.startswith(("torch.", "torch_geometric."))
        for method in vars(kind).values() if is_users else ():
            if type(method) is FunctionType and "dropout" in method.__code__.co_names:
                return True
    rates = vars(module).get("dropout")
    rates = rates if type(rates) is list else [rates]
    return any(isinstance(rate, float) and rate > 0 for rate in rates)
