"""Lets the state of a user's own parts hold numpy values and paths, and still open safely.

Their usual pickles call functions that a crafted file could misuse. So they are written as calls
of the makers here, which take only tensors and text. Checkpoints name those: do not move them.
"""

import copy
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy


def make_array(content: torch.Tensor | list[str]) -> np.ndarray:
    if isinstance(content, torch.Tensor):
        return content.numpy(force=True)
    return np.fromiter(content, object).astype(str)


def make_path(text: str) -> Path:
    return Path(text)


def make_lazy(is_parameter: bool) -> torch.Tensor:
    """Returns a weight of a lazy layer that was never called."""
    return UninitializedParameter() if is_parameter else UninitializedBuffer()


MAKERS: list[Callable[..., object]] = [make_array, make_path, make_lazy]


class _Made:
    """Is pickled as a call of a maker."""

    def __init__(self, maker: Callable[[Any], object], argument: object) -> None:
        self._call = maker, (argument,)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def storable(value: Any) -> Any:
    """Returns a state as it is written. Only the containers in which something changes are new."""
    if isinstance(value, dict):
        return _storable_dict(value)
    if type(value) in (list, tuple):
        items = [storable(item) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is np.ndarray:
        return _storable_array(value)
    if isinstance(value, Path):
        return _Made(make_path, value.as_posix())
    if is_lazy(value):
        return _Made(make_lazy, isinstance(value, UninitializedParameter))
    return value


def _storable_dict(state: dict[Any, Any]) -> dict[Any, Any]:
    keys, items = storable(list(state)), storable(list(state.values()))
    if all(map(operator.is_, [*keys, *items], [*state, *state.values()])):
        return state
    changed = copy.copy(state)  # it keeps the class, and what torch notes on a state_dict
    changed.clear()
    for key, item in zip(keys, items, strict=True):
        changed[key] = item
    return changed


def _storable_array(array: np.ndarray) -> object:
    if array.ndim == 1 and array.dtype.kind in "UO" and all(isinstance(x, str) for x in array):
        return _Made(make_array, [str(text) for text in array])
    try:
        return _Made(make_array, torch.from_numpy(array.copy()))
    except (TypeError, ValueError):  # torch has no such type; the first write warns of it
        return array
