"""Schedulers that wait for a plateau, stepped so that a resumed run equals an unbroken one."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.trainer.states import TrainerFn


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


def plateau_options(task: Any, plateau: Any) -> dict[str, Any]:
    """Lightning's options for such a scheduler, which leave the stepping to `PlateauSteps`."""
    fitting = "val_loss" if plateau.mode == "min" else task.default_monitor
    name = getattr(plateau, "monitor", None) or fitting
    if task.metric_mode(name) != plateau.mode:
        raise ValueError(
            f"lr_scheduler would watch {name} with the mode {plateau.mode}; set "
            f"--lr_scheduler.mode {task.metric_mode(name)}."
        )
    return {"monitor": name, "frequency": 2**62}


class PlateauSteps(Callback):
    """Lightning would step after the checkpoint is written, and in epochs without a new score."""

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
