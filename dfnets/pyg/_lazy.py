"""Tensors whose values are worked out only when some operation needs them.

A lazy tensor has a recipe, which makes its values as PyG would have, and a form, which says what
it is in terms of the nodes. A rule may take an operation on it to another lazy tensor. Every other
operation gets the real values, so code that no rule knows still has its own result.

Only code that has been read and found to do nothing but compute is given one (see `_reading.py`),
and none outlives the call of its layer.
"""

import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_PROPERTIES = "shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "is_nested"
_METADATA = {getattr(Tensor, name).__get__ for name in _PROPERTIES}
_METADATA |= {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__}
_without_subclasses = torch._C.DisableTorchFunctionSubclass


class Rule(NamedTuple):
    """Holds what may stand in for one of torch's functions, and the calls that it has room for."""

    apply: Callable[..., Tensor | None]
    most_arguments: float
    keywords: frozenset[str]

    @staticmethod
    def of(apply: Callable[..., Tensor | None]) -> "Rule":
        listed = inspect.getfullargspec(apply)
        most = float("inf") if listed.varargs else len(listed.args)
        return Rule(apply, most, frozenset(listed.args + listed.kwonlyargs))

    def takes(self, arguments: Sequence[Any], options: dict[str, Any]) -> bool:
        return len(arguments) <= self.most_arguments and options.keys() <= self.keywords


_RULES: dict[Any, Rule] = {}


def rule(*functions: Any) -> Callable[[Any], Any]:
    """Registers what takes calls of these torch functions to a lazy result, or to None.

    A call that does not fit the rule's own signature gets the real values.
    """

    def register(apply: Any) -> Any:
        _RULES.update(dict.fromkeys(functions, Rule.of(apply)))
        return apply

    return register


class Scope:
    """Holds the lazy tensors of one call of a layer.

    Args:
        shared: Holds the only tensors that anyone may edit between this call and its backward
            pass. It is None if those are not known.

    Attributes:
        may_edit: The code that is running may edit an operand before a recipe has read it.
        kept: The numbers of the lazy tensors whose values the layer holds on to.
    """

    def __init__(self, shared: Sequence[Any] | None = None) -> None:
        self.shared, self.may_edit = shared, False
        self.tensors: list[weakref.ref[Lazy]] = []
        self.kept: set[int] = set()

    def for_later(self, operand: Tensor) -> Tensor:
        """Returns the operand as it is now, for a recipe that runs later."""
        return operand.clone() if self.may_edit else operand

    def for_backward(self, x: Tensor) -> Tensor:
        """Returns rows that a kernel may save. PyG would save only what it gathered from them."""
        if not torch.is_grad_enabled():
            return x
        if self.shared is None:
            return x.clone()
        whole = x if x._base is None else x._base
        shared = [value for value in tree_leaves(self.shared) if isinstance(value, Tensor)]
        return x.clone() if any(whole is t or whole is t._base for t in shared) else x

    def keep(self, tensor: "Lazy") -> Tensor:
        """Returns the values for the layer to hold. Its output must then be made from them."""
        self.kept.add(tensor.lineage[0])
        return real(tensor)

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
    lineage: tuple[int, ...]  # its number, and those of what it is made from and has a like form
    is_root = False  # nothing that the layer can edit goes into it
    value: Tensor | None = None
    version: int | None = None  # of the value when it was made

    @property
    def form(self) -> Any:
        """This is what the tensor stands for, or None if its values must be used."""
        if self.scope.kept and not self.scope.kept.isdisjoint(self.lineage):
            return None
        if self.value is None or (self.version is not None and self.version == self.value._version):
            return self.known_form
        return None

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options, known = options or {}, _RULES.get(function)
        with _without_subclasses():
            if function in _METADATA and arguments[0].value is None:
                return function(*arguments, **options)
            applies = known is not None and known.takes(arguments, options)
            if known and applies and (found := known.apply(*arguments, **options)) is not None:
                return found
        arguments, options = tree_map_only(Lazy, _handed_out, (arguments, options))
        return function(*arguments, **options)

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        """Serves `torch.tensor`, which copies values below autograd and asks no subclass first."""
        arguments, options = tree_map_only(Lazy, _below_autograd, (arguments, options or {}))
        return op(*arguments, **options)


def lazy(scope: Scope, form: Any, shape: Sequence[int], dtype: torch.dtype, *recipe: Any) -> Lazy:
    """Stands for `recipe[0](*recipe[1:])`. The first argument of that is a tensor."""
    with _without_subclasses():
        tensor = Lazy._make_wrapper_subclass(Lazy, shape, dtype=dtype, device=recipe[1].device)
    tensor.scope, tensor.known_form, tensor.recipe = scope, form, recipe
    tensor.lineage = (len(scope.tensors),)
    for part in recipe:
        if type(part) is Lazy and type(part.known_form) is type(form):
            tensor.lineage += part.lineage
    scope.tensors.append(weakref.ref(tensor))
    return tensor


def form_of(value: Any) -> Any:
    return value.form if type(value) is Lazy else None


def real(value: Any) -> Any:
    """Returns a lazy tensor's values, and anything else as it is."""
    if type(value) is not Lazy:
        return value
    if value.value is None:
        function, *arguments = value.recipe
        made = value.value = function(*map(real, arguments))
        value.recipe = None
        if value.is_root and not made.is_inference():
            value.version = made._version
    return value.value


def all_real(values: Any) -> Any:
    """Does what `real` does, also within tuples, lists and dictionaries."""
    return real(values) if isinstance(values, Tensor) else tree_map_only(Lazy, real, values)


def _handed_out(tensor: Lazy) -> Tensor:
    tensor.scope.realize(roots=False)  # whoever gets the values may edit them
    return real(tensor)


def _below_autograd(part: Any) -> Any:
    if type(part) is not Lazy:
        return part
    if part.value is not None:
        return part.value.detach()
    return part.recipe[0](*map(_below_autograd, part.recipe[1:]))
