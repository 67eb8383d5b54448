"""Fits coefficients to samples of a response."""

import math
from typing import NamedTuple

import numpy as np
import scipy.optimize

_RANDOM_STARTS = 8


class Samples(NamedTuple):
    """A row for each frequency; in the matrices, a column for each basis polynomial."""

    wanted: np.ndarray
    weights: np.ndarray  # multiply the errors; their squares add up to 1
    loop: np.ndarray  # P = -loop @ psi
    forcing: np.ndarray  # Q = forcing @ phi
    bounded: np.ndarray  # |bounded @ psi| may not exceed the contraction


def solve_linearised(samples: Samples, contraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 12: the error times 1 - P, which makes the problem convex."""
    import cvxpy  # slow to import, and needed by nothing else

    wanted, weights, loop, forcing, bounded = samples
    psi, phi = cvxpy.Variable(loop.shape[1]), cvxpy.Variable(forcing.shape[1])
    residual = cvxpy.multiply(weights, wanted + (wanted[:, None] * loop) @ psi - forcing @ phi)
    stable = [bounded @ psi <= contraction, bounded @ psi >= -contraction]
    problem = cvxpy.Problem(cvxpy.Minimize(cvxpy.norm2(residual)), stable)
    try:
        # The default solver oversteps the bound.
        problem.solve(solver=cvxpy.CLARABEL)
    except cvxpy.SolverError as error:
        raise RuntimeError(f"the design failed ({error}); lower the filter's orders.") from None
    if problem.status not in (cvxpy.OPTIMAL, cvxpy.OPTIMAL_INACCURATE):
        raise RuntimeError(f"the design ended as {problem.status}; lower the filter's orders.")
    return np.asarray(psi.value), np.asarray(phi.value)


class Fit(NamedTuple):
    squared_error: float
    gradient: np.ndarray  # of the squared error, in psi
    phi: np.ndarray


def fit_feedforward(samples: Samples, psi: np.ndarray, steps: int | None) -> Fit:
    """The true error (Eq. 10) at the best phi for this psi, which is a linear problem."""
    # A line search may try points outside the constraints.
    loop = np.clip(-samples.loop @ psi, -1 + 1e-9, 1 - 1e-9)
    remainder = np.zeros_like(loop) if steps is None else loop**steps
    remainder_slope = 0 if steps is None else steps * loop ** (steps - 1)
    gain = (1 - remainder) / (1 - loop)  # response = remainder + gain * Q
    design = (samples.weights * gain)[:, None] * samples.forcing
    target = samples.weights * (samples.wanted - remainder)
    phi = np.linalg.lstsq(design, target, rcond=None)[0]
    residual = design @ phi - target
    slope = remainder_slope + (samples.forcing @ phi) * (gain - remainder_slope) / (1 - loop)
    gradient = -2 * (residual * samples.weights * slope) @ samples.loop
    return Fit(float(residual @ residual), gradient, phi)


def refine(
    samples: Samples, start: np.ndarray, contraction: float, steps: int | None
) -> list[np.ndarray]:
    """Local minima of the true error in psi: from `start`, from 0 and from seeded random points."""
    both_signs = np.vstack([samples.bounded, -samples.bounded])
    stable = {"type": "ineq", "fun": lambda v: contraction - both_signs @ v}
    stable["jac"] = lambda _: -both_signs

    def log_error(psi: np.ndarray) -> tuple[float, np.ndarray]:
        squared_error, gradient, _ = fit_feedforward(samples, psi, steps)
        return math.log(squared_error + 1e-28), gradient / (squared_error + 1e-28)

    directions = np.random.default_rng(0).standard_normal((_RANDOM_STARTS, len(start)))
    random = [0.8 * contraction * d / abs(samples.bounded @ d).max() for d in directions]
    options = {"jac": True, "method": "SLSQP", "constraints": stable, "tol": 1e-8}
    starts = [start, np.zeros_like(start), *random]
    ends = [scipy.optimize.minimize(log_error, psi, **options).x for psi in starts]
    return [psi for psi in (*starts[:2], *ends) if np.isfinite(psi).all()]
