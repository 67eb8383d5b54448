"""Puts methods on each layer itself, so that its class stays PyG's."""

import warnings
from typing import Any, TypeVar

from torch import nn

from dfnets.graph import forget
from dfnets.pyg._calls import FUSED, Model, Record
from dfnets.pyg._inspection import is_layer, lasting_obstacle, passing_obstacle, plan_of
from dfnets.pyg._layers import REPLACED, install, is_ours, is_patched_by_others, uninstall

Module = TypeVar("Module", bound=nn.Module)


def accelerate(model: Module) -> Module:
    """Makes a PyG model's message passing run on the kernels, in place, and returns the model.

    Each layer's own code still runs. Where its message turns out to be the source's row times
    weights or attention, no message is formed. Anything else takes PyG's path, as does a message
    that does more than compute. So the layers keep their classes, parameters, outputs and
    gradients. `acceleration_report` says what ran.
    """
    layers = _layers(model).values()
    suited = [each for each in layers if not (lasting_obstacle(each) or is_patched_by_others(each))]
    shared = Model(len(suited))
    for layer in suited:
        install(layer, Record(shared))
    if not suited:
        reason = "".join([f", since {_state_of(layer)}" for layer in layers][:1])
        warnings.warn(
            f"accelerate found no layer that it can speed up{reason}; see "
            "acceleration_report(model).",
            stacklevel=2,
        )
    return model


def undo_acceleration(model: Module) -> Module:
    """Leaves nothing of dfnets in the model, frees its remembered graphs, and returns it."""
    for layer in _layers(model).values():
        for user in (layer, vars(layer).get("_record", layer)):
            forget(user)
        uninstall(layer)
    return model


def acceleration_report(model: nn.Module) -> dict[str, str]:
    """Maps the name of each PyG layer to "fused" if its calls ran on a kernel, or to why not.

    A layer whose calls differed says how many were fused. Before its first call, only a message
    of plainly weighted rows is known to fuse.
    """
    return {name: _state_of(layer) for name, layer in _layers(model).items()}


def _state_of(layer: nn.Module) -> str:
    if not is_ours(vars(layer).get("forward")):
        replaced = REPLACED if is_patched_by_others(layer) else None
        return lasting_obstacle(layer) or replaced or "accelerate has not been called on it"
    outcomes = vars(layer).get("_record", Record(Model(1))).outcomes
    if not outcomes:
        expected = "it has not been called yet" if plan_of(layer) is None else FUSED
        return passing_obstacle(layer) or expected
    reasons = "; ".join(reason for reason, _ in outcomes.most_common() if reason != FUSED)
    if reasons and outcomes[FUSED]:
        return f"fused in {outcomes[FUSED]} of {outcomes.total()} calls; otherwise {reasons}"
    return reasons or FUSED


def _layers(model: Any) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, but it is a {type(model).__name__}.")
    return {name: module for name, module in model.named_modules() if is_layer(module)}
