"""Reads pickled arrays, sparse matrices and dictionaries of lists without running their code.

The numpy and scipy names in a file resolve to inert records, since even those classes trust the
state that a pickle gives them. The arrays are then built from the records' bytes.
"""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse


class _Record:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_Record):
    def build(self) -> np.ndarray:
        if self.state is None:  # protocol 5
            raw, dtype, shape, order = self.arguments
        else:
            _, shape, dtype, is_fortran, raw = self.state
            order = "F" if is_fortran else "C"
        kind = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
        if kind.kind not in "biuf":
            raise ValueError(f"it holds an array of {kind}, not of numbers")
        raw = raw.encode("latin1") if isinstance(raw, str) else raw
        return np.frombuffer(raw, kind).reshape(shape, order=order).astype(kind.newbyteorder("="))


class _Csr(_Record):
    def build(self) -> scipy.sparse.csr_array:
        parts = tuple(self.state[name].build() for name in ("data", "indices", "indptr"))
        matrix = scipy.sparse.csr_array(parts, self.state["_shape"])
        matrix.check_format(full_check=True)
        return matrix


def _stand_in(module: str, name: str) -> Any:
    package = module.partition(".")[0]
    if package == "numpy" and name in ("_reconstruct", "_frombuffer"):
        return _Array
    if package == "numpy" and name in ("ndarray", "dtype"):
        return _Record
    if package == "scipy" and name in ("csr_matrix", "csr_array"):
        return _Csr
    if (module, name) == ("collections", "defaultdict"):
        return lambda *_: {}
    if package in ("builtins", "__builtin__") and name == "list":
        return _Record
    if package in ("builtins", "__builtin__") and name == "bytes":
        return lambda: b""
    if (module, name) == ("_codecs", "encode"):
        return lambda text, _: text
    raise ValueError(f"it asks for {module}.{name}, which a data file may not use")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _stand_in(module, name)


def read_pickle(path: Path) -> Any:
    with open(path, "rb") as file:
        try:
            loaded = _Unpickler(file, encoding="latin1").load()
            return loaded.build() if isinstance(loaded, (_Array, _Csr)) else loaded
        except Exception as error:  # a damaged pickle can raise almost anything
            raise ValueError(
                f"{path} is not a Planetoid file ({error}); delete it to download it again."
            ) from None
