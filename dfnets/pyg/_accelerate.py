"""Puts a `forward` and a `propagate` on each layer itself, so that its class stays PyG's."""

import warnings
from functools import partial
from typing import Any, TypeVar

from torch import nn

from dfnets.pyg._coverage import is_layer, lasting_obstacle, passing_obstacle
from dfnets.pyg._layers import forward, is_ours, propagate

Model = TypeVar("Model", bound=nn.Module)


def accelerate(model: Model) -> Model:
    """Makes a PyG model's linear propagation run on the kernel, in place, and returns the model.

    Its layers keep their classes, parameters, outputs and gradients. Whatever the kernel cannot do
    exactly takes PyG's own path; `acceleration_report` says which layers do, and why.
    """
    layers = _layers(model)
    for layer in layers.values():
        if lasting_obstacle(layer) is None and not _is_patched_by_others(layer):
            vars(layer).update(forward=partial(forward, layer), propagate=partial(propagate, layer))
    if not any(map(_is_accelerated, layers.values())):
        warnings.warn(
            "accelerate found no layer that it can speed up; see acceleration_report(model).",
            stacklevel=2,
        )
    return model


def undo_acceleration(model: Model) -> Model:
    """Leaves nothing of dfnets in the model, and returns it."""
    for layer in _layers(model).values():
        for name in ("forward", "propagate"):
            if is_ours(vars(layer).get(name)):
                delattr(layer, name)
    return model


def acceleration_report(model: nn.Module) -> dict[str, str]:
    """Maps the name of each PyG layer in the model to "fused", or to why it is not."""
    return {name: _state_of(layer) for name, layer in _layers(model).items()}


def _state_of(layer: nn.Module) -> str:
    if _is_accelerated(layer):
        return passing_obstacle(layer) or "fused"
    if _is_patched_by_others(layer):
        return "its forward or propagate was replaced"
    return lasting_obstacle(layer) or "accelerate has not been called on it"


def _layers(model: Any) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, but it is a {type(model).__name__}.")
    return {name: module for name, module in model.named_modules() if is_layer(module)}


def _is_accelerated(layer: nn.Module) -> bool:
    return is_ours(vars(layer).get("forward"))


def _is_patched_by_others(layer: nn.Module) -> bool:
    own = vars(layer).get("propagate")
    # PyG binds one of these when explaining starts or ends.
    pygs = [getattr(type(layer), name, None) for name in ("_orig_propagate", "_jinja_propagate")]
    is_foreign = own is not None and not is_ours(own) and getattr(own, "__func__", own) not in pygs
    return is_foreign or ("forward" in vars(layer) and not _is_accelerated(layer))
