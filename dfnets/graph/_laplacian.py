"""The paper's centred Laplacian."""

from typing import Any, Literal

import torch
from torch import Tensor

from dfnets._checks import one_of, positive
from dfnets.graph._combinatorial import combinatorial_laplacian
from dfnets.graph._csr import carries_gradient
from dfnets.graph._degrees import distortion
from dfnets.graph._differentiable import adjacency_of, degrees_of, normalise
from dfnets.graph._edges import read_edges
from dfnets.graph._lean import lean_laplacian
from dfnets.graph._operator import GraphOperator, assemble, from_parts
from dfnets.graph._spectrum import Spectrum, largest_frequency

# The settings for a model that filters along the edges and against them.
ALONG_AND_AGAINST: dict[str, Any] = {"directed": True, "normalization": "in_out"}


def laplacian(
    graph: Any,
    edge_weight: Any = None,
    *,
    num_nodes: int | None = None,
    self_loops: bool = True,
    lambda_max: float | Literal["estimate"] = 2.0,
    normalization: Literal["sym", "rw", "in_out"] | None = "sym",
    directed: bool = False,
    dtype: torch.dtype = torch.float64,
) -> GraphOperator:
    """Builds the centred Laplacian of a graph.

        L = I - D^-1/2 (A + I) D^-1/2 - (lambda_max / 2) I

    Its spectrum lies in [-lambda_max / 2, lambda_max / 2]. An edge listed several times, or both
    ways, is one edge with the largest of its weights. A node of degree 0 has frequency 1.

    Args:
        graph: A `[2, E]` `edge_index`, a scipy or torch sparse matrix, a PyG `Data`, a PyGSP
            graph, or a networkx graph (whose nodes are numbered in its own order).
        edge_weight: `[E]` weights of at least 0. The result is differentiable in them. Edges of
            weight 0 are dropped unless the weights need gradients.
        num_nodes: N. Default: the graph's own, or the largest index plus one.
        self_loops: Gives a loop of weight 1 to each node that has none.
        lambda_max: A bound on the frequencies. 2 holds on every graph. `"estimate"` finds this
            graph's with one reproducible eigensolve; a number below 2 is checked by the same.
        normalization: `"sym"` as above, or `"rw"` for I - D^-1 (A + I). `"in_out"` scales a
            directed edge by its target's in-degree and its source's out-degree, so that no signal
            grows along the edges or against them. None gives the combinatorial Laplacian D - A,
            in which loops cancel. That finds its own `lambda_max`, at most 1% above the highest
            frequency, unless you give another number than 2.
        directed: Keeps directions. Signals flow from `edge_index[0]` to `edge_index[1]` (in a
            matrix, from row to column), and D holds the in-degrees.
        dtype: `torch.float32` keeps no float64 values, and so halves the memory.

    Examples:
        >>> laplacian([[0, 1], [1, 2]], self_loops=False).to_scipy().toarray().round(2)[0]
        array([ 0.  , -0.71,  0.  ])
    """
    if normalization is not None:
        one_of("normalization, if not None,", normalization, ("sym", "rw", "in_out"))
    normalization = "sym" if normalization == "in_out" and not directed else normalization
    if isinstance(lambda_max, str):
        one_of("lambda_max, if not a number,", lambda_max, ("estimate",))
        if directed:
            raise ValueError("lambda_max='estimate' needs an undirected graph; keep the default 2.")
    else:
        lambda_max = positive("lambda_max", lambda_max)
    if dtype not in (torch.float32, torch.float64):
        raise TypeError(f"dtype must be torch.float32 or torch.float64, but it is {dtype!r}.")
    edges = read_edges(graph, edge_weight, num_nodes, directed=directed)
    if normalization is None:
        bound = None if lambda_max in (2, "estimate") else float(lambda_max)
        return combinatorial_laplacian(edges, directed, bound).to(dtype)
    symmetric = not directed and normalization == "sym"
    solves = not directed and (lambda_max == "estimate" or lambda_max < 2)

    def spectrum(degrees: Tensor, bound: float, highest: float) -> Spectrum:
        spread = 1.0 if symmetric else distortion(degrees, normalization, directed)
        return Spectrum(max(bound / 2, highest - bound / 2), not directed, spread)

    if lambda_max != "estimate" and not solves and not carries_gradient(edges.weights):
        settings = self_loops, directed, normalization, lambda_max / 2, dtype
        order, matrices, degrees = lean_laplacian(edges, *settings)
        known = spectrum(degrees, lambda_max, 2.0)
        return from_parts(order, matrices, known, lambda_max).to(edges.device)

    adjacency = adjacency_of(edges, self_loops, directed)
    degrees = degrees_of(adjacency)
    highest = largest_frequency(normalise(adjacency, degrees, "sym", 0.0)) if solves else 2.0
    bound = highest if lambda_max == "estimate" else lambda_max
    centred = normalise(adjacency, degrees, normalization, bound / 2)
    del adjacency
    return assemble(centred, symmetric, spectrum(degrees, bound, highest), bound).to(dtype)
