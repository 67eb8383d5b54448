"""Settings as the types that a checkpoint can be opened with, safely."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [plain(item) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(
        f"a setting must be a number, text, a list or a dict, so that checkpoints can hold it, but "
        f"one is {value!r}."
    )


def plain_part(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are plain data. The others, such as modules, must come from a config."""
    kept = {}
    for name, value in settings.items():
        with contextlib.suppress(TypeError):
            kept[name] = plain(value)
    return {name: value for name, value in kept.items() if not names_code({name: value})}


def names_code(value: Any) -> bool:
    """Whether Lightning or the config parser would import something for these settings."""
    if isinstance(value, dict):
        marked = any(str(key).endswith(("class_path", "_instantiator")) for key in value)
        return marked or names_code(list(value.values()))
    return isinstance(value, (list, tuple)) and any(map(names_code, value))
