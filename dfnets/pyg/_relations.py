"""A way round the `forward` of `RGCNConv`, which works on all nodes once for each relation.

Most nodes have edges of only a few relations. So here the edges are aggregated for each *pair* of
a relation and a target that has any, and only those rows are multiplied by the relation's weight.
"""

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dfnets._dispatch import is_ordinary
from dfnets.graph import Adjacency, remember
from dfnets.ops import is_finite, spmm
from dfnets.pyg._calls import FUSED, Call, suits_kernels
from dfnets.pyg._graphs import Graph
from dfnets.pyg._inspection import Layer, reduction_of
from dfnets.pyg._products import product


class _Pairs(NamedTuple):
    """The pairs are sorted by relation."""

    from_sources: Adjacency
    to_targets: Adjacency
    counts: list[int]  # for each relation

    @property
    def nbytes(self) -> int:
        return self.from_sources.nbytes + self.to_targets.nbytes


def relational(call: Call, x: Any, edge_index: Tensor, edge_type: Any = None) -> Tensor | None:
    """Returns the layer's result, or None wherever its own code might give another."""
    layer = call.layer
    if not _is_usual(layer, edge_index, edge_type):
        return None
    source, target = x if type(x) is tuple and len(x) == 2 else (x, x)
    is_embedding = x is None  # each node's row of each weight then stands for its features
    shape = _shape_of_embedding(layer) if is_embedding else _shape_of(layer, source, target)
    if shape is None:
        return None
    weight = layer.weight
    if layer.num_bases is not None:
        weight = (layer.comp @ weight.flatten(1)).view(layer.num_relations, *weight.shape[1:])
    # PyG multiplies the zeros of a node without edges too.
    if not is_embedding and not is_finite(weight):
        return None
    averages = reduction_of(layer) == "mean"
    settings = shape, layer.num_relations, averages, is_embedding, weight.dtype
    try:
        pairs = remember(
            layer, settings, lambda: _pairs(edge_index, edge_type, *settings), edge_index, edge_type
        )
    except IndexError:
        return None
    call.record.outcomes[FUSED] += 1
    if is_embedding:
        by_pair = spmm(pairs.from_sources, weight.flatten(0, 1))
    else:
        by_relation = zip(spmm(pairs.from_sources, source).split(pairs.counts), weight, strict=True)
        by_pair = torch.cat([_times(rows, own) for rows, own in by_relation])
    result = spmm(pairs.to_targets, by_pair)
    if layer.root is not None:
        result = result + (layer.root if is_embedding else product(target, layer.root))
    return result if layer.bias is None else result + layer.bias


def _shape_of_embedding(layer: Layer) -> tuple[int, int] | None:
    """Returns the numbers of targets and sources in a call without features, if PyG allows one."""
    count = layer.in_channels_l
    has_root_for_each = layer.root is None or layer.root.shape[0] == count
    return (count, count) if has_root_for_each and layer.num_blocks is None else None


def _shape_of(layer: Layer, source: Tensor, target: Tensor) -> tuple[int, int] | None:
    """Returns the numbers of targets and sources, if these are features that fit the layer."""
    if not (_are_features(source, layer.weight) and _are_features(target, layer.weight)):
        return None
    return (target.shape[0], source.shape[0]) if source.shape[1] == layer.in_channels_l else None


def _is_usual(layer: Layer, edge_index: Tensor, edge_type: Tensor) -> bool:
    if reduction_of(layer) not in ("sum", "mean") or layer.flow != "source_to_target":
        return False
    has_full_weights = layer.num_bases is None and layer.num_blocks is None
    if has_full_weights and sys.modules["torch_geometric.typing"].WITH_SEGMM:
        return False  # with pyg_lib the layer may take its mean over all relations together
    for indices in (edge_index, edge_type):
        if not (is_ordinary(indices) and indices.layout == torch.strided and indices.is_cpu):
            return False
    is_listed = Graph.can_read(edge_index) and edge_type.shape == edge_index.shape[1:]
    if not (is_listed and edge_index.dtype == edge_type.dtype == torch.int64):
        return False
    weight = layer.weight
    if not (weight.is_cpu and suits_kernels(weight, Graph(edge_index, layer, False))):
        return False
    is_precise = weight.dtype in (torch.float32, torch.float64)
    is_default = torch.get_default_dtype() == torch.float32 and not torch.is_autocast_enabled("cpu")
    return is_precise and is_default and edge_type.numel() > 0 and layer.node_dim == 0


def _are_features(x: Tensor, weight: Tensor) -> bool:
    is_dense = is_ordinary(x) and x.layout == torch.strided and x.ndim == 2
    return is_dense and (x.dtype, x.device) == (weight.dtype, weight.device)


def _pairs(
    edge_index: Tensor,
    edge_type: Tensor,
    shape: tuple[int, int],
    relations: int,
    averages: bool,
    is_embedding: bool,
    dtype: torch.dtype,
) -> _Pairs:
    """Raises an `IndexError` if an edge names no node or no relation."""
    (sources, targets), (rows, columns) = edge_index, shape
    for indices, count in ((sources, columns), (targets, rows), (edge_type, relations)):
        if indices.min() < 0 or indices.max() >= count:
            raise IndexError
    codes, pair_of, sizes = (edge_type * rows + targets).unique(
        return_inverse=True, return_counts=True
    )
    if is_embedding:
        sources, columns = edge_type * columns + sources, relations * columns
    count = len(codes)
    shares = sizes.to(dtype).reciprocal() if averages else None
    return _Pairs(
        Adjacency.from_edges(pair_of, sources, (count, columns)).with_dtype(dtype),
        Adjacency.from_edges(codes % rows, torch.arange(count), (rows, count), shares),
        (codes // rows).bincount(minlength=relations).tolist(),
    )


def _times(rows: Tensor, weight: Tensor) -> Tensor:
    """The weight is a matrix, or the blocks on the diagonal of one."""
    if weight.ndim == 2:
        return product(rows, weight)
    by_block = rows.unflatten(1, weight.shape[:2]).transpose(0, 1)
    return by_block.bmm(weight).transpose(0, 1).flatten(1)
