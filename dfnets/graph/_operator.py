"""A square sparse matrix, prepared once for filtering."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.utils import _pytree

from dfnets._checks import positive
from dfnets._dispatch import as_array, route
from dfnets._formats import check_version
from dfnets._migrations import current_operator_state
from dfnets._native import csr_addresses, modules
from dfnets.graph._adjacency import Adjacency
from dfnets.graph._inputs import Entries, sparse_entries, to_scipy
from dfnets.graph._partition import Partition
from dfnets.graph._spectrum import Spectrum, spectrum_of

_FORMAT_VERSION = 3  # of its state
_WINDOW = 256
_FEWEST_GROUPED = 1024  # smaller graphs are in cache whatever their order


class GraphOperator:
    """An operator is a graph as the filters need it: an immutable sparse N x N matrix L.

    Make one with `laplacian` or `from_matrix`.

    An operator with float64 values also keeps them as float32, and each call uses the precision
    of its signal. `to(torch.float32)` frees the float64 values.
    """

    # The rest of the package reads these attributes, and changes them only through `replace`.
    order: Tensor  # row and column i of the stored matrix stand for node order[i]
    spectrum: Spectrum
    unit = 1.0  # L is this power of two times the stored matrix, whose powers so stay within range
    is_rounded = False  # its values have been rounded to float32
    diagonal: Tensor | None = None  # before centring, which can cancel it; in the caller's order
    is_ordered = True  # if not, the nodes are still in the caller's order
    is_as_given = False  # it comes from `from_matrix`
    pattern_scale = 0.0  # not 0 for an unweighted graph; see csrc/cpu/shortcuts.h
    partition: Partition | None = None  # on several ranks, the rows of the signals that each holds
    _exact: Adjacency
    _single: Adjacency  # the same in float32
    _lambda_max: float | None
    _symmetric: bool

    def __init__(self) -> None:
        raise TypeError("make a GraphOperator with dfnets.laplacian or GraphOperator.from_matrix.")

    @classmethod
    def from_matrix(cls, matrix: Any, *, lambda_max: float | None = None) -> "GraphOperator":
        """Takes a square scipy or torch sparse matrix as it is, symmetric or not.

        Args:
            matrix: L. Repeated entries add up; a torch matrix keeps its gradient. One that is
                symmetric but for rounding is made symmetric.
            lambda_max: If L is a Laplacian less `lambda_max / 2`, that bound, so that a filter
                designed for another is refused.

        Raises:
            ValueError: If `lambda_max` is given, and the matrix is not centred for it.
        """
        entries = sparse_entries("matrix", matrix)
        if entries.shape[0] != entries.shape[1]:
            raise ValueError(f"matrix must be square, but its shape is {entries.shape}.")
        if lambda_max is not None:
            lambda_max = positive("lambda_max", lambda_max)
        host = to_scipy(entries := _symmetrised(entries))
        symmetric, values = (host != host.T).nnz == 0, entries.values.cpu()
        stored = (values != 0) | values.requires_grad
        rows, columns = (torch.tensor(ends)[stored] for ends in entries[:2])
        adjacency = Adjacency.from_edges(rows, columns, entries.shape, values[stored])
        spectrum = spectrum_of(host, symmetric, lambda_max)
        operator = make_operator(adjacency, spectrum, lambda_max, symmetric=symmetric)
        return operator.replace(is_as_given=True).reordered().to(entries.values.device)

    @property
    def num_nodes(self) -> int:
        """L has this many rows and columns."""
        return self.order.shape[0]

    @property
    def num_entries(self) -> int:
        """L stores this many entries, the diagonal included."""
        return self._exact.columns.shape[0]

    @property
    def lambda_max(self) -> float | None:
        """L is centred for this highest frequency. A matrix given without one has None."""
        return self._lambda_max

    @property
    def symmetric(self) -> bool:
        """This is true if L equals its transpose."""
        return self._symmetric

    @property
    def spectral_radius_bound(self) -> float:
        """No eigenvalue of L is larger than this in magnitude."""
        return self.spectrum.radius

    @property
    def norm_bound(self) -> float:
        """The 2-norm of L is at most this."""
        return self.spectrum.radius * self.spectrum.distortion

    @property
    def dtype(self) -> torch.dtype:
        """The values are stored in this precision."""
        return self._exact.values.dtype

    @property
    def device(self) -> torch.device:
        """The matrix is on this device."""
        return self.order.device

    @property
    def requires_grad(self) -> bool:
        """This is true if gradients flow to the edges' weights."""
        return self._exact.values.requires_grad

    def to(self, *args: Any, **kwargs: Any) -> "GraphOperator":
        """Returns the operator on another device or with another dtype, as `Tensor.to` does.

        Values are never less precise than float32: half precision gives float32.
        """
        target = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
        if not target.is_floating_point():
            raise TypeError(f"an operator needs a floating-point dtype, but got {target.dtype}.")
        dtype = torch.promote_types(target.dtype, torch.float32)
        if (target.device, dtype) == (self.device, self.dtype):
            return self
        exact = self._exact.with_dtype(dtype).to(target.device)
        single = exact.with_dtype(torch.float32)
        is_rounded = self.is_rounded or dtype.itemsize < self.dtype.itemsize
        order = self.order.to(target.device)
        return self.replace(order=order, _exact=exact, _single=single, is_rounded=is_rounded)

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Returns a copy of L, in the caller's numbering of the nodes."""
        rows, columns = map(as_array, self.entries())
        return to_scipy(Entries(rows, columns, self._exact.values * self.unit, self._exact.shape))

    def __repr__(self) -> str:
        return (
            f"GraphOperator(num_nodes={self.num_nodes}, num_entries={self.num_entries}, "
            f"symmetric={self.symmetric}, lambda_max={self.lambda_max}, device='{self.device}')"
        )

    # What follows serves the rest of the package, and so has no place in the reference.

    def adjacency(self, dtype: torch.dtype = torch.float32) -> Adjacency:
        # The stored matrix, which is L divided by `unit`.
        return self._single if dtype == torch.float32 else self._exact.with_dtype(dtype)

    def entries(self) -> tuple[Tensor, Tensor]:
        # The row and the column of each stored entry, in the caller's numbering.
        matrix, nodes = self._exact, self.order
        return nodes.index_select(0, matrix.entry_rows()), nodes.index_select(0, matrix.columns)

    @property
    def nbytes(self) -> int:
        return self._exact.nbytes + 2 * self._single.values.nbytes + self.order.nbytes

    def replace(self, **attributes: Any) -> "GraphOperator":
        twin = object.__new__(GraphOperator)
        for name, value in {**self.__dict__, **attributes}.items():
            setattr(twin, name, value)
        return twin

    def with_spectrum(self, spectrum: Spectrum) -> "GraphOperator":
        # Its Chebyshev polynomials then span that spectrum.
        return self.replace(spectrum=spectrum, _lambda_max=2 * spectrum.radius)

    def transposed(self) -> "GraphOperator":
        if self._symmetric:
            return self
        return self.replace(_exact=self._exact.transposed(), _single=self._single.transposed())

    def reordered(self) -> "GraphOperator":
        # In the order that the kernels run fastest in. Each row keeps the order of its entries, so
        # results keep their last bits.
        if self.is_ordered:
            return self
        pattern = self._exact.map_values(lambda values: torch.ones_like(values, dtype=torch.bool))
        order = torch.from_numpy(fast_order(pattern.to_scipy())).to(self.device)
        position = inverse_order(order)

        def renumbered(matrix: Adjacency) -> tuple[Any, ...]:
            ends = position[matrix.entry_rows()], position[matrix.columns]
            return Adjacency.from_edges(*ends, matrix.shape, matrix.values)[:3]

        by_row = renumbered(self._exact)
        by_column = by_row if self._symmetric else renumbered(self._exact.transposed())
        return self.replace(is_ordered=True)._store(Adjacency(*by_row, *by_column), order)

    def _store(self, exact: Adjacency, order: Tensor) -> "GraphOperator":
        self.order, self._exact, self._single = order, exact, exact.with_dtype(torch.float32)
        if self.is_ordered and self._symmetric and route(self._single.values) == "direct":
            self.pattern_scale = modules["cpu"].pattern_scale(csr_addresses(self._single))
        return self

    def __getstate__(self) -> dict[str, Any]:
        """The state is plain data and tensors, which torch loads without running code."""
        names = "order", "unit", "diagonal", "is_rounded", "is_ordered", "is_as_given"
        return {name: getattr(self, name) for name in names} | {
            "format_version": _FORMAT_VERSION,
            "adjacency": tuple(self._exact),
            "spectrum": tuple(self.spectrum),
            "lambda_max": self._lambda_max,
            "symmetric": self._symmetric,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = current_operator_state(state)
        check_version("the operator", state.pop("format_version"), _FORMAT_VERSION)
        self._lambda_max, self._symmetric = state.pop("lambda_max"), state.pop("symmetric")
        self.spectrum, exact = Spectrum(*state.pop("spectrum")), Adjacency(*state.pop("adjacency"))
        if "unit" not in state:
            exact, self.unit = _in_its_own_unit(exact, self.spectrum)
        vars(self).update(state)
        self._store(exact, self.order)


def make_operator(
    adjacency: Adjacency,
    spectrum: Spectrum,
    lambda_max: float | None = None,
    *,
    symmetric: bool = False,
    order: Tensor | None = None,
) -> GraphOperator:
    """Without an `order` the nodes are in the caller's, which suits a graph that is used once."""
    operator = object.__new__(GraphOperator)
    operator.spectrum, operator._lambda_max, operator._symmetric = spectrum, lambda_max, symmetric
    operator.is_ordered = order is not None
    if order is None:
        order = torch.arange(adjacency.shape[0], dtype=torch.int32, device=adjacency.values.device)
    matrix, operator.unit = _in_its_own_unit(adjacency.compact(symmetric=symmetric), spectrum)
    return operator._store(matrix, order)


def _in_its_own_unit(matrix: Adjacency, spectrum: Spectrum) -> tuple[Adjacency, float]:
    """Divides by a power of two, which is exact, so that the spectrum's radius is near 1."""
    if 0.25 <= spectrum.radius <= 4 or not 0 < spectrum.radius < math.inf:
        return matrix, 1.0
    unit = 2.0 ** round(math.log2(spectrum.radius))
    return matrix.map_values(lambda values: (values.double() / unit).to(values.dtype)), unit


def operator_from_state(state: dict[str, Any]) -> GraphOperator:
    """Undoes `__getstate__`."""
    operator = object.__new__(GraphOperator)
    operator.__setstate__(state)
    return operator


def partition_of(graph: Any) -> Partition | None:
    return graph.partition if isinstance(graph, GraphOperator) else None


def inverse_order(order: Tensor) -> Tensor:
    """Returns the row of each node."""
    rows = torch.arange(order.shape[0], device=order.device)
    return rows.scatter(0, order.long(), rows)


def fast_order(pattern: scipy.sparse.csr_array) -> np.ndarray:
    """Numbers the nodes so that the kernels run fast.

    Communities come together, for the cache. Within a window, rows are sorted by their length, for
    the branch predictor.
    """
    n = pattern.shape[0]
    offsets, columns = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int32, copy=False)
    order = np.arange(n, dtype=np.int32)
    if n >= _FEWEST_GROUPED and "cpu" in modules:
        addresses = (offsets.ctypes.data, columns.ctypes.data, 0, n, len(columns))
        modules["cpu"].community_order(addresses, order.ctypes.data)
    lengths = np.diff(offsets)[order]
    return order[np.lexsort((-lengths, np.arange(n) // _WINDOW))]


def _symmetrised(entries: Entries) -> Entries:
    """The mean of the matrix and its transpose if only rounding parts them, or else the matrix."""
    host = to_scipy(entries)
    difference = abs(host - host.T)
    beyond_rounding = difference > 4 * np.finfo(host.dtype).eps * abs(host)
    if entries.values.requires_grad or not difference.count_nonzero() or beyond_rounding.nnz:
        return entries
    mean = sparse_entries("matrix", host / 2 + host.T / 2)
    return mean._replace(values=mean.values.to(entries.values.device))


# `torch.export` takes an operator as an argument once it can see the tensors inside.
def _flatten(operator: GraphOperator) -> tuple[list[Any], list[Any]]:
    tensors = [operator.order, *operator._exact[:6], *operator._single[:6]]
    return tensors, [operator.lambda_max, operator.symmetric, operator.unit, *operator.spectrum]


def _flatten_with_keys(operator: GraphOperator) -> tuple[list[tuple[Any, Tensor]], list[Any]]:
    tensors, context = _flatten(operator)
    return [(_pytree.SequenceKey(i), tensor) for i, tensor in enumerate(tensors)], context


def _unflatten(tensors: Iterable[Tensor], context: list[Any]) -> GraphOperator:
    operator = object.__new__(GraphOperator)
    operator.order, *parts = tensors
    operator._exact, operator._single = Adjacency(*parts[:6]), Adjacency(*parts[6:])
    operator._lambda_max, operator._symmetric, operator.unit, *bounds = context
    operator.spectrum = Spectrum(*bounds)
    return operator


_pytree.register_pytree_node(
    GraphOperator,
    _flatten,
    _unflatten,
    serialized_type_name="dfnets.GraphOperator",
    flatten_with_keys_fn=_flatten_with_keys,
)
