"""The paper's layer."""

from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import whole_number
from dfnets.filters import Filter, first_order_filter
from dfnets.filters._coefficients import FixedCoefficients
from dfnets.graph import laplacian
from dfnets.nn._features import as_blocks, project, select
from dfnets.nn._graph_cache import GraphCache
from dfnets.nn._linear import Init, initialize
from dfnets.ops import feedback_filter
from dfnets.ops._backends import Backend

DEFAULT_STEPS = 10
_DEFAULT_TOLERANCE = 1e-2


class FeedbackConv(nn.Module):
    """Eq. 13 of Wijesinghe and Wang (2019), for any number of steps and with no activation.

        y_0 = x @ weight        y_t = P y_(t-1) + Q (source @ source_weight)        y_T + bias

    Args:
        in_channels: Columns of `x`, the paper's H.
        out_channels: F.
        filter: P and Q. Default: `first_order_filter()` at 10 steps.
        steps: T. Default for a given filter: those it was designed for, or else enough to come
            within 1% of its limit.
        source_channels: Columns of `source`, the paper's X. Default: `in_channels`.
        tie_weights: Has no `source_weight` and filters `x @ weight` alone, as APPNP does.
        bias: Whether to add one.
        init: `"glorot"` (Xavier-uniform, zero bias) or `"paper"` (Xavier-normal, the bias too).
        backend: As in `feedback_filter`.

    Raises:
        ValueError: If the filter would diverge and `steps` is above 1.

    Example:
        >>> FeedbackConv(4, 2)(torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 2])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        filter: Filter | None = None,
        steps: int | None = None,
        source_channels: int | None = None,
        tie_weights: bool = False,
        bias: bool = True,
        init: Init = "glorot",
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.in_channels = whole_number("in_channels", in_channels, 1)
        self.out_channels = whole_number("out_channels", out_channels, 1)
        sources = in_channels if source_channels is None else source_channels
        self.source_channels = whole_number("source_channels", sources, 1)
        if filter is None:
            filter, steps = first_order_filter(), DEFAULT_STEPS if steps is None else steps
        if not isinstance(filter, Filter):
            raise TypeError(f"filter must be a Filter, but it is {filter!r}; use design_filter.")
        if steps is None:
            steps = filter.steps or filter.steps_needed(_DEFAULT_TOLERANCE)
        self.steps = whole_number("steps", steps, 1)
        if steps > 1:
            filter.steps_needed()  # raises if it diverges
        self.coefficients = FixedCoefficients(filter)
        self.init, self.backend = init, backend
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.source_weight = (
            None if tie_weights else nn.Parameter(torch.empty(sources, out_channels))
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self._graphs = GraphCache()
        self.reset_parameters()

    @property
    def filter(self) -> Filter:
        return self.coefficients.filter

    def reset_parameters(self) -> None:
        initialize(self.init, [self.weight, self.source_weight], self.bias)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        source: Any = None,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Filters.

        Args:
            x: `[N, in_channels]`: dense, sparse, `SparseFeatures`, or a list of such blocks of
                columns. A dense one may have a leading batch dimension.
            edge_index: A `GraphOperator`, or anything that `laplacian` takes.
            edge_weight: `[E]`, to go with an `edge_index`.
            source: `[N, source_channels]`, of the same kinds. Default: `x`.
            nodes: Indices of the only rows to return.
        """
        blocks = as_blocks("x", x, self.in_channels)
        filter = self.filter
        settings = {"num_nodes": blocks[0].shape[-2], "lambda_max": filter.lambda_max}
        operator = self._graphs.get(laplacian, edge_index, edge_weight, **settings)
        signal, state = project(blocks, self.weight, self.backend), None
        if self.source_weight is not None:
            sources = as_blocks(
                "source", blocks if source is None else source, self.source_channels
            )
            signal, state = project(sources, self.source_weight, self.backend), signal
        elif source is not None:
            raise ValueError("a layer with tie_weights takes no source; omit one of the two.")
        y = feedback_filter(
            operator,
            signal,
            *self.coefficients(operator, self.steps),
            steps=self.steps,
            state=state,
            basis=filter.basis,
            backend=self.backend,
        )
        y = select(y, nodes)
        return y if self.bias is None else y + self.bias

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, steps={self.steps}"
