"""Stands in for the functions of PyG that a layer's code calls, for the length of that call."""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dfnets.ops import densify, spmm, spmm_max
from dfnets.pyg import _messages
from dfnets.pyg._calls import FUSED, Call, active, current_call, suits_kernels
from dfnets.pyg._graphs import ON_A_GPU, Graph, NoSuchNodeError, needs_gradient, once_for_each_graph
from dfnets.pyg._lazy import Lazy, form_of, real
from dfnets.pyg._reading import is_pygs
from dfnets.pyg._step import count_modes, is_in_step, outside_step


class _Swaps:
    """Keeps the stand-ins in the modules of the layers' classes while any thread has a call.

    If the first call to end took them away, the route of the others would depend on timing.
    Wherever Ctrl-C stops `begin` or `end`, a further `end` puts things right.
    """

    def __init__(self) -> None:
        self._swapped: list[tuple[dict[str, Any], str, Callable[..., Any]]] = []
        self._calls, self._lock = set[Call](), threading.Lock()

    def begin(self, call: Call) -> None:
        """Functions that someone has patched stay as they are."""
        kind: type = type(call.layer)
        with self._lock:
            self._calls.add(call)
            for names, name in _places_of(kind):
                if is_pygs(pygs := names.get(name), name):
                    ours = _stand_in(pygs)
                    self._swapped.append((names, name, ours))
                    names[name] = ours

    def end(self, call: Call) -> None:
        with self._lock:
            self._calls.discard(call)
            if self._calls:
                return
            for names, name, ours in self._swapped:
                if names.get(name) is ours:
                    names[name] = vars(ours)["stands_for"]
            self._swapped.clear()

    def unlock(self) -> None:
        """A forked child lacks the thread that may have held the lock."""
        self._lock = threading.Lock()


swaps = _Swaps()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=swaps.unlock)


def scatter(
    call: Call,
    src: Tensor,
    index: Tensor | None,
    dim: int = 0,
    dim_size: int | None = None,
    reduce: Any = "sum",
) -> Tensor | None:
    reduce = {"add": "sum", "amax": "max", "amin": "min"}.get(reduce, reduce)
    if reduce not in ("sum", "mean", "max", "min") or call.graph is None:
        call.outcome = call.outcome or f"it aggregates by {call.layer.aggr}"
        return None
    form = form_of(src)
    if type(form) is _messages.Flattened and dim in (0, -2):
        by_head = scatter(call, form.rows, index, 0, dim_size, reduce)
        return None if by_head is None else by_head.flatten(1)
    return call.settle(_messages.aggregate(src, index, dim, dim_size, reduce, call.puts_off), form)


def _softmax(
    call: Call,
    pygs: Callable[..., Tensor],
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor | None:
    def by_pyg(scores: Tensor) -> Tensor:
        return pygs(scores, index, ptr, num_nodes, dim)

    return _messages.softmax_of(src, index, ptr, by_pyg) if dim == 0 else None


def _spmm(call: Call, _: object, src: Tensor, other: Tensor, reduce: str = "sum") -> Tensor | None:
    """Layers multiply a sparse `adj_t` themselves, in `message_and_aggregate`."""
    call.outcome = "its sparse product has operands that no kernel takes"
    if not (Graph.can_read(src) and src.layout != torch.strided and src.ndim == 2):
        return None
    graph = Graph(src, call.layer, True, call.is_new)
    is_sum = reduce in ("add", "sum", "mean")
    is_known = is_sum or reduce in ("max", "min")
    if not (is_known and suits_kernels(other, graph) and other.ndim == 2):
        return None
    rows, columns = src.shape
    if (other.shape[0], other.dtype) != (columns, src.dtype) or other.itemsize < 4:
        return None
    if not graph.gains(is_sum and not needs_gradient(src)):
        call.outcome = ON_A_GPU
        return None
    try:
        matrix = graph.matrix((rows, columns), src.values(), reduce == "mean", src.dtype)
    except NoSuchNodeError as error:
        call.outcome = str(error)
        return None
    call.outcome = FUSED
    x = densify(real(other))
    if is_sum:
        return spmm(matrix, x)
    return spmm_max(matrix, x, smallest=reduce == "min", shares_ties=False)


def graph_function(call: Call, pygs: Any, *arguments: Any, **options: Any) -> Any:
    if call.layer.__dict__.get("cached"):  # the layer keeps the result, where anyone may edit it
        return None
    call.graph_functions += 1
    call.normalizes |= pygs.__name__ in ("gcn_norm", "__norm__")
    return once_for_each_graph(
        call.record, call.graph_functions, call.is_sealed, pygs, *arguments, **options
    )


# Each returns what PyG's function of this name would, or None to have that called.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "scatter": lambda call, _, src, *rest, **options: (
        scatter(call, src, *rest, **options) if type(src) is Lazy else None
    ),
    "softmax": _softmax,
    "spmm": _spmm,
    **dict.fromkeys(
        ["gcn_norm", "add_self_loops", "remove_self_loops", "masked_edge_index"], graph_function
    ),
}


@functools.cache
def _stand_in(pygs: Any) -> Callable[..., Any]:
    """Other threads and layers may meet it too, and for those it is PyG's function."""
    ours = _STAND_INS[pygs.__name__]

    @functools.wraps(pygs)
    def function(*arguments: Any, **options: Any) -> Any:
        if count_modes() and is_in_step():
            return outside_step(function, *arguments, **options)
        call, outer = current_call(), active.call
        try:
            active.call = None  # what PyG's function calls in turn is PyG's too
            found = None if not call or call.obstacle else ours(call, pygs, *arguments, **options)
            return pygs(*arguments, **options) if found is None else found
        finally:
            active.call = outer

    vars(function)["stands_for"] = pygs
    return function


@functools.lru_cache(1024)
def _places_of(kind: type) -> list[tuple[dict[str, Any], str]]:
    """Lists the global names under which a class's methods can call those functions."""
    methods = [value for base in kind.__mro__ for value in vars(base).values()]
    functions = [getattr(method, "__wrapped__", method) for method in methods]
    found = {
        (id(function.__globals__), name): (function.__globals__, name)
        for function in functions
        if hasattr(function, "__code__")
        for name in _STAND_INS.keys() & function.__code__.co_names
    }
    return list(found.values())
