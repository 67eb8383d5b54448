"""Estimates how a Laplacian's frequencies are spread (the kernel polynomial method)."""

import numpy as np
import torch

from dfnets.graph import GraphOperator
from dfnets.ops import feedback_filter

_DEGREE, _PROBES, _BINS = 80, 16, 50


def spectral_density(operator: GraphOperator) -> tuple[np.ndarray, np.ndarray]:
    """The edges of bins from 0 to `lambda_max`, and the share of the eigenvalues in each."""
    generator = torch.Generator().manual_seed(0)
    probes = torch.randint(2, (operator.num_nodes, _PROBES), generator=generator) * 2.0 - 1
    # The gradient of <z, sum c_j T_j z> in c_j is the moment <z, T_j z>, so one call gives all.
    series = torch.zeros(_DEGREE + 1, requires_grad=True)
    with torch.enable_grad():
        filtered = feedback_filter(operator, probes, [], series, steps=1, basis="chebyshev")
        [moments] = torch.autograd.grad(filtered, series, probes / probes.numel())
    degrees, step = np.arange(1, _DEGREE + 1), np.pi / (_DEGREE + 2)
    jackson = (_DEGREE + 2 - degrees) * np.cos(degrees * step) + np.sin(degrees * step) / np.tan(
        step
    )
    damped = moments[1:].numpy() * jackson / (_DEGREE + 2)
    edges = np.linspace(-1, 1, _BINS + 1)
    angles = np.arccos(edges)
    above = (angles + 2 * np.sin(np.outer(angles, degrees)) @ (damped / degrees)) / np.pi
    return (edges + 1) * (operator.lambda_max or 2) / 2, -np.diff(above)
