"""What every task shares: optimising, logging, loading, and a `GraphDataModule`'s loaders."""

import copy
import os
from collections.abc import Mapping
from functools import cache
from typing import IO, Any, ClassVar, Literal, Self, get_args

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor
from torch.optim import Optimizer

from dfnets._lightning import LightningModule
from dfnets._plain import plain_part, require_known
from dfnets.data import GraphDataModule, whole_graph_loader
from dfnets.ops import Backend
from dfnets.predict import Predictions
from dfnets.training._checkpoints import parts_in, read_checkpoint
from dfnets.training._finishing import require_finished
from dfnets.training._monitor import mode_by_name
from dfnets.training._optimizers import (
    MakeOptimizer,
    MakeScheduler,
    PlateauSteps,
    ReduceLROnPlateau,  # noqa: F401  (pickled tasks name it here)
    parameter_groups,
    scheduled,
)
from dfnets.training._recorded import Recorded, qualified_name
from dfnets.training._workflow import Workflow, as_predicted, predict_steps


class TaskWorkflow(Workflow):
    """Serves a `BaseTask`, through that class's own methods."""

    task: "BaseTask"

    @classmethod
    def data_for(cls, data: Any) -> Any:
        if data is None:
            raise ValueError("the task needs data; give a --config, or a DataModule as --data.")
        return data

    def optimize_with(
        self, optimizer: MakeOptimizer | None, scheduler: MakeScheduler | None
    ) -> list[Callback]:
        self.task.optimize_with(optimizer, scheduler)
        return []

    def check_trainer(self, trainer: Trainer) -> None:
        self.task.check_trainer(trainer)

    @property
    def backend(self) -> Backend:
        chosen = self.task.hparams.get("backend")
        return next((known for known in get_args(Backend) if known == chosen), "auto")

    def restore(self, checkpoint: dict[str, Any], path: str) -> None:
        self.task.restore(checkpoint)

    def predict(self, data: Any, checkpoint: dict[str, Any], options: Mapping[str, Any]) -> Any:
        found = self.task.predict(as_predicted(data, checkpoint), **options)
        return found.to_frame() if isinstance(found, Predictions) else found


class BaseTask(Recorded, LightningModule):
    """A LightningModule with a default optimiser, quick logging and safe loading.

    The commands take any LightningModule, so this base is a convenience. It serves the `Trainer`
    of `pytorch_lightning`, and that of `lightning.pytorch` if it is installed.

    A subclass writes Lightning's `training_step`, `validation_step` and `test_step`, and logs
    metrics whose names begin with `val_` and `test_`. The plain arguments of its constructor are
    stored in checkpoints. If it has arguments named `in_channels`, `out_channels`, `task` or
    `directed`, the commands set them from the data's `num_features`, `num_classes` and those names.
    With a `predict_step` it serves `dfnets predict` too; see `predict`.

    Attributes:
        default_monitor: The metric that picks the best epoch, unless `--monitor` names another.
        own_parts: Describes the classes that are the user's own, by role. Checkpoints hold this as
            text, to be compared and never imported.
    """

    default_monitor = "val_loss"
    workflow: ClassVar[type[Workflow]] = TaskWorkflow
    _make_optimizer: MakeOptimizer | None = None
    _make_scheduler: MakeScheduler | None = None

    def __init__(self) -> None:
        super().__init__()
        self.save_hyperparameters()
        settings = plain_part(self.hparams)
        self.hparams.clear()
        self.hparams.update(settings)
        self._hparams_initial = copy.deepcopy(self.hparams)
        if not type(self).__module__.startswith("dfnets."):
            self.own_parts = {"task": qualified_name(self)}

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this around every hook, and a module's checks made it 4% of a short epoch.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | os.PathLike[str] | IO[bytes],
        map_location: Any = None,
        *,
        strict: bool = True,
        **overrides: Any,
    ) -> Self:
        """Returns the saved task in evaluation mode. No code in the file is run.

        It is on the CPU unless `map_location`, which is as in `torch.load`, says otherwise.
        Arguments that are not plain data, such as `network`, must be passed again.
        """
        is_mapped = isinstance(map_location, Mapping) or callable(map_location)
        checkpoint = read_checkpoint(checkpoint_path, map_location if is_mapped else "cpu")
        if is_mapped:
            weights = (w for w in checkpoint["state_dict"].values() if isinstance(w, Tensor))
            map_location = next((weight.device for weight in weights), None)
        if (network := parts_in(checkpoint).get("network")) and "network" not in overrides:
            raise ValueError(
                f"{checkpoint_path} holds the weights of {network}, which loading never imports; "
                "pass that class as network=."
            )
        cls.check_stored(checkpoint["hyper_parameters"])
        require_finished(checkpoint, checkpoint_path)
        task = cls(**{**checkpoint["hyper_parameters"], **overrides})
        return task.restore(checkpoint, strict=strict).to(map_location or "cpu")

    @classmethod
    def check_stored(cls, settings: Mapping[str, Any]) -> None:
        # A task of the user's own may take any plain data, and no parser ever sees its settings.
        if cls.__module__.startswith("dfnets."):
            require_known(settings, cls)

    def restore(self, checkpoint: dict[str, Any], *, strict: bool = True) -> Self:
        """Takes the weights of what `read_checkpoint` gave, and switches to evaluation mode."""
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"], strict)
        return self.eval()

    def optimize_with(
        self,
        optimizer: MakeOptimizer | None = None,
        lr_scheduler: MakeScheduler | None = None,
    ) -> None:
        """Does what `--optimizer` and `--lr_scheduler` do.

        Args:
            optimizer: Makes the optimiser from groups of parameters, in place of the task's own.
            lr_scheduler: Makes a scheduler from that. It steps after each epoch; one that waits
                for a plateau steps after each validation.
        """
        has_its_own = type(self).configure_optimizers is not BaseTask.configure_optimizers
        if has_its_own and (optimizer or lr_scheduler):
            raise ValueError(
                f"{type(self).__name__} has its own configure_optimizers, so it would ignore "
                "optimizer and lr_scheduler; omit them, or override default_optimizer instead."
            )
        self._make_optimizer, self._make_scheduler = optimizer, lr_scheduler

    def default_optimizer(self) -> Optimizer:
        """Returns the optimiser that is used unless `optimize_with` names one."""
        return torch.optim.Adam(self.parameters(), 0.01)

    def metric_mode(self, name: str) -> Literal["min", "max"]:
        """Says which way a metric is better: lower if it is named as a loss or an error is."""
        return mode_by_name(name) or "max"

    def make_loader(self, data: GraphDataModule, split: str) -> Any:
        """Returns the loader of a split of a `GraphDataModule`: by default, one `GraphBatch`."""
        return whole_graph_loader(data, split, self.trainer.strategy.root_device)

    def predict(self, data: Any) -> Any:
        """Returns what `dfnets predict` writes: `Predictions`, or a pandas frame.

        By default it joins what `predict_step` returns for each batch of the data's
        `predict_dataloader`. That is a dict of columns, a frame, or a tensor of predictions.
        """
        if type(self).predict_step is LightningModule.predict_step:
            raise ValueError(f"{type(self).__name__} cannot predict; give it a predict_step.")
        return predict_steps(self, data)

    def check_trainer(self, trainer: Trainer) -> None:
        """Raises ValueError, before any work, if the task cannot run under this trainer."""
        if trainer.precision == "16-true":
            raise ValueError(
                "the precision 16-true cannot train, since Adam's small numbers vanish in float16; "
                "use bf16-mixed or 16-mixed."
            )

    def record(self, metrics: Mapping[str, Tensor], count: int) -> None:
        """Logs means over `count` examples as `log_dict` does, but faster in one-batch epochs."""
        trainer = self.trainer
        batches = [trainer.num_training_batches] if trainer.training else trainer.num_val_batches
        if trainer.state.fn == TrainerFn.FITTING and sum(batches) == 1 and not trainer.loggers:
            trainer.callback_metrics.update({k: value.detach() for k, value in metrics.items()})
        else:
            self.log_dict(metrics, on_step=False, on_epoch=True, batch_size=count)

    def setup(self, stage: str) -> None:
        self.check_trainer(self.trainer)
        super().setup(stage)
        data = getattr(self.trainer, "datamodule", None)
        if stage == "predict" or not isinstance(data, GraphDataModule):
            return

        @cache  # not yet: Lightning loads a checkpoint's record after this hook
        def as_trained() -> GraphDataModule:
            found = data.as_trained(self._data_record, "resume" if stage == "fit" else "score")
            if stage == "fit":
                self._data_record = found.data_record()
            return found

        data.serve_with(lambda split: self.make_loader(as_trained(), split))

    def teardown(self, stage: str) -> None:
        if isinstance(data := getattr(self.trainer, "datamodule", None), GraphDataModule):
            data.serve_with(None)

    def configure_optimizers(self) -> Any:
        return scheduled(self, self._optimizer(), self._make_scheduler)

    def configure_callbacks(self) -> list[Callback]:
        return [PlateauSteps()] if self._make_scheduler else []

    def _optimizer(self) -> Optimizer:
        if self._make_optimizer is None:
            return self.default_optimizer()
        return self._make_optimizer(parameter_groups(self))


def workflow_of(kind: type) -> type[Workflow]:
    """Returns the class that serves the commands for a LightningModule's class."""
    return kind.workflow if issubclass(kind, BaseTask) else Workflow
