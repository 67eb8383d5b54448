"""The Laplacian in ops of fixed shapes, so that an exported model takes any `edge_index`."""

from typing import Any

import torch
from torch import Tensor

from dfnets.graph._degrees import node_scales
from dfnets.graph._links import link
from dfnets.graph._operator import GraphOperator, from_parts
from dfnets.graph._spectrum import Spectrum


def traceable_laplacian(
    graph: Any,
    edge_weight: Tensor | None,
    *,
    num_nodes: int,
    lambda_max: float,
    self_loops: bool = True,
    **others: Any,
) -> GraphOperator:
    """As `laplacian`, but it checks no value, and repeats stay as entries of zero."""
    if not isinstance(graph, Tensor) or graph.layout != torch.strided or lambda_max < 2 or others:
        raise ValueError(
            "a traced model needs an undirected [2, E] edge_index and a lambda_max of 2 or more; "
            "otherwise pass it the operator that dfnets.laplacian gives."
        )
    sources, targets = graph[0].long(), graph[1].long()
    given = torch.ones_like(sources) if edge_weight is None else edge_weight
    nodes = torch.arange(num_nodes, device=graph.device)
    rows, columns = torch.cat([targets, sources, nodes]), torch.cat([sources, targets, nodes])
    listed = torch.cat([given.double(), given.double(), torch.zeros_like(nodes).double()])

    keys, places = (rows * num_nodes + columns).sort()
    rows, columns, listed = rows[places], columns[places], listed[places]
    is_first = keys != torch.cat([keys[:1] - 1, keys])[:-1]
    group = is_first.long().cumsum(0) - 1
    weights = torch.full_like(listed, -1).scatter_reduce(0, group, listed, "amax")[group] * is_first
    is_diagonal = is_first & (rows == columns)
    if self_loops:
        weights = torch.where(is_diagonal & (weights == 0), 1.0, weights)
    scale = node_scales(weights.new_zeros(num_nodes).scatter_add(0, rows, weights), "sym")
    values = is_diagonal.double() * (1 - lambda_max / 2) - scale[rows] * scale[columns] * weights
    matrix = link(rows, columns, (num_nodes, num_nodes)).by_row.with_values(values)
    operator = from_parts(nodes.int(), [matrix], Spectrum(lambda_max / 2, True, 1.0), lambda_max)
    operator._is_padded = True
    return operator
