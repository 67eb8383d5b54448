"""Feedback across epochs: a recursion that goes on from where the last training call ended.

Each call takes k of the T steps. If nothing changes, the results settle at a fixed point, and
backward settles at its gradient. With tied weights that is the filter's limit. Otherwise the start
has weights of its own, which the limit would forget, so each call mixes k / T of that start back
in. The number of steps behind a result is then T on average.

The smoothest part of a result would follow the weights only after many calls, and that delay makes
networks of several layers oscillate. So what is carried is the result less its *forecast*: the
input, times the gain that this slowest part settles at. The forecast of the new input is added back
at once, which leaves the fixed point as it is.

The last result is a good start only for a similar input. Where a call can tell that it has another,
it takes all T steps from its input alone, as evaluation does.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from dfnets._dispatch import can_read_values
from dfnets._migrations._attributes import with_later_attributes
from dfnets.graph import GraphOperator, Partition, once_for_each_operator
from dfnets.ops import (
    Backend,
    Basis,
    feedback_filter,
    rows_on_first_rank,
    sum_over_ranks,
)

_FIELDS = ("result", "gradient", "signature")
_SAMPLED_ROWS = 256  # by which a call's weights and input are told from the last one's
_MOST_CHANGE = 0.5  # of the input under the same weights, as earlier layers settle
_MOST_CARRIED = 10.0  # times the size that the new input would give


class Gains(NamedTuple):
    """Holds what the slowest frequency settles at, for all channels or for each."""

    of_signal: Tensor
    of_state: Tensor
    of_upstream: Tensor  # in the gradient of the start


class Recursion(NamedTuple):
    """Holds what a layer passes to the op, but for the signals."""

    operator: GraphOperator
    coefficients: tuple[Tensor, Tensor]
    basis: Basis
    backend: Backend
    steps: int
    training_steps: int

    def run(self, signal: Tensor, state: Tensor | None, steps: int) -> Tensor:
        options: dict[str, Any] = {"state": state, "basis": self.basis, "backend": self.backend}
        return feedback_filter(self.operator, signal, *self.coefficients, steps=steps, **options)

    def gains(self, kept: float) -> Gains:
        """The slowest frequency is taken to be the end of the spectrum where P is higher."""
        psi, phi = (table.detach().movedim(0, -1) for table in self.coefficients)
        end = (self.operator.lambda_max or 2) / 2 if self.basis == "monomial" else 1.0

        def polynomials(at: float) -> tuple[Tensor, Tensor]:
            powers = at ** torch.arange(max(psi.shape[-1] + 1, phi.shape[-1]), device=psi.device)
            p = -(psi * powers[1 : psi.shape[-1] + 1]).sum(-1)
            return p, (phi * powers[: phi.shape[-1]]).sum(-1)

        low, high = polynomials(-end), polynomials(end)
        p, q = (torch.where(low[0] >= high[0], *pair) for pair in zip(low, high, strict=True))
        of_start, forced = p**self.training_steps, sum(p**t for t in range(self.training_steps)) * q
        echo = 1 / (1 - kept * of_start)
        return Gains(forced * echo, (1 - kept) * of_start * echo, of_start * echo)


@with_later_attributes
class Carry:
    """Holds what one layer carries from a training call to the next.

    Signals are updated in place, since on a large graph a new one can cost as much as a hop.

    Attributes:
        result: The last result less its forecast, for all of this rank's rows.
        gradient: The same for the last backward pass.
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
        self._awaits_backward = False
        self._last_samples: tuple[Tensor, Tensor] | None = None  # of the weights and of the input

    def advance(
        self, recursion: Recursion, signal: Tensor, state: Tensor | None, weight: Tensor
    ) -> Tensor:
        """Returns the next result. With nothing to go on from, that takes all steps.

        The layer's `weight` tells whether an optimiser has stepped. `await_backward` must follow.
        """
        if torch._C._current_graph_task_id() != -1:
            raise RuntimeError(
                "a layer with training_steps cannot be run again in backward, since each call "
                "moves it on; omit either training_steps, or recompute and torch's checkpoint."
            )
        if not can_read_values():  # under torch.func, or while a CUDA graph is captured
            return recursion.run(signal, state, recursion.steps)
        operator = recursion.operator
        if self._awaits_backward or self._has_other_input(signal, weight, operator.partition):
            # With several calls in a step, nothing tells which result belongs to which input.
            self.result = None
            return recursion.run(signal, state, recursion.steps)
        own = signal if state is None else state
        kept = 1.0 if state is None else 1 - recursion.training_steps / recursion.steps
        gains = recursion.gains(kept)
        last, self.result = self._last_result(operator, signal), None
        if last is None or not self._is_in_scale(last, gains.of_signal, signal, state):
            last = self.gradient = None
        learns = any(part.requires_grad for part in (operator, *recursion.coefficients))
        if state is None and not learns:
            return _Mirrored.apply(signal, last, self, recursion, gains.of_signal)
        with torch.no_grad():
            forecast = (signal * gains.of_signal).addcmul_(own, gains.of_state).to(signal.dtype)
        if last is None:
            result = recursion.run(signal, state, recursion.steps)
        else:
            values = operator.adjacency(operator.dtype).values
            start = torch.lerp(own, last.add_(forecast), kept)
            start = _Reached.apply(start, signal, values, *recursion.coefficients)
            result = recursion.run(signal, start, recursion.training_steps)
            if start.requires_grad:
                self._carry_gradient(start, result, kept, gains.of_upstream)
        self.result = torch.sub(result.detach(), forecast, out=forecast)
        return result

    def await_backward(self, output: Tensor) -> None:
        """Makes every call take all steps until backward has passed through this layer's output."""
        if not (output.requires_grad and can_read_values()):
            return
        self._awaits_backward, has_passed = True, False

        def note_backward(_: Tensor) -> None:
            nonlocal has_passed
            if torch.is_grad_enabled():
                raise RuntimeError(
                    "training_steps gives no second derivatives; omit it to get those."
                )
            if has_passed:
                raise RuntimeError(
                    "backward can pass only once through a call of a layer with training_steps, "
                    "since each pass moves it on; add up the losses first, or omit training_steps."
                )
            self._awaits_backward, has_passed = False, True

        output.register_hook(note_backward)

    def take_gradient(self, like: Tensor, gain: Tensor) -> Tensor | None:
        carried, self.gradient = self.gradient, None
        if carried is None or carried.shape != like.shape:
            return None
        carried = carried.to(like)
        return carried if self._is_in_scale(carried, gain, like) else None

    def _has_other_input(self, signal: Tensor, weight: Tensor, partition: Partition | None) -> bool:
        """Says whether the input has changed but not the weights, as where gradients accumulate."""
        weights, rows = _sample(weight), _sample(signal)
        if self._last_samples is not None:
            last_weights, last_rows = (sample.to(rows) for sample in self._last_samples)
            if last_rows.shape == rows.shape and last_weights.equal(weights.to(rows)):
                change, size = _norms(partition, rows - last_rows, rows)
                if change > _MOST_CHANGE * size:
                    return True
        self._last_samples = weights, rows
        return False

    def _is_in_scale(self, carried: Tensor, gain: Tensor, *inputs: Tensor | None) -> bool:
        """Says whether it is free of overflows and outliers, which would fade slowly or never."""
        given = [signal for signal in inputs if signal is not None]
        factor = _MOST_CARRIED * max(1.0, float(gain.abs().max()))
        # A sixteenth of the inputs' rows mostly shows already that they are large enough.
        first_rows = [signal[..., : signal.shape[-2] // 16, :] for signal in given]
        size, *least = _norms(self.partition, carried, *first_rows)
        return size < factor * sum(least) or size < factor * sum(_norms(self.partition, *given))

    def _carry_gradient(self, start: Tensor, result: Tensor, kept: float, gain: Tensor) -> None:
        """Adds to the result's gradient what it would get as part of the next call's start."""
        forecasts: list[Tensor] = []

        def add_carried(upstream: Tensor) -> Tensor:
            forecasts.append(forecast := (upstream * gain).to(upstream.dtype))
            carried = self.take_gradient(upstream, gain)
            expected = forecast if carried is None else carried.add_(forecast)
            return torch.add(upstream, expected, alpha=kept, out=carried)

        def keep(of_start: Tensor) -> None:
            self.gradient = forecasts.pop().neg_().add_(of_start)

        result.register_hook(add_carried)
        start.register_hook(keep)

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
        return self.result.to(like).detach() if fits else None  # type: ignore[union-attr]


class _Reached(torch.autograd.Function):
    """Passes a tensor on, so that backward finds its gradient whenever it seeks another's."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, *others: Tensor) -> Tensor:
        ctx.count = len(others)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return upstream[0], *[None] * ctx.count


class _Mirrored(torch.autograd.Function):
    """With one signal and a fixed filter, backward is the same recursion on the transpose.

    That reaches the same fixed point in fewer passes over the signals.
    """

    @staticmethod
    def forward(
        ctx: Any,
        signal: Tensor,
        last: Tensor | None,
        carry: Carry,
        recursion: Recursion,
        gain: Tensor,
    ) -> Tensor:
        ctx.carry, ctx.recursion, ctx.gain = carry, recursion, gain
        result, carry.result = _go_on(recursion, signal, last, ctx.gain)
        return result

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        mirror = ctx.recursion._replace(operator=ctx.recursion.operator.transposed())
        last = ctx.carry.take_gradient(upstream[0], ctx.gain)
        found, ctx.carry.gradient = _go_on(mirror, upstream[0], last, ctx.gain)
        return found, None, None, None, None


def _go_on(
    recursion: Recursion, signal: Tensor, last: Tensor | None, gain: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the next result and what to carry, for a recursion that starts from its signal."""
    if last is None:
        result, last = recursion.run(signal, None, recursion.steps), torch.empty_like(signal)
    else:
        result = recursion.run(signal, last.addcmul_(signal, gain), recursion.training_steps)
    return result, torch.addcmul(result, signal, -gain, out=last)


def _sample(matrix: Tensor) -> Tensor:
    """Returns a copy of evenly spaced rows."""
    spacing = max(1, matrix.shape[-2] // _SAMPLED_ROWS)
    return matrix.detach()[..., ::spacing, :].clone()


def _norms(partition: Partition | None, *signals: Tensor) -> list[float]:
    """Returns the norm of each over all ranks, which so take the same decisions."""
    dtype = torch.promote_types(signals[0].dtype, torch.float32)
    flat = [signal.detach().flatten().to(dtype) for signal in signals]
    with torch.autocast(flat[0].device.type, enabled=False):
        squares = torch.stack([values.dot(values) for values in flat])  # the quickest pass
    return (squares if partition is None else sum_over_ranks(squares)).sqrt().tolist()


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
    state, for a training loop that resumes bit for bit. The next training call changes its tensors.
    On several ranks all must call this, and the first gets all rows.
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
            stored = (state[name][key] for key in _FIELDS)
            copies = (None if tensor is None else tensor.clone() for tensor in stored)
            carry.result, carry.gradient, carry.signature = copies


def is_carried_state(stored: Any) -> bool:
    return isinstance(stored, dict) and all(
        isinstance(each, dict)
        and tuple(each) == _FIELDS
        and all(value is None or isinstance(value, Tensor) for value in each.values())
        for each in stored.values()
    )
