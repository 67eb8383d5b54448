"""Puts work off until its first use: loading a package's large libraries, or a property."""

import functools
import importlib
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


class cached_property(functools.cached_property[Value]):
    """This is Python's, without the lock that it has in 3.11, which a fork could leave held."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def load_on_use(package: str, *modules: str) -> Callable[[str], Any]:
    """Returns a `__getattr__` for the package that looks in its modules, in the order given."""

    def find(name: str) -> Any:
        for module in () if name.startswith("_") else modules:
            if name in (names := vars(importlib.import_module(f"{package}.{module}"))):
                return names[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
