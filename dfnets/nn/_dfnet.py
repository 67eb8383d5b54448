"""The paper's model, and its block of layers that each read everything before them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets._migrations._attributes import with_later_attributes
from dfnets.filters import Filter
from dfnets.graph import partition_of
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._features import as_blocks, drop, dropout_of
from dfnets.nn._linear import BlockLinear, Init
from dfnets.nn._norm import FeatureBatchNorm
from dfnets.nn._protocols import call_layer, lambda_max_of, make_layer, operator_for, run_layer
from dfnets.ops import (
    Backend,
    Block,
    DroppedFeatures,
    activate,
    partition_like,
    select,
    select_rows,
    use_backend,
)


def check_widths(hidden_channels: Any) -> list[int]:
    if not isinstance(hidden_channels, Sequence) or not hidden_channels:
        raise ValueError(
            f"hidden_channels must list a width for each layer, but it is {hidden_channels!r}."
        )
    return [whole_number("each of hidden_channels", width, 1) for width in hidden_channels]


@with_later_attributes
class DenseBlock(nn.Module):
    """Stacks layers that each read the features and the results of all earlier ones.

    Each has batch norm before it, if asked, and ReLU and dropout after it.

    Args:
        in_channels: Columns of the features.
        hidden_channels: The width of each layer.
        layer: Makes each layer, as `functools.partial(FeedbackConv, steps=4)`, a baseline's class
            or one of PyG's does; see `LayerFactory`.
        dense: If false, each layer reads only the one before it, and the last is the result.
        batch_norm: Normalises each layer's input, sparse features included.
        fresh_statistics: Batch norm measures the graph in evaluation too; see `FeatureBatchNorm`.
        dropout: On each layer's output: one rate, or one for each layer.
        backend: As in `feedback_filter`, for the block and those of its layers that have "auto".
        recompute: Keeps only each layer's input, and runs the layer again in backward.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        *,
        layer: Callable[..., nn.Module] = FeedbackConv,
        dense: bool = True,
        batch_norm: bool = False,
        fresh_statistics: bool = False,
        dropout: float | Sequence[float] = 0.0,
        backend: Backend = "auto",
        recompute: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels = whole_number("in_channels", in_channels, 1)
        count = len(check_widths(hidden_channels))
        rates = dropout if isinstance(dropout, Sequence) else [dropout] * count
        if len(rates) != count:
            raise ValueError(f"dropout has {len(rates)} rates for {count} layers; give one each.")
        self.dense, self.dropout = dense, [fraction("dropout", rate) for rate in rates]
        self.recompute, self.backend = recompute, backend
        self.layers, self.norms = nn.ModuleList(), nn.ModuleList()
        widths = [in_channels]  # of the features and of all hidden columns, as two blocks
        for width in hidden_channels:
            made, width = make_layer(layer, sum(widths), width, in_channels)
            self.layers.append(made)
            norms = [
                FeatureBatchNorm(columns, fresh=fresh_statistics, backend=backend)
                for columns in widths
                if batch_norm
            ]
            self.norms.append(nn.ModuleList(norms))
            widths = [in_channels, sum(widths[1:]) + width] if dense else [width]
        self.out_channels = sum(widths)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
    ) -> list[Block]:
        """Returns blocks of columns, which the layers of this package take as they are.

        With `dense` these are the features, still sparse if they were, and all hidden columns.
        With `nodes` they have only those rows, and the last layer computes no others.
        """
        [source] = as_blocks("x", x, self.in_channels, self)
        edges = (edge_index,) if edge_weight is None else (edge_index, edge_weight)
        if getattr(self.layers[0], "takes_operator", False):
            edges = (operator_for(self, source, edge_index, edge_weight),)
        partition, last = partition_of(edges[0]), len(self.layers) - 1
        of_nodes = partition and (partition if nodes is None else partition_like(nodes, partition))

        def run(depth: int, *inputs: Block) -> Tensor:
            kept, rows = (nodes, of_nodes) if depth == last else (None, partition)
            hidden = call_layer(self.layers[depth], list(inputs), *edges, source=source, nodes=kept)
            return activate(hidden, "relu", *dropout_of(self, self.dropout[depth], rows))

        blocks: list[Any] = [source]
        with use_backend(self.backend):
            for depth in range(len(self.layers)):
                # Outside of what is run again, since batch norm counts its calls.
                norms: Any = self.norms[depth]
                normed = [n(b, partition=partition) for n, b in zip(norms, blocks, strict=False)]
                hidden = run_layer(self.recompute, run, depth, *(normed or blocks))
                if self.dense and depth:
                    earlier = select(blocks[1], nodes if depth == last else None)
                    hidden = torch.cat([earlier, hidden], -1)
                blocks = [source, hidden] if self.dense else [hidden]
        return [select_rows(source, nodes), hidden] if self.dense else blocks

    def only_multiplies(self, features: Block) -> bool:
        # Says whether the features meet nothing but products that can apply their dropout too.
        if self.dense or len(self.norms[0]):  # type: ignore[arg-type]
            return False
        return all(
            type(layer) is FeedbackConv and DroppedFeatures.suits(features, 2 * layer.out_channels)
            for layer in self.layers
        )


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
        training_steps: int | None = None,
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
        if layer is not None and (tie_weights or (filter, steps, training_steps) != (None,) * 3):
            raise ValueError(
                "layer makes the layers; omit filter, steps, training_steps and tie_weights."
            )
        layer = layer or partial(
            FeedbackConv,
            filter=filter,
            steps=steps,
            training_steps=training_steps,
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
        with use_backend(self.block.backend):
            mask = dropout_of(self, self.input_dropout, partition_of(operator))
            is_deferred = mask[0] and self.block.only_multiplies(features)
            features = (DroppedFeatures if is_deferred else drop)(features, *mask)  # type: ignore[arg-type, assignment]
            if isinstance(self.head, BlockLinear):
                return self.head(self.block(features, operator, nodes=nodes))
            return call_layer(self.head, self.block(features, operator), operator, nodes=nodes)
