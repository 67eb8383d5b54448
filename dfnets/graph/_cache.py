"""Remembers what has been worked out from a graph, for all layers together.

A graph is known by its tensor, and always compared by content: a tensor's version misses edits
through numpy, `.data` or a fused optimiser. It is kept while that tensor lives, within limits.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from torch import Tensor

from dfnets._dispatch import is_capturing, is_recorded, route, under_transform
from dfnets._native import modules
from dfnets.graph._laplacian import laplacian, traceable_laplacian
from dfnets.graph._operator import GraphOperator

Made = TypeVar("Made")

_MOST_GRAPHS = 256
_MOST_RESULTS, _FEWEST_RESULTS = 512, 4  # for each graph
_MOST_GROWTH = 24  # the bytes of a graph's results for each of its own, beyond a few MiB
_MOST_BYTES = 2**30
_FEWEST_GRAPHS = 4  # are kept whatever their size


class _Snapshot:
    """A private copy of a tensor's content. For a trusted one, its version is enough."""

    def __init__(self, tensor: Tensor) -> None:
        layout = torch.contiguous_format
        self._version = tensor._version if is_trusted(tensor) else None
        parts = _dense_parts(tensor) if self._version is None else []
        self.parts = [part.detach().clone(memory_format=layout) for part in parts]
        self.original, self._form = weakref.ref(tensor), _form_of(tensor)

    def matches(self, tensor: Tensor) -> bool:
        if self._version is not None:
            return self.original() is tensor and tensor._version == self._version
        is_alike = _form_of(tensor) == self._form
        return is_alike and all(map(_are_equal, self.parts, _dense_parts(tensor)))


class _Result:
    """Something that was made from a graph and from further tensors, such as its weights."""

    def __init__(self, name: Hashable, others: tuple[Tensor | None, ...], value: Any) -> None:
        self.name, self.value, self.users = name, value, set[int]()
        self.others = [None if tensor is None else _Snapshot(tensor) for tensor in others]
        self.nbytes = _size_of([value, *[copy.parts for copy in self.others if copy]])

    def matches(self, name: Hashable, others: tuple[Tensor | None, ...]) -> bool:
        if name != self.name or _was_edited(self.value):
            return False
        for copy, tensor in zip(self.others, others, strict=True):
            if not (copy is tensor if copy is None or tensor is None else copy.matches(tensor)):
                return False
        return True

    def is_outdated_by(self, name: Hashable, others: tuple[Tensor | None, ...]) -> bool:
        """Says whether one of its tensors is gone, or they have been edited."""
        if name != self.name:
            return False
        held = [copy and copy.original() for copy in self.others]
        is_gone = any(copy and now is None for copy, now in zip(self.others, held, strict=True))
        return is_gone or all(now is given for now, given in zip(held, others, strict=True))


class _Graph:
    def __init__(self, tensor: Tensor) -> None:
        self.snapshot, self.results, self.nbytes = _Snapshot(tensor), list[_Result](), 0
        self._own_bytes = _size_of(tensor)
        self._most_bytes = _MOST_GROWTH * self._own_bytes + 2**22

    def add(self, result: _Result) -> None:
        self.results.append(result)
        self.nbytes = self._own_bytes + sum([each.nbytes for each in self.results])
        while len(self.results) > (
            _FEWEST_RESULTS if self.nbytes > self._most_bytes else _MOST_RESULTS
        ):
            self.nbytes -= self.results.pop(0).nbytes


_lock = threading.RLock()
# By the tensor's id, and with the most recently used last. torch's weak dictionary is too slow.
_graphs: dict[int, tuple[_Graph, weakref.ref[Tensor]]] = {}
# A layer's last graph outlives its tensor, since programs often pass a new copy in every call.
_last_graphs = weakref.WeakKeyDictionary[Any, _Graph]()
_trusted: dict[int, tuple[int, weakref.ref[Tensor]]] = {}  # by id, with the version that it had


def _renew_lock() -> None:
    """A forked child lacks the thread that may have held the lock."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def remember(
    user: Any, name: Hashable, make: Callable[[], Made], graph: Tensor, *others: Tensor | None
) -> Made:
    """Returns `make()`, which runs again only for another `name` or other contents of the tensors.

    The result must not share memory with them. An operator is reordered for the kernels once the
    same `user`, which is a layer, comes back for it.
    """
    # Tensors made in inference mode could not be used for training later.
    with _lock, torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
        known = _last_graphs[user] = _graph_of(graph, user)
        for result in reversed(known.results):
            if result.matches(name, others):
                known.results.remove(result)
                known.results.append(result)
                break
        else:
            known.results = [r for r in known.results if not r.is_outdated_by(name, others)]
            result = _Result(name, others, make())
            known.add(result)
            _keep_within_limits()
        if id(user) in result.users and isinstance(result.value, GraphOperator):
            result.value = result.value.reordered()
        result.users.add(id(user))
        return result.value


def trust(tensor: Tensor) -> Tensor:
    """Marks a result that users never hold, so that it need not be compared by content."""
    _trusted[id(tensor)] = tensor._version, _listed_until_freed(tensor, _trusted)
    return tensor


def is_trusted(tensor: Tensor) -> bool:
    return id(tensor) in _trusted


def forget(user: Any) -> None:
    """Frees what only this user has asked for."""
    with _lock:
        _last_graphs.pop(user, None)
        for key, (known, _) in _graphs.copy().items():
            for result in known.results:
                result.users.discard(id(user))
            known.results = [result for result in known.results if result.users]
            if not known.results:
                _graphs.pop(key, None)


def cached_operator(
    user: Any, build: Callable[..., GraphOperator], x: Any, *inputs: Any, **settings: Any
) -> GraphOperator:
    """Returns `build(graph, edge_weight, ..., **settings)` for the nodes and the device of `x`.

    A graph that is an operator already is returned as it is.
    """
    graph = inputs[0]
    if isinstance(graph, GraphOperator):
        if any([extra is not None for extra in inputs[1:]]):
            raise ValueError("an operator is used as it is; omit edge_weight and lambda_max.")
        return graph
    settings["num_nodes"] = x.shape[-2]
    is_listed = isinstance(graph, Tensor) and graph.layout == torch.strided
    is_unknown = under_transform() or (not torch.compiler.is_compiling() and is_capturing())
    if is_recorded() or (is_unknown and is_listed and settings.get("lambda_max", 2) >= 2):
        # The graph is an input of what is being traced, so nothing may be remembered.
        return (traceable_laplacian if build is laplacian else build)(*inputs, **settings)
    lookup = torch.compiler.disable(_operator) if torch.compiler.is_compiling() else _operator
    return lookup(user, build, x.device, inputs, settings)


def once_for_each_operator(make: Callable[..., Made]) -> Callable[..., Made]:
    """Caches `make(operator, *settings)`, whose result must not hold the operator."""
    known = weakref.WeakKeyDictionary[GraphOperator, dict[Hashable, Any]]()

    @functools.wraps(make)
    def remembered(operator: GraphOperator, *settings: Hashable) -> Made:
        if operator not in known:
            known[operator] = {}
        if settings not in known[operator]:
            with torch.inference_mode(False), torch.no_grad():
                made = make(operator, *settings)
            if under_transform():
                return made  # its tensors may be wrappers that end with the transform
            if operator.device.type != "cpu" and (torch.compiler.is_compiling() or is_capturing()):
                return made  # it may lie in a CUDA graph's memory, which each replay overwrites
            known[operator][settings] = made
        return known[operator][settings]

    return remembered


def as_plain(tensor: Tensor) -> Tensor:
    """Unwraps PyG's `EdgeIndex`."""
    return tensor.as_tensor() if hasattr(type(tensor), "as_tensor") else tensor  # type: ignore[attr-defined]


def _operator(
    user: Any,
    build: Callable[..., GraphOperator],
    device: torch.device,
    inputs: tuple[Any, ...],
    settings: dict[str, Any],
) -> GraphOperator:
    def make() -> GraphOperator:
        return build(*inputs, **settings).to(device)

    are_fixed = [t is None or (isinstance(t, Tensor) and not t.requires_grad) for t in inputs]
    if not all(are_fixed) or inputs[0] is None or under_transform():
        return make()
    return remember(user, (build, device, *sorted(settings.items())), make, *inputs)


def _graph_of(tensor: Tensor, user: Any) -> _Graph:
    known, watch = _graphs.pop(id(tensor), None) or (_last_graphs.get(user), None)
    if known is None or not known.snapshot.matches(tensor):
        known = _Graph(tensor)
    _graphs[id(tensor)] = known, watch or _listed_until_freed(tensor, _graphs)
    return known


def _listed_until_freed(tensor: Tensor, by_id: dict[int, Any]) -> weakref.ref[Tensor]:
    """The callback runs no Python, so Ctrl-C cannot leave the entry to a tensor of the same id."""
    return weakref.ref(tensor, functools.partial(by_id.pop, id(tensor)))


def _keep_within_limits() -> None:
    if len(_graphs) <= _FEWEST_GRAPHS:
        return
    held = _graphs.copy()
    total, count = sum([known.nbytes for known, _ in held.values()]), len(held)
    for key, (known, _) in held.items():
        if count <= _FEWEST_GRAPHS or (count <= _MOST_GRAPHS and total <= _MOST_BYTES):
            break
        _graphs.pop(key, None)
        total, count = total - known.nbytes, count - 1


def _was_edited(value: Any) -> bool:
    """A layer's own code may edit a trusted result in place."""
    if type(value) is tuple:
        return any(map(_was_edited, value))
    return id(value) in _trusted and _trusted[id(value)][0] != value._version


def _size_of(value: Any) -> int:
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided
        return value.nbytes if is_dense else sum([part.nbytes for part in _dense_parts(value)])
    return (
        sum(map(_size_of, value)) if type(value) in (list, tuple) else getattr(value, "nbytes", 0)
    )


def _are_equal(copy: Tensor, tensor: Tensor) -> bool:
    if copy.shape == tensor.shape and tensor.is_contiguous() and route(tensor) == "direct":
        return modules["cpu"].same_bytes(copy.data_ptr(), tensor.data_ptr(), copy.nbytes)
    return torch.equal(copy, tensor)


def _form_of(tensor: Tensor) -> tuple[object, ...]:
    return tensor.layout, tensor.shape, tensor.dtype, tensor.device


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.layout == torch.strided:
        return [as_plain(tensor)]
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices(), tensor._values()]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
