"""Attention over the edges of A + I. Nothing of size N x N or E x F is formed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, positive, whole_number
from dfnets._dispatch import can_read_values
from dfnets._migrations._attributes import with_later_attributes
from dfnets.graph import Adjacency, GraphOperator
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._features import as_blocks
from dfnets.nn._linear import BlockLinear, Init, initialize
from dfnets.nn._protocols import operator_for, pattern_of
from dfnets.ops import (
    Backend,
    attention,
    check_operator,
    draw_key,
    matmul,
    select,
    use_backend,
)


@with_later_attributes
class EdgeAttention(nn.Module):
    """For each head, the sum of z_j weighted by the softmax of activation(a' z_i + c + a'' z_j).

    The activation is a `LeakyReLU`, or else `elu`. Its input is divided by the temperature.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        activation: Callable[[Tensor], Tensor],
        dropout: float,
        init: Init,
        backend: Backend,
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        self.temperature = positive("attention_temperature", temperature)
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

    def forward(
        self,
        z: Tensor | Callable[[Tensor | None], Tensor],
        operator: GraphOperator,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns the rows `nodes`. A function for `z` is asked only for the rows they read."""
        pattern, read = pattern_of(operator), None
        # The smaller pattern's sizes depend on values, so a GPU would wait, and tracing would fail.
        is_few = nodes is not None and 0 < 4 * nodes.numel() <= operator.num_nodes
        if nodes is not None and is_few and nodes.is_cpu and can_read_values():
            pattern, read, nodes = _pattern_around(pattern, nodes)
        rows = z(read) if callable(z) else select(z, read)
        with use_backend(self.backend):
            return select(self._attend(rows, pattern), nodes)

    def _attend(self, z: Tensor, pattern: Adjacency) -> Tensor:
        if z.ndim == 3:
            return torch.stack([self._attend(one, pattern) for one in z])
        # Each head's channels meet only its own two vectors.
        own_head = torch.eye(self.heads, dtype=self.vectors.dtype, device=z.device)[:, None, None]
        weight = (self.vectors[..., None] * (own_head / self.temperature)).view(-1, 2 * self.heads)
        ends = matmul(z, weight, nn.functional.pad(self.bias / self.temperature, (0, self.heads)))
        slope = getattr(self.activation, "negative_slope", None)
        values, (by_row, by_column) = z.unflatten(1, (self.heads, -1)), ends.chunk(2, 1)
        mask: dict[str, Any] = {}
        if self.training and self.dropout:
            mask = {"key": draw_key(z.device), "dropout": self.dropout}
        result = attention(pattern, values, by_row, by_column, "additive", slope=slope, **mask)
        return result.flatten(1)


def _pattern_around(pattern: Adjacency, nodes: Tensor) -> tuple[Adjacency, Tensor, Tensor]:
    """Keeps only the rows `nodes`, and numbers them and their neighbours anew.

    Returns that pattern, the old number of each of its nodes, and the new ones of `nodes`.
    """
    is_near, rows = torch.zeros(pattern.shape[0], dtype=torch.bool), pattern.entry_rows()
    entries = is_near.index_fill_(0, nodes.long(), True)[rows].nonzero()[:, 0]
    rows, columns = rows[entries], pattern.columns[entries].long()
    near, places = is_near.index_fill_(0, columns, True).nonzero()[:, 0], is_near.cumsum(0) - 1
    smaller = Adjacency.from_edges(places[rows], places[columns], (len(near), len(near)))
    return smaller, near, places.index_select(0, nodes)


class FeedbackAttentionConv(nn.Module):
    """Runs a `FeedbackConv` for each head, then attention with ELU scores, as in DFNet-ATT.

    The heads are concatenated, so the result has `heads * out_channels` columns. Other arguments
    go to `FeedbackConv`.

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of each head.
        heads: The number of heads.
        attention_dropout: The rate at which an edge's attention is dropped.
        attention_temperature: Divides the scores. A filter of a large gain needs a high one, or
            each node attends to a single neighbour from the start.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    takes_operator = selects_rows = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        heads: int = 8,
        attention_dropout: float = 0.0,
        attention_temperature: float = 1.0,
        init: Init = "glorot",
        backend: Backend = "auto",
        **conv_options: Any,
    ) -> None:
        super().__init__()
        options = attention_dropout, init, backend, attention_temperature
        self.attention = EdgeAttention(out_channels, heads, nn.functional.elu, *options)
        self.out_channels = heads * out_channels
        self.conv = FeedbackConv(
            in_channels, self.out_channels, init=init, backend=backend, **conv_options
        )
        self.reads_source = self.conv.reads_source

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        source: Any = None,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns `[N, heads * out_channels]`, or only the rows `nodes`."""
        x = as_blocks("x", x, self.conv.in_channels, self)
        operator = operator_for(self, x[0], edge_index, edge_weight)
        return self.attention(
            lambda read: self.conv(x, operator, source=source, nodes=read), operator, nodes
        )


class GATConv(nn.Module):
    """Lets each node attend to its neighbours (Velickovic et al. 2018). Call it with an operator.

    Args:
        in_channels: The columns of the input.
        out_channels: The columns of each head.
        heads: The number of heads, which are concatenated.
        attention_dropout: The rate at which an edge's attention is dropped.
        init: As in `FeedbackConv`.
        backend: As in `feedback_filter`.
    """

    takes_operator = selects_rows = True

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

    def forward(self, x: Any, operator: GraphOperator, *, nodes: Tensor | None = None) -> Tensor:
        """Returns `[N, heads * out_channels]`, or only the rows `nodes`."""
        check_operator(operator)
        return self.attention(lambda read: self.linear(x, read), operator, nodes)
