"""Lets released pickles open, by standing in for the private modules that they name."""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

# Each module that is gone, and the one that has its classes and functions now.
_MOVED = {
    "data._fingerprint": "data._record",
    "data._heterophilous": "data._builtin",
    "data._power_law": "data._builtin",
    "filters._learnable": "filters._coefficients",
    "graph._csr": "_migrations._moved",
    "graph._pyg": "graph._laplacian",
    "nn._both_ways": "nn._conv",
    "nn._dense_block": "nn._dfnet",
    "nn._graph_cache": "_migrations._moved",
    "ops._filter": "ops._feedback_filter",
    "training._calibration": "predict",
    "training._explanation": "predict",
    "training._feeding": "training._feedings",
    "training._loaders": "training._feedings",
    "training._module": "training._node",
    "training._plateau": "training._optimizers",
    "training._predictions": "predict",
    "training._trees": "predict",
}
_RENAMED = {"training._feedings:EdgeList": "training._feedings:PyGCall"}


class Csr(tuple):
    """Holds a stored matrix's offsets, columns and values, for its owner's `__setstate__`."""

    def __new__(cls, *fields: Any) -> "Csr":
        return super().__new__(cls, fields)


def GraphCache() -> None:
    """Stands for a layer's own cache, which was always stored empty."""


def _find(home: str, name: str) -> Any:
    if name.startswith("__"):  # tools that look through all modules must not import Lightning
        raise AttributeError(name)
    path = f"{home}:{name}"
    return pkgutil.resolve_name(f"dfnets.{_RENAMED.get(path, path)}")


for _old, _home in _MOVED.items():
    _stand_in = sys.modules[f"dfnets.{_old}"] = ModuleType(f"dfnets.{_old}")
    vars(_stand_in)["__getattr__"] = partial(_find, _home)
