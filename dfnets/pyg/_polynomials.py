"""The layers whose hops are one polynomial of the graph, as a call of the op each."""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph import GraphOperator
from dfnets.nn import monomial
from dfnets.ops import feedback_filter


def _appnp(layer: Any, operator: GraphOperator, x: Tensor) -> Tensor:
    coefficients = monomial(1.0, x) * (layer.alpha - 1), monomial(1.0, x) * layer.alpha
    return feedback_filter(operator, x, *coefficients, steps=layer.K)


def _sg(layer: Any, operator: GraphOperator, x: Tensor) -> Tensor:
    return feedback_filter(operator, x, monomial(-1.0, x), monomial(0.0, x), steps=layer.K)


def _ssg(layer: Any, operator: GraphOperator, x: Tensor) -> Tensor:
    one = monomial(1.0, x)
    weights = torch.cat([one * layer.alpha, (one * (1 - layer.alpha) / layer.K).expand(layer.K)])
    return feedback_filter(operator, x, one[:0], weights, steps=1)


POLYNOMIALS = {"APPNP": _appnp, "SGConv": _sg, "SSGConv": _ssg}
