"""Fills a signal's gaps with the smoothest values that agree with the rest."""

import math
from typing import Any

import numpy as np
import scipy.sparse.csgraph
import torch
from torch import Tensor

from dfnets._checks import non_negative, positive
from dfnets.filters._correctors import System, by_chebyshev
from dfnets.filters._polynomials import series
from dfnets.filters._rounding import unit_of, warn_of_rounding
from dfnets.filters._signals import as_tensor, like
from dfnets.filters._solve import ConvergenceError, Solution, solve_filter
from dfnets.graph import (
    HOW_TO_CENTRE,
    Csr,
    GraphOperator,
    Spectrum,
    from_parts,
    once_for_each_operator,
)
from dfnets.ops import feedback_filter

_MARGINS = [0.04 / 10**power for power in range(8)]  # guesses of 1 - the rate of convergence
_MOST_STEPS = 1_000_000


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

    Args:
        operator: An undirected graph's Laplacian. With `normalization=None` a gap becomes the
            weighted mean of its neighbours, as suits measurements.
        x: `[N]` or `[..., N, F]`, as a tensor or a numpy array. Values in the gaps are not read.
        known: Booleans, true where x has a value: `[N]`, or of x's shape. Default: all but NaN.
        smoothing: Above 0 the known values are smoothed too. At 0 they are kept as they are.
        tolerance: For the distance from the exact y, as a share of its norm.

    Raises:
        ValueError: If some connected part of the graph has no known value.

    Example:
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
    return Solution(like(y, x), max(steps), sum(products), max(errors), "chebyshev")  # type: ignore[type-var]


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
    """Divided by its diagonal, the system is y = B y + b: a first-order filter on the matrix B.

    Without smoothing only the gaps are unknowns, and the known values enter once, through b.
    """
    order, diagonal = operator._order.long(), _parts(operator)[-1]
    is_known = known.index_select(0, order)
    is_free = torch.ones_like(is_known) if smoothing else ~is_known
    weights = (is_known / smoothing + diagonal if smoothing else diagonal)[is_free]
    if not (weights > 0).all():
        raise _unreached(operator, known)
    if not len(weights):
        return Solution(x.clone(), 0, 0, 0.0, "chebyshev")
    given, free = torch.where(known[:, None], x, 0), order[is_free]
    pulled = given.double() / smoothing if smoothing else _from_neighbours(operator, given)
    matrix = _among(operator, is_free, 1 / weights)
    rate, products = _rate(matrix, operator, known)
    matrix._lambda_max = 2 * rate
    matrix._spectrum = Spectrum(rate, True, math.sqrt(weights.max() / weights.min()))
    forcing = pulled.index_select(0, free) / weights[:, None]
    left = max(tolerance - unit_of(x.dtype), tolerance / 2)  # for storing the result
    found = solve_filter(matrix, forcing, [-1.0], [1.0], tolerance=left, max_steps=_MOST_STEPS)
    if (error := found.error + unit_of(x.dtype)) > tolerance:
        warn_of_rounding(x.dtype, error, tolerance)
    y = given.index_put((free,), found.signal.to(x.dtype))
    return found._replace(signal=y, products=found.products + products, error=error)


def _from_neighbours(operator: GraphOperator, given: Tensor) -> Tensor:
    """Where `given` is 0, the weighted sum of its neighbours."""
    return feedback_filter(operator, given.double(), [], [0.0, -1.0], steps=1)


@once_for_each_operator
def _parts(operator: GraphOperator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each entry's row, column and weight of an edge, and the uncentred Laplacian's diagonal."""
    matrix = operator._matrices(torch.float64)[0]
    rows, half = matrix.rows(), (operator.lambda_max or 2) / 2
    is_diagonal = rows == matrix.columns
    if (matrix.values[~is_diagonal] > 0).any():
        raise ValueError(
            "operator has edges of negative weight, so it is no Laplacian to smooth by."
        )
    diagonal = matrix.values.new_full((operator.num_nodes,), half)
    diagonal.index_add_(0, rows[is_diagonal], matrix.values[is_diagonal])
    return rows, matrix.columns.long(), -matrix.values * ~is_diagonal, diagonal


def _among(operator: GraphOperator, is_kept: Tensor, scale: Tensor) -> GraphOperator:
    """The weights of the edges between the kept nodes, with each row times its `scale`."""
    rows, columns, joining, _ = _parts(operator)
    places = torch.where(is_kept, is_kept.cumsum(0) - 1, -1).int()
    rows, columns = places.index_select(0, rows), places.index_select(0, columns)
    [kept] = (((rows | columns) >= 0) & (joining != 0)).nonzero(as_tuple=True)
    rows, columns, joining = (part.index_select(0, kept) for part in (rows, columns, joining))
    offsets = torch.nn.functional.pad(rows.bincount(minlength=len(scale)).cumsum(0), (1, 0))
    both = [
        Csr(offsets, columns, joining * scale.index_select(0, side)) for side in (rows, columns)
    ]
    order = torch.arange(len(scale), dtype=torch.int32, device=scale.device)
    return from_parts(order, both, operator._spectrum, None)


def _rate(matrix: GraphOperator, operator: GraphOperator, known: Tensor) -> tuple[float, int]:
    """A proven bound on B's eigenvalues: max (B v) / v, for a v that nearly solves v = B v + 1."""
    ones, products = torch.ones(matrix.num_nodes, 1, dtype=torch.float64, device=matrix.device), 0
    for margin in _MARGINS:
        matrix._lambda_max = 2 * (1 - margin)
        loop = series([0.0, 1.0], "monomial", 2)
        system = System(matrix, -ones[0], "monomial", "auto", [loop], 1 - margin)
        v, _, used = by_chebyshev(system, ones, 0.1, _MOST_STEPS)
        image, products = feedback_filter(matrix, v, [], [0.0, 1.0], steps=1), products + used + 1
        if v.min() > 0 and (v - image).min() > 0.3:
            return max(float((image / v).max()) + 1e-12, 1e-3), products
        if margin == _MARGINS[1] and _count_unreached(operator, known):
            raise _unreached(operator, known)
    raise ConvergenceError(
        "the gaps are too weakly tied to known values; raise the edges' weights."
    )


def _count_unreached(operator: GraphOperator, known: Tensor) -> int:
    _, parts = scipy.sparse.csgraph.connected_components(operator.to_scipy(), directed=False)
    return int((~np.isin(parts, parts[known.cpu().numpy()])).sum())


def _unreached(operator: GraphOperator, known: Tensor) -> ValueError:
    return ValueError(
        f"{_count_unreached(operator, known):,} nodes are in parts of the graph where a column "
        "has no known value, so nothing can fill them; join those parts to the rest, or give each "
        "a value."
    )
