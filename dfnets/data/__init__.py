"""Datasets and their DataModules."""

import importlib
from typing import TYPE_CHECKING, Any

from dfnets.data._dataset import NodeDataset, Split, Task, normalize_rows
from dfnets.data._download import data_root
from dfnets.data._planetoid import read_planetoid

if TYPE_CHECKING:
    from dfnets.data._door import *
else:

    def __getattr__(name: str) -> Any:
        """Most names load on first use, so that a graph can be read with scipy alone."""
        if name.startswith("_"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("dfnets.data._door"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "Arrays",
    "DataRecord",
    "Digits",
    "Files",
    "Fingerprint",
    "GraphBatch",
    "GraphDataModule",
    "Heterophilous",
    "NodeDataset",
    "Planetoid",
    "PowerLaw",
    "PreparedGraph",
    "Purpose",
    "Schema",
    "Split",
    "Task",
    "TaskChoice",
    "data_root",
    "normalize_rows",
    "read_planetoid",
]
