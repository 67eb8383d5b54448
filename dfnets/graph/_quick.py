"""Operators for a graph that may never come back: built in two passes, and ordered later."""

import math

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets.graph._links import Links, link
from dfnets.graph._operator import GraphOperator, from_parts
from dfnets.graph._ordering import fast_order
from dfnets.graph._spectrum import Spectrum

_UNKNOWN = Spectrum(math.inf, real=False, distortion=math.inf)


def quick_operator(links: Links, values: Tensor) -> GraphOperator:
    """The square matrix with these values, with the nodes in the caller's order."""
    count = links.by_row.offsets.shape[0] - 1
    order = torch.arange(count, dtype=torch.int32, device=values.device)
    operator = from_parts(order, list(links.with_values(values)), _UNKNOWN, None)
    operator._is_quick = True
    return operator


def for_reuse(operator: GraphOperator) -> GraphOperator:
    """The operator in the kernels' order. Rows keep theirs, so results keep their last bits."""
    if not operator._is_quick:
        return operator
    count, device = operator.num_nodes, operator.device
    offsets, columns = (part.cpu().numpy() for part in operator._exact[0][:2])
    pattern = scipy.sparse.csr_array(
        (np.ones(len(columns), bool), columns, offsets), (count, count)
    )
    order = torch.from_numpy(fast_order(pattern)).to(device)
    position = order.argsort()
    matrices = [
        link(position[m.rows()], position[m.columns], (count, count)).by_row.with_values(m.values)
        for m in operator._exact
    ]
    return from_parts(order, matrices, operator._spectrum, None)
