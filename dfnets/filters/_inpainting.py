"""Fills a signal's gaps with the smoothest values that agree with the rest."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import torch
from torch import Tensor

from dfnets._checks import non_negative, positive
from dfnets._dispatch import as_array, route
from dfnets._native import csr_addresses, modules
from dfnets.filters._correctors import System, by_chebyshev
from dfnets.filters._inputs import as_tensor, like
from dfnets.filters._polynomials import series
from dfnets.filters._rounding import MOST_SHARE, hop_error, precision_for, unit_of
from dfnets.filters._solve import ConvergenceError, Solution, solve_filter
from dfnets.graph import (
    HOW_TO_CENTRE,
    Adjacency,
    GraphOperator,
    Spectrum,
    inverse_order,
    once_for_each_operator,
    submatrix,
)
from dfnets.ops import feedback_filter

_MARGINS = [0.04 / 10**power for power in range(8)]  # guesses of 1 - the rate of convergence
_MOST_STEPS = 1_000_000
_MOST_KERNEL_STEPS = 20_000
_MOST_COLUMNS_ALONE = 3  # more are quicker side by side, in the filter's registers
_TOO_WEAK = (
    "some gaps are tied to the known values so weakly, beside the graph's other weights, that the "
    "tolerance cannot be promised; raise the weakest weights or tolerance, or use float64."
)
_ONE_HOP = series([0.0, 1.0], "monomial", 2)


class UnreachableError(ValueError):
    """Some gaps lie in a connected part of the graph that has no known value.

    Attributes:
        node: The index of one of them.
        count: How many there are.
    """

    def __init__(self, node: int, count: int) -> None:
        super().__init__(node, count)
        self.node, self.count = node, count

    def __str__(self) -> str:
        return (
            f"node {self.node} is in a part of the graph where a column has no known value, so "
            f"nothing can fill it ({self.count:,} such nodes in all); join those parts to the "
            "rest, or give each a value."
        )


class _Unknowns(NamedTuple):
    """Holds the nodes to solve for, in the operator's order: the gaps, or with smoothing all."""

    rows: Tensor
    weights: Tensor  # the system's diagonal, for each of them
    is_known: Tensor  # for each node
    smoothing: float


def inpaint(
    operator: GraphOperator,
    x: Tensor | np.ndarray,
    known: Any = None,
    *,
    smoothing: float = 0.0,
    tolerance: float = 1e-4,
) -> Solution:
    """Fills the gaps of a signal by the Tikhonov solve, and returns a `Solution`.

    The result y minimises |y - x|^2 over the known entries, plus `smoothing` times y' L y for the
    uncentred Laplacian L. It is differentiable in x. Columns with the same gaps share a solve.
    Up to three of them are solved by conjugate gradients on the CPU, and more by Chebyshev series.

    Args:
        operator: An undirected graph's Laplacian. With `normalization=None` a gap becomes the
            weighted mean of its neighbours, as suits measurements.
        x: `[N]` or `[..., N, F]`, as a tensor or a numpy array. Values in the gaps are not read.
        known: Booleans, true where x has a value: `[N]`, or of x's shape. Default: all but NaN.
        smoothing: Above 0 the known values are smoothed too. At 0 they are kept as they are.
        tolerance: For the distance from the exact y, as a share of its norm.

    Raises:
        UnreachableError: If some connected part of the graph has no known value.
        ConvergenceError: If gaps are tied to known values too weakly for the tolerance.

    Examples:
        >>> from dfnets import laplacian
        >>> path = laplacian([[0, 1], [1, 2]], normalization=None)
        >>> inpaint(path, np.array([1.0, np.nan, 3.0])).signal.round(3).tolist()
        [1.0, 2.0, 3.0]
    """
    signal = as_tensor("x", x, operator, gaps=True)
    smoothing, tolerance = non_negative("smoothing", smoothing), positive("tolerance", tolerance)
    if not operator.symmetric or operator.lambda_max is None or operator.requires_grad:
        raise ValueError(
            "operator must be an undirected graph's Laplacian, with fixed weights; "
            f"{HOW_TO_CENTRE}."
        )
    rows = _as_columns(signal)
    mask = ~rows.isnan() if known is None else _mask(known, x, signal)
    if not rows.numel():
        return Solution(like(signal.clone(), x), 0, 0, 0.0, "chebyshev")  # type: ignore[type-var]
    if mask.shape[1] == 1 or bool((mask == mask[:, :1]).all()):
        found = [_solve(operator, rows, mask[:, 0], smoothing, tolerance)]
        y = found[0].signal
    else:
        groups: dict[bytes, list[int]] = {}
        for column, gaps in enumerate(mask.T.contiguous().cpu().numpy()):
            groups.setdefault(gaps.tobytes(), []).append(column)
        found = [
            _solve(operator, rows[:, columns], mask[:, columns[0]], smoothing, tolerance)
            for columns in groups.values()
        ]
        places = np.argsort(np.concatenate(list(groups.values())))
        y = torch.cat([part.signal for part in found], 1)[:, places]
    y = y.unflatten(1, signal.shape[::2]).movedim(0, 1) if signal.ndim == 3 else y
    steps, products, errors = zip(*(part[1:4] for part in found), strict=True)
    method = max(found, key=lambda part: part.steps).method
    return Solution(like(y, x), max(steps), sum(products), max(errors), method)  # type: ignore[type-var]


def _as_columns(signal: Tensor) -> Tensor:
    if signal.ndim == 3:
        return signal.movedim(1, 0).flatten(1)
    return signal[:, None] if signal.ndim == 1 else signal


def _mask(known: Any, x: Any, signal: Tensor) -> Tensor:
    mask = known if isinstance(known, Tensor) else torch.from_numpy(np.array(known))
    nodes = signal.shape[max(signal.ndim - 2, 0)]
    if mask.dtype != torch.bool or mask.shape not in ((nodes,), (nodes, 1), tuple(x.shape)):
        raise ValueError(
            f"known must be booleans of shape [{nodes}] or {list(x.shape)}, but it is "
            f"{list(mask.shape)} of {mask.dtype}."
        )
    mask = mask.to(signal.device)
    return (
        mask.reshape(nodes, 1) if mask.numel() == nodes else _as_columns(mask.reshape(signal.shape))
    )


def _solve(
    operator: GraphOperator, x: Tensor, known: Tensor, smoothing: float, tolerance: float
) -> Solution:
    """Solves for columns that have the same gaps."""
    _require_reachable(operator, known)
    _, diagonal, _, of_diagonal = _parts(operator)
    is_known = known.index_select(0, operator.order)
    is_unknown = torch.ones_like(is_known) if smoothing else ~is_known
    kept = torch.from_numpy(np.flatnonzero(as_array(is_unknown))).to(x.device)  # torch's is slower
    if not len(kept):
        return Solution(x.clone(), 0, 0, 0.0, "chebyshev")
    smoothing *= operator.unit  # everything here is in the unit of the stored matrix
    weights = is_known.double() / smoothing + diagonal if smoothing else diagonal.take(kept)
    if weights.min() <= of_diagonal:
        raise ConvergenceError(_TOO_WEAK)
    unknowns = _Unknowns(kept, weights, is_known, smoothing)
    given = torch.where(known[:, None], x, 0)
    is_few = x.shape[1] <= _MOST_COLUMNS_ALONE
    if is_few and not given.requires_grad and route(given, weights) == "direct":
        found = _by_kernel(operator, given, unknowns, tolerance)
        if found is not None:
            return found
    return _by_filter(operator, given, unknowns, tolerance)


def _by_kernel(
    operator: GraphOperator, given: Tensor, unknowns: _Unknowns, tolerance: float
) -> Solution | None:
    """Runs csrc/cpu/gaps.cpp on each column. Returns None unless it proves the tolerance."""
    joining, _, of_edges, of_diagonal = _parts(operator)
    kept, weights, _, smoothing = unknowns
    rounding = unit_of(given.dtype)
    if rounding > (1 - MOST_SHARE) * tolerance:
        return None
    result, steps, errors = torch.empty_like(given), [], []
    for column, filled in zip(given.unbind(1), result.unbind(1), strict=True):
        y = column.index_select(0, operator.order).double()
        sources = y / smoothing if smoothing else torch.zeros_like(weights)
        addresses = kept.data_ptr(), weights.data_ptr(), sources.data_ptr()
        taken, error = modules["cpu"].fill_gaps(
            csr_addresses(joining),
            (*addresses, len(kept), of_edges, of_diagonal),
            tolerance - rounding,
            _MOST_KERNEL_STEPS,
            y.data_ptr(),
            torch.get_num_threads(),
        )
        error += rounding * (1 + error)
        if error > tolerance:
            return None
        torch.index_select(y.to(given.dtype), 0, _rows_of_nodes(operator), out=filled)
        steps.append(taken)
        errors.append(error)
    products = sum(steps) + 2 * len(steps)  # the first residual and the last
    return Solution(result, max(steps), products, max(errors), "cg")


def _by_filter(
    operator: GraphOperator, given: Tensor, unknowns: _Unknowns, tolerance: float
) -> Solution:
    """Divided by its diagonal, the system is y = B y + b: a first-order filter on the matrix B.

    The known values enter once, through b.
    """
    joining, diagonal, of_edges, of_diagonal = _parts(operator)
    kept, weights, is_known, smoothing = unknowns
    free = operator.order.index_select(0, kept).long()
    matrix = submatrix(joining, kept, 1 / weights)
    rate, products = _rate(matrix)
    matrix = matrix.with_spectrum(Spectrum(rate, True, math.sqrt(weights.max() / weights.min())))
    # Rounding B or b is a change of the problem, which the solve then amplifies.
    reach = math.sqrt(max(weights.max(), diagonal.max()) / weights.min()) / (1 - rate)
    stored, hop = of_edges + of_diagonal / float(weights.min()), 1 + hop_error(operator)
    dtype, left, rounding = precision_for(
        given.dtype, tolerance, lambda dtype: reach * (stored + unit_of(dtype) * hop), 1
    )
    pulled, factors = given.to(dtype), 1 / (weights * (smoothing or 1))
    if not smoothing:  # in a gap, the weighted sum of the neighbours
        pulled = feedback_filter(operator, pulled, [], [0.0, -1 / operator.unit], steps=1)
    else:
        factors *= is_known
    forcing = pulled.index_select(0, free).mul_(factors[:, None].to(dtype))
    try:
        found = solve_filter(matrix, forcing, [-1.0], [1.0], tolerance=left, max_steps=_MOST_STEPS)
    except ConvergenceError as error:
        raise error if not forcing.isfinite().all() else ConvergenceError(_TOO_WEAK) from None
    y = given.index_copy_(0, free, found.signal.to(given.dtype))
    return found._replace(
        signal=y, products=found.products + products, error=found.error + rounding
    )


@once_for_each_operator
def _parts(operator: GraphOperator) -> tuple[Adjacency, Tensor, float, float]:
    """Returns the edges' weights and the uncentred diagonal, in the operator's order and unit.

    Then come the relative error of those weights, and the absolute error of that diagonal.
    """
    matrix = operator.adjacency(torch.float64).to_scipy()
    joining = scipy.sparse.diags_array(matrix.diagonal(), format="csr") - matrix
    if (joining.data < 0).any():
        raise ValueError(
            "operator has edges of negative weight, so it is no Laplacian to smooth by."
        )
    precision = unit_of(torch.float32 if operator.is_rounded else operator.dtype)
    if operator.diagonal is None:
        half = (operator.lambda_max or 2) / 2 / operator.unit
        diagonal, errors = matrix.diagonal() + half, (precision, precision * half)
    else:
        diagonal = operator.diagonal.numpy()[operator.order.cpu().numpy()] / operator.unit
        is_exact = np.array_equal(joining.sum(1), diagonal)  # as it is for whole weights
        errors = (0.0 if is_exact else precision), 0.0
    edges = Adjacency.from_scipy(joining, symmetric=True)
    return edges, torch.from_numpy(diagonal).to(operator.device, torch.float64), *errors


def _rate(matrix: GraphOperator) -> tuple[float, int]:
    """A proven bound on B's eigenvalues: max (B v) / v, for a v that nearly solves v = B v + 1."""
    ones, products = torch.ones(matrix.num_nodes, 1, dtype=torch.float64, device=matrix.device), 0
    for margin in _MARGINS:
        guessed = matrix.with_spectrum(Spectrum(1 - margin, True, 1.0))
        system = System(guessed, -ones[0], "monomial", [_ONE_HOP], 1 - margin)
        # Any positive v gives a proof, so while the margin is wide only its check needs float64.
        forcing = ones.float() if margin > 1e-3 else ones
        v, _, used = by_chebyshev(system, forcing, 2.5 * margin, _MOST_STEPS)
        v = v.double()
        image, products = feedback_filter(matrix, v, [], [0.0, 1.0], steps=1), products + used + 1
        if v.min() > 0 and (v - image).min() > 0.3:
            return max(float((image / v).max()) + 1e-12, 1e-3), products
    raise ConvergenceError(_TOO_WEAK)


def _require_reachable(operator: GraphOperator, known: Tensor) -> None:
    count, components = _components(operator)
    if count == 1 and known.any():
        return
    has_value = np.zeros(count, bool)
    has_value[components[known.cpu().numpy()]] = True
    if not has_value.all():
        unreached = np.flatnonzero(~has_value[components])
        raise UnreachableError(int(unreached[0]), len(unreached))


@once_for_each_operator
def _components(operator: GraphOperator) -> tuple[int, np.ndarray]:
    stored = operator.adjacency(torch.float64).to_scipy()
    # The matrix is symmetric, so this finds the same without making its transpose.
    count, labels = scipy.sparse.csgraph.connected_components(stored, connection="strong")
    return count, labels[_rows_of_nodes(operator).cpu().numpy()]


@once_for_each_operator
def _rows_of_nodes(operator: GraphOperator) -> Tensor:
    return inverse_order(operator.order)
