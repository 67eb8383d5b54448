"""What the commands do around a task's epochs. A task that needs more names a subclass of this."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.utilities.model_helpers import is_overridden

from dfnets._lightning import without_banners
from dfnets.data import GraphDataModule
from dfnets.ops import Backend
from dfnets.training._checkpoints import SafeCheckpointIO, data_record_in
from dfnets.training._interrupts import interruptible
from dfnets.training._optimizers import (
    MakeOptimizer,
    MakeScheduler,
    PlateauSteps,
    parameter_groups,
    scheduled,
)
from dfnets.training._recorder import RunRecorder

Comparing = Callable[[Trainer, RunRecorder], tuple[dict[str, Any], str] | None]
"""It scores a finished run's rivals. On the first rank it returns their metrics, and a text."""

_TRUE_PRECISIONS: dict[Any, Any] = {torch.float64: "64-true", torch.bfloat16: "bf16-true"}


class PredictOption(NamedTuple):
    """Describes an option of `dfnets predict`. One of the type `bool` is a flag."""

    type: type
    help: str


class Workflow:
    """Serves any LightningModule. Its methods stand in the order in which the commands call them.

    Attributes:
        task: The LightningModule.
        predict_options: The options of `dfnets predict` that `predict` takes, by name.
        callbacks: Those of the config, for the trainer that `predict` makes.
    """

    predict_options: ClassVar[Mapping[str, PredictOption]] = {}

    def __init__(self, task: Any) -> None:
        self.task = task
        self.callbacks: list[Callback] = []
        self._weights_path: str | None = None

    @classmethod
    def data_for(cls, data: Any) -> Any:
        """Returns the DataModule that the task needs, given that of the options, which may be None.

        Every command calls this before it reads any data.
        """
        return data

    @classmethod
    def decide(
        cls, arguments: Mapping[str, Any], data: Any, stored: Mapping[str, Any] | None
    ) -> dict[str, Any]:
        """Returns those of a task's arguments that were left to the data.

        For a trained task there may be no data, and `stored` has the settings of its checkpoint.
        """
        return {}

    def optimize_with(
        self, optimizer: MakeOptimizer | None, scheduler: MakeScheduler | None
    ) -> list[Callback]:
        """Does what `--optimizer` and `--lr_scheduler` ask, and returns any callbacks for that."""
        if optimizer is None and scheduler is None:
            return []
        if is_overridden("configure_optimizers", self.task):
            raise ValueError(
                f"{type(self.task).__name__} has its own configure_optimizers, so it would ignore "
                "optimizer and lr_scheduler; omit them."
            )
        if optimizer is None:
            raise ValueError("lr_scheduler needs an optimiser; add --optimizer, such as Adam.")
        self.task.configure_optimizers = partial(_configured, self.task, optimizer, scheduler)
        return [PlateauSteps()]

    def prepare_training(self, data: Any) -> list[str]:
        """Returns the names of the steps in `finish`. Until they are done, a run is unfinished."""
        return []

    def monitor_by_data(self, data: Any) -> str:
        """Returns the metric that `--monitor by_data` stands for."""
        return "auto"

    def check_trainer(self, trainer: Trainer) -> None:
        """Raises ValueError, before any work, if the task cannot run under this trainer."""

    def check_run(self, data: Any, trainer: Trainer, monitor: str, *, resumes: bool) -> None:
        """Refuses a run that would fail, or mislead, only once it has trained."""

    def check_memory(self, data: Any, trainer: Trainer) -> None:
        """Raises MemoryError if training would not fit."""

    def comparison(self, data: Any) -> Comparing | None:
        """Is called before training. What it returns is called last, when all else is on disk."""
        return None

    def finish(self, data: Any, *, has_validated: bool) -> dict[str, float]:
        """Completes the model of the best epoch, and returns the metrics that this changes."""
        return {}

    def can_test(self, data: Any) -> bool:
        if isinstance(data, GraphDataModule) and not len(data.dataset.split.test):
            return False
        has_loader = any(is_overridden("test_dataloader", each) for each in (data, self.task))
        return is_overridden("test_step", self.task) and has_loader

    def scored_data(self, data: Any, split: str) -> dict[str, Any]:
        """Returns what `validate` or `test` scores: under the split's name, or under "new"."""
        new = data.new_nodes() if isinstance(data, GraphDataModule) else None
        if new is None or not len(getattr(new.dataset.split, split)):
            return {split: data}
        has_own = len(getattr(data.dataset.split, split))
        return {split: data, "new": new} if has_own else {"new": new}

    @property
    def backend(self) -> Backend:
        """The task's ops were told to run on this."""
        return "auto"

    def findings(self) -> dict[str, float]:
        """Returns what `finish` found that is no score, for `metrics.json`."""
        return {}

    @classmethod
    def printed_names(cls, findings: Mapping[str, Any]) -> Mapping[str, str]:
        """Gives the scores that are printed under other names than they are stored."""
        return {}

    def describe_fit(self, data: Any) -> list[str]:
        """Returns the lines that follow the scores of `fit`."""
        return []

    def describe_model(self) -> list[str]:
        """Returns the lines that every command prints about the trained model."""
        return []

    def restore(self, checkpoint: dict[str, Any], path: str) -> None:
        """Gives `predict` its weights. A module may make its layers only under a trainer."""
        self._weights_path = path

    def predict(self, data: Any, checkpoint: dict[str, Any], options: Mapping[str, Any]) -> Any:
        """Returns the pandas frame that `dfnets predict` writes. It may print lines too.

        Args:
            data: From `data_for`. It is not yet `as_trained`.
            checkpoint: As `read_checkpoint` gave it.
            options: Those of `predict_options` that were given.
        """
        if not any(is_overridden(name, self.task) for name in ("predict_step", "forward")):
            raise ValueError(f"{type(self.task).__name__} cannot predict; give it a predict_step.")
        data = as_predicted(data, checkpoint)
        return predict_steps(self.task, data, self._weights_path, self.callbacks)


def as_predicted(data: Any, checkpoint: Mapping[str, Any]) -> Any:
    """Reads a `GraphDataModule` as a checkpoint's model must see it, and says what was read."""
    if not isinstance(data, GraphDataModule):
        return data
    data = data.as_trained(data_record_in(checkpoint), "predict")
    print(data.describe(), flush=True)
    return data


def predict_steps(
    task: LightningModule,
    data: Any,
    ckpt_path: str | None = None,
    callbacks: Sequence[Callback] = (),
) -> Any:
    """Joins what a module's `predict_step` returns for all batches into one pandas frame."""
    from dfnets.training._batches import table_of_loaders  # only here is pandas needed

    if not any(is_overridden("predict_dataloader", each) for each in (data, task)):
        raise ValueError("there are no batches to predict; give the data a predict_dataloader.")
    device = task.device
    devices: Any = [device.index] if device.type == "cuda" else 1
    with without_banners(), interruptible():
        trainer = Trainer(
            accelerator=device.type,
            devices=devices,
            precision=_TRUE_PRECISIONS.get(task.dtype),
            callbacks=[callback for callback in callbacks if _acts_in_predicting(callback)],
            plugins=SafeCheckpointIO(),
            barebones=True,
        )
        batches = trainer.predict(task, datamodule=data, ckpt_path=ckpt_path) or []
    has_several_loaders = len(trainer.num_predict_batches) > 1
    return table_of_loaders(batches if has_several_loaders else [batches])


def _acts_in_predicting(callback: Callback) -> bool:
    hooks = [name for name in vars(Callback) if name.startswith("on_predict")]
    has_a_hook = any(is_overridden(name, callback, Callback) for name in hooks)
    return has_a_hook and not isinstance(callback, ProgressBar)


def _configured(task: LightningModule, make: MakeOptimizer, scheduler: MakeScheduler | None) -> Any:
    return scheduled(task, make(parameter_groups(task)), scheduler)
