"""Batch norm that leaves sparse features sparse."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, positive, whole_number
from dfnets._migrations._attributes import with_later_attributes
from dfnets.graph import Partition
from dfnets.nn._features import as_blocks
from dfnets.ops import Backend, Block, SparseFeatures, densify, sum_over_ranks, use_backend


@with_later_attributes
class FeatureBatchNorm(nn.Module):
    """Applies batch norm over the nodes, with the paper's `eps` and `momentum` by default.

    For sparse features it returns `SparseFeatures` whose scale and shift are applied within their
    next product, so nothing of size N x C is formed.

    The running statistics are averages of the batches alone. torch's also remember their start of
    variance 1, which after 200 full-batch updates still swamps that of normalised features.

    They trail the weights, which matters where wide features shift a layer's mean at every update.
    With `fresh`, evaluation measures the nodes that it is given, as training does.

    Args:
        channels: The columns of the input.
        eps: Added to each variance.
        momentum: The share of each batch in the running statistics.
        backend: As in `feedback_filter`.
        fresh: Evaluates with the statistics of the nodes that it is given.
    """

    running_mean: Tensor
    running_var: Tensor
    updates: Tensor

    def __init__(
        self,
        channels: int,
        *,
        eps: float = 1e-3,
        momentum: float = 0.01,
        backend: Backend = "auto",
        fresh: bool = False,
    ) -> None:
        super().__init__()
        self.channels, self.eps = whole_number("channels", channels, 1), positive("eps", eps)
        self.momentum, self.backend = positive("momentum", fraction("momentum", momentum)), backend
        self.fresh = fresh
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("updates", torch.tensor(0))

    def forward(self, x: Any, *, partition: Partition | None = None) -> Block:
        """Normalises `[N, channels]` features, dense or sparse, on all ranks of a `partition`."""
        [block] = as_blocks("x", densify(x), self.channels, self)
        mean, variance, nodes = self.running_mean, self.running_var, block.shape[-2]
        nodes = nodes if partition is None else partition.total
        if self.training and nodes < 2:
            raise ValueError(f"batch norm needs two nodes to train, but x has {nodes}.")
        measures = self.training or (self.fresh and nodes > 1)
        if isinstance(block, SparseFeatures):
            if measures:
                dtype = torch.promote_types(mean.dtype, torch.float32)
                with use_backend(self.backend):
                    mean, variance = block.column_moments(dtype)
                if partition is not None:
                    mean, variance = _over_ranks(mean, variance, partition)
                self._track(mean, variance * nodes / (nodes - 1))
            scale = self.weight * (variance + self.eps).rsqrt()
            return block.scale_columns(scale, self.bias.addcmul(mean.neg(), scale))
        if measures and partition is not None:
            block = block.to(torch.promote_types(block.dtype, torch.float32))
            variance, mean = torch.var_mean(block.flatten(0, -2), 0, correction=0)
            mean, variance = _over_ranks(mean, variance, partition)
            count = nodes * block.shape[:-2].numel()
            self._track(mean, variance * count / (count - 1))
            scale = self.weight * (variance + self.eps).rsqrt()
            return torch.addcmul(self.bias - mean * scale, block, scale)
        if measures:  # with a momentum of 1 these receive this batch's statistics
            mean, variance = torch.zeros_like(mean), torch.zeros_like(variance)
        settings = self.weight, self.bias, measures, 1.0, self.eps
        result = nn.functional.batch_norm(block.flatten(0, -2), mean, variance, *settings)
        self._track(mean, variance)
        return result.view_as(block)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        if not self.training:
            return
        self.updates.add_(1)
        # A number saves six small ops, but reading one would stall a GPU.
        is_at_hand = self.updates.is_cpu and not torch.compiler.is_compiling()
        updates: Any = self.updates.item() if is_at_hand else self.updates.double()
        share = self.momentum / (1 - (1 - self.momentum) ** updates)
        share = share if is_at_hand else share.to(self.running_mean.dtype)
        for running, value in ((self.running_mean, mean), (self.running_var, variance)):
            running.lerp_(value.detach().to(running.dtype), share)


def _over_ranks(mean: Tensor, variance: Tensor, partition: Partition) -> tuple[Tensor, Tensor]:
    weight = partition.counts[partition.rank] / partition.total
    overall = sum_over_ranks(weight * mean)
    return overall, sum_over_ranks(weight * (variance + (mean - overall).square()))
