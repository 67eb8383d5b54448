"""Runs a model's code under a torch function mode, which takes dropout and products to kernels.

All tensors stay ordinary ones. The mode belongs to one thread and one call. It costs a microsecond
or two for each of torch's functions, so a call with small inputs runs without it.

Gradient checkpointing runs code twice, and both runs must draw the same masks. So whether a call
has the mode depends only on its own arguments, and the mode leaves alone what is checkpointed
within the call, since that will run again when the call has ended.

Ctrl-C can strike whenever a Python function starts, even an `__exit__`, so the mode comes and goes
by torch's built-in functions. If it strikes while torch has lifted the mode, torch puts that back
late or never. A mode whose call is over therefore does nothing, and the next call removes it.
"""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from types import FrameType, FunctionType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._C import (
    _get_function_stack_at,
    _pop_torch_function_stack,
    _push_on_torch_function_stack,
)
from torch._C import _len_torch_function_stack as count_modes
from torch.compiler import is_compiling
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from dfnets._dispatch import can_read_values, is_ordinary
from dfnets._native import modules
from dfnets.ops import dropout
from dfnets.pyg._calls import Model, Record, saving_hooks
from dfnets.pyg._lazy import Lazy, Rule
from dfnets.pyg._products import FEWEST_ROWS, PRODUCTS

Result = TypeVar("Result")

_FEWEST_ROWS_WITH_DROPOUT = 256
_VALUES_IN_A_ROW = 64  # a wider row counts as several
_FEWEST_DROPPED = 2**12  # values, which torch drops as soon
_RECOMPUTING = {"torch.utils.checkpoint", "torch.autograd.function"}
_PRODUCTS = {function: Rule.of(ours) for function, ours in PRODUCTS.items()}


class _Step(TorchFunctionMode):
    def __init__(self, model: Model, caller: FrameType) -> None:
        self.model, self.caller, self.saving = model, id(caller), saving_hooks()
        self.is_over = False

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function in _CAUGHT and not is_compiling() and not self.is_over:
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

    def _drop(self, x: Tensor, p: float, training: bool, inplace: bool = False) -> Tensor | None:
        draws_mask = training is True and isinstance(p, float) and 0 < p < 1
        if not draws_mask or self.model.torch_masks or not _is_worth_dropping(x):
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
    method: Callable[..., Result],
    arguments: tuple[object, ...],
    options: dict[str, object],
) -> Result:
    """Calls the module's method, under the mode if its arguments are large enough to gain."""
    if count_modes() and is_in_step():
        return outside_step(run_step, module, record, method, arguments, options)
    rows = _most_rows((*arguments, *options.values()))
    is_tiny = rows is not None and rows < _FEWEST_ROWS_WITH_DROPOUT
    if is_tiny or not _may_gain(module, record, rows):
        return method(module, *arguments, **options)
    step, depth = _Step(record.model, sys._getframe()), count_modes()
    try:
        _push_on_torch_function_stack(step)
        return method(module, *arguments, **options)
    finally:
        step.is_over = True
        if count_modes() > depth:
            _pop_torch_function_stack()


def is_in_step() -> bool:
    """Says whether the innermost mode is ours. `count_modes` is the quicker way to rule it out."""
    depth = count_modes()
    return depth > 0 and type(_get_function_stack_at(depth - 1)) is _Step


def outside_step(function: Callable[..., Result], /, *arguments: Any, **options: Any) -> Result:
    """Calls a function without the mode, as suits code that neither drops nor multiplies."""
    depth = count_modes()
    step = _get_function_stack_at(depth - 1) if depth else None
    if type(step) is not _Step:
        return function(*arguments, **options)
    try:
        _pop_torch_function_stack()
        return function(*arguments, **options)
    finally:
        if not step.is_over:
            _push_on_torch_function_stack(step)


def _is_worth_dropping(x: Tensor) -> bool:
    if not (is_ordinary(x) or type(x) is Lazy):
        return False
    is_dense = x.layout == torch.strided and not x.is_nested
    return is_dense and x.is_cpu and x.is_floating_point() and x.numel() >= _FEWEST_DROPPED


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
    if record.attentions is None:
        record.attentions = [m for m in module.modules() if isinstance(m, nn.MultiheadAttention)]
    # Any mode turns off the fused inference of torch's transformers, which also pads otherwise.
    if record.attentions and not all(attention.training for attention in record.attentions):
        return False
    return "cpu" in modules and can_read_values()


def _most_rows(values: Iterable[object], depth: int = 3) -> int | None:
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
    size = 0 if is_lazy(tensor) else tensor.numel()
    if type(size) is not int or not size or not tensor.is_cpu or tensor.is_nested:
        return 0  # a tracer gives sizes of other types
    return size // min(tensor.shape[-1], _VALUES_IN_A_ROW) if tensor.ndim > 1 else size


def _parts_of(value: object) -> Iterable[object] | None:
    if isinstance(value, (tuple, list)):
        return value[:8]
    if isinstance(value, dict):
        return value.values()
    pygs = sys.modules.get("torch_geometric.data.data")
    if pygs is not None and isinstance(value, pygs.BaseData):  # also `HeteroData` and `Batch`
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
