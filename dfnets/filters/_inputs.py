"""What the filters take: signals as arrays or tensors, and operators that are centred for them."""

import warnings
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from dfnets._checks import positive
from dfnets._dispatch import can_read_values
from dfnets.graph import (
    HOW_TO_CENTRE,
    GraphOperator,
    eigenvalue_range,
    is_uncentred_laplacian,
    once_for_each_operator,
)
from dfnets.ops import check_operator, check_signal

Signal = TypeVar("Signal", Tensor, np.ndarray)
_SLACK = 1e-6  # of an interval of frequencies, for rounding


def as_tensor(name: str, signal: Any, operator: GraphOperator, *, gaps: bool = False) -> Tensor:
    """Returns the signal as the op takes it: `[N]`, `[N, F]` or `[B, N, F]`. `gaps` allows NaN."""
    check_operator(operator)
    if isinstance(signal, np.ndarray):
        signal = _from_array(name, signal, gaps).to(operator.device)
    if isinstance(signal, Tensor) and signal.ndim > 3:
        signal = signal.flatten(0, -3)
    check_signal(name, signal, operator)
    return signal


def like(result: Tensor, given: Signal, shape: tuple[int, ...] | None = None) -> Signal:
    """Returns the result as the kind of thing that was given, and by default in its shape."""
    result = result.reshape(given.shape if shape is None else shape)
    return result.detach().cpu().numpy() if isinstance(given, np.ndarray) else result


def _from_array(name: str, array: np.ndarray, gaps: bool) -> Tensor:
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    size = array.dtype.itemsize if array.dtype.kind == "f" else 8
    values = np.ma.filled(array.astype(f"=f{min(size, 8)}", copy=False), np.nan)
    values = values.copy() if any(s < 0 or s % values.itemsize for s in values.strides) else values
    with warnings.catch_warnings():  # it is never written to
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        tensor = torch.from_numpy(np.asarray(values))
    if not gaps and not tensor.sum().isfinite() and not tensor.isfinite().all():
        raise ValueError(
            f"{name} holds a NaN or an infinity; fill gaps with dfnets.filters.inpaint."
        )
    return tensor


def check_centring(operator: GraphOperator, lambda_max: float, basis: str) -> None:
    """Refuses an operator that is centred for another interval than the filter."""
    check_operator(operator)
    centred_for = operator.lambda_max
    if centred_for is None:  # the op then scales Chebyshev polynomials as for 2
        centred_for = lambda_max if basis == "monomial" else 2.0
    if abs(centred_for - lambda_max) > 1e-9 * lambda_max:
        raise ValueError(
            f"the filter is for lambda_max={lambda_max} but the operator has lambda_max="
            f"{operator.lambda_max}; "
            + (
                f"if it is a Laplacian, {HOW_TO_CENTRE}."
                if operator.lambda_max is None
                else "give both the same, as in design_filter(..., lambda_max=operator.lambda_max)."
            )
        )


def interval_of(given: float | GraphOperator) -> float:
    """Returns the highest frequency that a filter is to be designed for."""
    if not isinstance(given, GraphOperator):
        return positive("lambda_max", given)
    if given.lambda_max is None:
        raise ValueError(f"the operator has no lambda_max; if it is a Laplacian, {HOW_TO_CENTRE}.")
    return given.lambda_max


def require_centred(operator: GraphOperator) -> None:
    """Refuses a matrix of the user's own that is a Laplacian whose frequencies start at 0."""
    if can_read_values() and _is_uncentred(operator):
        raise ValueError(f"the filter needs a centred Laplacian, but this is not; {HOW_TO_CENTRE}.")


def require_fitted_frequencies(operator: GraphOperator, lambda_max: float) -> None:
    """Refuses an operator that may have frequencies where no response has been fitted.

    Outside of the real interval from 0 to `lambda_max`, a fit can be off by any amount.
    """
    spectrum, reach = operator.spectrum, lambda_max / 2 * (1 + _SLACK)
    if not spectrum.real:
        cause = "be complex, as a directed graph's are"
        remedy = "use an undirected graph's laplacian, or first_order_filter or pagerank"
    elif spectrum.radius > reach and _found_radius(operator) > reach:
        cause = "lie outside of that range"
        remedy = "build it by dfnets.laplacian with no lambda_max, and fit for lambda_max=operator"
    else:
        return
    raise ValueError(
        f"the response was fitted for real frequencies from 0 to lambda_max={lambda_max:g}, and "
        f"this operator's may {cause}; {remedy}."
    )


@once_for_each_operator
def _found_radius(operator: GraphOperator) -> float:
    """The bound on a matrix of the user's own can be loose, so its eigenvalues are sought."""
    if not (operator.symmetric and operator.is_as_given):
        return operator.spectrum.radius
    found = eigenvalue_range(operator.to_scipy())
    return max(-found.lowest, found.highest)


@once_for_each_operator
def _is_uncentred(operator: GraphOperator) -> bool:
    return is_uncentred_laplacian(operator.to_scipy(), operator.symmetric)
