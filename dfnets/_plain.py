"""Settings as plain data, which is all that a checkpoint may hold of them."""

import contextlib
import inspect
import os
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

_NUMBERS = (bool, int, float)


def plain(value: Any) -> Any:
    if isinstance(value, (np.generic, np.ndarray)):
        return plain(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # A mapping with a class_path is how a config writes an object.
    if isinstance(value, Mapping) and "class_path" not in value:
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [plain(item) for item in value]
    if value is None or type(value) in (*_NUMBERS, str):
        return value
    raise TypeError(
        f"a setting must be a number, text, a list or a dict, so that checkpoints can hold it, but "
        f"one is {value!r}."
    )


def plain_part(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are plain data. The others, such as modules, must come from a config."""
    kept = {}
    for name, value in settings.items():
        if name not in ("_class_path", "_instantiator"):  # LightningCLI adds these two
            with contextlib.suppress(TypeError):
                kept[name] = plain(value)
    return kept


def is_plain(settings: Any) -> bool:
    """Says whether this is a dict from which `plain_part` would drop nothing."""
    return isinstance(settings, dict) and plain_part(settings).keys() == settings.keys()


def are_same(first: object, second: object) -> bool:
    """Compares plain data, within which a NaN equals another."""
    return first == second or repr(first) == repr(second)


def require_known(settings: Mapping[str, Any], *owners: type) -> None:
    """Refuses a checkpoint's settings, unless each is an argument of a class, of its declared type.

    Only types of plain data count. So nothing is accepted for an argument that takes an object,
    where the config parser would take text for the name of a class and import it.
    """
    declared = {
        name: parameter.annotation
        for owner in owners
        for name, parameter in inspect.signature(owner).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    for name, value in settings.items():
        if name not in declared or not _has_type(value, declared[name]):
            raise ValueError(
                f"the checkpoint has the setting {name!r:.60}: {value!r:.60}, which no run of "
                f"{owners[0].__name__} stores; use a checkpoint as `dfnets fit` wrote it."
            )


def _has_type(value: Any, declared: Any) -> bool:
    container, members = get_origin(declared), get_args(declared)
    if value is None:
        return True
    if container in (Union, UnionType):
        return any(_has_type(value, member) for member in members)
    if container is Literal:
        return type(value) in (*_NUMBERS, str) and value in members
    if container in (list, Sequence):
        return isinstance(value, list | tuple) and all(_has_type(v, members[0]) for v in value)
    if container in (dict, Mapping):
        return isinstance(value, dict) and all(_has_type(v, members[1]) for v in value.values())
    if declared in _NUMBERS:  # a caller in Python may have given 1 for True, or for 1.0
        return type(value) in _NUMBERS
    return declared is str and type(value) is str
