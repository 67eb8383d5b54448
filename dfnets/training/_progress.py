"""One bar over the epochs, redrawn by the clock."""

import sys
import time
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm

from dfnets.training._task import on_host


class EpochProgress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._enabled, self._next_draw = True, 0.0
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
        if self._bar is not None:
            self._bar.close()

    def _show(self, trainer: Trainer, epochs: int) -> None:
        shown = {k: f"{value:.3f}" for k, value in on_host(trainer.callback_metrics).items()}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(epochs - self._bar.n)
