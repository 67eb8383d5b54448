"""Checks of scalar arguments, with errors that name them."""

import math
import numbers
from collections.abc import Collection
from typing import Any


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral)):
        raise TypeError(f"{name} must be a whole number, but it is {value!r}.")
    number = int(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, but it is {value}.")
    if number >= 2**63:
        raise ValueError(f"{name} must be below 2**63, but it is {value}.")
    return number


def finite(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)):
        raise TypeError(f"{name} must be a number, but it is {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, but it is {value}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if finite(name, value) <= 0:
        raise ValueError(f"{name} must be above 0, but it is {value}.")
    return float(value)


def non_negative(name: str, value: Any) -> float:
    if finite(name, value) < 0:
        raise ValueError(f"{name} must be at least 0, but it is {value}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    """A number in [0, 1)."""
    if not 0 <= finite(name, value) < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, but it is {value}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be one of {listed}, but it is {value!r}.")
    return value
