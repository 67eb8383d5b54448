"""The methods of an accelerated layer. Its class's own code runs, but on lazy messages.

Released pickles name `forward` and `propagate`.
"""

import functools
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dfnets._dispatch import can_read_values, is_ordinary
from dfnets.graph import as_plain, is_trusted
from dfnets.pyg._calls import (
    Call,
    Model,
    Record,
    active,
    call_of,
    suits_kernels,
    warn_if_nothing_is_fused,
)
from dfnets.pyg._functions import graph_function, restore_functions, scatter, swap_functions
from dfnets.pyg._graphs import Graph
from dfnets.pyg._inspection import has_pygs, is_pygs, passing_obstacle, reduction_of
from dfnets.pyg._lazy import real
from dfnets.pyg._messages import Gather, gather
from dfnets.pyg._shortcuts import POLYNOMIALS, compiled_propagate, planned_propagate, polynomial

# Sorting a graph costs more than PyG spends on so few values, unless the graph comes back.
_FEWEST_VALUES, _MOST_SMALL_GRAPHS = 2**18, 8


class Method:
    """Binds a function to a layer, weakly, so that deleting a model frees it at once."""

    def __init__(self, function: Callable[..., Any], layer: Any) -> None:
        self.function, self.layer = function, weakref.ref(layer)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        layer = self.layer()
        if layer is None:
            raise ReferenceError("an accelerated layer was deleted; keep it, not just its method.")
        return self.function(layer, *arguments, **options)

    @property
    def __wrapped__(self) -> Any:
        """This gives `inspect.signature` that of the class's own method."""
        layer = self.layer()
        return getattr(type(layer), _NAMES[self.function]).__get__(layer)

    @property
    def __code__(self) -> Any:
        """torch.export reads it."""
        return self.__wrapped__.__code__

    def __reduce__(self) -> tuple[Any, ...]:
        return Method, (self.function, self.layer())


def install(layer: Any, record: Record) -> None:
    methods = {name: Method(own, layer) for own, name in _NAMES.items()}
    vars(layer).update(
        {n: m for n, m in methods.items() if hasattr(type(layer), n)}, _record=record
    )


def uninstall(layer: Any) -> None:
    for name in _ours_in(vars(layer)):
        del vars(layer)[name]
        if name == "propagate" and _pygs_propagate(layer) is not type(layer).propagate:
            layer.propagate = _pygs_propagate(layer).__get__(layer)


def is_ours(value: Any) -> bool:
    is_pickled = isinstance(value, partial) and value.func in (forward, propagate)
    return is_pickled or isinstance(value, (Method, Record))


def is_patched_by_others(layer: Any) -> bool:
    # PyG binds one of these when explaining starts or ends.
    for name in _NAMES.values():
        own = layer.__dict__.get(name)
        if own is not None and type(own) is not Method and not is_ours(own):
            pygs = [getattr(type(layer), f"_{k}_propagate", None) for k in ("orig", "jinja")]
            if getattr(own, "__func__", own) not in pygs:
                return True
    return False


def forward(layer: Any, /, *arguments: Any, **options: Any) -> Any:
    own, pygs = layer.__dict__, type(layer).forward
    if torch.compiler.is_compiling():
        return pygs(layer, *arguments, **options)
    record = own.get("_record") or own.setdefault("_record", Record(Model(1)))
    graph = arguments[1] if len(arguments) > 1 else options.get("edge_index")
    is_new = not isinstance(graph, Tensor) or record.last_graph() is not graph
    if isinstance(graph, Tensor) and is_new:
        record.last_graph = weakref.ref(graph)
        is_small = type(graph) is Tensor and 0 < record.width * graph.numel() < 2 * _FEWEST_VALUES
        record.small_graphs = (record.small_graphs + 1) * is_small
        if record.small_graphs > _MOST_SMALL_GRAPHS:
            if "_index_select" in own:  # even passing through these would show
                for name in ("propagate", "_index_select", "_lift", "aggregate", "edge_updater"):
                    if is_ours(own.get(name)):
                        own.pop(name, None)
            record.outcomes["its graphs are new and too small to gain"] += 1
            return pygs(layer, *arguments, **options)
    # PyG replaces `propagate` around explaining, and a released pickle has only two methods.
    if type(own.get("propagate")) is not Method and not is_patched_by_others(layer):
        install(layer, record)
    reason = passing_obstacle(layer) if can_read_values() else "it was traced or captured"
    outer, active.call = active.call, None if reason else Call(layer, record, is_new)
    try:
        if reason:
            record.outcomes[reason] += 1
            return pygs(layer, *arguments, **options)
        return _run(active.call, pygs, arguments, options)
    finally:
        active.call = outer


def _run(call: Any, pygs: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    layer, result, swapped = call.layer, None, swap_functions(type(call.layer))
    try:
        if (
            pygs.__qualname__ in POLYNOMIALS
            and call.scope.is_pygs
            and not is_patched_by_others(layer)
        ):
            result = polynomial(call, *arguments, **options)
        result = pygs(layer, *arguments, **options) if result is None else result
    finally:
        restore_functions(swapped)
    if type(result) is not Tensor:
        result = tree_map_only(Tensor, lambda t: t.clone() if is_trusted(t) else real(t), result)
    call.scope.realize(roots=True)
    # Where several layers share one normalisation of the graph, smaller graphs gain.
    call.record.width = call.width * (8 if call.normalizes and call.record.model.layers > 1 else 1)
    warn_if_nothing_is_fused(call)
    return result


def propagate(layer: Any, /, edge_index: Any, size: Any = None, **given: Any) -> Any:
    if torch.compiler.is_compiling():
        found = compiled_propagate(layer, edge_index, size, given)
        return (
            type(layer).propagate(layer, edge_index, size=size, **given) if found is None else found
        )
    call = active.call
    if call is None or call.layer is not layer:
        return _pygs_propagate(layer)(layer, edge_index, size=size, **given)
    call.outcome = None

    def run(layer: Any, edge_index: Any, size: Any, **given: Any) -> Any:
        found = planned_propagate(call, edge_index, size, given)
        return (
            type(layer).propagate(layer, edge_index, size=size, **given) if found is None else found
        )

    result = _on_graph(call, run, edge_index, size, given)
    call.record.outcomes[call.outcome or "it aggregates in a way of its own"] += 1
    return result


def _pygs_propagate(layer: Any) -> Any:
    """The `propagate` that PyG generates for a class can neither explain nor decompose."""
    kind, is_special = type(layer), layer._explain or layer._decomposed_layers != 1
    return getattr(kind, "_orig_propagate", kind.propagate) if is_special else kind.propagate


def _edge_updater(layer: Any, /, edge_index: Any, size: Any = None, **given: Any) -> Any:
    call = call_of(layer)
    if call is None:
        return type(layer).edge_updater(layer, edge_index, size=size, **given)
    return _on_graph(call, type(layer).edge_updater, edge_index, size, given)


def _on_graph(call: Call, method: Any, edge_index: Any, size: Any, given: dict[str, Any]) -> Any:
    layer, outer = call.layer, call.graph
    is_wrapped = isinstance(edge_index, Tensor) and hasattr(edge_index, "as_tensor")
    if is_wrapped and _takes_plain_edges(layer, edge_index):
        size, edge_index = tuple(edge_index.sparse_size()), as_plain(edge_index)
    call.graph = None
    if is_ordinary(edge_index) and Graph.can_read(edge_index):
        call.graph = Graph(edge_index, layer, layer.flow != "source_to_target", call.is_new)
    else:
        call.outcome = "its graph is neither an edge_index nor a CSR or coalesced COO tensor"
    try:
        return method(layer, edge_index, size=size, **given)
    finally:
        call.graph = outer


def _takes_plain_edges(layer: Any, edge_index: Any) -> bool:
    """Some layers have a product of their own for a sorted `EdgeIndex`, which may differ."""
    if not (layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX and edge_index.is_sorted_by_col):
        return True
    is_plain = layer.flow == "source_to_target" and reduction_of(layer) in ("sum", "mean")
    return is_plain and has_pygs(layer, "message", "message_and_aggregate")


def _index_select(layer: Any, /, src: Tensor, index: Tensor) -> Tensor:
    call, pygs = call_of(layer), type(layer)._index_select
    if call is not None and (graph := call.graph) is not None:
        at_source = graph.is_sources(index)
        if at_source or graph.is_targets(index):
            return _gather(call, src, at_source, lambda x: pygs(layer, x, index))
    return pygs(layer, src, index)


def _lift(layer: Any, /, src: Tensor, edge_index: Any, dim: int) -> Tensor:
    """PyG's other way to gather, which does not reach `_index_select` on a sparse graph."""
    call, pygs = call_of(layer), type(layer)._lift
    if (
        call
        and call.graph
        and call.graph.tensor is edge_index
        and edge_index.layout != torch.strided
    ):
        return _gather(call, src, dim == 0, lambda x: pygs(layer, x, edge_index, dim))
    return pygs(layer, src, edge_index, dim)


def _gather(call: Call, x: Tensor, at_source: bool, select: Callable[[Tensor], Tensor]) -> Tensor:
    graph, dim = call.graph, call.layer.node_dim
    assert graph is not None
    if not (suits_kernels(x, graph) and -x.ndim <= dim < x.ndim):
        call.outcome = "its rows are not a plain floating-point tensor that a kernel can take"
        return select(x)

    def plainly(x: Tensor) -> Tensor:
        outer, active.call = active.call, None
        try:
            return select(x)
        finally:
            active.call = outer

    return gather(call.scope, Gather(x, graph, at_source, dim % x.ndim), plainly)


def _aggregate(layer: Any, /, inputs: Any, *arguments: Any, **options: Any) -> Any:
    call, pygs = call_of(layer), type(layer).aggregate
    if call is not None and is_pygs(pygs, "MessagePassing.aggregate"):
        given = dict(zip(("index", "ptr", "dim_size"), arguments, strict=False)) | options
        where = given.get("index"), layer.node_dim, given.get("dim_size")
        if (found := scatter(call, inputs, *where, reduction_of(layer))) is not None:
            return found
    return pygs(layer, inputs, *arguments, **options)


def _chebyshev_norm(layer: Any, /, *arguments: Any, **options: Any) -> Any:
    call, pygs = call_of(layer), type(layer).__norm__
    if call is None or not is_pygs(pygs, "ChebConv.__norm__"):
        return pygs(layer, *arguments, **options)
    return graph_function(call, _without_layer(pygs), *arguments, **options)


@functools.cache
def _without_layer(method: Any) -> Any:
    """Layers share the results of a method that reads nothing of its own."""
    return method.__get__(object())


def _reduce_ex(layer: Any, protocol: int) -> tuple[Any, ...]:
    """Gives each copy methods of its own. A shallow one would otherwise call the original's."""
    kind: Any = type(layer)
    make, arguments, state, *rest = kind.__reduce_ex__(layer, protocol)
    ours = _ours_in(state)
    state = {name: value for name, value in state.items() if name not in ours}
    return _rebuild, (make, arguments, vars(layer)["_record"].model), state, *rest


def _rebuild(make: Callable[..., Any], arguments: tuple[Any, ...], model: Model) -> Any:
    install(layer := make(*arguments), Record(model))
    return layer


def _replicate(layer: Any) -> Any:
    install(replica := type(layer)._replicate_for_data_parallel(layer), vars(layer)["_record"])
    return replica


def _ours_in(attributes: dict[str, Any]) -> list[str]:
    return [name for name, value in attributes.items() if is_ours(value)]


_NAMES: dict[Callable[..., Any], str] = {
    forward: "forward",
    propagate: "propagate",
    _edge_updater: "edge_updater",
    _index_select: "_index_select",
    _lift: "_lift",
    _aggregate: "aggregate",
    _chebyshev_norm: "__norm__",
    _reduce_ex: "__reduce_ex__",
    _replicate: "_replicate_for_data_parallel",
}
