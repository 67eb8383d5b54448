"""A user's choice of optimiser and schedule, for a task or for any other LightningModule."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.trainer.states import TrainerFn
from pytorch_lightning.utilities.types import LRSchedulerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dfnets.filters import LearnableFilter
from dfnets.training._monitor import mode_of

MakeOptimizer = Callable[[Any], Optimizer]
MakeScheduler = Callable[[Optimizer], LRScheduler]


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


def filter_coefficients(model: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Returns the parameters of learnable filters, which weight decay must leave alone."""
    filters = [module for module in model.modules() if isinstance(module, LearnableFilter)]
    return [parameter for module in filters for parameter in module.parameters()]


def parameter_groups(model: torch.nn.Module) -> list[dict[str, Any]]:
    coefficients = filter_coefficients(model)
    exempt = set(coefficients)
    groups: list[dict[str, Any]] = [{"params": [p for p in model.parameters() if p not in exempt]}]
    if coefficients:
        groups.append({"params": coefficients, "weight_decay": 0.0})
    return groups


def scheduled(task: LightningModule, optimizer: Optimizer, make: MakeScheduler | None) -> Any:
    """Returns what `configure_optimizers` does. A plateau scheduler is left to `PlateauSteps`."""
    if make is None:
        return optimizer
    scheduler = make(optimizer)
    options: dict[str, Any] = {"scheduler": scheduler}
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        options |= {"monitor": _watched(task, scheduler), "frequency": 2**62}
    return {"optimizer": optimizer, "lr_scheduler": options}


def _watched(task: LightningModule, plateau: torch.optim.lr_scheduler.ReduceLROnPlateau) -> str:
    fitting = "val_loss" if plateau.mode == "min" else getattr(task, "default_monitor", "val_loss")
    name = getattr(plateau, "monitor", None) or fitting
    if (mode := mode_of(name, task)) not in (None, plateau.mode):
        raise ValueError(
            f"lr_scheduler would watch {name} with the mode {plateau.mode}; set "
            f"--lr_scheduler.mode {mode}."
        )
    return name


def due_plateau_scores(trainer: Trainer) -> dict[str, float]:
    """Returns the scores on which Lightning will step a module's own schedulers after this epoch.

    It does so only after the epoch's checkpoint is written, and never once that is resumed.
    """
    watched = (str(config.monitor) for config in _due_plateaus(trainer, trainer.current_epoch + 1))
    metrics = trainer.callback_metrics
    return {name: float(metrics[name]) for name in watched if name in metrics}


def step_plateaus(trainer: Trainer, scores: Mapping[str, float]) -> None:
    """Makes up for those steps, as a run is resumed."""
    for config in _due_plateaus(trainer, trainer.current_epoch):
        if (score := scores.get(str(config.monitor))) is not None:
            trainer.lightning_module.lr_scheduler_step(config.scheduler, score)


def _due_plateaus(trainer: Trainer, finished_epochs: int) -> list[LRSchedulerConfig]:
    if not trainer.lightning_module.automatic_optimization:
        return []
    return [
        config
        for config in trainer.lr_scheduler_configs
        if config.reduce_on_plateau and config.interval == "epoch"
        if finished_epochs % config.frequency == 0
    ]


class PlateauSteps(Callback):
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
