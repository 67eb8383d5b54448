"""A deep network for graphs where a node's own features say other things than its neighbours'."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from dfnets._checks import fraction
from dfnets._migrations._attributes import with_later_attributes
from dfnets.graph import partition_of
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dfnet import check_widths
from dfnets.nn._features import as_blocks, drop, dropout_of
from dfnets.nn._linear import BlockLinear
from dfnets.nn._protocols import call_layer, make_layer, operator_for, run_layer
from dfnets.ops import Backend, activate, activated_matmul, layer_norm, select, use_backend


class WithOwnFeatures(nn.Module):
    """Adds x @ W to a graph layer's result, which keeps a node apart from its neighbours.

    Args:
        layer: The graph layer.
        in_channels: The columns of the input.
        backend: As in `feedback_filter`.
    """

    takes_operator = True

    def __init__(self, layer: nn.Module, in_channels: int, *, backend: Backend = "auto") -> None:
        super().__init__()
        self.layer, self.out_channels = make_layer(
            lambda *_: layer, in_channels, cast(int, layer.out_channels)
        )
        self.reads_source = getattr(layer, "reads_source", False)
        self.own = BlockLinear(in_channels, self.out_channels, bias=False, backend=backend)

    def forward(self, x: Any, *graph: Any, **options: Any) -> Tensor:
        """Takes the layer's own arguments, and returns a result of the same shape."""
        return self.layer(x, *graph, **options) + self.own(x)


class _LayerNorm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.weight, self.bias, self.eps)


@with_later_attributes
class ResidualNet(nn.Module):
    """Stacks residual blocks around any graph layer, between a linear embedding and head.

    A block is h <- h + W dropout(GELU(layer(LayerNorm(h)))).

    Each W starts at zero, so that a deep network starts as a shallow one.

    Args:
        in_channels: The columns of the input.
        hidden_channels: The width, once for each block.
        out_channels: The columns of the result.
        layer: Makes each block's layer; see `LayerFactory`.
        dropout: Within each block.
        input_dropout: On the features.
        backend: As in `feedback_filter`.
        recompute: Keeps only each block's input, and runs the block again in backward.
        activate_embedding: Passes the embedding through GELU and dropout, so that the network
            starts as an MLP and not as a linear model.
    """

    takes_operator = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        out_channels: int,
        *,
        layer: Callable[..., nn.Module] = FeedbackConv,
        dropout: float = 0.2,
        input_dropout: float = 0.0,
        backend: Backend = "auto",
        recompute: bool = False,
        activate_embedding: bool = False,
    ) -> None:
        super().__init__()
        self.recompute, self.activate_embedding = recompute, activate_embedding
        width = check_widths(hidden_channels)[0]
        self.dropout, self.input_dropout = (
            fraction("dropout", dropout),
            fraction("input_dropout", input_dropout),
        )
        self.embedding = BlockLinear(in_channels, width, backend=backend)
        made = [make_layer(layer, width, channels) for channels in hidden_channels]
        self.layers = nn.ModuleList(module for module, _ in made)
        if any(channels != width for _, channels in made):
            raise ValueError(
                f"residual blocks need one width and one head, but got {hidden_channels}."
            )
        self.norms = nn.ModuleList(_LayerNorm(width) for _ in range(len(hidden_channels) + 1))
        self.mixers = nn.ParameterList(torch.zeros(width, width) for _ in hidden_channels)
        self.head = BlockLinear(width, out_channels, backend=backend)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns `[N, out_channels]`, for the arguments of `DFNet.forward`."""
        [features] = as_blocks("x", x, self.embedding.in_channels, self)
        operator = operator_for(self, features, edge_index, edge_weight)
        partition = partition_of(operator)
        mask = dropout_of(self, self.dropout, partition)

        def advance(block: int, hidden: Tensor) -> Tensor:
            filtered = call_layer(self.layers[block], self.norms[block](hidden), operator)
            return activated_matmul(filtered, self.mixers[block], hidden, "gelu", *mask)

        with use_backend(self.embedding.backend):
            hidden = self.embedding(
                drop(features, *dropout_of(self, self.input_dropout, partition))
            )
            if self.activate_embedding:
                hidden = activate(hidden, "gelu", *mask)
            for block in range(len(self.layers)):
                hidden = run_layer(self.recompute, advance, block, hidden)
            return self.head(self.norms[-1](select(hidden, nodes)))
