"""The paper's model."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, nn

from dfnets._checks import fraction
from dfnets.filters import Filter
from dfnets.graph import partition_of
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dense_block import DenseBlock
from dfnets.nn._dropout import dropout
from dfnets.nn._features import as_blocks
from dfnets.nn._graph_cache import operator_for
from dfnets.nn._linear import BlockLinear, Init
from dfnets.nn._protocols import call_layer, lambda_max_of, make_layer
from dfnets.ops import Backend


class DFNet(nn.Module):
    """This is the paper's network: a `DenseBlock` of `FeedbackConv` layers, and a linear head.

    Args:
        in_channels: The columns of the input.
        hidden_channels: The width of each layer.
        out_channels: The number of logits for each node.
        layer: Makes other layers; see `LayerFactory`.
        head: Makes a graph layer to be the head, from `(in_channels, out_channels)`.
        input_dropout: On the features; for sparse ones, on the stored values.

    The other arguments are those of `DenseBlock` and `FeedbackConv`.

    Examples:
        >>> import torch
        >>> model = DFNet(4, [8, 16], 3)
        >>> model(torch.randn(5, 4), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([5, 3])
    """

    takes_operator = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        out_channels: int,
        *,
        filter: Filter | None = None,
        steps: int | None = None,
        tie_weights: bool = False,
        layer: Callable[..., nn.Module] | None = None,
        head: Callable[..., nn.Module] | None = None,
        dense: bool = True,
        batch_norm: bool = False,
        fresh_statistics: bool = False,
        dropout: float | Sequence[float] = 0.5,
        input_dropout: float = 0.0,
        init: Init = "glorot",
        backend: Backend = "auto",
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.input_dropout = fraction("input_dropout", input_dropout)
        if layer is not None and (filter, steps, tie_weights) != (None, None, False):
            raise ValueError("layer makes the layers; omit filter, steps and tie_weights.")
        layer = layer or partial(
            FeedbackConv,
            filter=filter,
            steps=steps,
            tie_weights=tie_weights,
            init=init,
            backend=backend,
        )
        self.block = DenseBlock(
            in_channels,
            hidden_channels,
            layer=layer,
            dense=dense,
            batch_norm=batch_norm,
            fresh_statistics=fresh_statistics,
            dropout=dropout,
            recompute=recompute,
            backend=backend,
        )
        head = head or partial(BlockLinear, init=init, backend=backend)
        self.head, _ = make_layer(head, self.block.out_channels, out_channels)
        self.lambda_max = lambda_max_of(self)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns the logits of all nodes, or of the indices `nodes` alone, which is faster."""
        [features] = as_blocks("x", x, self.block.in_channels, self)
        operator = operator_for(self, features, edge_index, edge_weight)
        features = dropout(
            features, self.input_dropout, self.training, partition_of(operator), self.block.backend
        )
        if not isinstance(self.head, BlockLinear):
            return call_layer(self.head, self.block(features, operator), operator, nodes=nodes)
        if self.block._forward_hooks or self.block._forward_pre_hooks:  # they see every row
            return self.head(self.block(features, operator), nodes)
        if not self.block.dense:
            return self.head(self.block._run(features, operator, None, nodes))
        if nodes is None or type(self.head) is not BlockLinear:
            return self.head(self.block(features, operator), nodes)
        source, hidden = self.block._run(features, operator, None, nodes)
        return self.head(source, nodes, _selected=hidden)
