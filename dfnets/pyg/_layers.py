"""The methods of an accelerated layer. Its class's own code runs, on lazy rows where it is plain.

Released pickles name `forward` and `propagate`.
"""

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_any_only, tree_map_only

from dfnets._dispatch import can_read_values, is_ordinary, is_watched
from dfnets.graph import as_plain, is_trusted
from dfnets.pyg._calls import (
    FUSED,
    Call,
    Model,
    Record,
    active,
    call_of,
    current_call,
    saving_hooks,
    suits_kernels,
    warn_if_nothing_is_fused,
)
from dfnets.pyg._functions import graph_function, scatter, swaps
from dfnets.pyg._graphs import Graph
from dfnets.pyg._inspection import (
    Layer,
    has_pygs,
    is_layer,
    is_sealed,
    passing_obstacle,
    plain_sum_of,
    read_layer,
    reduction_of,
)
from dfnets.pyg._lazy import Lazy, all_real, real
from dfnets.pyg._messages import Gather, gather
from dfnets.pyg._methods import Method
from dfnets.pyg._reading import CodeReader, is_pygs, is_pygs_propagation
from dfnets.pyg._relations import relational
from dfnets.pyg._shortcuts import (
    POLYNOMIALS,
    compiled_propagate,
    planned_propagate,
    polynomial,
)
from dfnets.pyg._small_graphs import FORWARDS, unsorted_propagate
from dfnets.pyg._step import count_modes, is_in_step, outside_step, run_step

_TOO_SMALL = "its graphs are new and too small to gain"
REPLACED = "one of its methods was replaced"


def install(layer: Layer, record: Record) -> None:
    methods = {n: Method(own, layer, n) for own, n in _NAMES.items() if hasattr(type(layer), n)}
    layer.__dict__.update(methods, _record=record, __prepare_scriptable__=_refuse_scripting)


def cover(module: Any, record: Record, entries: Sequence[str]) -> None:
    """Makes these methods of a module that is no layer run as a step; see `_step.py`."""
    methods = {name: Method(partial(_enter, name), module, name) for name in entries}
    copying = {_NAMES[own]: Method(own, module, _NAMES[own]) for own in (_reduce_ex, _replicate)}
    vars(module).update(methods | copying, _dfnets_record=record)
    vars(module)["__prepare_scriptable__"] = _refuse_scripting


def _refuse_scripting() -> NoReturn:
    raise TypeError(
        "torch.jit.script cannot compile an accelerated model; call "
        "dfnets.undo_acceleration(model) first, or use torch.jit.trace."
    )


def _enter(name: str, module: Any, /, *arguments: Any, **options: Any) -> Any:
    method = getattr(type(module), name)
    if torch.compiler.is_compiling():
        return method(module, *arguments, **options)
    return run_step(module, _record_of(module), method, arguments, options)


def uninstall(module: Any) -> None:
    for name in _ours_in(vars(module)):
        del vars(module)[name]
        is_entry = name == "propagate" and is_layer(module)
        if is_entry and _pygs_propagate(module) is not type(module).propagate:
            module.propagate = _pygs_propagate(module).__get__(module)


def is_ours(value: object) -> bool:
    is_pickled = isinstance(value, partial) and value.func in (forward, propagate)
    return is_pickled or isinstance(value, (Method, Record)) or value is _refuse_scripting


def is_patched_by_others(layer: Layer, names: Sequence[str] = ()) -> bool:
    """Says whether someone has put a method on the layer itself, under one of the names or ours."""
    for name in names or _NAMES.values():
        own = layer.__dict__.get(name)
        if own is not None and type(own) is not Method and not is_ours(own):
            # PyG binds one of these when explaining starts or ends.
            pygs = [getattr(type(layer), f"_{k}_propagate", None) for k in ("orig", "jinja")]
            if getattr(own, "__func__", own) not in pygs:
                return True
    return False


def forward(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    if torch.compiler.is_compiling():
        return type(layer).forward(layer, *arguments, **options)
    if count_modes() and is_in_step():
        return outside_step(forward, layer, *arguments, **options)
    own, pygs, record = layer.__dict__, type(layer).forward, _record_of(layer)
    graph = arguments[1] if len(arguments) > 1 else options.get("edge_index")
    is_new, is_too_small = record.meet(graph)
    if is_too_small and is_pygs(pygs, "forward"):
        if "_index_select" in own:
            _step_aside(layer)
        if "propagate" not in own:
            record.outcomes[_TOO_SMALL] += 1
        elif pygs.__qualname__ in FORWARDS:
            return run_step(layer, record, _forward_unsorted, arguments, options)
        return run_step(layer, record, pygs, arguments, options)
    # PyG replaces `propagate` around explaining, and a released pickle has only two methods.
    is_whole = type(own.get("propagate")) is Method and "_index_select" in own
    if not is_whole and not is_patched_by_others(layer):
        install(layer, record)
    obstacle = _TOO_SMALL if is_too_small else _obstacle(layer)
    seals = not obstacle and is_sealed(layer, arguments, options)
    inputs = (*arguments, *options.values()) if seals else None
    return _run(Call(layer, record, is_new, obstacle, inputs), _forward, arguments, options)


def _step_aside(layer: Layer) -> None:
    """On a stream of small graphs, even passing through the layer's methods would show."""
    own = layer.__dict__
    is_plain = plain_sum_of(layer) is not None and not is_patched_by_others(layer)
    for name in ("propagate", "_index_select", "_lift", "aggregate", "edge_updater"):
        if is_ours(own.get(name)):
            own.pop(name, None)
    if is_plain:
        own["propagate"] = Method(_propagate_unsorted, layer, "propagate")


def _forward_unsorted(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    pygs = type(layer).forward
    given = _by_name(pygs, arguments, options) or {}
    x, edges = given.pop("x", None), given.pop("edge_index", None)
    is_known = given.keys() <= {*pygs.__code__.co_varnames[: pygs.__code__.co_argcount]}
    has_no_more = is_known and all(value is None for value in given.values())
    is_usual = has_no_more and type(x) is type(edges) is Tensor and x.ndim == 2 and x.is_cpu
    if is_usual and not _obstacle(layer) and is_sealed(layer, arguments, options):
        found = FORWARDS[pygs.__qualname__](layer, x, edges)
        if found is not None:
            _record_of(layer).outcomes[FUSED] += 1
            return found
    return pygs(layer, *arguments, **options)


def _propagate_unsorted(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    if torch.compiler.is_compiling():
        return propagate(layer, *arguments, **options)
    if count_modes() and is_in_step():
        return outside_step(_propagate_unsorted, layer, *arguments, **options)
    if saving_hooks() is not None or len(arguments) != 1 or _obstacle(layer):
        return propagate(layer, *arguments, **options)
    found = unsorted_propagate(layer, arguments[0], options)
    _record_of(layer).outcomes[_TOO_SMALL if found is None else FUSED] += 1
    return type(layer).propagate(layer, *arguments, **options) if found is None else found


def _record_of(module: Any) -> Record:
    """A module that is no layer keeps it under a name that its own code is unlikely to use."""
    own = module.__dict__
    found = own.get("_dfnets_record") or own.get("_record")
    return found or own.setdefault("_record", Record(Model(1)))


def _obstacle(layer: Layer) -> str | None:
    if not can_read_values() or is_watched():
        return "it was traced or captured"
    # What wraps `forward` sees only the call's arguments and its result.
    return passing_obstacle(layer) or (REPLACED if is_patched_by_others(layer, _INNER) else None)


def _run(
    call: Call, method: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """Makes the call this thread's current one, for as long as `method(call, ...)` takes."""
    outer = active.call
    try:
        active.call = call
        if call.obstacle:
            call.record.outcomes[call.obstacle] += 1
            return method(call, *arguments, **options)
        swaps.begin(call)
        result = method(call, *arguments, **options)
        swaps.end(call)
    except BaseException:  # which may have stopped `end` itself
        swaps.end(call)
        raise
    finally:
        active.call = outer
    if call.is_sealed and type(result) is not Tensor:
        result = tree_map_only(Tensor, lambda t: t.clone() if is_trusted(t) else real(t), result)
    call.scope.realize(roots=True)
    # Where several layers share one normalisation of the graph, smaller graphs gain.
    shares_norm = call.normalizes and call.record.model.layers > 1
    call.record.width = call.width * (8 if shares_norm else 1)
    warn_if_nothing_is_fused(call)
    return result


def _forward(call: Call, /, *arguments: Any, **options: Any) -> Any:
    layer, pygs = call.layer, type(call.layer).forward
    name = None if call.obstacle else getattr(pygs, "__qualname__", None)
    if name == "RGCNConv.forward" and call.is_sealed:  # a user's class may have that name too
        if (result := relational(call, *arguments, **options)) is not None:
            return result
    elif name in POLYNOMIALS and has_pygs(layer, "forward", "message"):
        result = polynomial(call, *arguments, **options)
        lin = layer._modules.get("lin")
        if result is not None and lin is not None:
            return run_step(lin, call.record, type(lin).__call__, (result,), {})
        if result is not None:
            return result
    return run_step(layer, call.record, pygs, arguments, options)


def propagate(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    graph = arguments[0] if arguments else options.get("edge_index")
    if torch.compiler.is_compiling():
        found = compiled_propagate(layer, graph, options) if len(arguments) < 2 else None
        return type(layer).propagate(layer, *arguments, **options) if found is None else found
    call = current_call()
    if call is not None and call.layer is layer:
        return _propagate(call, *arguments, **options)
    record = _record_of(layer)
    is_new, is_too_small = record.meet(graph)
    call = Call(layer, record, is_new, _TOO_SMALL if is_too_small else _obstacle(layer))
    return _run(call, _propagate, arguments, options)


def _propagate(call: Call, /, *arguments: Any, **options: Any) -> Any:
    layer, method = call.layer, _pygs_propagate(call.layer)
    # A layer's own `forward` may add a hook, or start a transform, before it gets here.
    call.outcome = call.obstacle or (None if call.is_sealed else _obstacle(layer))
    given = None if call.outcome else _by_name(method, arguments, options)
    if given is None:
        result = method(layer, *arguments, **options)
    else:
        result = _on_graph(call, "propagate", given)
    if not call.obstacle:
        call.record.outcomes[call.outcome or "it aggregates in a way of its own"] += 1
    return result


def _by_name(
    method: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> dict[str, Any] | None:
    """Returns all arguments as keywords, or None unless the method takes `edge_index` as PyG's."""
    code = getattr(method, "__code__", None)
    names = ()
    if code is not None and not code.co_posonlyargcount:
        names = code.co_varnames[1 : code.co_argcount]
    given = dict(zip(names, arguments, strict=False)) | options
    is_whole = len(given) == len(arguments) + len(options)
    return given if is_whole and "edge_index" in given else None


def _pygs_propagate(layer: Layer) -> Any:
    """The `propagate` that PyG generates for a class can neither explain nor decompose."""
    kind, is_special = type(layer), layer._explain or layer._decomposed_layers != 1
    return getattr(kind, "_orig_propagate", kind.propagate) if is_special else kind.propagate


def _edge_updater(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    call, method = call_of(layer), type(layer).edge_updater
    # Any other `forward` must get real weights, so lazy rows would save nothing.
    given = _by_name(method, arguments, options) if call and call.takes_attention else None
    if call is None or given is None:
        return method(layer, *arguments, **options)
    return _on_graph(call, "edge_updater", given)


def _on_graph(call: Call, entry: str, given: dict[str, Any]) -> Any:
    """Runs `propagate` or `edge_updater`, on lazy rows if all the code that they meet is plain."""
    layer, method = call.layer, getattr(type(call.layer), entry)
    unwrapped = _with_plain_edges(layer, given) if is_pygs_propagation(method) else given
    graph = outside_step(_graph_of, call, entry, unwrapped["edge_index"])
    if graph is not None and entry == "propagate":
        found = outside_step(planned_propagate, call, graph, unwrapped)
        if found is not None:
            return found
    reading = None if graph is None else read_layer(layer, entry, unwrapped)
    if not isinstance(reading, CodeReader):
        call.outcome = reading or call.outcome
        return method(layer, **(all_real(given) if call.is_sealed else given))
    call.graph, call.scope.may_edit = graph, reading.may_edit
    call.assigned = () if call.takes_attention else reading.assigned
    try:
        return method(layer, **unwrapped)
    finally:
        _make_kept_real(call)
        call.graph, call.scope.may_edit = None, False


def _graph_of(call: Call, entry: str, edges: Any) -> Graph | None:
    """Returns the graph on which rows will be gathered, if a kernel can take it."""
    layer = call.layer
    if not (is_ordinary(edges) and Graph.can_read(edges)):
        call.outcome = "its graph is neither an edge_index nor a CSR or coalesced COO tensor"
        return None
    if entry == "propagate" and layer.fuse and edges.layout != torch.strided:
        return None  # the layer multiplies by it, in `message_and_aggregate`
    return Graph(edges, layer, layer.flow != "source_to_target", call.is_new)


def _make_kept_real(call: Call) -> None:
    """Puts real values in the place of the lazy tensors that a message has stored in its layer."""
    own = call.layer.__dict__
    names, call.assigned = call.assigned, ()
    for name in names:
        holder = own if name in own else own["_buffers"]
        if tree_any_only(Lazy, lambda _: True, holder.get(name)):
            holder[name] = tree_map_only(Lazy, call.scope.keep, holder[name])


def _with_plain_edges(layer: Layer, given: dict[str, Any]) -> dict[str, Any]:
    """Unwraps an `EdgeIndex`, unless the layer's own product for a sorted one may differ."""
    edges = given["edge_index"]
    if not (isinstance(edges, Tensor) and hasattr(edges, "as_tensor")):
        return given
    wrapped: Any = edges
    if layer.fuse and layer.SUPPORTS_FUSED_EDGE_INDEX and wrapped.is_sorted_by_col:
        is_sum = layer.flow == "source_to_target" and reduction_of(layer) in ("sum", "mean")
        if not (is_sum and has_pygs(layer, "message", "message_and_aggregate")):
            return given
    return given | {"edge_index": as_plain(edges), "size": tuple(wrapped.sparse_size())}


def _index_select(layer: Layer, /, src: Tensor, index: Tensor) -> Tensor:
    return outside_step(_select_rows, layer, src, index)


def _select_rows(layer: Layer, src: Tensor, index: Tensor) -> Tensor:
    call, pygs = call_of(layer), type(layer)._index_select
    if call is not None and (graph := call.graph) is not None:
        at_source = graph.is_sources(index)
        if at_source or graph.is_targets(index):
            return _gather(call, src, at_source, lambda x: pygs(layer, x, index))
    return pygs(layer, src, index)


def _lift(layer: Layer, /, src: Tensor, edge_index: Any, dim: int) -> Tensor:
    """PyG's other way to gather, which does not reach `_index_select` on a sparse graph."""
    call, pygs = call_of(layer), type(layer)._lift
    graph = None if call is None else call.graph
    if call and graph and graph.tensor is edge_index and edge_index.layout != torch.strided:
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


def _aggregate(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    call, pygs = call_of(layer), type(layer).aggregate
    if call is None or call.graph is None:
        return pygs(layer, *arguments, **options)
    _make_kept_real(call)
    try:
        if not is_pygs(pygs, "MessagePassing.aggregate"):
            return all_real(pygs(layer, *arguments, **options))
        [messages] = arguments  # PyG's `propagate` passes all else by name
        where = options.get("index"), layer.node_dim, options.get("dim_size")
        found = outside_step(scatter, call, messages, *where, reduction_of(layer))
        return pygs(layer, all_real(messages), **options) if found is None else found
    finally:
        call.graph = None  # `update` has not been read


def _chebyshev_norm(layer: Layer, /, *arguments: Any, **options: Any) -> Any:
    call, pygs = call_of(layer), type(layer).__norm__
    if call is None or not is_pygs(pygs, "ChebConv.__norm__"):
        return pygs(layer, *arguments, **options)
    return outside_step(graph_function, call, _without_layer(pygs), *arguments, **options)


@functools.cache
def _without_layer(method: Any) -> Any:
    """Layers share the results of a method that reads nothing of its own."""
    return method.__get__(object())


def _reduce_ex(module: Any, protocol: int) -> tuple[Any, ...]:
    """Gives each copy methods of its own. A shallow one would otherwise call the original's."""
    kind: Any = type(module)
    make, arguments, *rest = kind.__reduce_ex__(module, protocol)
    arguments = tuple(map(_without_ours, arguments))  # a `GraphModule` has its attributes here
    settings = _record_of(module).model, _entries_of(module)
    return _rebuild, (make, arguments, *settings), *map(_without_ours, rest)


def _rebuild(
    make: Callable[..., Any], arguments: tuple[Any, ...], model: Model, entries: Sequence[str] = ()
) -> Any:
    return _with_methods(make(*arguments), Record(model), entries)


def _replicate(module: Any) -> Any:
    replica = type(module)._replicate_for_data_parallel(module)
    return _with_methods(replica, _record_of(module), _entries_of(module))


def _with_methods(module: Any, record: Record, entries: Sequence[str]) -> Any:
    if is_layer(module):
        install(module, record)
    else:
        cover(module, record, entries)
    return module


def _entries_of(module: Any) -> list[str]:
    methods = [value for value in vars(module).values() if type(value) is Method]
    return [method.name for method in methods if type(method.function) is partial]


def _without_ours(state: Any) -> Any:
    if type(state) is not dict:
        return state
    return {name: value for name, value in state.items() if not is_ours(value)}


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
_INNER = "propagate", "edge_updater", "aggregate", "_index_select", "_lift", "_collect", "__norm__"
