"""Puts methods on each layer, and on the modules that hold layers, so that classes stay as is."""

import inspect
import warnings
from typing import Any, TypeVar

import torch
from torch import nn

from dfnets.graph import forget
from dfnets.pyg._calls import FUSED, Model, Record
from dfnets.pyg._inspection import is_layer, lasting_obstacle, passing_obstacle, plain_sum_of
from dfnets.pyg._layers import REPLACED, cover, install, is_ours, is_patched_by_others, uninstall

Module = TypeVar("Module", bound=nn.Module)
_FRAMEWORKS = {"builtins", "torch", "lightning", "pytorch_lightning", "lightning_fabric"}


def accelerate(model: Module, *, torch_masks: bool = False) -> Module:
    """Makes a PyG model's calls run on the kernels, in place, and returns the model.

    Each layer's own code still runs. Where its message turns out to be the source's row times
    weights or attention, no message is formed. Anything else takes PyG's path, as does a message
    that does more than compute. So the layers keep their classes, parameters, outputs and
    gradients. `acceleration_report` says what ran.

    While a public method of the model runs on the CPU, its dropout takes a kernel too, and its
    matrix products skip the zeros of a constant input that is mostly zeros.

    Args:
        model: Any torch module that holds PyG's layers.
        torch_masks: Leaves dropout to torch, so that a seed gives the masks that it gives in PyG.
            Otherwise the masks also follow `torch.manual_seed`, but are other ones.
    """
    layers = _layers(model).values()
    suited = [each for each in layers if not (lasting_obstacle(each) or is_patched_by_others(each))]
    shared = Model(len(suited), torch_masks)
    for layer in suited:
        install(layer, Record(shared))
    for module in model.modules():
        if not is_layer(module) and (module is model or any(map(is_layer, module.modules()))):
            uninstall(module)
            if entries := _entries(module):
                cover(module, Record(shared), entries)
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
    for module in model.modules():
        uninstall(module)
    return model


def acceleration_report(model: nn.Module) -> dict[str, str]:
    """Maps the name of each PyG layer to "fused" if its calls ran on a kernel, or to why not.

    A layer whose calls differed says how many were fused. Before its first call, only a message
    of plainly weighted rows is known to fuse. Once dropout has drawn other masks than torch's, the
    printed report says so too.
    """
    states = {name: _state_of(layer) for name, layer in _layers(model).items()}
    records = [value for module in model.modules() for value in vars(module).values()]
    if any(type(record) is Record and record.model.drew_masks for record in records):
        return _ReportWithMasks(states)
    return states


class _ReportWithMasks(dict[str, str]):
    """The remark is no entry, since programs expect one for each layer and no other."""

    def __repr__(self) -> str:
        return (
            f"{super().__repr__()}  # dropout draws other masks than torch's; "
            "accelerate(model, torch_masks=True) keeps those"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _entries(module: nn.Module) -> list[str]:
    """Lists the methods through which a program may call a module that is no layer."""
    kind, own = type(module), vars(module)
    if isinstance(module, torch.jit.ScriptModule):
        return []
    bases = [base for base in kind.__mro__ if base.__module__.split(".")[0] not in _FRAMEWORKS]
    public = {name for base in bases for name in vars(base) if not name.startswith("_")}
    names = {name for name in public if not hasattr(nn.Module, name)} - {"reset_parameters"}
    if kind.forward is not nn.Module.forward:
        # PyG's `Sequential`, among others, has a `forward` on the module itself.
        names.add("_call_impl" if "forward" in own else "forward")
    methods = [name for name in names if inspect.isfunction(inspect.getattr_static(kind, name))]
    return sorted(name for name in methods if name not in own)


def _state_of(layer: nn.Module) -> str:
    if not is_ours(vars(layer).get("forward")):
        replaced = REPLACED if is_patched_by_others(layer) else None
        return lasting_obstacle(layer) or replaced or "accelerate has not been called on it"
    outcomes = vars(layer).get("_record", Record(Model(1))).outcomes
    if not outcomes:
        expected = "it has not been called yet" if plain_sum_of(layer) is None else FUSED
        return passing_obstacle(layer) or expected
    reasons = "; ".join(reason for reason, _ in outcomes.most_common() if reason != FUSED)
    if reasons and outcomes[FUSED]:
        return f"fused in {outcomes[FUSED]} of {outcomes.total()} calls; otherwise {reasons}"
    return reasons or FUSED


def _layers(model: Any) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch module, but it is a {type(model).__name__}.")
    return {name: module for name, module in model.named_modules() if is_layer(module)}
