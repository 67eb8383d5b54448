"""The paper's centred, normalised Laplacian."""

import math
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from dfnets._checks import one_of, positive
from dfnets.graph._csr import Entries
from dfnets.graph._edges import Edges, read_edges
from dfnets.graph._operator import GraphOperator, assemble
from dfnets.graph._spectrum import Spectrum, largest_frequency


def laplacian(
    graph: Any,
    edge_weight: Any = None,
    *,
    num_nodes: int | None = None,
    self_loops: bool = True,
    lambda_max: float | Literal["estimate"] = 2.0,
    normalization: Literal["sym", "rw"] = "sym",
    directed: bool = False,
) -> GraphOperator:
    """Builds the centred Laplacian of a graph.

        L = I - D^-1/2 (A + I) D^-1/2 - (lambda_max / 2) I

    Its spectrum lies in [-lambda_max / 2, lambda_max / 2]. An edge listed several times, or both
    ways, is one edge with the largest of its weights. A node of degree 0 has frequency 1.

    Args:
        graph: A `[2, E]` `edge_index`, a scipy or torch sparse matrix, a PyG `Data`, or a networkx
            graph (whose nodes are numbered in its own order).
        edge_weight: `[E]` weights of at least 0. The result is differentiable in them. Edges of
            weight 0 are dropped unless the weights need gradients.
        num_nodes: N. Default: the graph's own, or the largest index plus one.
        self_loops: Gives a loop of weight 1 to each node that has none.
        lambda_max: A bound on the frequencies. 2 holds on every graph. `"estimate"` finds this
            graph's with one reproducible eigensolve; a number below 2 is checked by the same.
        normalization: `"sym"` as above, or `"rw"` for I - D^-1 (A + I).
        directed: Keeps directions. Signals flow from `edge_index[0]` to `edge_index[1]` (in a
            matrix, from row to column), and D holds the in-degrees.

    Example:
        >>> laplacian([[0, 1], [1, 2]], self_loops=False).to_scipy().toarray().round(2)[0]
        array([ 0.  , -0.71,  0.  ])
    """
    one_of("normalization", normalization, ("sym", "rw"))
    if isinstance(lambda_max, str):
        one_of("lambda_max, if not a number,", lambda_max, ("estimate",))
        if directed:
            raise ValueError("lambda_max='estimate' needs an undirected graph; keep the default 2.")
    else:
        lambda_max = positive("lambda_max", lambda_max)
    adjacency = _adjacency(read_edges(graph, edge_weight, num_nodes), self_loops, directed)
    degrees = _degrees(adjacency)

    highest = 2.0
    if not directed and (lambda_max == "estimate" or lambda_max < 2):
        highest = largest_frequency(_normalise(adjacency, degrees, "sym", 0.0))
    bound = highest if lambda_max == "estimate" else lambda_max
    symmetric = not directed and normalization == "sym"
    spectrum = Spectrum(
        radius=max(bound / 2, highest - bound / 2),
        real=not directed,
        distortion=1.0 if symmetric else _distortion(degrees, normalization, directed),
    )
    centred = _normalise(adjacency, degrees, normalization, bound / 2)
    del adjacency
    return assemble(centred, symmetric, spectrum, bound)


def _adjacency(edges: Edges, self_loops: bool, directed: bool) -> Entries:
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


def _degrees(adjacency: Entries) -> Tensor:
    weights = adjacency.values
    # Summed on the host, where the order is fixed and so the result is the same in every run.
    rows = torch.from_numpy(adjacency.rows)
    degrees = torch.zeros(adjacency.shape[0], dtype=weights.dtype).index_add(0, rows, weights.cpu())
    if not degrees.isfinite().all() or not (1 / degrees[degrees > 0]).isfinite().all():
        raise ValueError("edge_weight is too large or too small to normalise; rescale it.")
    return degrees.to(weights.device)


def _normalise(adjacency: Entries, degrees: Tensor, normalization: str, centre: float) -> Entries:
    connected = degrees > 0
    power = -0.5 if normalization == "sym" else -1.0
    scale = torch.where(connected, degrees, 1.0).pow(power) * connected

    def of(nodes: np.ndarray) -> Tensor:
        return scale.index_select(0, torch.from_numpy(nodes).to(scale.device))

    # Multiplying the two scales first makes entries (i, j) and (j, i) equal to the last bit.
    values = of(adjacency.rows)
    if normalization == "sym":
        values = values * of(adjacency.columns)
    values = (values * adjacency.values).neg_()
    values[len(values) - len(degrees) :] += 1 - centre
    return adjacency._replace(values=values)


def _distortion(degrees: Tensor, normalization: str, directed: bool) -> float:
    """The two normalisations differ by D^1/2; a directed one is bounded in the maximum norm."""
    present = degrees.detach()[degrees > 0]
    spread = math.sqrt(present.max().item() / present.min().item()) if len(present) else 1.0
    if not directed:
        return spread
    return math.sqrt(max(len(degrees), 1)) * (spread if normalization == "sym" else 1.0)
