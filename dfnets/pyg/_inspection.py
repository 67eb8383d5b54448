"""What can be told about a PyG layer without running it."""

import functools
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets.pyg._graphs import Graph
from dfnets.pyg._lazy import Scope, form_of
from dfnets.pyg._messages import Gather, gather

# `accelerate` leans on private parts of `MessagePassing`, so it trusts no other release.
TESTED_VERSIONS = "2.6", "2.7", "2.8"
_REDUCTIONS = {f"{name.title()}Aggregation": name for name in ("sum", "mean", "max", "min")}
_RESHAPING = {"view", "reshape", "unsqueeze"}
_HOOKS = [
    f"_{step}_forward_{kind}"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for kind in ("pre_hooks", "hooks")
]


def is_layer(module: Any) -> bool:
    return any(
        kind.__name__ == "MessagePassing" and kind.__module__.startswith("torch_geometric.")
        for kind in type(module).__mro__
    )


@functools.lru_cache(4096)
def is_pygs(function: Any, name: str) -> bool:
    """Says whether it is PyG's own function of this name, and not one that was patched in."""
    code, package = getattr(function, "__code__", None), sys.modules["torch_geometric"]
    return (
        code is not None
        and name in (code.co_name, code.co_qualname)
        and code.co_filename.startswith(package.__path__[0])
    )


def has_pygs(layer: Any, *methods: str) -> bool:
    kind, own = type(layer), layer.__dict__
    for method in methods:
        name = method.removeprefix("MessagePassing.")
        is_replaced = name in own and name in ("message", "update", "message_and_aggregate")
        if is_replaced or not is_pygs(getattr(kind, name), method):
            return False
    return True


def reduction_of(layer: Any) -> str | None:
    module = layer._modules.get("aggr_module")
    name = _REDUCTIONS.get(type(module).__name__)
    return name and (name if is_pygs(type(module).forward, "forward") else None)


def lasting_obstacle(layer: Any) -> str | None:
    version = sys.modules["torch_geometric"].__version__
    if ".".join(version.split(".")[:2]) not in TESTED_VERSIONS:
        return f"PyG {version} is untested; {TESTED_VERSIONS[0]} to {TESTED_VERSIONS[-1]} are"
    if has_pygs(layer, "MessagePassing.aggregate") and not reduction_of(layer):
        return f"it aggregates by {layer.aggr}, not by sum, mean, max or min"
    return None


def passing_obstacle(layer: Any) -> str | None:
    """Names what may come and go after a layer was accelerated, and so is checked in each call."""
    own, aggregation = layer.__dict__, layer._modules.get("aggr_module")
    if own["_explain"]:
        return "it is being explained"
    if own["_decomposed_layers"] != 1:
        return "it is decomposed"
    for name in _HOOKS:
        if own[name]:
            return "it has hooks on its messages"
    if aggregation is not None and (aggregation._forward_hooks or aggregation._forward_pre_hooks):
        return "it has hooks on its aggregation"
    return None


class Plan(NamedTuple):
    """What `propagate` comes to in a layer that only aggregates the rows `x`, weighted or not."""

    reduce: str
    weight: str | None  # the name of the argument with a weight for each edge
    needs_weight: bool  # the message fails without one


def plan_of(layer: Any) -> Plan | None:
    """Returns the plan that the layer's present code follows, if it follows one."""
    kind, own = type(layer), layer.__dict__
    if "message" in own or "update" in own or (reduce := reduction_of(layer)) is None:
        return None
    steps = kind.aggregate, kind.update, kind._index_select, kind._collect
    return _plan(reduce, kind.propagate, kind.message, steps)


@functools.lru_cache(1024)
def _plan(reduce: str, propagate: Any, message: Any, steps: tuple[Any, ...]) -> Plan | None:
    """Tries the message on lazy rows of a tiny graph, provided that it reads only its arguments."""
    names = "aggregate", "update", "_index_select", "_collect"
    if not all(is_pygs(f, f"MessagePassing.{n}") for f, n in zip(steps, names, strict=True)):
        return None
    is_generated = propagate.__module__.endswith("_propagate")
    code = getattr(message, "__code__", None)
    if not (is_generated or is_pygs(propagate, "MessagePassing.propagate")) or code is None:
        return None
    parameters = code.co_varnames[1 : code.co_argcount]
    others = [name for name in parameters if name != "x_j"]
    if code.co_freevars or set(code.co_names) - _RESHAPING or len(others) + 1 != len(parameters):
        return None
    if len(others) > 1 or any(name.endswith(("_i", "_j")) or name == "index" for name in others):
        return None

    def gives(weights: Tensor | None) -> bool:
        graph, x = Graph(torch.tensor([[2, 0, 1], [0, 0, 1]]), None, False), torch.ones(3, 5)
        rows = gather(Scope(False), Gather(x, graph, True, 0), lambda x: x[graph.sources])
        try:
            form = form_of(message(None, x_j=rows, **dict.fromkeys(others, weights)))
        except (AttributeError, TypeError, RuntimeError):
            return False
        if (
            type(form) is not Gather
            or form.x is not x
            or (form.weights is None) != (weights is None)
        ):
            return False
        return weights is None or form.weights.tolist() == weights.tolist()  # type: ignore[union-attr]

    with torch.device("cpu"):
        if others and gives(torch.tensor([-2.5, 0.3, 7e3])):
            return Plan(reduce, others[0], not gives(None))
        return Plan(reduce, None, False) if not others and gives(None) else None
