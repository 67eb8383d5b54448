"""A linear classifier on filtered features, solved exactly from a few labels."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import positive, whole_number
from dfnets.filters import Filter, first_order_filter
from dfnets.graph import GraphOperator
from dfnets.nn._features import as_blocks
from dfnets.nn._protocols import operator_for
from dfnets.ops import Backend, Block, SparseFeatures, project, select, use_backend

_MOST_LABELS = 5000  # the solve grows with their cube
_LABELS_AT_ONCE = 128


class FilteredRidge(nn.Module):
    """Fits a ridge regression from the rows of H X, scaled to length 1, to one-hot classes.

    H X is never formed, so sparse features stay sparse. `solve` takes the place of training. The
    logits are the scores scaled to a common length: they rank classes, but are not calibrated.

    Args:
        in_channels: The columns of the input.
        out_channels: The number of classes.
        filter: H. Default: `first_order_filter()`.
        steps: Of the recursion.
        ridge: The penalty on the squared weights.
        idf: Multiplies each column by 1 + log((1 + n) / (1 + d)), where d of the n nodes that have
            any feature have this one.
        backend: As in `feedback_filter`.

    Examples:
        >>> model, edges = FilteredRidge(4, 2), torch.tensor([[0, 2], [1, 3]])
        >>> model.solve(torch.eye(4), edges, torch.tensor([0, 2]), torch.tensor([0, 1]))
        >>> model(torch.eye(4), edges).argmax(1).tolist()
        [0, 0, 1, 1]
    """

    takes_operator = True
    weight: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        filter: Filter | None = None,
        steps: int = 10,
        ridge: float = 1.0,
        idf: bool = False,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.in_channels = whole_number("in_channels", in_channels, 1)
        self.out_channels = whole_number("out_channels", out_channels, 1)
        self.filter, self.steps = filter or first_order_filter(), whole_number("steps", steps, 1)
        self.ridge, self.idf, self.backend = positive("ridge", ridge), idf, backend
        self.register_buffer("weight", torch.zeros(in_channels, out_channels))
        self.log_scale = nn.Parameter(torch.tensor(2.0))  # it changes no prediction

    def solve(
        self,
        x: Any,
        edge_index: Any,
        nodes: Tensor,
        labels: Tensor,
        edge_weight: Tensor | None = None,
    ) -> None:
        """Sets the weights from the classes `labels` of at most 5,000 `nodes`."""
        self._check_labels(nodes, labels)
        [features] = as_blocks("x", x, self.in_channels, self)
        with torch.inference_mode(False), torch.autocast(self.weight.device.type, enabled=False):
            operator = operator_for(self, features, edge_index, edge_weight)
            parts = nodes.split(_LABELS_AT_ONCE)
            rows = torch.cat([self._rows(features, operator, part) for part in parts]).double()
            rarity = _rarity(features).to(rows) if self.idf else rows.new_ones(self.in_channels)
            rows = nn.functional.normalize(rows * rarity, eps=1e-30)
            gram = rows @ rows.T
            gram.diagonal().add_(self.ridge)
            targets = nn.functional.one_hot(labels.long(), self.out_channels).double()
            self.weight.copy_(rarity[:, None] * (rows.T @ torch.linalg.solve(gram, targets)))

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns `[N, out_channels]`, for the arguments of `DFNet.forward`."""
        [features] = as_blocks("x", x, self.in_channels, self)
        operator = operator_for(self, features, edge_index, edge_weight)
        scores = select(self._scores(features, operator, self.weight), nodes)
        return nn.functional.normalize(scores, dim=-1, eps=1e-30) * self.log_scale.exp()

    def _scores(self, features: Block, operator: GraphOperator, weight: Tensor) -> Tensor:
        with use_backend(self.backend):
            return self.filter.run(operator, project([features], weight), self.steps)

    @torch.enable_grad()
    def _rows(self, features: Block, operator: GraphOperator, nodes: Tensor) -> Tensor:
        """Row i of H X is the gradient of (H X w)_i, so each node gets a column w of its own."""
        probes = self.weight.new_zeros(self.in_channels, len(nodes), requires_grad=True)
        own_scores = self._scores(features, operator, probes)[nodes].diagonal()
        return torch.autograd.grad(own_scores.sum(), probes)[0].T

    def _check_labels(self, nodes: Tensor, labels: Tensor) -> None:
        if nodes.ndim != 1 or nodes.shape != labels.shape or nodes.dtype == torch.bool:
            raise ValueError("nodes must list indices, and labels the class of each.")
        if not 0 < len(nodes) <= _MOST_LABELS:
            raise ValueError(
                f"ridge regression takes 1 to {_MOST_LABELS:,} training nodes, but there are "
                f"{len(nodes):,}; for more, train the prefiltered architecture."
            )
        if labels.min() < 0 or labels.max() >= self.out_channels:
            raise ValueError(f"labels must be classes from 0 to {self.out_channels - 1}.")


def _rarity(features: Block) -> Tensor:
    present = (features.to_scipy() if isinstance(features, SparseFeatures) else features) != 0
    with_column, with_any = torch.as_tensor(present.sum(0)), int((present.sum(1) > 0).sum())
    return 1 + torch.log((1 + with_any) / (1 + with_column.double()))
