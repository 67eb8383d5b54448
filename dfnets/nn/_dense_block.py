"""Layers that each read everything before them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets.graph._shares import shares_of
from dfnets.nn._conv import FeedbackConv
from dfnets.nn._dropout import dense_dropout
from dfnets.nn._features import Block, as_blocks, select
from dfnets.nn._norm import FeatureBatchNorm
from dfnets.nn._recompute import run_layer
from dfnets.ops._backends import Backend
from dfnets.ops._exchange import shares_like


def check_widths(hidden_channels: Any) -> list[int]:
    if not isinstance(hidden_channels, Sequence) or not hidden_channels:
        raise ValueError(
            f"hidden_channels must list a width for each layer, but it is {hidden_channels!r}."
        )
    return [whole_number("each of hidden_channels", width, 1) for width in hidden_channels]


class DenseBlock(nn.Module):
    """For each layer: batch norm (optional), the layer, ReLU, dropout, concatenation.

    Args:
        in_channels: Columns of the features.
        hidden_channels: The width of each layer.
        layer: Makes a layer from `(in_channels, out_channels, source_channels=...)`, as
            `functools.partial(FeedbackConv, steps=4)` does. A layer whose `reads_source` is true
            gets the block's input as its `source`.
        dense: If false, each layer reads only the one before it, and the last is the result.
        batch_norm: Normalises each layer's input, sparse features included.
        dropout: On each layer's output: one rate, or one for each layer.
        backend: For the statistics of sparse features.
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
        self.recompute = recompute
        self.layers, self.norms = nn.ModuleList(), nn.ModuleList()
        widths = [in_channels]  # of the features and of all hidden columns, as two blocks
        for width in hidden_channels:
            made = layer(sum(widths), width, source_channels=in_channels)
            self.layers.append(made)
            width = getattr(made, "out_channels", width)
            norms = [FeatureBatchNorm(w, backend=backend) for w in widths if batch_norm]
            self.norms.append(nn.ModuleList(norms))
            widths = [in_channels, sum(widths[1:]) + width] if dense else [width]
        self.out_channels = sum(widths)

    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None) -> list[Block]:
        """The result as blocks of columns, which layers of this package take as they are.

        With `dense` these are the features, still sparse if they were, and all hidden columns.
        """
        return self._run(x, edge_index, edge_weight, None)

    def _run(
        self, x: Any, graph: Any, edge_weight: Tensor | None, nodes: Tensor | None
    ) -> list[Block]:
        """With `nodes`, which needs `dense` to be false, the last layer keeps only those rows."""
        [source] = as_blocks("x", x, self.in_channels)
        blocks: list[Any] = [source]
        edges = (graph,) if edge_weight is None else (graph, edge_weight)
        shares = shares_of(graph)
        kept_shares = None if shares is None or nodes is None else shares_like(nodes, shares)

        def run(depth: int, *inputs: Block) -> Tensor:
            layer = self.layers[depth]
            extra = {"source": source} if getattr(layer, "reads_source", False) else {}
            kept = nodes if depth + 1 == len(self.layers) else None
            if isinstance(layer, FeedbackConv):  # which then adds its bias to those rows alone
                hidden = layer(list(inputs), *edges, nodes=kept, **extra)
            else:
                hidden = select(layer(list(inputs), *edges, **extra), kept)
            rows = shares if kept is None else kept_shares
            return dense_dropout(hidden.relu(), self.dropout[depth], self.training, rows)

        for depth in range(len(self.layers)):
            # Outside of what is run again, since batch norm counts its calls.
            norms: Any = self.norms[depth]
            inputs = [n(b, _shares=shares) for n, b in zip(norms, blocks, strict=False)] or blocks
            hidden = run_layer(self.recompute, run, depth, *inputs)
            if self.dense:
                blocks = [source, torch.cat([blocks[1], hidden], -1) if depth else hidden]
            else:
                blocks = [hidden]
        return blocks
