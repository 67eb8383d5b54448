"""A model whose filtering comes before all its weights, so it can train on batches of nodes."""

import itertools
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets.filters import Filter, first_order_filter
from dfnets.graph import GraphOperator, Partition
from dfnets.nn._dfnet import check_widths
from dfnets.nn._features import as_blocks, dropout_of
from dfnets.nn._linear import BlockLinear
from dfnets.nn._protocols import operator_for
from dfnets.ops import Backend, SparseFeatures, activate, select, use_backend


class PrefilteredNet(nn.Module):
    """Runs an MLP on `[X, H X, H H X, ...]` for a fixed filter H, after Frasca et al. (2020).

    Args:
        in_channels: The columns of the input.
        hidden_channels: The width of each hidden layer.
        out_channels: The columns of the result.
        filter: H. Default: `first_order_filter()`.
        steps: Of the recursion, each time that H is applied.
        stages: How often it is applied.
        dropout: On each hidden layer.
        input_dropout: On the filtered features.
        backend: As in `feedback_filter`.

    Examples:
        >>> import torch
        >>> PrefilteredNet(4, [8], 3)(torch.randn(5, 4), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([5, 3])
    """

    takes_operator = runs_on_ranks = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        out_channels: int,
        *,
        filter: Filter | None = None,
        steps: int = 10,
        stages: int = 2,
        dropout: float = 0.5,
        input_dropout: float = 0.0,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.in_channels = whole_number("in_channels", in_channels, 1)
        self.filter, self.backend = filter or first_order_filter(), backend
        self.steps, self.stages = whole_number("steps", steps, 1), whole_number("stages", stages, 1)
        self.dropout = fraction("dropout", dropout)
        self.input_dropout = fraction("input_dropout", input_dropout)
        widths = [in_channels * (stages + 1), *check_widths(hidden_channels)]
        self.layers = nn.ModuleList(BlockLinear(*pair) for pair in itertools.pairwise(widths))
        self.head = BlockLinear(widths[-1], out_channels)

    def prefilter(self, x: Tensor, operator: GraphOperator) -> Tensor:
        """Returns each column's stages side by side, so that blocks can be done one by one."""
        result = x.new_empty(*x.shape, self.stages + 1)
        result[..., 0] = x
        for stage in range(1, self.stages + 1):
            x = self.filter.run(operator, x, self.steps, backend=self.backend)
            result[..., stage] = x
        return result.flatten(-2)

    def classify(self, rows: Tensor, *, partition: Partition | None = None) -> Tensor:
        """Returns the logits for any rows of `prefilter`'s result, or for a rank's part of them."""
        with use_backend(self.backend):
            rows = activate(rows, "linear", *dropout_of(self, self.input_dropout, partition))
            for layer in self.layers:
                rows = activate(layer(rows), "relu", *dropout_of(self, self.dropout, partition))
            return self.head(rows)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns `[N, out_channels]`, for the arguments of `DFNet.forward`.

        Sparse features are made dense.
        """
        [features] = as_blocks("x", x, self.in_channels, self)
        if isinstance(features, SparseFeatures):
            features = features.to_dense().to(self.head.weight)
        operator = operator_for(self, features, edge_index, edge_weight)
        return self.classify(select(self.prefilter(features, operator), nodes))
