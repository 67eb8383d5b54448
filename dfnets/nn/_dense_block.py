"""Layers that each read everything before them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets.graph import partition_of
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dropout import dense_dropout
from dfnets.nn._features import as_blocks
from dfnets.nn._graph_cache import operator_for
from dfnets.nn._norm import FeatureBatchNorm
from dfnets.nn._protocols import call_layer, make_layer
from dfnets.nn._recompute import run_layer
from dfnets.ops import Backend, Block, partition_like, select


def check_widths(hidden_channels: Any) -> list[int]:
    if not isinstance(hidden_channels, Sequence) or not hidden_channels:
        raise ValueError(
            f"hidden_channels must list a width for each layer, but it is {hidden_channels!r}."
        )
    return [whole_number("each of hidden_channels", width, 1) for width in hidden_channels]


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
        backend: For what the block does around its layers.
        recompute: Keeps only each layer's input, and runs the layer again in backward.
    """

    backend: Backend = "auto"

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

    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None) -> list[Block]:
        """Returns blocks of columns, which the layers of this package take as they are.

        With `dense` these are the features, still sparse if they were, and all hidden columns.
        """
        [features] = as_blocks("x", x, self.in_channels, self)
        if getattr(self.layers[0], "takes_operator", False):
            edge_index, edge_weight = operator_for(self, features, edge_index, edge_weight), None
        return self._run(features, edge_index, edge_weight, None)

    def _run(
        self, x: Any, graph: Any, edge_weight: Tensor | None, nodes: Tensor | None
    ) -> list[Block]:
        """With `nodes`, the result has only those rows of the hidden columns."""
        [source] = as_blocks("x", x, self.in_channels, self)
        blocks: list[Any] = [source]
        edges = (graph,) if edge_weight is None else (graph, edge_weight)
        partition = partition_of(graph)
        kept_partition = (
            None if partition is None or nodes is None else partition_like(nodes, partition)
        )

        def run(depth: int, *inputs: Block) -> Tensor:
            kept = nodes if depth + 1 == len(self.layers) else None
            hidden = call_layer(self.layers[depth], list(inputs), *edges, source=source, nodes=kept)
            rows = partition if kept is None else kept_partition
            return dense_dropout(
                hidden, self.dropout[depth], self.training, rows, self.backend, "relu"
            )

        for depth in range(len(self.layers)):
            # Outside of what is run again, since batch norm counts its calls.
            norms: Any = self.norms[depth]
            inputs = [
                n(b, _partition=partition) for n, b in zip(norms, blocks, strict=False)
            ] or blocks
            hidden = run_layer(self.recompute, run, depth, *inputs)
            if self.dense and depth:
                earlier = select(blocks[1], nodes if depth + 1 == len(self.layers) else None)
                hidden = torch.cat([earlier, hidden], -1)
            blocks = [source, hidden] if self.dense else [hidden]
        return blocks
