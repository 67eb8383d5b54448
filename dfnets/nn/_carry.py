"""Feedback across epochs: a recursion that goes on from where the last training call ended.

With k of the T steps in each call and b = 1 - k / T, a call starts from b times the last result
plus 1 - b times its own start. If nothing changes, the results settle at the recursion's mean over
a random number of steps, which is T on average. Backward is the adjoint of that fixed point, with
the gradient that reached the last result taken from the last backward pass.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dfnets._dispatch import can_read_values
from dfnets.graph import GraphOperator, Partition, once_for_each_operator
from dfnets.ops import feedback_filter, rows_on_first_rank

_FIELDS = ("result", "gradient", "signature")


class Carry:
    """Holds what one layer carries from a training call to the next.

    Attributes:
        result: The last result, for all of this rank's rows and without the bias.
        gradient: The gradient of the start of the last recursion.
        signature: Tells the graph that these belong to from others.
        partition: The rows that each rank holds, or None for all rows.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.result: Tensor | None = None
        self.gradient: Tensor | None = None
        self.signature: Tensor | None = None
        self.partition: Partition | None = None

    def advance(
        self,
        run: Callable[[Tensor | None, int], Tensor],
        operator: GraphOperator,
        signal: Tensor,
        state: Tensor | None,
        steps: int,
        training_steps: int,
    ) -> Tensor:
        """Returns `run(start, steps)`, which the caller must not change in place.

        With nothing to go on from, that is the whole recursion.
        """
        if torch._C._current_graph_task_id() != -1:
            raise RuntimeError(
                "a layer with training_steps cannot be run again in backward, since each call "
                "moves it on; omit either training_steps, or recompute and torch's checkpoint."
            )
        if not can_read_values():  # under torch.func, or while a CUDA graph is captured
            return run(state, steps)
        own = signal if state is None else state
        last = self._last_result(operator, own)
        if last is None:
            self.gradient, result = None, run(state, steps)
        else:
            kept = 1 - training_steps / steps
            start = torch.lerp(own, last, kept)
            self.result = last = None  # to make room
            result = run(start.requires_grad_(), training_steps)
            result.register_hook(lambda upstream: self._with_carried(upstream, kept))
            start.register_hook(self._keep_gradient)
        self.result = result.detach()
        return result

    def _last_result(self, operator: GraphOperator, like: Tensor) -> Tensor | None:
        """Returns it on the device and for the rows of `like`, unless it is of another graph."""
        then, now = self.signature, _signature_of(operator)
        self.signature = now
        if then is None or not (then is now or _are_close(then, now)):
            self.result = None
        elif self.partition is None and operator.partition is not None:  # from a checkpoint
            own = operator.partition.own
            self.result, self.gradient = (
                None if whole is None else whole[..., own, :].clone()
                for whole in (self.result, self.gradient)
            )
        self.partition = operator.partition
        fits = self.result is not None and self.result.shape == like.shape
        return self.result.to(like) if fits else None  # type: ignore[union-attr]

    def _with_carried(self, upstream: Tensor | None, kept: float) -> Tensor | None:
        carried, self.gradient = self.gradient, None
        if upstream is None or carried is None or carried.shape != upstream.shape:
            return upstream
        return torch.add(upstream, carried.to(upstream), alpha=kept)

    def _keep_gradient(self, gradient: Tensor | None) -> None:
        # Mixed precision overflows on purpose now and then, which must not last.
        self.gradient = None if gradient is None else gradient.detach().nan_to_num(0.0, 0.0, 0.0)


@once_for_each_operator
def _signature_of(operator: GraphOperator) -> Tensor:
    """Returns one hop of a fixed noise, which is the same in any order of the stored rows."""
    noise = torch.randn(operator.num_nodes, generator=torch.Generator().manual_seed(0))
    whole = operator.replace(partition=None)
    return feedback_filter(whole, noise.to(operator.device), [], [0.0, 1.0], steps=1)


def _are_close(then: Tensor, now: Tensor) -> bool:
    return then.shape == now.shape and torch.allclose(then.to(now), now, rtol=1e-4, atol=1e-4)


def _carries(model: nn.Module) -> dict[str, Carry]:
    found = {name: getattr(module, "carry", None) for name, module in model.named_modules()}
    return {
        name.replace("_orig_mod.", ""): carry
        for name, carry in found.items()
        if isinstance(carry, Carry)
    }


def carried_state(model: nn.Module) -> dict[str, dict[str, Tensor | None]]:
    """Returns what the layers with `training_steps` carry, by their names, as plain tensors.

    A `state_dict` leaves it out, since predictions do not need it. Save it beside the optimiser's
    state, for a training loop that resumes bit for bit. On several ranks all must call this, and
    the first gets all rows.
    """
    state = {}
    for name, carry in _carries(model).items():
        signals = [carry.result, carry.gradient]
        if carry.partition is not None:
            signals = [rows_on_first_rank(signal, carry.partition) for signal in signals]
        state[name] = dict(zip(_FIELDS, [*signals, carry.signature], strict=True))
    return state


def load_carried_state(model: nn.Module, state: Mapping[str, Mapping[str, Any]]) -> None:
    """Gives the layers what `carried_state` returned, on any number of ranks.

    Call it after `load_state_dict`, which makes the layers start afresh.
    """
    for name, carry in _carries(model).items():
        carry.clear()
        if name in state:
            carry.result, carry.gradient, carry.signature = (state[name][key] for key in _FIELDS)


def is_carried_state(stored: Any) -> bool:
    return isinstance(stored, dict) and all(
        isinstance(each, dict)
        and tuple(each) == _FIELDS
        and all(value is None or isinstance(value, Tensor) for value in each.values())
        for each in stored.values()
    )
