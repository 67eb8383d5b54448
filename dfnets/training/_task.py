"""What every task shares: optimising, logging, and what a checkpoint holds."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import IO, Any, Literal, Self

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.trainer.states import TrainerFn
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dfnets._plain import plain_part
from dfnets.data import DataRecord, GraphDataModule, source_of, whole_graph_loader
from dfnets.filters import LearnableFilter
from dfnets.nn import carried_state, load_carried_state
from dfnets.training._checkpoints import (
    FORMAT_VERSION,
    SECTION,
    data_record_in,
    parts_in,
    read_checkpoint,
    uncompiled,
)
from dfnets.training._finishing import require_finished
from dfnets.training._interrupts import interruptible


class BaseTask(LightningModule):
    """Subclass this for a task that `dfnets fit` can train, resume and score.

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
    # Defaults on the class also serve tasks that were pickled before these existed.
    own_parts: Mapping[str, str] = {}
    _data_record = DataRecord()
    _carried: Mapping[str, Any] | None = None  # of a resumed run, until its weights are loaded
    _make_optimizer: Callable[[Any], Optimizer] | None = None
    _make_scheduler: Callable[[Optimizer], LRScheduler] | None = None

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
        pass

    def restore(self, checkpoint: dict[str, Any], *, strict: bool = True) -> Self:
        """Takes the weights of what `read_checkpoint` gave, and switches to evaluation mode."""
        self.on_load_checkpoint(checkpoint)
        self.load_state_dict(checkpoint["state_dict"], strict)
        return self.eval()

    def optimize_with(
        self,
        optimizer: Callable[[Any], Optimizer] | None = None,
        lr_scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        """Does what `--optimizer` and `--lr_scheduler` do.

        Args:
            optimizer: Makes the optimiser from groups of parameters, in place of the task's own.
            lr_scheduler: Makes a scheduler from that. It steps after each epoch; one that waits
                for a plateau steps after each validation.
        """
        is_overridden = type(self).configure_optimizers is not BaseTask.configure_optimizers
        if is_overridden and (optimizer or lr_scheduler):
            raise ValueError(
                f"{type(self).__name__} has its own configure_optimizers, so it would ignore "
                "optimizer and lr_scheduler; omit them, or override default_optimizer instead."
            )
        self._make_optimizer, self._make_scheduler = optimizer, lr_scheduler

    def default_optimizer(self) -> Optimizer:
        """Returns the optimiser that is used unless `optimize_with` names one."""
        return torch.optim.Adam(self.parameters(), 0.01)

    def metric_mode(self, name: str) -> Literal["min", "max"]:
        """Says which way a metric is better: lower if it ends in loss, error, mae or mse."""
        return mode_by_name(name)

    def make_loader(self, data: GraphDataModule, split: str) -> Any:
        """Returns the loader of a split of a `GraphDataModule`: by default, one `GraphBatch`."""
        return whole_graph_loader(data, split, self.trainer.strategy.root_device)

    def predict(self, data: Any) -> Any:
        """Returns what `dfnets predict` writes: `Predictions`, or a pandas frame.

        By default it joins what `predict_step` returns for each batch of the data's
        `predict_dataloader`. That is a dict of columns, a frame, or a tensor of predictions.
        """
        import pandas as pd

        if type(self).predict_step is LightningModule.predict_step:
            raise ValueError(f"{type(self).__name__} cannot predict; give it a predict_step.")
        devices: Any = [self.device.index] if self.device.type == "cuda" else 1
        trainer = Trainer(accelerator=self.device.type, devices=devices, barebones=True)
        with interruptible():
            batches = trainer.predict(self, datamodule=data) or []
        return pd.concat([pd.DataFrame(_columns(batch)) for batch in batches], ignore_index=True)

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
        data = getattr(self.trainer, "datamodule", None)
        if stage == "predict" or not isinstance(data, GraphDataModule):
            return
        if stage == "fit":
            self._data_record = data.data_record()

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
        optimizer = self._optimizer()
        if self._make_scheduler is None:
            return optimizer
        options: dict[str, Any] = {"scheduler": self._make_scheduler(optimizer)}
        if isinstance(plateau := options["scheduler"], torch.optim.lr_scheduler.ReduceLROnPlateau):
            options |= _plateau_options(self, plateau)
        return {"optimizer": optimizer, "lr_scheduler": options}

    def configure_callbacks(self) -> list[Callback]:
        return [_PlateauSteps()] if self._make_scheduler else []

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        data, record = getattr(self.trainer, "datamodule", None), self._data_record
        checkpoint.pop("datamodule_hyper_parameters", None)
        checkpoint["hyper_parameters"] = plain_part(self.hparams)
        checkpoint["state_dict"] = {uncompiled(k): v for k, v in checkpoint["state_dict"].items()}
        checkpoint[SECTION] = {
            "format_version": FORMAT_VERSION,
            "data": record.source or (data and source_of(data)),
            "schema": record.schema,
            "inputs": record.inputs,
            "parts": dict(self.own_parts),
            "precision": self.trainer.precision,
        }
        if "optimizer_states" in checkpoint:  # all ranks write such a checkpoint together
            checkpoint[SECTION]["carried"] = carried_state(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._data_record = data_record_in(checkpoint)
        if self._trainer is not None and self.trainer.state.fn == TrainerFn.FITTING:
            self._carried = checkpoint.get(SECTION, {}).get("carried")
        if self._trainer is not None and self.trainer.precision == "64-true":
            self.double()  # Lightning would do so only after rounding the loaded weights

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Loads weights whether or not a module was compiled, then or now."""
        own = {uncompiled(name): name for name in self.state_dict()}
        renamed = {own.get(uncompiled(name), name): value for name, value in state_dict.items()}
        missing = super().load_state_dict(renamed, strict, assign)
        if self._carried:
            load_carried_state(self, self._carried)
            self._carried = None
        return missing

    def _optimizer(self) -> Optimizer:
        if self._make_optimizer is None:
            return self.default_optimizer()
        coefficients = filter_coefficients(self)
        exempt = set(coefficients)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.parameters() if p not in exempt]}
        ]
        if coefficients:
            groups.append({"params": coefficients, "weight_decay": 0.0})
        return self._make_optimizer(groups)


class ReduceLROnPlateau(torch.optim.lr_scheduler.ReduceLROnPlateau):
    """This is torch's scheduler of that name, with the metric to watch as `monitor`.

    Args:
        monitor: Default: `val_loss`, or with the mode "max" the task's `default_monitor`.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, monitor: str | None = None, **options: Any
    ) -> None:
        super().__init__(optimizer, **options)
        self.monitor = monitor


def _plateau_options(task: Any, plateau: Any) -> dict[str, Any]:
    """Returns the options under which Lightning leaves a scheduler to `_PlateauSteps`."""
    fitting = "val_loss" if plateau.mode == "min" else task.default_monitor
    name = getattr(plateau, "monitor", None) or fitting
    if task.metric_mode(name) != plateau.mode:
        raise ValueError(
            f"lr_scheduler would watch {name} with the mode {plateau.mode}; set "
            f"--lr_scheduler.mode {task.metric_mode(name)}."
        )
    return {"monitor": name, "frequency": 2**62}


class _PlateauSteps(Callback):
    """Steps plateau schedulers after each validation, so that a resumed run equals a whole one.

    Lightning would step after the checkpoint is written, and in epochs without a new score.
    """

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau:
                score = trainer.callback_metrics.get(str(config.monitor))
                if score is None:
                    raise ValueError(
                        f"lr_scheduler watches {config.monitor}, which the task does not log; set "
                        f"--lr_scheduler.monitor to one of {', '.join(trainer.callback_metrics)}."
                    )
                config.scheduler.step(score)  # type: ignore[arg-type]


def _columns(batch: Any) -> dict[str, Any]:
    """Names the columns of what a `predict_step` returned. A matrix gives several."""
    columns: dict[str, Any] = {}
    for name, values in (batch if hasattr(batch, "items") else {"prediction": batch}).items():
        if isinstance(values, Tensor):
            values = (values.float() if values.dtype == torch.bfloat16 else values).cpu().numpy()
        is_matrix = getattr(values, "ndim", 1) == 2
        columns |= (
            {f"{name}_{k}": c for k, c in enumerate(values.T)} if is_matrix else {name: values}
        )
    return columns


@contextmanager
def precision_of_run(task: BaseTask, checkpoint: Mapping[str, Any]) -> Iterator[None]:
    """Makes a restored task compute in the precision in which its run was scored."""
    precision = checkpoint[SECTION].get("precision")
    if precision in ("bf16-true", "64-true"):
        task.to(torch.float64 if precision == "64-true" else torch.bfloat16)
    mixed = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    with torch.autocast(task.device.type, mixed) if mixed else nullcontext():
        yield


def mode_by_name(metric: str) -> Literal["min", "max"]:
    return "min" if metric.endswith(("loss", "error", "mae", "mse")) else "max"


def filter_coefficients(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Returns the parameters of learnable filters, which weight decay must leave alone."""
    filters = [module for module in model.modules() if isinstance(module, LearnableFilter)]
    return [parameter for module in filters for parameter in module.parameters()]


def qualified_name(instance: object) -> str:
    return f"{type(instance).__module__}.{type(instance).__qualname__}"
