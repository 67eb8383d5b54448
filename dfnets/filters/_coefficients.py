"""A filter's coefficients as a module, fixed or learned, to move and save with a model."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from dfnets._checks import fraction, whole_number
from dfnets.filters._design import first_order_filter
from dfnets.filters._filter import Filter
from dfnets.filters._inputs import check_centring
from dfnets.graph import GraphOperator

# On M + 1 Chebyshev points, max |P| is within the factor cos(pi p / 2 M) of the true maximum
# (Ehlich and Zeller 1964). That is 1 - 5e-6 here.
_POINTS_PER_ORDER = 512
_SLACK = 1 / math.cos(math.pi / (2 * _POINTS_PER_ORDER))
_DEFAULT_MOST = 0.95


class FullPrecisionModule(nn.Module):
    """Its tensors follow `.to()`, but never below the precision that its coefficients need."""

    least_dtype = torch.float32

    def __init__(self, filter: Filter) -> None:
        super().__init__()
        degree = max(len(filter.feedback), len(filter.feedforward) - 1)
        # Coefficient j is about lambda_max^-j, which can leave the range of float32.
        if filter.basis == "monomial" and degree * abs(math.log10(filter.lambda_max / 2)) > 18:
            self.least_dtype = torch.float64

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def precise_enough(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            is_coarse = converted.itemsize < self.least_dtype.itemsize
            return tensor.to(converted.device, self.least_dtype) if is_coarse else converted

        return super()._apply(precise_enough, recurse)


class FixedCoefficients(FullPrecisionModule):
    feedback: Tensor
    feedforward: Tensor

    def __init__(self, filter: Filter) -> None:
        super().__init__(filter)
        self.filter = filter
        self.register_buffer("feedback", torch.tensor(filter.feedback, dtype=self.least_dtype))
        self.register_buffer(
            "feedforward", torch.tensor(filter.feedforward, dtype=self.least_dtype)
        )

    def forward(self, operator: GraphOperator, steps: int) -> tuple[Tensor, Tensor]:
        self.filter.check_runs(operator, steps)
        return self.feedback, self.feedforward

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self._refresh()  # `.double()` gets the digits that float32 lacked
        return self

    def _refresh(self) -> None:
        self.feedback = self.feedback.new_tensor(self.filter.feedback)
        self.feedforward = self.feedforward.new_tensor(self.filter.feedforward)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        """The stability check must be about the loaded coefficients, so they become the filter."""
        before = self.feedback.clone(), self.feedforward.clone()
        super()._load_from_state_dict(*arguments, **options)
        loaded = self.feedback, self.feedforward
        if before[0].is_meta or not all(map(torch.equal, before, loaded)):
            self.filter = Filter(
                *loaded, lambda_max=self.filter.lambda_max, basis=self.filter.basis
            )


class LearnableFilter(FullPrecisionModule):
    """Holds trainable coefficients, for `FeedbackConv` or `feedback_filter`.

    The feedback polynomial is rescaled by min(1, max_contraction / max |P|), so the bound holds on
    the whole interval for every value of the parameters.

    Args:
        initial: The filter to start from, which sets the orders, basis and `lambda_max`. Default:
            `first_order_filter()`.
        channels: Gives each of this many channels its own coefficients. Default: all share them.
        max_contraction: Default: 0.95, or that of `initial` if it is higher.

    Examples:
        >>> from dfnets import feedback_filter, laplacian
        >>> learned, path = LearnableFilter(channels=4), laplacian([[0, 1], [1, 2]])
        >>> y = feedback_filter(path, torch.ones(3, 4), *learned.coefficients(), steps=10)
        >>> y.sum().backward()
    """

    def __init__(
        self,
        initial: Filter | None = None,
        *,
        channels: int | None = None,
        max_contraction: float | None = None,
    ) -> None:
        initial = first_order_filter() if initial is None else initial
        if not isinstance(initial, Filter):
            raise TypeError(f"initial must be a Filter, but it is {initial!r}; use design_filter.")
        super().__init__(initial)
        if max_contraction is None:
            max_contraction = max(_DEFAULT_MOST, initial.contraction * (initial.contraction < 1))
        self.max_contraction = fraction("max_contraction", max_contraction)
        if initial.contraction > self.max_contraction + 1e-9:
            raise ValueError(
                f"initial has the contraction {initial.contraction:.4g}, above max_contraction="
                f"{max_contraction}; design it with a lower one."
            )
        self.initial, self.lambda_max, self.basis = initial, initial.lambda_max, initial.basis
        self.channels = None if channels is None else whole_number("channels", channels, 1)
        tail = () if channels is None else (channels,)
        self.unscaled_feedback = nn.Parameter(
            torch.empty(len(initial.feedback), *tail, dtype=self.least_dtype)
        )
        self.feedforward = nn.Parameter(
            torch.empty(len(initial.feedforward), *tail, dtype=self.least_dtype)
        )
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Goes back to the filter that it started as."""
        starts = self.initial.feedback, self.initial.feedforward
        for parameter, start in zip(self.parameters(), starts, strict=True):
            parameter.t().copy_(torch.from_numpy(start))

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Returns psi and phi, as `[p]` and `[q + 1]` or per channel, with gradients."""
        feedback = self.unscaled_feedback
        if len(feedback) == 0:
            return feedback, self.feedforward
        precise = feedback.double()
        peak = (self._basis_values(feedback) @ precise).abs().amax(0) * _SLACK
        scaled = precise * (self.max_contraction / peak.clamp_min(self.max_contraction + 1e-300))
        return scaled.to(feedback.dtype), self.feedforward

    def to_filter(self, channel: int | None = None) -> Filter:
        """Returns the present coefficients, of one `channel` if each has its own."""
        if (channel is None) != (self.channels is None):
            raise ValueError(f"give channel if and only if channels is set; it is {self.channels}.")
        tables = [table if channel is None else table[:, channel] for table in self.coefficients()]
        return Filter(*tables, lambda_max=self.lambda_max, basis=self.basis)

    def forward(self, operator: GraphOperator, steps: int) -> tuple[Tensor, Tensor]:
        """Returns `coefficients()`, made safe for this operator.

        On a directed graph the frequencies are complex, and P is rescaled by the sum of its terms.
        """
        check_centring(operator, self.lambda_max, self.basis)
        order, spectrum = len(self.unscaled_feedback), operator.spectrum
        feedback, feedforward = self.coefficients()
        if steps == 1 or order == 0:
            return feedback, feedforward
        is_covered = spectrum.real or order == 1
        if spectrum.radius > self.lambda_max / 2 * (1 + 1e-9) or not (
            is_covered or self.basis == "monomial"
        ):
            raise ValueError(
                "the filter could diverge: its bound holds for frequencies up to lambda_max, in "
                "the Chebyshev basis for real ones, and this operator may have others; use an "
                "undirected Laplacian, or one step."
            )
        if is_covered:
            return feedback, feedforward
        powers = feedback.new_full((order,), self.lambda_max / 2).cumprod(0)
        peak = torch.tensordot(powers, feedback.abs(), 1).clamp_min(self.max_contraction + 1e-30)
        return feedback * (self.max_contraction / peak), feedforward

    def extra_repr(self) -> str:
        return f"initial={self.initial}, channels={self.channels}"

    def _basis_values(self, feedback: Tensor) -> Tensor:
        order, like = len(feedback), {"dtype": torch.float64, "device": feedback.device}
        count = _POINTS_PER_ORDER * order + 1 if order > 1 else 2
        angles = torch.linspace(0, math.pi, count, **like)[:, None]  # type: ignore[call-overload]
        if self.basis == "chebyshev":
            return (angles * angles.new_ones(order).cumsum(0)).cos()
        return (angles.cos() * self.lambda_max / 2).expand(-1, order).cumprod(1)
