"""Operators normalised as PyTorch Geometric does it: directed, with repeated edges added up."""

import math
from typing import Any

import torch
from torch import Tensor

from dfnets.graph._csr import Entries, is_sparse, real_values, sparse_entries
from dfnets.graph._edges import read_edges
from dfnets.graph._operator import GraphOperator, assemble
from dfnets.graph._spectrum import Spectrum

_UNKNOWN = Spectrum(math.inf, real=False, distortion=math.inf)


def gcn_operator(
    graph: Any, edge_weight: Any, *, num_nodes: int, self_loops: bool, normalize: bool
) -> GraphOperator:
    """D^-1/2 A D^-1/2 with in-degrees, or A itself."""
    sources, targets, weights = _edges(graph, edge_weight, num_nodes)
    if normalize and self_loops:
        loops = weights.new_ones(num_nodes)
        if not is_sparse(graph):  # a list keeps a node's last loop, and a matrix adds to it
            is_loop = sources == targets
            last = torch.full((num_nodes,), -1, device=weights.device)
            last.scatter_reduce_(0, sources[is_loop], is_loop.nonzero()[:, 0], "amax")
            loops = torch.cat([weights, loops[:1]])[last]
            sources, targets, weights = sources[~is_loop], targets[~is_loop], weights[~is_loop]
        sources, targets, weights = _with_diagonal(sources, targets, weights, loops)
    if normalize:
        scale = _power(_degrees(targets, weights, num_nodes), -0.5)
        weights = scale[sources] * weights * scale[targets]
    return _operator(sources, targets, weights, num_nodes)


def chebyshev_operator(
    graph: Any,
    edge_weight: Any,
    lambda_max: Tensor | None,
    batch: Tensor | None,
    *,
    num_nodes: int,
    normalization: str | None,
) -> GraphOperator:
    """2 L / lambda_max - I, for the Laplacian L with out-degrees and without self-loops."""
    sources, targets, weights = _edges(graph, edge_weight, num_nodes)
    kept = sources != targets
    sources, targets, weights = sources[kept], targets[kept], weights[kept]
    diagonal = degrees = _degrees(sources, weights, num_nodes)
    if normalization is not None:
        scale = _power(degrees, -0.5 if normalization == "sym" else -1.0)
        weights = scale[sources] * weights * (scale[targets] if normalization == "sym" else 1)
        diagonal = torch.ones_like(degrees)
    if lambda_max is None:
        lambda_max = 2 * torch.cat([-weights, diagonal]).max()
    elif lambda_max.numel() > 1:
        if batch is None:
            raise ValueError("lambda_max has a value for each graph; pass batch too.")
        lambda_max = lambda_max[batch]
    factor = 2 * _power(lambda_max.to(weights).reshape(-1), -1.0).expand(num_nodes)
    entries = _with_diagonal(sources, targets, -weights * factor[sources], diagonal * factor - 1)
    return _operator(*entries, num_nodes)


def _edges(graph: Any, edge_weight: Any, num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Weights may be negative here. As in PyG, a sparse matrix is the transposed adjacency."""
    if is_sparse(graph):
        targets, sources, weights, shape = sparse_entries("edge_index", graph)
        if shape != (num_nodes, num_nodes) or edge_weight is not None:
            raise ValueError(
                f"a sparse edge_index must be {num_nodes} x {num_nodes}, with no edge_weight."
            )
    else:
        sources, targets, _, _, device = read_edges(graph, None, num_nodes)
        weights = torch.ones(len(sources)) if edge_weight is None else torch.as_tensor(edge_weight)
        if weights.shape != (len(sources),):
            raise ValueError(f"edge_weight must be [{len(sources)}], but is {list(weights.shape)}.")
        weights = real_values("edge_weight", weights.to(device))
    indices = [torch.tensor(i, device=weights.device).long() for i in (sources, targets)]
    return indices[0], indices[1], weights.double()


def _degrees(nodes: Tensor, weights: Tensor, num_nodes: int) -> Tensor:
    return weights.new_zeros(num_nodes).index_add(0, nodes, weights)


def _power(values: Tensor, exponent: float) -> Tensor:
    """0 stays 0."""
    if exponent == -0.5 and (values < 0).any():
        raise ValueError("edge_weight gives a node a negative degree; use weights of at least 0.")
    return torch.where(values == 0, 1.0, values).pow(exponent) * (values != 0)


def _with_diagonal(
    sources: Tensor, targets: Tensor, weights: Tensor, diagonal: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    nodes = torch.arange(len(diagonal), device=diagonal.device)
    return torch.cat([sources, nodes]), torch.cat([targets, nodes]), torch.cat([weights, diagonal])


def _operator(sources: Tensor, targets: Tensor, weights: Tensor, num_nodes: int) -> GraphOperator:
    keys, group = (targets * num_nodes + sources).unique(return_inverse=True)
    summed = weights.new_zeros(len(keys)).index_add(0, group, weights)
    rows, columns = divmod(keys.cpu().numpy(), max(num_nodes, 1))
    return assemble(Entries(rows, columns, summed, (num_nodes, num_nodes)), False, _UNKNOWN, None)
