"""Numbers the nodes so that the kernels run fast. Results do not depend on it beyond rounding."""

import numpy as np
import scipy.sparse

from dfnets._native import modules

_WINDOW = 256
_FEWEST_GROUPED = 1024  # smaller graphs are in cache whatever their order


def fast_order(pattern: scipy.sparse.csr_array) -> np.ndarray:
    """Communities together, for the cache; within a window by length, for the branch predictor."""
    n = pattern.shape[0]
    offsets, columns = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int32, copy=False)
    order = np.arange(n, dtype=np.int32)
    if n >= _FEWEST_GROUPED and "cpu" in modules:
        addresses = (offsets.ctypes.data, columns.ctypes.data, 0, n, len(columns))
        modules["cpu"].community_order(addresses, order.ctypes.data)
    lengths = np.diff(offsets)[order]
    return order[np.lexsort((-lengths, np.arange(n) // _WINDOW))]
