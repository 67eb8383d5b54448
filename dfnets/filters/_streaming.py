"""Filters a signal that changes, on a graph that changes."""

from torch import Tensor

from dfnets.filters._filter import Filter
from dfnets.filters._solve import Method, Solution
from dfnets.graph import GraphOperator
from dfnets.ops import check_signal, feedback_filter


class StreamingFilter:
    """Starts each call from the result of the last, so that small changes take few products.

    No gradient flows from one call to the one before.

    Attributes:
        operator: The present graph. Assign another on the same nodes when edges change.
        state: The last result. None, as at first, starts cold.

    Example:
        >>> import torch, dfnets
        >>> stream = StreamingFilter(Filter([0.9], [0.1]), dfnets.laplacian([[0], [1]]))
        >>> [stream.update(torch.tensor([1.0, 2.0])).steps > 0 for _ in range(2)]
        [True, False]
    """

    def __init__(self, filter: Filter, operator: GraphOperator) -> None:
        if not isinstance(filter, Filter):
            raise TypeError(f"filter must be a Filter, but it is {filter!r}; use design_filter.")
        self.filter, self.operator = filter, operator
        self.state: Tensor | None = None

    def update(self, x: Tensor, *, tolerance: float = 1e-4, method: Method = "auto") -> Solution:
        """The limit for `x` on the present graph, as in `Filter.solve`."""
        self._check(x)
        found = self.filter.solve(
            self.operator, x, tolerance=tolerance, state=self.state, method=method
        )
        self.state = found.signal.detach().clone()
        return found

    def step(self, x: Tensor, steps: int = 1) -> Tensor:
        """A fixed number of steps toward that limit, for a fixed cost in each call."""
        self._check(x)
        self.filter._check_runs(self.operator, 2)  # the steps of all calls add up
        coefficients = self.filter.feedback, self.filter.feedforward
        y = feedback_filter(
            self.operator, x, *coefficients, steps=steps, state=self.state, basis=self.filter.basis
        )
        self.state = y.detach().clone()
        return y

    def _check(self, x: Tensor) -> None:
        check_signal("x", x, self.operator)
        if self.state is not None and self.state.shape != x.shape:
            raise ValueError(
                f"x has shape {list(x.shape)} but the last signal had {list(self.state.shape)}; "
                "set state to None, or to a guess of the new shape."
            )
