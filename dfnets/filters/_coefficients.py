"""A filter's coefficients as a module, so that they move with a model and are saved with it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from dfnets.filters._filter import Filter
from dfnets.graph import GraphOperator


class FullPrecisionModule(nn.Module):
    """Its tensors follow `.to()`, but never below float32."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def at_least_float32(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            is_half = converted.dtype in (torch.float16, torch.bfloat16)
            return tensor.to(converted.device, torch.float32) if is_half else converted

        return super()._apply(at_least_float32, recurse)


class FixedCoefficients(FullPrecisionModule):
    feedback: Tensor
    feedforward: Tensor

    def __init__(self, filter: Filter) -> None:
        super().__init__()
        self.filter = filter
        self.register_buffer("feedback", torch.tensor(filter.feedback, dtype=torch.float32))
        self.register_buffer("feedforward", torch.tensor(filter.feedforward, dtype=torch.float32))

    def forward(self, operator: GraphOperator, steps: int) -> tuple[Tensor, Tensor]:
        self.filter._check_runs(operator, steps)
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
