"""Builds a Laplacian in torch, so that gradients reach the weights. The reference for `_lean`."""

import numpy as np
import torch
from torch import Tensor

from dfnets.graph._csr import Entries, transpose
from dfnets.graph._degrees import check_degrees, node_scales
from dfnets.graph._edges import Edges


def adjacency_of(edges: Edges, self_loops: bool, directed: bool) -> Entries:
    """Distinct entries with the target as the row. The last N are the diagonal, zeros included."""
    sources, targets, weights, n, device = edges
    if not directed:
        sources, targets = np.minimum(sources, targets), np.maximum(sources, targets)
    keys = targets.astype(np.int64)
    keys *= n
    keys += sources.astype(np.int64, copy=False)
    del sources, targets
    keys, merged = _merge_repeats(keys, weights, device)
    rows, columns = (keys // max(n, 1)).astype(np.int32), (keys % max(n, 1)).astype(np.int32)
    del keys

    is_loop = rows == columns
    loops = merged.new_zeros(n).index_put(
        (torch.from_numpy(rows[is_loop]).to(device),), merged[torch.from_numpy(is_loop).to(device)]
    )
    if self_loops:
        loops = torch.where(loops > 0, loops, 1.0)
    rows, columns = rows[~is_loop], columns[~is_loop]
    merged = merged[torch.from_numpy(~is_loop).to(device)]
    nodes = np.arange(n, dtype=np.int32)
    ways = 1 if directed else 2
    return Entries(
        np.concatenate([*[rows, columns][:ways], nodes]),
        np.concatenate([*[columns, rows][:ways], nodes]),
        torch.cat([merged] * ways + [loops]),
        (n, n),
    )


def _merge_repeats(
    keys: np.ndarray, weights: Tensor | None, device: torch.device
) -> tuple[np.ndarray, Tensor]:
    if weights is None:
        keys.sort()
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        keys = keys[is_first]
        return keys, torch.ones(len(keys), dtype=torch.float64, device=device)
    keys, group = np.unique(keys, return_inverse=True)
    # Starting below every weight keeps the start value from sharing the gradient of a zero.
    merged = torch.full((len(keys),), -1.0, dtype=torch.float64, device=device)
    return keys, merged.scatter_reduce(
        0, torch.from_numpy(group).to(device), weights.double(), "amax"
    )


def degrees_of(adjacency: Entries) -> Tensor:
    weights = adjacency.values
    # Summed on the host, where the order is fixed and so the result is the same in every run.
    rows = torch.from_numpy(adjacency.rows)
    degrees = torch.zeros(adjacency.shape[0], dtype=weights.dtype).index_add(0, rows, weights.cpu())
    return check_degrees(degrees).to(weights.device)


def normalise(adjacency: Entries, degrees: Tensor, normalization: str, centre: float) -> Entries:
    scale = node_scales(degrees, normalization)

    def of(nodes: np.ndarray, scale: Tensor = scale) -> Tensor:
        return scale.index_select(0, torch.from_numpy(nodes).to(scale.device))

    # Multiplying the two scales first makes entries (i, j) and (j, i) equal to the last bit.
    values = of(adjacency.rows)
    if normalization == "sym":
        values = values * of(adjacency.columns)
    if normalization == "in_out":
        leaving = degrees_of(transpose(adjacency))
        values = values * of(adjacency.columns, node_scales(leaving, normalization))
    values = (values * adjacency.values).neg_()
    values[len(values) - len(degrees) :] += 1 - centre
    return adjacency._replace(values=values)
