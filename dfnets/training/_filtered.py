"""The filtered features of a `PrefilteredNet`, made once, in blocks of columns on disk."""

from functools import cache, partial

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dfnets.data import PreparedGraph, cached, content_key, is_worth_caching
from dfnets.nn import PrefilteredNet

_BLOCK_BYTES = 2**28
_LEAST_COLUMNS = 16  # a cache line, below which the kernel only gets slower
_ROWS_AT_ONCE = 2**15


class FilteredFeatures:
    def __init__(self, blocks: list[Tensor]) -> None:
        self._blocks = blocks

    def rows(self, nodes: Tensor) -> Tensor:
        return torch.cat([block.index_select(0, nodes) for block in self._blocks], 1)

    def outputs(self, network: PrefilteredNet, nodes: Tensor) -> Tensor:
        like = network.head.weight
        parts = nodes.cpu().split(_ROWS_AT_ONCE)
        return torch.cat([network.classify(self.rows(part).to(like)) for part in parts])


def block_columns(num_nodes: int) -> int:
    return max(1, _BLOCK_BYTES // (4 * _LEAST_COLUMNS * num_nodes)) * _LEAST_COLUMNS


def filtered_features(
    graph: PreparedGraph, network: PrefilteredNet, device: torch.device
) -> FilteredFeatures:
    """They are filtered on `device`, and kept on the host."""
    settings = content_key(network.filter.to_dict(), network.steps, network.stages)
    return graph.keep(settings, partial(_filter, graph, network, device, settings))


def _filter(
    graph: PreparedGraph, network: PrefilteredNet, device: torch.device, settings: str
) -> FilteredFeatures:
    features = graph.dataset.features
    operator = cache(lambda: graph.build_operator().to(device))  # never built if all is on disk
    count, width = features.shape
    on_disk = is_worth_caching(4 * count * width * (network.stages + 1))
    graph_key = graph.operator_key() if on_disk else None

    def make(columns: np.ndarray) -> dict[str, Tensor]:
        return {"rows": network.prefilter(torch.from_numpy(columns).to(device), operator()).cpu()}

    blocks = []
    for first in range(0, width, block_columns(count)):
        part = features[:, first : first + block_columns(count)]
        columns = np.array(part.toarray() if scipy.sparse.issparse(part) else part, "f4", order="C")
        if on_disk:
            key = content_key(graph_key, settings, columns)
            blocks.append(
                cached("features", key, partial(make, columns), is_optional=False)["rows"]
            )
        else:
            blocks.append(make(columns)["rows"])
    return FilteredFeatures(blocks)
