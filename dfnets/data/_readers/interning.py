"""Turns texts into numbers. On long edge lists this costs more than parsing, so it is native."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dfnets._native import modules
from dfnets.data._readers.table import TEXT, chunks_of


class ReferenceDictionary:
    """Numbers texts from 0, in the order in which they are first added."""

    def __init__(self) -> None:
        self._texts = pa.array([], TEXT)

    def __len__(self) -> int:
        return len(self._texts)

    def add(self, column: Any) -> np.ndarray:
        """The code of each text in an Arrow array without nulls."""
        known = len(self._texts)
        encoded = pa.concat_arrays([self._texts, *chunks_of(column)]).dictionary_encode()
        self._texts = encoded.dictionary
        return encoded.indices.to_numpy()[known:]

    def texts(self) -> Any:
        return self._texts


class NativeDictionary:
    """As `ReferenceDictionary`."""

    def __init__(self) -> None:
        # The seed differs between processes, and never shows in the result.
        self._native = modules["cpu"].Dictionary(hash("dfnets") % 2**64)

    def __len__(self) -> int:
        return len(self._native)

    def add(self, column: Any) -> np.ndarray:
        if column.type != TEXT:
            raise TypeError(f"column must be of {TEXT}, but it is of {column.type}.")
        codes, done = np.empty(len(column), np.int32), 0
        for chunk in chunks_of(column):
            _, offsets, text = chunk.buffers()
            start, result = offsets.address + 8 * chunk.offset, codes.ctypes.data + 4 * done
            self._native.add(start, text.address, len(chunk), result, torch.get_num_threads())
            done += len(chunk)
        return codes

    def texts(self) -> Any:
        offsets, text = np.empty(len(self) + 1, np.int64), np.empty(self._native.text_bytes(), "u1")
        self._native.write_texts(offsets.ctypes.data, text.ctypes.data)
        return pa.Array.from_buffers(TEXT, len(self), [None, *map(pa.py_buffer, (offsets, text))])


Dictionary: Any = NativeDictionary if "cpu" in modules else ReferenceDictionary
