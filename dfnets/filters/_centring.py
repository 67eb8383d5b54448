"""A filter and an operator must agree on the interval of frequencies."""

from dfnets._checks import positive
from dfnets.graph import (
    HOW_TO_CENTRE,
    GraphOperator,
    has_plain_tensors,
    is_uncentred_laplacian,
    once_for_each_operator,
)
from dfnets.ops import check_operator


def check_centring(operator: GraphOperator, lambda_max: float, basis: str) -> None:
    """Refuses an operator that is centred for another interval than the filter."""
    check_operator(operator)
    centred_for = operator.lambda_max
    if centred_for is None:  # the op then scales Chebyshev polynomials as for 2
        centred_for = lambda_max if basis == "monomial" else 2.0
    if abs(centred_for - lambda_max) > 1e-9:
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
    """The highest frequency that a filter is to be designed for."""
    if not isinstance(given, GraphOperator):
        return positive("lambda_max", given)
    if given.lambda_max is None:
        raise ValueError(f"the operator has no lambda_max; if it is a Laplacian, {HOW_TO_CENTRE}.")
    return given.lambda_max


def require_centred(operator: GraphOperator) -> None:
    """Refuses a matrix of the user's own that is a Laplacian whose frequencies start at 0."""
    if has_plain_tensors() and _is_uncentred(operator):
        raise ValueError(f"the filter needs a centred Laplacian, but this is not; {HOW_TO_CENTRE}.")


@once_for_each_operator
def _is_uncentred(operator: GraphOperator) -> bool:
    return is_uncentred_laplacian(operator.to_scipy(), operator.symmetric)
