"""The part of a symmetric matrix that lies among some of its nodes, as an operator of its own."""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.graph._csr import Csr
from dfnets.graph._operator import GraphOperator, from_parts
from dfnets.graph._spectrum import Spectrum

_Parts = tuple[Tensor, ...]  # the order, offsets, columns, values, and the transpose's values


def submatrix(matrix: Csr, kept: Tensor, scale: Tensor, spectrum: Spectrum) -> GraphOperator:
    """Node i is `kept[i]`, and its row is multiplied by `scale[i]`.

    The matrix is in float64 and on the CPU, and the kept nodes are distinct.
    """
    take = _natively if "cpu" in modules else _by_scipy
    order, offsets, columns, *values = take(matrix, kept.cpu(), scale.cpu().double())
    both = [Csr(offsets, columns, own) for own in values]
    return from_parts(order, both, spectrum, None).to(scale.device)


def _by_scipy(matrix: Csr, kept: Tensor, scale: Tensor) -> _Parts:
    arrays = tuple(array.numpy() for array in reversed(matrix))
    whole = scipy.sparse.csr_array(arrays, (len(matrix.offsets) - 1,) * 2)
    part, factors = whole[kept.numpy()][:, kept.numpy()], scale.numpy()
    parts = (
        np.arange(len(kept), dtype=np.int32),
        part.indptr.astype(np.int64),
        part.indices.astype(np.int32),
        part.data * factors.repeat(np.diff(part.indptr)),
        part.data * factors[part.indices],
    )
    return tuple(map(torch.from_numpy, parts))


def _natively(matrix: Csr, kept: Tensor, scale: Tensor) -> _Parts:
    kept, scale = kept.long().contiguous(), scale.contiguous()
    order, offsets = kept.new_empty(len(kept), dtype=torch.int32), kept.new_empty(len(kept) + 1)
    entries = [torch.empty_like(like) for like in (matrix.columns, matrix.values, matrix.values)]
    modules["cpu"].submatrix(
        (*[array.data_ptr() for array in matrix], len(matrix.offsets) - 1, len(matrix.columns)),
        (kept.data_ptr(), scale.data_ptr(), len(kept)),
        tuple(array.data_ptr() for array in (order, offsets, *entries)),
        torch.get_num_threads(),
    )
    return order, offsets, *[array[: int(offsets[-1])] for array in entries]
