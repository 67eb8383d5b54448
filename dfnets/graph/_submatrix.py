"""The part of a symmetric matrix that lies among some of its nodes, as an operator of its own."""

import scipy.sparse
import torch
from torch import Tensor

from dfnets._dispatch import route
from dfnets._native import csr_addresses, modules
from dfnets.graph._adjacency import Adjacency
from dfnets.graph._operator import GraphOperator, make_operator
from dfnets.graph._spectrum import UNKNOWN


def submatrix(matrix: Adjacency, kept: Tensor, scale: Tensor) -> GraphOperator:
    """Node i of the result is `kept[i]`, and its row is multiplied by `scale[i]`.

    The matrix is in float64 and on the CPU, and the kept nodes are distinct.
    """
    device, kept, scale = scale.device, kept.cpu().long(), scale.cpu().double()
    if route(kept, scale) != "direct":
        part = scipy.sparse.diags_array(scale.numpy()) @ matrix.to_scipy()[kept.numpy()]
        plain = Adjacency.from_scipy(part.tocsr()[:, kept.numpy()], symmetric=False)
        return make_operator(plain, UNKNOWN).to(device)
    kept, scale = kept.contiguous(), scale.contiguous()
    order, offsets = kept.new_empty(len(kept), dtype=torch.int32), kept.new_empty(len(kept) + 1)
    entries = [torch.empty_like(like) for like in (matrix.columns, matrix.values, matrix.values)]
    modules["cpu"].submatrix(
        csr_addresses(matrix),
        (kept.data_ptr(), scale.data_ptr(), len(kept)),
        tuple(array.data_ptr() for array in (order, offsets, *entries)),
        torch.get_num_threads(),
    )
    columns, values, column_values = (array[: int(offsets[-1])] for array in entries)
    adjacency = Adjacency(offsets, columns, values, offsets, columns, column_values)
    return make_operator(adjacency, UNKNOWN, order=order).to(device)
