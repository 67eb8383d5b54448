"""What a LightningModule adds to its checkpoints, so that the commands can open them."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pytorch_lightning import LightningModule
from pytorch_lightning.trainer.states import TrainerFn

from dfnets._lightning import adopted, derived
from dfnets._plain import are_same, plain_part
from dfnets.data import DataRecord, GraphDataModule, source_of
from dfnets.nn import carried_state, load_carried_state
from dfnets.training._checkpoints import (
    FORMAT_VERSION,
    SECTION,
    changed_settings_in,
    data_record_in,
    uncompiled,
)

if TYPE_CHECKING:
    _Module = LightningModule
else:
    _Module = object


class Recorded(_Module):
    """Mixes into a LightningModule: into `BaseTask` by its bases, and into others by `recorded`.

    It extends only Lightning's own hooks, so that it hides no method of a user's.
    """

    # These defaults are on the class, since `recorded` mixes it in after a constructor has run.
    own_parts: Mapping[str, str] = {}
    _given_settings: Mapping[str, Any] = {}  # of a module that may not save its own
    _first_settings: Mapping[str, Any] | None = None  # of such a module, before training
    _data_record = DataRecord()
    _carried: Mapping[str, Any] | None = None  # of a resumed run, until its weights are loaded

    def setup(self, stage: str) -> None:
        data = getattr(self.trainer, "datamodule", None)
        if stage == "fit" and isinstance(data, GraphDataModule):
            self._data_record = data.data_record()
        super().setup(stage)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        data, record = getattr(self.trainer, "datamodule", None), self._data_record
        checkpoint.pop("datamodule_hyper_parameters", None)
        checkpoint["hyper_parameters"] = settings_of(self)
        checkpoint["state_dict"] = {uncompiled(k): v for k, v in checkpoint["state_dict"].items()}
        checkpoint[SECTION] = {
            "format_version": FORMAT_VERSION,
            "task": None if "task" in self.own_parts else type(self).__name__,
            "data": record.source or (data and source_of(data)),
            "schema": record.schema,
            "inputs": record.inputs,
            "parts": dict(self.own_parts),
            "precision": self.trainer.precision,
        }
        if changed := _changed_settings(self):
            checkpoint[SECTION]["changed"] = changed
        if "optimizer_states" in checkpoint:  # all ranks write such a checkpoint together
            checkpoint[SECTION]["carried"] = carried_state(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._data_record = data_record_in(checkpoint)
        if self._first_settings is not None:
            _take_settings(self, checkpoint, changed_settings_in(checkpoint))
        if self._trainer is not None and self.trainer.state.fn == TrainerFn.FITTING:
            self._carried = checkpoint.get(SECTION, {}).get("carried")
        if self._trainer is not None and self.trainer.precision == "64-true":
            self.double()  # Lightning would do so only after rounding the loaded weights
        super().on_load_checkpoint(checkpoint)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Loads weights whether or not a module was compiled, then or now."""
        own = {uncompiled(name): name for name in self.state_dict()}
        renamed = {own.get(uncompiled(name), name): value for name, value in state_dict.items()}
        missing = super().load_state_dict(renamed, strict, **{"assign": True} if assign else {})
        if self._carried:
            load_carried_state(self, self._carried)
            self._carried = None
        return missing


def recorded(module: Any, arguments: Mapping[str, Any]) -> Recorded:
    """Lets a module of either Lightning, which was made from `arguments`, serve the commands."""
    if not isinstance(module, Recorded):
        kind = type(adopted(module))
        module.__class__ = derived(kind, Recorded, kind)
        module.own_parts = {"task": qualified_name(module)}
        module._given_settings = plain_part(arguments)
        module._first_settings = settings_of(module)
    return module


def own_state(module: LightningModule, bare: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of what a user's module now keeps in a checkpoint beside its weights.

    That is its settings, and whatever its `on_save_checkpoint` adds to the `bare` checkpoint.
    A `BaseTask` has none, since what it adds is found only after training.
    """
    if not isinstance(module, Recorded) or module._first_settings is None:
        return {}
    checkpoint = dict(bare)
    super(Recorded, module).on_save_checkpoint(checkpoint)
    added = {key: value for key, value in checkpoint.items() if key not in bare}
    return copy.deepcopy(added) | {"hyper_parameters": settings_of(module)}


def load_own_state(
    module: LightningModule, state: Mapping[str, Any], bare: Mapping[str, Any]
) -> None:
    """Takes a module back to what `own_state` returned."""
    if not (isinstance(module, Recorded) and state):
        return
    then = state["hyper_parameters"]
    _take_settings(module, state, _differing(then, settings_of(module)))
    if state.keys() - bare.keys():
        super(Recorded, module).on_load_checkpoint({**bare, **copy.deepcopy(state)})


def _changed_settings(module: Recorded) -> list[str]:
    """Names the settings that a user's module has changed in training, such as a temperature."""
    first = module._first_settings
    return [] if first is None else _differing(first, settings_of(module))


def _differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [name for name in then if name in now and not are_same(then[name], now[name])]


def _take_settings(module: Recorded, checkpoint: Mapping[str, Any], names: list[str]) -> None:
    for name in module.hparams.keys() & names:
        module.hparams[name] = checkpoint["hyper_parameters"].get(name, module.hparams[name])


def settings_of(task: Recorded) -> dict[str, Any]:
    """Returns the settings that a task's checkpoints hold."""
    return {**task._given_settings, **plain_part(task.hparams)}


def qualified_name(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__qualname__}"
