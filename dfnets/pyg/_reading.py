"""Decides, before a layer's method runs, whether it may be given lazy tensors.

A lazy tensor has no memory and no place in autograd's graph, so a hook, an edit, numpy or C++ could
tell it from a real one. It is therefore given only to *plain* code, which does nothing but compute:
all that such code can reach is data, a function listed here, or other plain code. Whatever is not
recognised makes the code not plain. That costs speed, and never changes a result.
"""

import builtins
import functools
import inspect
import math
import os
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dfnets.pyg._bytecode import SELF, SUPER, outline_of

# Each is an attribute of tensors or a function of torch that only reads its operands, unless it has
# an argument `inplace` or `out`. All of them let a lazy operand give its values first.
_COMPUTING = frozenset(
    """
    shape ndim dtype device layout is_cpu is_cuda size dim numel is_floating_point is_tensor item
    T mT weight bias values indices eps finfo
    view view_as reshape reshape_as unsqueeze squeeze flatten unflatten expand expand_as repeat
    repeat_interleave t transpose permute movedim contiguous clone detach narrow select chunk split
    unbind cat concat stack flip roll index_select gather masked_fill where one_hot pad
    to type_as float double half bfloat16 long int bool cpu
    tensor arange eye zeros ones full rand randn zeros_like ones_like full_like rand_like randn_like
    new_zeros new_ones new_full bernoulli
    add sub mul multiply div divide true_divide neg negative reciprocal pow square sqrt rsqrt abs
    sign exp expm1 log log1p log2 sin cos tan acos atan2 floor ceil round clamp clamp_min clamp_max
    clip minimum maximum nan_to_num lerp addcmul eq ne lt le gt ge isnan isinf isfinite any all
    sum mean prod max min amax amin std var norm vector_norm logsumexp cumsum
    matmul mm bmm mv einsum linear normalize layer_norm cosine_similarity
    sigmoid logsigmoid tanh softmax log_softmax softplus relu leaky_relu elu selu gelu silu dropout
    """.split()  # noqa: SIM905
)
_TORCH = [vars(space).get(n) for space in (torch, nn.functional, torch.linalg) for n in _COMPUTING]
_BUILTINS = (
    abs,
    bool,
    enumerate,
    float,
    int,
    isinstance,
    len,
    list,
    max,
    min,
    range,
    sum,
    tuple,
    zip,
)
_ERRORS = AssertionError, NotImplementedError, RuntimeError, TypeError, ValueError
_OTHERS = *_BUILTINS, *_ERRORS, torch.finfo, np.sqrt, np.log, np.exp


def _is_unpatched(function: Any) -> bool:
    is_torchs = inspect.isfunction(function) and function.__globals__["__name__"].startswith(
        "torch."
    )
    return is_torchs or inspect.isbuiltin(function)


_FUNCTIONS = {id(f): f for f in (*filter(_is_unpatched, [*_TORCH, *vars(math).values()]), *_OTHERS)}
_MAY_EDIT = {
    key
    for key, function in _FUNCTIONS.items()
    if inspect.isfunction(function) and {"inplace", "out"} & {*function.__code__.co_varnames}
}
_PYGS_FUNCTIONS = "softmax", "scatter", "degree", "is_compiling"
# No code but torch's and Python's runs on behalf of a value of these exact types.
DATA = {Tensor, nn.Parameter, type(None), bool, int, float, str, torch.dtype, torch.device}
DATA |= {nn.UninitializedParameter, torch.Size, np.float32, np.float64, np.int32, np.int64}
_PLAIN_MODULES = {
    *[f"torch.nn.modules.{name}" for name in ("linear", "activation", "dropout", "container")],
    *["torch_geometric.nn.dense.linear", "torch_geometric.nn.models.mlp"],
}
_PLAIN_KINDS = nn.LayerNorm, nn.BatchNorm1d, nn.Embedding
# A module that learns its size from its first input has such a hook until then.
_SIZING = "Linear.initialize_parameters", "LazyModuleMixin._infer_parameters"
ENTRIES = "propagate", "edge_updater"  # the methods of a layer that gather rows
_MISSING: Any = object()


class NotPlainError(Exception):
    """Says what some code does, in words that can follow "its message"."""


class CodeReader:
    """Reads methods of one layer as they are now, with all that they call.

    Attributes:
        assigned: The attributes of the layer that they set.
        may_edit: They call something that can be told to work in place.
    """

    def __init__(self, layer: nn.Module) -> None:
        self.layer, self.assigned, self.may_edit = layer, list[str](), False
        self._seen = set[tuple[FunctionType, int]]()
        self._may_propagate = False

    def read(self, name: str, method: Any) -> None:
        """Raises `NotPlainError` unless the layer's bound method of this name is plain."""
        self._may_propagate = name in ENTRIES
        self._value(method, name, by_pyg=False)

    def _function(self, function: FunctionType, owner: Any) -> None:
        if (function, id(owner)) in self._seen:
            return
        self._seen.add((function, id(owner)))
        if self._may_propagate and is_pygs_propagation(function):
            return
        outline = outline_of(function.__code__, owner is not None)
        if outline.effect:
            raise NotPlainError(outline.effect)
        by_pyg = is_pygs(function, function.__name__)
        # PyG appends only to lists that it has just made.
        _require_computing(outline.attributes - {"append"} if by_pyg else outline.attributes)
        for name in outline.assigned:
            is_usual = type(owner).__setattr__ is nn.Module.__setattr__
            is_managed = hasattr(getattr(type(owner), name, None), "__set__")
            if owner is not self.layer or is_managed or not is_usual:
                raise NotPlainError(f"sets `{name}`")
            self.assigned.append(name)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._value(default, "a default", by_pyg)
        for path in outline.paths:
            self._follow(_start_of(path[0], function, owner), path, by_pyg)

    def _follow(self, value: Any, path: tuple[str, ...], by_pyg: bool) -> None:
        for at, name in enumerate(path[1:], 1):
            if value is _MISSING:
                return
            if type(value) in DATA:
                _require_computing(frozenset(path[at:]))
                return
            owner, value = value, _attribute(value, name)
            if type(value) is property:
                _require_computing(frozenset(path[at + 1 :]))
                self._value(MethodType(value.fget or _MISSING, _instance(owner)), name, by_pyg)
                return
        self._value(value, path[-1].strip("<>"), by_pyg)

    def _value(self, value: Any, name: str, by_pyg: bool) -> None:
        kind = type(value)
        if kind in DATA or value is _MISSING:  # a missing name raises, as it does in PyG
            return
        if id(value) in _FUNCTIONS:
            self.may_edit |= id(value) in _MAY_EDIT and not by_pyg
        elif kind in (tuple, list, dict):
            for part in (*value, *value.values()) if kind is dict else value:
                self._value(part, name, by_pyg)
        elif kind is MethodType and type(value.__func__) is FunctionType:
            self._function(value.__func__, value.__self__)
        elif kind is FunctionType:
            self._unbound(value, name, by_pyg)
        elif isinstance(value, nn.Module) and is_plain_module(value):
            self.may_edit |= any(map(_edits, value.modules()))
        else:
            raise NotPlainError(f"uses `{name}`")

    def _unbound(self, function: FunctionType, name: str, by_pyg: bool) -> None:
        original = vars(function).get("stands_for", function)
        if original.__name__ in _PYGS_FUNCTIONS and is_pygs(original, original.__name__):
            return
        if by_pyg and function.__module__.startswith("pyg_lib."):
            return
        try:
            self._function(function, None)
        except NotPlainError as error:
            raise NotPlainError(f"calls `{name}`, which {error}") from None


def is_plain_module(module: nn.Module) -> bool:
    """Says whether it is made of torch's and PyG's simple modules, with no hook or replacement."""
    kind, own = type(module), vars(module)
    is_listed = kind.__module__ in _PLAIN_MODULES or kind in _PLAIN_KINDS
    forward = getattr(kind.forward, "__globals__", {}).get("__name__", "")
    if not is_listed or not forward.startswith(("torch.nn.modules.", "torch_geometric.nn.")):
        return False
    # An `MLP` keeps an activation that is no module under `act`.
    if has_hooks(module) or "forward" in own or own.get("act") is not None:
        return False
    return all(part is None or is_plain_module(part) for part in own["_modules"].values())


def has_hooks(module: nn.Module) -> bool:
    own = vars(module)
    if own["_forward_hooks"] or own["_backward_hooks"] or own["_backward_pre_hooks"]:
        return True
    before = own["_forward_pre_hooks"].values()
    return bool(before) and any(getattr(h, "__qualname__", None) not in _SIZING for h in before)


def is_pygs(function: Any, name: str) -> bool:
    """Says whether it is PyG's own function of this name, and not one that was patched in."""
    return type(function) is FunctionType and name in _names_in_pyg(function)


@functools.lru_cache(4096)
def _names_in_pyg(function: FunctionType) -> tuple[str, ...]:
    code, folder = function.__code__, os.path.join(sys.modules["torch_geometric"].__path__[0], "")
    return (code.co_name, code.co_qualname) if code.co_filename.startswith(folder) else ()


def is_pygs_propagation(function: Any) -> bool:
    """Says whether it is PyG's `propagate` or `edge_updater`, or one that PyG has generated."""
    if type(function) is not FunctionType or function.__name__ not in ENTRIES:
        return False
    return "CollectArgs" in function.__globals__ or is_pygs(function, function.__name__)


def _require_computing(attributes: frozenset[str]) -> None:
    if not attributes <= _COMPUTING:
        raise NotPlainError(f"uses `{min(attributes - _COMPUTING)}`")


def _edits(module: nn.Module) -> bool:
    own = vars(module)
    return bool(own.get("inplace") or own.get("max_norm") or own["_buffers"])


def _start_of(name: str, function: FunctionType, owner: Any) -> Any:
    if name == SELF:
        return owner
    closed = function.__code__.co_freevars
    if name == SUPER:
        if owner is None or "__class__" not in closed:
            raise NotPlainError("uses `super`")
        return super(_start_of("__class__", function, owner), owner)
    if name in closed and function.__closure__:
        try:
            return function.__closure__[closed.index(name)].cell_contents
        except ValueError:
            return _MISSING
    return function.__globals__.get(name, vars(builtins).get(name, _MISSING))


def _instance(owner: Any) -> Any:
    return getattr(owner, "__self__", owner) if type(owner) is super else owner


def _attribute(owner: Any, name: str) -> Any:
    """Does what `getattr` does, but runs no code. A property is returned as it is."""
    kind = type(owner)
    if isinstance(owner, ModuleType):
        return vars(owner).get(name, owner)
    if kind is super:
        bases = type(owner.__self__).__mro__
        bases = bases[bases.index(owner.__thisclass__) + 1 :]
        found = next((vars(base)[name] for base in bases if name in vars(base)), _MISSING)
        return _bound(found, owner.__self__)
    if isinstance(owner, nn.Module) and kind.__getattr__ is nn.Module.__getattr__:
        own = vars(owner)
        found = getattr(kind, name, _MISSING)
        if name in own and type(found) is not property:
            return own[name]
        for registry in ("_parameters", "_buffers", "_modules") if found is _MISSING else ():
            if name in own[registry]:
                return own[registry][name]
        return found if found is _MISSING else _bound(inspect.getattr_static(kind, name), owner)
    found = inspect.getattr_static(owner, name, _MISSING)
    if found is _MISSING and hasattr(kind, "__getattr__"):
        raise NotPlainError(f"uses `{name}`")
    is_own = isinstance(owner, type) or name in getattr(owner, "__dict__", ())
    return found if is_own and type(found) is not staticmethod else _bound(found, owner)


def _bound(found: Any, owner: Any) -> Any:
    if type(found) is staticmethod:
        return found.__func__
    return MethodType(found, owner) if type(found) is FunctionType else found
