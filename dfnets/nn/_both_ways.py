"""A layer for graphs whose edges have a direction."""

from typing import Any

from torch import Tensor, nn

from dfnets.graph import GraphOperator, once_for_each_operator
from dfnets.nn._features import as_blocks
from dfnets.nn._graph_cache import operator_for
from dfnets.nn._protocols import SelectsRows, call_layer


class BothWays(SelectsRows):
    """Adds up one layer that filters along the edges and one that filters against them.

    A model that holds it builds `laplacian(graph, directed=True, normalization="in_out")` from an
    `edge_index`. No signal grows under that operator, or under its transpose.

    Args:
        along: Gives each node what comes from the sources of its edges.
        against: Gives each node what comes from the targets of its edges.

    Examples:
        >>> import torch
        >>> from dfnets.nn import FeedbackConv
        >>> layer = BothWays(FeedbackConv(4, 2), FeedbackConv(4, 2))
        >>> layer(torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 2])
    """

    takes_operator = follows_direction = True

    def __init__(self, along: nn.Module, against: nn.Module) -> None:
        super().__init__()
        self.along, self.against = along, against
        self.out_channels = along.out_channels
        self.reads_source = getattr(along, "reads_source", False)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        source: Any = None,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns `[N, out_channels]`, for the arguments of `FeedbackConv.forward`."""
        x = as_blocks("x", x, None, self)
        operator, options = (
            operator_for(self, x[0], edge_index, edge_weight),
            {"source": source, "nodes": nodes},
        )
        along = call_layer(self.along, x, operator, **options)
        return along + call_layer(self.against, x, _reversed(operator), **options)


@once_for_each_operator
def _reversed(operator: GraphOperator) -> GraphOperator:
    return operator._transposed()
