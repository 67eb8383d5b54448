"""The progress bar of a run."""

import sys
import time

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm


class EpochProgress(ProgressBar):
    """Shows one bar over the epochs, which is redrawn by the clock."""

    def __init__(self) -> None:
        super().__init__()
        self._bar = tqdm(disable=True)  # until training starts
        self._enabled = True
        self._next_draw = 0.0
        self._interval = 0.2 if sys.stderr.isatty() else 10.0  # a log file keeps every redraw

    def disable(self) -> None:
        self._enabled = False

    def enable(self) -> None:
        self._enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        self._bar = tqdm(
            total=total, initial=trainer.current_epoch, unit="epoch", disable=not self._enabled
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if time.monotonic() >= self._next_draw:
            self._next_draw = time.monotonic() + self._interval
            self._show(trainer, trainer.current_epoch + 1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._show(trainer, trainer.current_epoch)
        self._bar.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._bar.close()

    def _show(self, trainer: Trainer, epochs: int) -> None:
        shown = {k: f"{value:.3f}" for k, value in metrics_on_host(trainer).items()}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(epochs - self._bar.n)


def metrics_on_host(trainer: Trainer) -> dict[str, torch.Tensor]:
    """Moves the metrics in place and in one copy, so that a GPU is waited for once."""
    metrics = trainer.callback_metrics
    away = {name: value for name, value in metrics.items() if not value.is_cpu}
    if away:
        copies = torch.stack([value.reshape(()) for value in away.values()]).cpu()
        metrics.update(zip(away, copies, strict=True))
    return metrics
