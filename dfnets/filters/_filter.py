"""The filter type: coefficients, with what can be proven about them."""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dfnets._checks import finite, non_negative, one_of, positive, whole_number
from dfnets._dispatch import current_backend, use_backend
from dfnets._files import write_text
from dfnets._formats import check_version
from dfnets.filters._inputs import (
    Signal,
    as_tensor,
    check_centring,
    like,
    require_centred,
    require_fitted_frequencies,
)
from dfnets.filters._polynomials import Series, bound_on, largest_magnitude, series, stable_radius
from dfnets.filters._rounding import precision_for, rounding_error, unit_of
from dfnets.filters._solve import Method, Solution, solve_filter
from dfnets.graph import HOW_TO_CENTRE, GraphOperator, Spectrum
from dfnets.ops import BASES, Backend, Basis, feedback_filter

_FORMAT_VERSION = 1
_GAIN_POINTS = 4001
_ROUGH_GAIN_POINTS = 129


class Filter:
    """A filter weakens some frequencies of a signal on a graph, and keeps others.

    It is immutable. With L the centred Laplacian, it repeats this step:

        P = -(psi_1 L + ... + psi_p L^p)        Q = phi_0 I + ... + phi_q L^q
        y_0 = x        y_t = P y_(t-1) + Q x        limit: (I - P)^-1 Q x

    Most come from `design_filter`.

    Args:
        feedback: psi_1..psi_p, the coefficients of P. With none, a step gives Q x.
        feedforward: phi_0..phi_q, the coefficients of Q.
        lambda_max: The frequency bound of the operators that the filter is for.
        basis: `"chebyshev"` puts T_j(2 L / lambda_max) in the place of L^j.
        error: The root-mean-square distance from the response that was wanted, if any. It holds
            for real frequencies from 0 to `lambda_max`, so `apply` and `solve` refuse others.
        steps: The number of steps that the filter was designed for; None for its limit.

    Examples:
        >>> Filter([0.9], [0.1]).response([0.0, 1.0]).round(3).tolist()
        [1.0, 0.1]
    """

    def __init__(
        self,
        feedback: Any,
        feedforward: Any,
        *,
        lambda_max: float = 2.0,
        basis: Basis = "monomial",
        error: float | None = None,
        steps: int | None = None,
    ) -> None:
        one_of("basis", basis, BASES)
        self._feedback = _numbers("feedback", feedback)
        self._feedforward = _numbers("feedforward", feedforward)
        if not self._feedforward:
            raise ValueError("feedforward is empty, but it needs at least phi_0.")
        self._lambda_max, self._basis = positive("lambda_max", lambda_max), basis
        self._error = None if error is None else non_negative("error", error)
        self._steps = None if steps is None else whole_number("steps", steps, 1)
        self._contraction = largest_magnitude(self._loop(), self._lambda_max / 2)
        # Plain numbers, so that the check in each call is cheap and can be compiled.
        self._stable_radii = tuple(
            stable_radius(self._loop(), real, self._lambda_max / 2) for real in (False, True)
        )

    @property
    def feedback(self) -> np.ndarray:
        """The coefficients psi_1..psi_p make up P."""
        return np.array(self._feedback, np.float64)

    @property
    def feedforward(self) -> np.ndarray:
        """The coefficients phi_0..phi_q make up Q."""
        return np.array(self._feedforward, np.float64)

    @property
    def lambda_max(self) -> float:
        """The filter is for operators that are centred for this highest frequency."""
        return self._lambda_max

    @property
    def basis(self) -> Basis:
        """The coefficients multiply powers ("monomial") or "chebyshev" polynomials of L."""
        return self._basis

    @property
    def error(self) -> float | None:
        """A design is this far from the response that was wanted. Others have None."""
        return self._error

    @property
    def steps(self) -> int | None:
        """The filter was designed for so many steps. None means for its limit."""
        return self._steps

    @property
    def contraction(self) -> float:
        """This is the maximum of |P|. Below 1, each step shrinks the error by it."""
        return self._contraction

    @property
    def gain(self) -> float:
        """This is the largest magnitude of the response, at the steps that it is for."""
        frequencies = np.linspace(0, self._lambda_max, _GAIN_POINTS)
        return float(np.abs(self.response(frequencies, self._steps)).max())

    def with_gain(self, gain: float) -> "Filter":
        """Returns a filter with a response of the same shape, whose peak is `gain`.

        That scales Q, and P too in a filter for a single step.
        """
        if self._steps not in (None, 1) or not 0 < self.gain < math.inf:
            raise ValueError(
                "a gain needs a finite response that is not zero, designed for one step or for "
                "the limit; omit gain or the filter's steps."
            )
        factor = positive("gain", gain) / self.gain
        return Filter(
            self.feedback * (factor if self._steps else 1),
            self.feedforward * factor,
            lambda_max=self._lambda_max,
            basis=self._basis,
            error=None if self._error is None else self._error * factor,
            steps=self._steps,
        )

    def response(self, frequencies: Any, steps: int | None = None) -> Any:
        """Returns the gain at uncentred frequencies, after `steps` steps or in the limit.

        Returns a tensor for a tensor, and otherwise an array.
        """
        if isinstance(frequencies, Tensor):
            gains = torch.as_tensor(self.response(frequencies.detach().cpu().tolist(), steps))
            return gains.to(frequencies.device, torch.result_type(frequencies, 1.0))
        centred = np.asarray(frequencies, np.float64) - self._lambda_max / 2
        loop, forcing = self._loop()(centred), self._forcing()(centred)
        if steps is None:
            return forcing / (1 - loop)
        gain = np.ones_like(centred)
        for _ in range(whole_number("steps", steps, 0)):
            gain = loop * gain + forcing
        return gain

    def steps_needed(self, tolerance: float = 1e-4, operator: GraphOperator | None = None) -> int:
        """Returns the steps that prove |y_T - limit| <= tolerance * |x|, rounding aside.

        The bound holds for `operator`, or by default for every symmetric Laplacian.
        """
        positive("tolerance", tolerance)
        spectrum = Spectrum(self._lambda_max / 2, real=True, distortion=1.0)
        if operator is not None:
            self._check_fits(operator)
            spectrum = operator.spectrum
        rate = self._rate_on(spectrum, operator)
        if rate == 0:
            return 1
        # x - limit = (I - P)^-1 (I - P - Q) x, and each step multiplies it by P.
        first_change = bound_on(1 - self._loop() - self._forcing(), spectrum)
        start = spectrum.distortion * first_change / (1 - rate)
        if start <= tolerance:
            return 1
        return math.ceil(math.log(tolerance / start) / math.log(rate))

    def apply(
        self,
        operator: GraphOperator,
        x: Signal,
        steps: int | None = None,
        tolerance: float = 1e-4,
        *,
        backend: Backend = "auto",
    ) -> Signal:
        """Filters a signal, and returns one of the same kind, shape and dtype.

        Args:
            x: `[N]` or `[..., N, F]`, as a tensor or a numpy array.
            steps: Default: those that the filter was designed for, or else `steps_needed`.
            tolerance: The distance from the limit, as a share of the norm of `x`. Where
                rounding in float32 could exceed it, the filter runs in float64.

        Warns:
            PrecisionWarning: If the result's dtype is too coarse for the tolerance.

        Raises:
            ValueError: If the operator has another `lambda_max`, or the recursion could diverge.
                A filter with an `error` also refuses frequencies that it was not fitted for.
        """
        self.check_applies(operator, 1)
        return self.run(operator, x, steps, tolerance=tolerance, backend=backend)

    def run(
        self,
        operator: GraphOperator,
        x: Signal,
        steps: int | None,
        *,
        tolerance: float = 1e-4,
        backend: Backend = "auto",
    ) -> Signal:
        # This is `apply` for networks, which learn around a filter and claim no response.
        signal = as_tensor("x", x, operator)
        dtype = signal.dtype
        with use_backend(backend):
            if steps is None and self._steps is None:
                self.check_runs(operator, 2)
                if current_backend() != "bfloat16":  # which trades the promise for speed
                    rounding = self._rounding_on(operator)
                    dtype, tolerance, _ = precision_for(
                        dtype, positive("tolerance", tolerance), *rounding
                    )
                steps = self.steps_needed(tolerance, operator)
            steps = whole_number("steps", self._steps if steps is None else steps, 0)
            self.check_runs(operator, steps)
            coefficients = self._feedback, self._feedforward
            y = feedback_filter(
                operator, signal.to(dtype), *coefficients, steps=steps, basis=self._basis
            )
        return like(y.to(signal.dtype), x)

    def solve(
        self,
        operator: GraphOperator,
        x: Tensor | np.ndarray,
        tolerance: float = 1e-4,
        *,
        state: Tensor | np.ndarray | None = None,
        method: Method = "auto",
        max_steps: int = 10_000,
        backend: Backend = "auto",
    ) -> Solution:
        """Returns the limit with its error, sooner than `apply` can; see `solve_filter`."""
        self.check_applies(operator, 2)
        return solve_filter(
            operator,
            x,
            self._feedback,
            self._feedforward,
            tolerance=tolerance,
            state=state,
            method=method,
            max_steps=max_steps,
            basis=self._basis,
            backend=backend,
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the constructor's arguments as plain values, and the format's version."""
        return {
            "format_version": _FORMAT_VERSION,
            "feedback": list(self._feedback),
            "feedforward": list(self._feedforward),
            "lambda_max": self._lambda_max,
            "basis": self._basis,
            "error": self._error,
            "steps": self._steps,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the filter as JSON, atomically and without loss."""
        write_text(path, json.dumps(self.to_dict(), indent=2) + "\n")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Filter":
        """Reads a filter that `save` or the `design` command wrote."""
        try:
            stored = json.loads(Path(path).read_bytes())
            if not isinstance(stored, dict):
                raise ValueError("it holds no JSON object")
            check_version("the filter", stored.pop("format_version", None), _FORMAT_VERSION)
            return Filter(**stored)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"{path} is not a usable filter file: {error}") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Filter) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self._feedback, self._feedforward))

    def __repr__(self) -> str:
        error = "" if self._error is None else f", error={self._error:.3g}"
        return (
            f"Filter(feedback_order={len(self._feedback)}, feedforward_order="
            f"{len(self._feedforward) - 1}, contraction={self._contraction:.3g}{error})"
        )

    def _loop(self) -> Series:
        return -series((0.0, *self._feedback), self._basis, self._lambda_max)

    def _forcing(self) -> Series:
        return series(self._feedforward, self._basis, self._lambda_max)

    def _rounding_on(self, operator: GraphOperator) -> tuple[Callable[..., float], float]:
        """Returns the recursion's rounding error as a function of the dtype, and its gain."""
        spectrum, loop, forcing = operator.spectrum, self._loop(), self._forcing()
        margin = 1 - self._rate_on(spectrum, operator)
        if spectrum.real:
            points = spectrum.radius * np.cos(np.linspace(0, np.pi, _ROUGH_GAIN_POINTS))
            gain = float(abs(forcing(points) / (1 - loop(points))).max())
        else:
            gain = bound_on(forcing, spectrum) / margin

        def error_in(dtype: torch.dtype) -> float:
            of_y = (unit_of(dtype) + rounding_error(loop, operator, dtype)) * gain
            return spectrum.distortion * (rounding_error(forcing, operator, dtype) + of_y) / margin

        return error_in, gain

    def _check_fits(self, operator: GraphOperator) -> None:
        check_centring(operator, self._lambda_max, self._basis)
        is_designed = self._error is not None
        if is_designed and operator.lambda_max is None and operator.is_as_given:
            require_centred(operator)

    def check_runs(self, operator: GraphOperator, steps: int) -> None:
        """Raises unless the filter suits the operator, and is stable for so many steps."""
        self._check_fits(operator)
        spectrum = operator.spectrum
        if steps > 1 and spectrum.radius > self._stable_radii[1 if spectrum.real else 0]:
            self._rate_on(spectrum, operator)

    def check_applies(self, operator: GraphOperator, steps: int) -> None:
        """Raises as `check_runs` does, and where the filter's `error` would not hold."""
        self.check_runs(operator, steps)
        if self._error is not None:
            require_fitted_frequencies(operator, self._lambda_max)

    def _rate_on(self, spectrum: Spectrum, operator: GraphOperator | None) -> float:
        """The proven contraction on an operator. Raises unless it is below 1."""
        rate = bound_on(self._loop(), spectrum)
        if rate < 1:
            return rate
        if self._contraction >= 1:
            cause = f"its contraction is {self._contraction:.4g}"
            remedy = "design it with max_contraction below 1"
        elif operator is not None and operator.lambda_max is None:
            cause = f"|P| may reach {rate:.4g} on this matrix, which is taken as it is"
            remedy = f"if it is a Laplacian, {HOW_TO_CENTRE}; else scale it down"
        elif spectrum.real:
            cause = f"|P| reaches {rate:.4g} at this operator's radius of {spectrum.radius:.4g}"
            remedy = "build the operator and the filter with a larger lambda_max"
        else:
            cause = f"this operator's spectrum may be complex, and there |P| may reach {rate:.4g}"
            remedy = "use an undirected graph or first_order_filter"
        raise ValueError(
            f"the filter would diverge or cannot be shown to converge: {cause}, and it must be "
            f"below 1; {remedy}, or take a single step."
        )


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    values = given.tolist() if isinstance(given, (Tensor, np.ndarray)) else given
    if not isinstance(values, (list, tuple)):
        raise TypeError(f"{name} must be a list of numbers, but it is {given!r}.")
    return tuple(finite(f"each of {name}", value) for value in values)
