"""Filters a signal that changes, on a graph that changes."""

from typing import Any

import numpy as np
from torch import Tensor

from dfnets.filters._filter import Filter
from dfnets.filters._inputs import Signal, as_tensor, like
from dfnets.filters._solve import Method, Solution
from dfnets.graph import GraphOperator
from dfnets.ops import feedback_filter


class StreamingFilter:
    """Starts each call from the result of the last, so that small changes take few products.

    Signals are tensors or numpy arrays. No gradient flows from one call to the one before.

    Args:
        filter: The filter to apply.
        operator: The graph to start on.

    Attributes:
        operator: The present graph. Assign another on the same nodes when edges change.
        state: The last finite result. None, as at first, starts cold.

    Examples:
        >>> import torch, dfnets
        >>> stream = StreamingFilter(Filter([0.9], [0.1]), dfnets.laplacian([[0], [1]]))
        >>> [stream.update(torch.tensor([1.0, 2.0])).steps > 0 for _ in range(2)]
        [True, False]
    """

    def __init__(self, filter: Filter, operator: GraphOperator) -> None:
        if not isinstance(filter, Filter):
            raise TypeError(f"filter must be a Filter, but it is {filter!r}; use design_filter.")
        self.filter, self.operator = filter, operator
        self.state: Any = None

    def update(
        self, x: Tensor | np.ndarray, *, tolerance: float = 1e-4, method: Method = "auto"
    ) -> Solution:
        """Returns the limit for `x` on the present graph, as `Filter.solve` does."""
        self._check(x)
        found = self.filter.solve(
            self.operator, x, tolerance=tolerance, state=self.state, method=method
        )
        self.state = _copy_of(found.signal)
        return found

    def step(self, x: Signal, steps: int = 1) -> Signal:
        """Takes `steps` steps toward that limit, for a fixed cost in each call."""
        self._check(x)
        self.filter.check_applies(self.operator, 2)  # the steps of all calls add up
        coefficients = self.filter.feedback, self.filter.feedforward
        state = None if self.state is None else as_tensor("state", self.state, self.operator)
        options: dict[str, Any] = {"steps": steps, "state": state, "basis": self.filter.basis}
        y = feedback_filter(
            self.operator, as_tensor("x", x, self.operator), *coefficients, **options
        )
        result = like(y, x)
        if y.isfinite().all():  # or one bad reading would spoil every later result
            self.state = _copy_of(result)
        return result

    def _check(self, x: Any) -> None:
        if self.state is not None and self.state.shape != getattr(x, "shape", self.state.shape):
            raise ValueError(
                f"x has shape {list(x.shape)} but the last signal had {list(self.state.shape)}; "
                "set state to None, or to a guess of the new shape."
            )


def _copy_of(signal: Any) -> Any:
    return signal.copy() if isinstance(signal, np.ndarray) else signal.detach().clone()
