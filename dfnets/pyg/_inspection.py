"""What can be told about a PyG layer without running it."""

import functools
import operator
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets._dispatch import is_ordinary
from dfnets.ops import is_sparsified
from dfnets.pyg._bytecode import only_multiplies
from dfnets.pyg._graphs import Graph
from dfnets.pyg._lazy import Lazy, Scope, form_of
from dfnets.pyg._messages import Gather, gather
from dfnets.pyg._reading import (
    DATA,
    ENTRIES,
    CodeReader,
    NotPlainError,
    has_hooks,
    is_plain_module,
    is_pygs,
    is_pygs_propagation,
)

Layer = Any  # a `MessagePassing`, which cannot be named without importing PyG

# `accelerate` leans on private parts of `MessagePassing`, so it trusts no other release.
TESTED_VERSIONS = "2.6", "2.7", "2.8"
_REDUCTIONS = {f"{name.title()}Aggregation": name for name in ("sum", "mean", "max", "min")}
_RESHAPING = {"view", "reshape", "unsqueeze"}
_LEFT_ALONE = "message", "update", "message_and_aggregate", "edge_update"  # by `accelerate`
_GATHERING = "_collect", "_lift", "_index_select", "_index_select_safe"
_PLANNED = "aggregate", "update", *_GATHERING
_STEPS = "forward", *ENTRIES, "aggregate", *_LEFT_ALONE, *_GATHERING
_planned_steps, _own_steps = operator.attrgetter(*_PLANNED), operator.attrgetter(*_STEPS)
_ASKING = "return_attention_weights"
_NOT_ROWS = "size_i", "size_j", "edge_index_i", "edge_index_j"
_GLOBAL_HOOKS = [
    vars(torch.nn.modules.module)[f"_global_{step}_{kind}"]
    for step in ("forward", "backward")
    for kind in ("pre_hooks", "hooks")
]
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]


def is_layer(module: object) -> bool:
    return any(
        kind.__name__ == "MessagePassing" and kind.__module__.startswith("torch_geometric.")
        for kind in type(module).__mro__
    )


def has_pygs(layer: Layer, *methods: str) -> bool:
    kind, own = type(layer), layer.__dict__
    for method in methods:
        name = method.removeprefix("MessagePassing.")
        is_replaced = name in own and name in _LEFT_ALONE
        if is_replaced or not is_pygs(getattr(kind, name), method):
            return False
    return True


def reduction_of(layer: Layer) -> str | None:
    module = layer._modules.get("aggr_module")
    name = _REDUCTIONS.get(type(module).__name__)
    return name and (name if is_pygs(type(module).forward, "forward") else None)


def lasting_obstacle(layer: Layer) -> str | None:
    version = sys.modules["torch_geometric"].__version__
    if ".".join(version.split(".")[:2]) not in TESTED_VERSIONS:
        return f"PyG {version} is untested; {TESTED_VERSIONS[0]} to {TESTED_VERSIONS[-1]} are"
    if has_pygs(layer, "MessagePassing.aggregate") and not reduction_of(layer):
        return f"it aggregates by {layer.aggr}, not by sum, mean, max or min"
    return None


def passing_obstacle(layer: Layer) -> str | None:
    """Names what may come and go after a layer was accelerated, and so is checked in each call."""
    own, aggregation = layer.__dict__, layer._modules.get("aggr_module")
    if own["_explain"]:
        return "it is being explained"
    if own["_decomposed_layers"] != 1:
        return "it is decomposed"
    for name in _HOOKS:
        if own[name]:
            return "it has hooks on its messages"
    if aggregation is not None and has_hooks(aggregation):
        return "it has hooks on its aggregation"
    return "there are hooks on all modules" if any(_GLOBAL_HOOKS) else None


def is_sealed(layer: Layer, arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Says whether only PyG's and torch's code will see what this call of `forward` works on."""
    kind, own = type(layer), layer.__dict__
    if own.get("cached") or not own.keys().isdisjoint(_LEFT_ALONE):
        return False
    if not _are_pygs(*_own_steps(kind)):
        return False
    names = kind.forward.__code__.co_varnames
    if _ASKING in names:
        given = dict(zip(names[1:], arguments, strict=False)) | options
        if given.get(_ASKING) is not None:
            return False
    for name, part in own["_modules"].items():
        if not (name == "aggr_module" or part is None or is_plain_module(part)):
            return False
    return True


@functools.lru_cache(1024)
def _are_pygs(*steps: Any) -> bool:
    pairs = zip(steps, _STEPS, strict=True)
    return all(is_pygs(step, name) or is_pygs_propagation(step) for step, name in pairs)


def read_layer(layer: Layer, entry: str, given: dict[str, Any]) -> CodeReader | str:
    """Reads all that gathered rows would meet, or says why they cannot be lazy.

    Args:
        entry: "propagate" or "edge_updater".
        given: The arguments of that method.
    """
    kind, reading = type(layer), CodeReader(layer)
    if not has_pygs(layer, *_GATHERING):
        return "it gathers rows in a way of its own"
    for name, value in given.items():
        if not _suits_lazy_rows(value, is_only_gathered=name not in layer._user_args):
            return f"its argument {name} is neither an ordinary tensor nor a number"
    if _updates_with_rows(layer):
        return "its update takes rows for each edge"
    methods = {entry: MethodType(getattr(kind, entry), layer)}
    if entry == "propagate" and not has_pygs(layer, "MessagePassing.aggregate"):
        methods["aggregate"] = MethodType(kind.aggregate, layer)
    last = "message" if entry == "propagate" else "edge_update"
    for name, method in (methods | {last: getattr(layer, last)}).items():
        try:
            reading.read(name, method)
        except NotPlainError as error:
            return f"its {name} {error}"
        if reading.assigned and name != last:
            return f"its {name} sets `{reading.assigned[0]}`"
    return reading


def _updates_with_rows(layer: Layer) -> bool:
    if has_pygs(layer, "MessagePassing.update"):
        return False
    names = layer.inspector.get_param_names("update")
    return any(name.endswith(("_i", "_j")) and name not in _NOT_ROWS for name in names)


def _suits_lazy_rows(value: Any, is_only_gathered: bool) -> bool:
    if type(value) in (tuple, list):
        return all(_suits_lazy_rows(part, is_only_gathered) for part in value)
    if is_ordinary(value) or type(value) in DATA or type(value) is Lazy:
        return True
    return is_only_gathered and is_sparsified(value)


class PlainSum(NamedTuple):
    """What `propagate` comes to in a layer that only aggregates the rows `x`, weighted or not."""

    reduce: str
    weight: str | None  # the name of the argument with a weight for each edge
    needs_weight: bool  # the message fails without one

    @property
    def is_linear(self) -> bool:
        return self.reduce in ("sum", "mean")


def plain_sum_of(layer: Layer) -> PlainSum | None:
    """Returns what the layer's present code comes to, if it only aggregates rows."""
    kind, own = type(layer), layer.__dict__
    if "message" in own or "update" in own or (reduce := reduction_of(layer)) is None:
        return None
    steps = _planned_steps(kind)
    return _plain_sum(reduce, kind.propagate, kind.message, steps)


@functools.lru_cache(1024)
def _plain_sum(
    reduce: str, propagate: Any, message: Any, steps: tuple[Any, ...]
) -> PlainSum | None:
    """Tries the message on lazy rows of a tiny graph, provided that it reads only its arguments."""
    pairs = zip(steps, _PLANNED, strict=True)
    has_pygs_steps = all(is_pygs(step, f"MessagePassing.{name}") for step, name in pairs)
    if not (has_pygs_steps and is_pygs_propagation(propagate) and _may_only_weigh(message)):
        return None
    code = message.__code__
    parameters = code.co_varnames[1 : code.co_argcount]
    if "x_j" not in parameters or len(parameters) > 2:
        return None
    with torch.device("cpu"):
        if len(parameters) == 1:
            return PlainSum(reduce, None, False) if _weighs_rows(message) else None
        [weight] = set(parameters) - {"x_j"}
        is_made_by_pyg = weight.endswith(("_i", "_j")) or weight == "index"
        if is_made_by_pyg or not _weighs_rows(message, weight, torch.tensor([-2.5, 0.3, 7e3])):
            return None
        return PlainSum(reduce, weight, needs_weight=not _weighs_rows(message, weight, None))


def _may_only_weigh(message: Any) -> bool:
    """Says whether a function can do no more than reshape and multiply its arguments."""
    code = getattr(message, "__code__", None)
    if code is None or not code.co_argcount or code.co_kwonlyargcount:
        return False
    has_defaults = any(value is not None for value in message.__defaults__ or ())
    reads_more = bool(code.co_freevars) or not _RESHAPING.issuperset(code.co_names)
    return not (has_defaults or reads_more) and only_multiplies(code)


def _weighs_rows(
    message: Callable[..., Tensor], name: str | None = None, weights: Tensor | None = None
) -> bool:
    """Says whether the message is the sources' rows times the weights that it gets by this name."""
    graph, x = Graph(torch.tensor([[2, 0, 1], [0, 0, 1]]), None, False), torch.ones(3, 5)
    rows = gather(Scope(), Gather(x, graph, True, 0), lambda x: x[graph.sources])
    try:
        form = form_of(message(None, x_j=rows, **({} if name is None else {name: weights})))
    except (AttributeError, TypeError, RuntimeError):
        return False
    if type(form) is not Gather or form.x is not x:
        return False
    if form.weights is None or weights is None:
        return form.weights is weights
    return form.weights.tolist() == weights.tolist()
