"""The Laplacian D - A, whose frequencies have no bound that holds on every graph."""

import math

import torch

from dfnets.graph._differentiable import adjacency_of, degrees_of
from dfnets.graph._edges import Edges
from dfnets.graph._operator import GraphOperator, assemble
from dfnets.graph._spectrum import Spectrum, eigenvalue_range, to_scipy


def combinatorial_laplacian(
    edges: Edges, directed: bool, lambda_max: float | None
) -> GraphOperator:
    """D - A less half of `lambda_max`, which by default is a bound that is found here."""
    adjacency, count = adjacency_of(edges, False, directed), edges.num_nodes
    joining = adjacency.values[: len(adjacency.values) - count]
    degrees = degrees_of(adjacency._replace(values=torch.nn.functional.pad(joining, (0, count))))
    uncentred = adjacency._replace(values=torch.cat([-joining, degrees]))
    if directed:
        reached = highest = 2 * degrees.detach().cpu().numpy().max(initial=0)
    else:
        _, reached, highest = eigenvalue_range(to_scipy(uncentred))
    if lambda_max is not None and lambda_max < reached * (1 - 1e-9):
        raise ValueError(
            f"lambda_max is {lambda_max:g}, but this graph's frequencies reach about "
            f"{reached:.4g}; omit it."
        )
    bound = lambda_max or float(highest) or 2.0  # an interval needs a length
    centred = adjacency._replace(values=torch.cat([-joining, degrees - bound / 2]))
    spectrum = Spectrum(bound / 2, not directed, math.sqrt(max(count, 1)) if directed else 1.0)
    return assemble(centred, not directed, spectrum, bound)
