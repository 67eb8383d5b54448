"""Tensors whose values are worked out only when some operation needs them.

A lazy tensor has a recipe, which makes its values as PyG would have, and a form, which says what
it is in terms of the nodes. A rule may take an operation on it to another lazy tensor. Every other
operation gets the real values, so code that no rule knows still has its own result.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dfnets.ops import plain_gradients

# For each torch function, what takes its arguments to a lazy result, or to None if it cannot.
RULES: dict[Any, Callable[..., Tensor | None]] = {}
_PROPERTIES = "shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "requires_grad"
_METADATA = {getattr(Tensor, name).__get__ for name in _PROPERTIES}
_METADATA |= {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__}
_without_subclasses = torch._C.DisableTorchFunctionSubclass


class Scope:
    """Holds the lazy tensors of one call of a layer.

    Args:
        is_pygs: The layer's code is PyG's own, which edits no operand of a message in place.
    """

    def __init__(self, is_pygs: bool) -> None:
        self.is_pygs = is_pygs
        self.tensors: list[weakref.ref[Lazy]] = []

    def keep(self, operand: Tensor) -> Tensor:
        """Returns the operand as it is now, for a recipe that runs later."""
        return operand if self.is_pygs else operand.clone()

    def realize(self, *, roots: bool) -> None:
        """Works out those that are still in use, before what they are made from can change."""
        for reference in self.tensors:
            tensor = reference()
            if tensor is not None and tensor.value is None and (roots or not tensor.is_root):
                real(tensor)


class Lazy(Tensor):
    scope: Scope
    recipe: Any  # a function and its arguments
    known_form: Any
    is_root: bool  # nothing that the layer can edit goes into it
    grad_mode: bool  # when it was made
    value: Tensor | None = None
    version: int | None = None  # of the value when it was made
    is_wrapper = False  # its value has no gradient of its own

    @property
    def form(self) -> Any:
        """This is what the tensor stands for, or None if its values must be used."""
        if torch.is_grad_enabled() != self.grad_mode:  # as within a custom function
            return None
        if self.value is None or (self.version is not None and self.version == self.value._version):
            return self.known_form
        return None

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        with _without_subclasses():
            if function in _METADATA and arguments[0].value is None:
                return function(*arguments, **options)
            if function in RULES and (found := RULES[function](*arguments, **options)) is not None:
                return found
        arguments, options = tree_map_only(Lazy, _handed_out, (arguments, options))
        if any(type(value) is Lazy for value in tree_leaves((arguments, options))):
            with _without_subclasses():
                return function(*arguments, **options)
        return function(*arguments, **options)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        """Serves TorchScript and C++, which come here below autograd."""
        arguments, options = tree_map_only(Lazy, _below_autograd, (arguments, options or {}))
        return op(*arguments, **options)


def lazy(scope: Scope, form: Any, shape: Sequence[int], dtype: torch.dtype, *recipe: Any) -> "Lazy":
    """Stands for `recipe[0](*recipe[1:])`. The first argument of that is a tensor."""
    with _without_subclasses():
        blank = shape, dtype, recipe[1].device
        needs_grad = torch.is_grad_enabled() and any(
            [isinstance(value, Tensor) and value.requires_grad for value in recipe]
        )
        tensor = _link(blank, *recipe) if needs_grad else _blank(*blank)
    tensor.scope, tensor.known_form, tensor.recipe = scope, form, recipe
    tensor.grad_mode, tensor.is_root = torch.is_grad_enabled(), False
    scope.tensors.append(weakref.ref(tensor))
    return tensor


def form_of(value: Any) -> Any:
    return value.form if type(value) is Lazy else None


def real(value: Any) -> Any:
    """Returns a lazy tensor's values, and anything else as it is."""
    if type(value) is not Lazy:
        return value
    if value.is_wrapper:
        with _without_subclasses():
            return value.clone()
    if value.value is None:
        function, *arguments = value.recipe
        with torch.set_grad_enabled(value.grad_mode):
            made = value.value = function(*map(real, arguments))
        value.recipe = None
        if value.is_root and not made.is_inference():
            value.version = made._version
    return value.value


def _handed_out(tensor: Lazy) -> Tensor:
    tensor.scope.realize(roots=False)  # whoever gets the values may edit them
    return tensor if tensor.is_wrapper else real(tensor)


def _below_autograd(tensor: Lazy) -> Tensor:
    def made(part: Any) -> Any:
        if type(part) is not Lazy:
            return part
        return part.recipe[0](*map(made, part.recipe[1:])) if part.value is None else part.value

    if tensor.value is None:
        tensor.value, tensor.is_wrapper = made(tensor), True
    return tensor.value.detach()


def _blank(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Lazy:
    return Lazy._make_wrapper_subclass(Lazy, shape, dtype=dtype, device=device)


class _Link(torch.autograd.Function):
    """Carries the gradient that reaches a lazy tensor itself, as a custom function's does."""

    @staticmethod
    def forward(ctx: Any, blank: Any, *recipe: Any) -> Tensor:
        ctx.recipe = recipe
        return _blank(*blank)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        function, *arguments = map(real, ctx.recipe)
        needed = ctx.needs_input_grad[2:]
        return None, None, *plain_gradients(function, arguments, needed, upstream[0])


_link = super(torch.autograd.Function, _Link).apply
