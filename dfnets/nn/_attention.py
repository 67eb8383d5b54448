"""Attention over the edges of A + I. Nothing of size N x N or E x F is formed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets.graph import GraphOperator
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dropout import dense_dropout
from dfnets.nn._linear import BlockLinear, Init, initialize
from dfnets.ops import Backend, check_operator, edge_product, pattern_of


class EdgeAttention(nn.Module):
    """For each head, the sum of z_j weighted by the softmax of activation(a' z_i + c + a'' z_j)."""

    def __init__(
        self,
        channels: int,
        heads: int,
        activation: Callable[[Tensor], Tensor],
        dropout: float,
        init: Init,
        backend: Backend,
    ) -> None:
        super().__init__()
        self.heads, self.activation = whole_number("heads", heads, 1), activation
        self.dropout, self.init, self.backend = (
            fraction("attention_dropout", dropout),
            init,
            backend,
        )
        self.vectors = nn.Parameter(torch.empty(heads, channels, 2))  # a' and a''
        self.bias = nn.Parameter(torch.empty(heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        initialize(self.init, list(self.vectors.detach()), self.bias)

    def forward(self, z: Tensor, operator: GraphOperator) -> Tensor:
        if z.ndim == 3:
            return torch.stack([self.forward(one, operator) for one in z])
        pattern = pattern_of(operator)
        rows, by_head = pattern.rows, z.unflatten(1, (self.heads, -1)).transpose(0, 1).contiguous()
        own, other = (by_head @ self.vectors).permute(2, 1, 0).contiguous()
        scores = (own + self.bias).index_select(0, rows) + other.index_select(0, pattern.columns)
        scores = self.activation(scores)
        highest = scores.new_full(own.shape, -torch.inf)
        highest.scatter_reduce_(0, rows[:, None].expand_as(scores), scores.detach(), "amax")
        weights = (scores - highest.index_select(0, rows)).exp()
        totals = weights.new_zeros(own.shape).index_add(0, rows, weights)
        weights = dense_dropout(weights / totals.index_select(0, rows), self.dropout, self.training)
        pairs = zip(weights.unbind(1), by_head.unbind(0), strict=True)
        return torch.cat([edge_product(pattern, *pair, self.backend) for pair in pairs], 1)


class FeedbackAttentionConv(nn.Module):
    """The layer of DFNet-ATT: a `FeedbackConv` for each head, then attention with ELU scores.

    The heads are concatenated, so the result has `heads * out_channels` columns. Other arguments
    go to `FeedbackConv`.
    """

    takes_operator = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        heads: int = 8,
        attention_dropout: float = 0.0,
        init: Init = "glorot",
        backend: Backend = "auto",
        **conv_options: Any,
    ) -> None:
        super().__init__()
        self.attention = EdgeAttention(
            out_channels, heads, nn.functional.elu, attention_dropout, init, backend
        )
        self.out_channels = heads * out_channels
        self.conv = FeedbackConv(
            in_channels, self.out_channels, init=init, backend=backend, **conv_options
        )
        self.reads_source = self.conv.reads_source

    def forward(
        self, x: Any, edge_index: Any, edge_weight: Tensor | None = None, *, source: Any = None
    ) -> Tensor:
        operator = self.conv._operator(x, edge_index, edge_weight)
        return self.attention(self.conv(x, operator, source=source), operator)


class GATConv(nn.Module):
    """Velickovic et al. (2018), with the heads concatenated. Call it with an operator."""

    takes_operator = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        heads: int = 8,
        attention_dropout: float = 0.0,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        activation = nn.LeakyReLU(0.2)
        self.attention = EdgeAttention(
            out_channels, heads, activation, attention_dropout, init, backend
        )
        self.out_channels = heads * out_channels
        # The weights add up to 1, so a bias before the attention is also one after it.
        self.linear = BlockLinear(in_channels, self.out_channels, init=init, backend=backend)

    def forward(self, x: Any, operator: GraphOperator) -> Tensor:
        check_operator(operator)
        return self.attention(self.linear(x), operator)
