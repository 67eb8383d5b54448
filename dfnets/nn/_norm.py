"""Batch norm that leaves sparse features sparse."""

from typing import Any

import torch
from torch import nn

from dfnets.nn._features import Block, as_blocks
from dfnets.ops import SparseFeatures
from dfnets.ops._backends import Backend


class FeatureBatchNorm(nn.BatchNorm1d):
    """Batch norm over the nodes, with the paper's `eps` and `momentum` by default.

    For sparse features it returns `SparseFeatures` whose scale and shift are applied within their
    next product, so nothing of size N x C is formed.
    """

    def __init__(
        self, channels: int, *, eps: float = 1e-3, momentum: float = 0.01, backend: Backend = "auto"
    ) -> None:
        super().__init__(channels, eps, momentum)
        self.backend = backend

    def forward(self, x: Any) -> Block:  # type: ignore[override]
        [block] = as_blocks("x", x, self.num_features)
        if not isinstance(block, SparseFeatures):
            return super().forward(block.flatten(0, -2)).view_as(block)
        mean, variance = self.get_buffer("running_mean"), self.get_buffer("running_var")
        nodes, momentum = block.shape[0], self.momentum or 0.0
        if self.training:
            if nodes < 2:
                raise ValueError(f"batch norm needs two nodes to train, but x has {nodes}.")
            moments = block._column_moments(
                torch.promote_types(mean.dtype, torch.float32), self.backend
            )
            with torch.no_grad():
                mean.lerp_(moments[0].to(mean.dtype), momentum)
                variance.lerp_(moments[1].to(mean.dtype) * nodes / (nodes - 1), momentum)
            mean, variance = moments
        scale = self.weight * (variance + self.eps).rsqrt()
        return block._scaled_and_shifted(scale, self.bias - mean * scale)
