"""The paper's layer, and its form for directed graphs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._checks import whole_number
from dfnets._dispatch import current_backend, is_recorded
from dfnets._migrations._attributes import with_later_attributes
from dfnets.filters import Filter, FixedCoefficients, LearnableFilter, first_order_filter
from dfnets.graph import GraphOperator, once_for_each_operator
from dfnets.nn._carry import Carry, Recursion
from dfnets.nn._features import as_blocks, is_narrow
from dfnets.nn._linear import Init, initialize
from dfnets.nn._protocols import call_layer, operator_for
from dfnets.ops import Backend, Block, feedback_filter, project, select, use_backend

DEFAULT_STEPS = 10
_DEFAULT_TOLERANCE = 1e-2
_MOST_JOINED_WEIGHTS = 2**14  # copying so few costs less than reading x twice


@with_later_attributes
class FeedbackConv(nn.Module):
    """Multiplies the features by weights, and filters the result over the graph.

    This is Eq. 13 of Wijesinghe and Wang (2019), for any number of steps and with no activation:

        y_0 = x @ weight        y_t = P y_(t-1) + Q (source @ source_weight)        y_T + bias

    Args:
        in_channels: Columns of `x`, the paper's H.
        out_channels: F.
        filter: P and Q, fixed or learnable. Default: `first_order_filter()` at 10 steps.
        steps: T. Default for a given filter: those it was designed for, or else enough to come
            within 1% of its limit.
        training_steps: Makes a training call take only so many steps, forward and backward, and
            go on from where the last one ended. That suits training on one whole graph with the
            same features in each epoch. Evaluation still takes all `steps`, from its input alone,
            and so does a layer that is called several times in one step.
        source_channels: Columns of `source`, the paper's X. Default: `in_channels`.
        tie_weights: Has no `source_weight` and filters `x @ weight` alone, as APPNP does.
        bias: Whether to add one.
        init: `"glorot"` (Xavier-uniform, zero bias) or `"paper"` (Xavier-normal, the bias too).
        backend: As in `feedback_filter`.

    Raises:
        ValueError: If the filter would diverge and `steps` is above 1.

    Examples:
        >>> FeedbackConv(4, 2)(torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 2])
    """

    takes_operator = selects_rows = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        filter: Filter | LearnableFilter | None = None,
        steps: int | None = None,
        training_steps: int | None = None,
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
        learns = isinstance(filter, LearnableFilter)
        start = filter.initial if isinstance(filter, LearnableFilter) else filter
        if not isinstance(start, Filter):
            raise TypeError(f"filter must be a Filter, but it is {filter!r}; use design_filter.")
        if learns and getattr(filter, "channels", None) not in (None, out_channels):
            raise ValueError(
                f"the filter's channels must be out_channels, which is {out_channels}."
            )
        if steps is None:
            steps = start.steps or start.steps_needed(_DEFAULT_TOLERANCE)
        self.steps = whole_number("steps", steps, 1)
        if steps > 1:
            start.steps_needed()  # raises if it diverges
        self.training_steps: int | None = None
        self.carry: Carry | None = None
        if training_steps is not None:
            self.training_steps = whole_number("training_steps", training_steps, 1)
            if training_steps > steps:
                raise ValueError(
                    f"training_steps must be at most steps, which is {steps}, but it is "
                    f"{training_steps}; lower it, or raise steps."
                )
            self.carry = Carry() if training_steps < steps else None
        self.coefficients: Any = filter if learns else FixedCoefficients(start)
        self.reads_source = not tie_weights
        self.init, self.backend = init, backend
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.source_weight = (
            None if tie_weights else nn.Parameter(torch.empty(sources, out_channels))
        )
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self._reset_weights()  # a learnable filter that is given may already be trained

    @property
    def filter(self) -> Filter | LearnableFilter:
        """This is the layer's fixed or learnable filter."""
        module = self.coefficients
        return module.filter if isinstance(module, FixedCoefficients) else module

    def reset_parameters(self) -> None:
        """Draws the weights anew."""
        self._reset_weights()
        if self.carry is not None:
            self.carry.clear()
        if isinstance(self.coefficients, LearnableFilter):
            self.coefficients.reset_parameters()

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        source: Any = None,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns the filtered projection of `x`, which is `[N, out_channels]`.

        Args:
            x: `[N, in_channels]`: dense, sparse, `SparseFeatures`, or a list of such blocks of
                columns. A dense one may have a leading batch dimension.
            edge_index: A `GraphOperator`, or anything that `laplacian` takes.
            edge_weight: `[E]`, to go with an `edge_index`.
            source: `[N, source_channels]`, of the same kinds. Default: `x`.
            nodes: Indices of the only rows to return.
        """
        blocks = as_blocks("x", x, self.in_channels, self)
        operator = operator_for(self, blocks[0], edge_index, edge_weight)
        carry = self.carry and self._active_carry()
        # Carried gradients of the filter must pass through a signal that needs gradients.
        learns_on = self.carry is not None and (
            isinstance(self.filter, LearnableFilter) or operator.requires_grad
        )
        can_swap = getattr(self.filter, "channels", None) is None and not learns_on
        with use_backend(self.backend):
            if source is None and can_swap and is_narrow(blocks, self.out_channels):
                result = self._filter_first(blocks[0].to_dense(), operator, nodes)
            else:
                signal, state = self._project(blocks, source)
                result = self._filter(operator, signal, state, nodes, self.bias, overwrite=True)
        if carry is not None:
            torch.compiler.disable(carry.await_backward)(result)
        return result

    def _active_carry(self) -> Carry | None:
        """Only a training call carries anything, and a recorded program could not."""
        is_training = self.training and torch.is_grad_enabled()
        return self.carry if is_training and not is_recorded() else None

    def _filter(
        self,
        operator: GraphOperator,
        signal: Tensor,
        state: Tensor | None,
        nodes: Tensor | None,
        bias: Tensor | None,
        *,
        overwrite: bool = False,
    ) -> Tensor:
        coefficients, basis = self.coefficients(operator, self.steps), self.filter.basis
        carry = self.carry and self._active_carry()
        if carry is None:
            options: dict[str, Any] = {"nodes": nodes, "bias": bias, "overwrite_x": overwrite}
            return feedback_filter(
                operator,
                signal,
                *coefficients,
                steps=self.steps,
                state=state,
                basis=basis,
                **options,
            )
        steps = self.steps, self.training_steps or self.steps
        recursion = Recursion(operator, coefficients, basis, current_backend(), *steps)
        advance = torch.compiler.disable(carry.advance)
        rows = select(advance(recursion, signal, state, self.weight), nodes)
        return rows if bias is None else rows.add_(bias)

    def _filter_first(self, x: Any, operator: GraphOperator, nodes: Tensor | None) -> Tensor:
        """A filter that all channels share commutes with the weights."""
        weight: Tensor = self.weight
        signal, state = x, None
        if self.source_weight is not None:
            signal = nn.functional.pad(x, (0, self.in_channels))
            state = nn.functional.pad(x, (self.in_channels, 0))
            weight = torch.cat([self.source_weight, weight])
        filtered = self._filter(operator, signal, state, nodes, None)
        return project([filtered], weight, self.bias)

    def _project(self, blocks: list[Block], source: Any) -> Sequence[Any]:
        """Returns the filter's signal and its state."""
        weight, source_weight = self.weight, self.source_weight
        if source_weight is None:
            if source is not None:
                raise ValueError("a layer with tie_weights takes no source; omit one of the two.")
            return project(blocks, weight), None
        sources = as_blocks(
            "source", blocks if source is None else source, self.source_channels, self
        )
        if source is None and weight.numel() <= _MOST_JOINED_WEIGHTS:
            joined = torch.cat([source_weight, weight], 1)
            return project(blocks, joined).chunk(2, -1)
        signal = project(sources, source_weight)
        state = project(blocks, weight)
        is_one_batched = state.ndim != signal.ndim
        return torch.broadcast_tensors(signal, state) if is_one_batched else (signal, state)

    def _reset_weights(self) -> None:
        initialize(self.init, [self.weight, self.source_weight], self.bias)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        if self.carry is not None:  # it came from other weights
            self.carry.clear()

    def extra_repr(self) -> str:
        fewer = "" if self.carry is None else f", training_steps={self.training_steps}"
        return f"{self.in_channels}, {self.out_channels}, steps={self.steps}{fewer}"


class BothWays(nn.Module):
    """Adds up one layer that filters along the edges and one that filters against them.

    A model that holds it builds `laplacian(graph, directed=True, normalization="in_out")` from an
    `edge_index`. No signal grows under that operator, or under its transpose.

    Args:
        along: Gives each node what comes from the sources of its edges.
        against: Gives each node what comes from the targets of its edges.

    Examples:
        >>> import torch
        >>> from dfnets.nn import FeedbackConv
        >>> layer = BothWays(FeedbackConv(4, 2), FeedbackConv(4, 2))
        >>> layer(torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 2])
    """

    takes_operator = selects_rows = follows_direction = True

    def __init__(self, along: nn.Module, against: nn.Module) -> None:
        super().__init__()
        self.along, self.against = along, against
        self.out_channels = along.out_channels
        self.reads_source = getattr(along, "reads_source", False)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        source: Any = None,
        nodes: Tensor | None = None,
    ) -> Tensor:
        """Returns `[N, out_channels]`, for the arguments of `FeedbackConv.forward`."""
        x = as_blocks("x", x, None, self)
        operator = operator_for(self, x[0], edge_index, edge_weight)
        options = {"source": source, "nodes": nodes}
        along = call_layer(self.along, x, operator, **options)
        return along + call_layer(self.against, x, _reversed(operator), **options)


@once_for_each_operator
def _reversed(operator: GraphOperator) -> GraphOperator:
    return operator.transposed().replace()  # a symmetric one would hold itself
