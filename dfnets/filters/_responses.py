"""Wanted gains as functions of the frequency, from 0 (smooth) to lambda_max."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dfnets._checks import non_negative, positive


@dataclasses.dataclass(frozen=True)
class Response:
    """Says which gain is wanted at each frequency. Call it with an array of them.

    Attributes:
        gain: A function from an array of frequencies to their gains.
        free_bands: The `(low, high)` intervals in which a design may do as it likes.
    """

    gain: Callable[[np.ndarray], np.ndarray]
    free_bands: tuple[tuple[float, float], ...] = ()

    def __call__(self, frequencies: Any) -> np.ndarray:
        return np.asarray(self.gain(np.asarray(frequencies, np.float64)), np.float64)


def low_pass(cutoff: float = 0.5, *, transition: float = 0.0) -> Response:
    """Returns the response that is 1 below the frequency `cutoff`, and 0 from it up.

    In a band of width `transition` around it, a design may do as it likes.
    """
    return Response(lambda f: f < cutoff, _around(transition, positive("cutoff", cutoff)))


def high_pass(cutoff: float = 0.5, *, transition: float = 0.0) -> Response:
    """Returns the response that is 0 below the frequency `cutoff`, and 1 from it up.

    In a band of width `transition` around it, a design may do as it likes.
    """
    return Response(lambda f: f >= cutoff, _around(transition, positive("cutoff", cutoff)))


def band_pass(low: float = 0.7, high: float = 1.3, *, transition: float = 0.0) -> Response:
    """Returns the response that is 1 from `low` to `high`, and 0 elsewhere.

    In a band of width `transition` at each edge, a design may do as it likes.
    """
    if non_negative("low", low) >= positive("high", high):
        raise ValueError(f"low must be below high, but they are {low} and {high}.")
    return Response(lambda f: (f >= low) & (f <= high), _around(transition, low, high))


def band_stop(low: float = 0.7, high: float = 1.3, *, transition: float = 0.0) -> Response:
    """Returns the response that is 0 from `low` to `high`, and 1 elsewhere.

    In a band of width `transition` at each edge, a design may do as it likes.
    """
    passed = band_pass(low, high, transition=transition)
    return Response(lambda f: 1 - passed(f), passed.free_bands)


def heat(time: float = 5.0) -> Response:
    """Returns the response exp(-time * frequency), which is diffusion for that long."""
    non_negative("time", time)
    return Response(lambda f: np.exp(-time * f))


NAMED: dict[str, Callable[..., Response]] = {
    function.__name__: function for function in (low_pass, high_pass, band_pass, band_stop, heat)
}


def _around(transition: float, *edges: float) -> tuple[tuple[float, float], ...]:
    half = non_negative("transition", transition) / 2
    return tuple((edge - half, edge + half) for edge in edges if half)


def sample(name: str, function: Any, frequencies: np.ndarray) -> np.ndarray:
    """The values of a function that was written for numpy, for torch or for single numbers."""
    if not callable(function):
        raise TypeError(f"{name} must be a function of the frequency, but it is {function!r}.")
    attempts = (
        lambda: function(frequencies.copy()),
        lambda: function(torch.tensor(frequencies)),
        lambda: [function(frequency) for frequency in frequencies.tolist()],
    )
    failures = []
    for attempt in attempts:
        try:
            values = np.broadcast_to(np.asarray(attempt()), frequencies.shape)
            break
        except (TypeError, ValueError, RuntimeError, AttributeError) as error:
            failures.append(error)
    else:
        raise ValueError(f"{name} must give one number for each frequency.") from failures[0]
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must give real numbers, but it gives {values.dtype}.")
    if not np.isfinite(values).all():
        at = frequencies[~np.isfinite(values)][0]
        raise ValueError(f"{name} must be finite, but it is not at the frequency {at:.4g}.")
    return values.astype(np.float64)
