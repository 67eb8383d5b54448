"""PyG's graphs as matrices, and PyG's work on a graph, each done once for as long as it stays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dfnets._dispatch import is_ordinary, route
from dfnets.graph import UNKNOWN, Adjacency, GraphOperator, as_plain, make_operator, remember, trust
from dfnets.ops import Op, spmm

_SETTINGS = bool, int, float, str, torch.dtype, type(None)
ON_A_GPU = "on a GPU it takes only sums with fixed weights, on a graph that comes back"


class NoSuchNodeError(IndexError):
    """Leaves the call to PyG, which says what is wrong."""


class Graph:
    """Holds the edges of one `propagate`, from an `edge_index` or a sparse `adj_t`.

    Args:
        user: The layer, for the cache.
        is_reversed: The first row of an `edge_index` holds the targets.
        is_new: The layer's last call had another graph.
    """

    def __init__(
        self, tensor: Tensor, user: object, is_reversed: bool, is_new: bool = False
    ) -> None:
        self.tensor, self.user, self.is_new = tensor, user, is_new
        self.is_reversed = is_reversed or tensor.layout != torch.strided
        self._patterns: dict[tuple[int, int], Adjacency] = {}
        if tensor.layout == torch.sparse_csr:
            self.targets, self.sources = None, tensor.col_indices()
        else:
            ends = as_plain(tensor) if tensor.layout == torch.strided else tensor._indices()
            self.targets, self.sources = ends.unbind()[:: 1 if self.is_reversed else -1]
        self.count = self.sources.shape[0]

    @staticmethod
    def can_read(tensor: object) -> bool:
        if not isinstance(tensor, Tensor):
            return False
        if tensor.layout == torch.strided:
            is_pairs = tensor.ndim == 2 and tensor.shape[0] == 2
            return is_pairs and tensor.dtype in (torch.int64, torch.int32)
        is_coo = tensor.layout == torch.sparse_coo and tensor.is_coalesced()
        is_csr = tensor.layout == torch.sparse_csr
        return (is_coo or is_csr) and tensor.ndim - tensor.dense_dim() == 2

    def is_same(self, other: "Graph") -> bool:
        return self.tensor is other.tensor

    def is_sources(self, index: Any) -> bool:
        return _is_same_view(index, self.sources)

    def is_targets(self, index: Any) -> bool:
        if self.targets is not None:
            return _is_same_view(index, self.targets)
        is_alike = is_ordinary(index) and index.shape == self.sources.shape
        return is_alike and torch.equal(index, self.target_nodes())

    def is_offsets(self, ptr: Any) -> bool:
        is_csr = self.tensor.layout == torch.sparse_csr
        return is_csr and _is_same_view(ptr, self.tensor.crow_indices())

    def gains(self, is_fixed_sum: bool) -> bool:
        """Says whether a kernel is known to be quicker than PyG on this graph's device."""
        return self.tensor.is_cpu or (is_fixed_sum and not self.is_new)

    def pattern(self, shape: tuple[int, int]) -> Adjacency:
        """Returns the sorted edges. Like all that builds on it, it raises `NoSuchNodeError`."""

        def sort() -> Adjacency:
            try:
                return Adjacency.from_edges(self.target_nodes(), self.sources, shape)
            except IndexError:
                raise NoSuchNodeError("an edge names a node that does not exist") from None

        if shape not in self._patterns:
            self._patterns[shape] = remember(
                self.user, (shape, self.is_reversed), sort, self.tensor
            )
        return self._patterns[shape]

    def matrix(
        self, shape: tuple[int, int], weights: Tensor | None, averages: bool, dtype: torch.dtype
    ) -> Adjacency:
        """Returns the matrix whose product is the weighted sum or mean over each target's edges."""
        if weights is None and not averages and dtype == torch.float32:
            return self.pattern(shape)
        name = shape, self.is_reversed, averages, dtype
        return self._remember(
            name, lambda w: weighted(self.pattern(shape), w, averages, dtype), weights
        )

    def operator(
        self, count: int, weights: Tensor | None, averages: bool, dtype: torch.dtype
    ) -> GraphOperator:
        def make(weights: Tensor | None) -> GraphOperator:
            matrix = weighted(self.pattern((count, count)), weights, averages, dtype)
            return make_operator(matrix, UNKNOWN)

        return self._remember((count, self.is_reversed, averages, dtype), make, weights)

    def _remember(
        self, name: Any, make: Callable[[Tensor | None], Any], weights: Tensor | None
    ) -> Any:
        # Weights for each head are attention, which changes in every call.
        if weights is not None and (needs_gradient(weights) or weights.ndim > 1):
            return make(weights)
        fixed = weights.detach() if weights is not None and weights.requires_grad else weights
        return remember(self.user, name, lambda: make(fixed), self.tensor, _viewed(weights))

    def target_nodes(self) -> Tensor:
        if self.targets is not None:
            return self.targets
        return torch.repeat_interleave(self.tensor.crow_indices().diff(), output_size=self.count)


def needs_gradient(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def weighted(
    pattern: Adjacency, weights: Tensor | None, averages: bool, dtype: torch.dtype
) -> Adjacency:
    if not averages:
        return (
            pattern.with_dtype(dtype)
            if weights is None
            else pattern.with_weights(weights.to(dtype))
        )
    assert pattern.edges is not None
    counts = pattern.offsets.diff()
    shares = (
        counts.to(dtype).reciprocal_().repeat_interleave(counts, output_size=len(pattern.edges))
    )
    if weights is not None:
        shares = (weights.index_select(0, pattern.edges).t().to(dtype) * shares).t().contiguous()
    return pattern.with_values(shares)


def _is_same_view(index: Any, row: Tensor) -> bool:
    return is_ordinary(index) and (
        (index.data_ptr(), index.storage_offset(), index.shape, index.stride(), index.dtype)
        == (row.data_ptr(), row.storage_offset(), row.shape, row.stride(), row.dtype)
    )


def _viewed(weights: Tensor | None) -> Tensor | None:
    """A message reshapes its weights in every call, but the cache may know what it reshapes."""
    base = None if weights is None else weights._base
    is_whole = base is not None and base.layout == torch.strided and _is_same_view(weights, base)
    return base if is_whole else weights


def once_for_each_graph(
    user: object, place: int, lends: bool, function: Any, *arguments: Any, **options: Any
) -> Any:
    """Calls one of PyG's pure functions of a graph, unless its result is known.

    Args:
        place: Tells apart the calls that one layer makes, as for each relation.
        lends: Only PyG's own code will see the result, so it gets the remembered tensors
            themselves. Any other code gets copies.
    """
    given = [*arguments, *options.values()]
    tensors = [value for value in given if isinstance(value, Tensor)]
    settings = [Tensor if isinstance(value, Tensor) else value for value in given]
    are_comparable = all(value is Tensor or isinstance(value, _SETTINGS) for value in settings)
    are_constant = all(is_ordinary(tensor) and not tensor.requires_grad for tensor in tensors)
    if not (tensors and are_comparable and are_constant):
        return function(*arguments, **options)

    def make() -> Any:
        quick = _QUICK_NORMS.get(function.__name__) if lends else None
        found = (quick and quick(*arguments, **options)) or function(*arguments, **options)
        return tuple(map(stored, found)) if type(found) is tuple else stored(found)

    def stored(part: Tensor | None) -> Tensor | int | None:
        """An argument that the function returned is stored as its position, unless it is lent."""
        if part is None:
            return None
        positions = [at for at, tensor in enumerate(tensors) if tensor is part]
        if positions and not lends:
            return positions[0]
        # A result that shared memory with the graph would keep it alive, and change with it.
        return trust(part.clone() if _may_alias(part, tensors) else part)

    def copied(part: Tensor | int | None) -> Tensor | None:
        return tensors[part] if isinstance(part, int) else part if part is None else part.clone()

    name = function, place, lends, *options, *settings, torch.get_default_dtype()
    found = remember(user, name, make, *tensors)
    if lends:
        return found
    return tuple(map(copied, found)) if type(found) is tuple else copied(found)


def _may_alias(part: Tensor, tensors: list[Tensor]) -> bool:
    if any(tensor.layout != torch.strided for tensor in (part, *tensors)):
        return True
    return part.untyped_storage().data_ptr() in [t.untyped_storage().data_ptr() for t in tensors]


def quick_gcn_norm(
    edge_index: Tensor,
    edge_weight: Tensor | None = None,
    num_nodes: Any = None,
    improved: bool = False,
    add_self_loops: bool = True,
    flow: str = "source_to_target",
    dtype: Any = None,
) -> tuple[Tensor, Tensor] | None:
    if edge_weight is not None or improved or not suits_numpy(edge_index, num_nodes, dtype):
        return None
    pairs = (
        with_loops(edge_index.numpy(), num_nodes) if add_self_loops else edge_index.numpy().copy()
    )
    weights = _symmetric_weights(pairs, pairs[int(flow == "source_to_target")], num_nodes)
    return torch.from_numpy(pairs), torch.from_numpy(weights).to(dtype)


def _chebyshev_norm(
    edge_index: Tensor,
    num_nodes: Any,
    edge_weight: Tensor | None,
    normalization: str | None,
    lambda_max: Tensor | None = None,
    dtype: Any = None,
    batch: Tensor | None = None,
) -> tuple[Tensor, Tensor] | None:
    is_usual = edge_weight is None and lambda_max is None and normalization == "sym"
    if not (is_usual and suits_numpy(edge_index, num_nodes, dtype)):
        return None
    pairs = with_loops(edge_index.numpy(), num_nodes)
    weights = -_symmetric_weights(pairs, pairs[0, :-num_nodes], num_nodes)
    weights[-num_nodes:] = 0  # the loops stay, since a mean counts them
    return torch.from_numpy(pairs), torch.from_numpy(weights).to(dtype)


# Without weights, these give what PyG's functions do, and on a small graph far sooner.
_QUICK_NORMS: dict[str, Callable[..., Any]] = {
    "gcn_norm": quick_gcn_norm,
    "__norm__": _chebyshev_norm,
}


def suits_numpy(edges: Tensor, num_nodes: int | None, dtype: torch.dtype | None) -> bool:
    if dtype not in (torch.float32, torch.float64) or not num_nodes or edges.dtype != torch.int64:
        return False
    is_listed = edges.layout == torch.strided and Graph.can_read(edges) and route(edges) == "direct"
    return is_listed and bool(edges.numpy().view(np.uint64).max(initial=0) < num_nodes)


def with_loops(pairs: np.ndarray, count: int) -> np.ndarray:
    """Returns the edges between different nodes, and then a loop for each node."""
    is_proper = pairs[0] != pairs[1]
    proper = pairs if is_proper.all() else pairs.compress(is_proper, 1)
    result = np.empty((2, proper.shape[1] + count), np.int64)
    result[:, : proper.shape[1]], result[:, proper.shape[1] :] = proper, np.arange(count)
    return result


def _symmetric_weights(pairs: np.ndarray, counted: np.ndarray, num_nodes: int) -> np.ndarray:
    """Returns 1 / sqrt(d_i d_j) for each edge, where d counts the nodes in `counted`."""
    degrees = np.bincount(counted, minlength=num_nodes)
    scale = (degrees > 0) / np.sqrt(np.maximum(degrees, 1))
    return scale.take(pairs[0]) * scale.take(pairs[1])


def _edge_sum(
    x: Tensor,
    edge_index: Tensor,
    weights: Tensor | None,
    rows: int,
    averages: bool,
    is_reversed: bool,
) -> Tensor:
    targets, sources = edge_index.unbind()[:: 1 if is_reversed else -1]
    pattern = Adjacency.from_edges(targets, sources, (rows, x.shape[-2]))
    return spmm(weighted(pattern, weights, averages, x.dtype), x)


def _matrix_for(
    x: Tensor,
    edge_index: Tensor,
    weights: Tensor | None,
    rows: int,
    averages: bool,
    is_reversed: bool,
) -> Adjacency:
    graph = Graph(edge_index, edge_sum, is_reversed)
    return graph.matrix((rows, x.shape[-2]), weights, averages, x.dtype)


# For torch.compile it is one opaque op, which neither breaks the program nor freezes the edges.
edge_sum: Op = Op(
    "edge_sum",
    _edge_sum,
    lambda x, *graph: (spmm(_matrix_for(x, *graph), x),),
    lambda _, upstream, *given: [spmm(_matrix_for(*given).transposed(), upstream)],
    fits=lambda *_: True,
    unread=lambda _: ["x"],
    on_gpu=True,
)
