"""Weights, and a linear layer that takes sparse features."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from dfnets._checks import one_of, whole_number
from dfnets.nn._features import as_blocks
from dfnets.ops import Backend, project, select_rows, use_backend

Init = Literal["glorot", "paper"]
"""This names how weights start; see `FeedbackConv`."""


def initialize(init: str, weights: list[Tensor | None], bias: Tensor | None) -> None:
    """Draws Xavier-uniform weights and a zero bias for "glorot", or Xavier-normal for "paper"."""
    paper = one_of("init", init, ("glorot", "paper")) == "paper"
    for weight in weights:
        if weight is not None:
            (nn.init.xavier_normal_ if paper else nn.init.xavier_uniform_)(weight)
    if bias is not None and paper:
        nn.init.normal_(bias, std=len(bias) ** -0.5)
    elif bias is not None:
        nn.init.zeros_(bias)


class BlockLinear(nn.Module):
    """Computes x @ weight + bias, for x dense, sparse, or a list of such blocks of columns.

    `weight` is `[in_channels, out_channels]`. `init` and `backend` are as in `FeedbackConv`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        bias: bool = True,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.in_channels = whole_number("in_channels", in_channels, 1)
        self.out_channels = whole_number("out_channels", out_channels, 1)
        self.init, self.backend = init, backend
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights anew."""
        initialize(self.init, [self.weight], self.bias)

    def forward(self, x: Any, nodes: Tensor | None = None) -> Tensor:
        """Returns `[N, out_channels]`, or only the rows `nodes` if those are given."""
        blocks = [select_rows(block, nodes) for block in as_blocks("x", x, self.in_channels, self)]
        with use_backend(self.backend):
            return project(blocks, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"
