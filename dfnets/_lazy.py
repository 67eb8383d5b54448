"""Lets a package offer names whose modules load large libraries, without loading those at once."""

import importlib
from collections.abc import Callable
from typing import Any


def load_on_use(package: str, *modules: str) -> Callable[[str], Any]:
    """Returns a `__getattr__` for the package that looks in its modules, in the order given."""

    def find(name: str) -> Any:
        for module in () if name.startswith("_") else modules:
            if name in (names := vars(importlib.import_module(f"{package}.{module}"))):
                return names[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
