"""Keeps the best weights, the log and the checkpoints of a run."""

import csv
import io
import math
import os
import time
from pathlib import Path
from typing import Any

import pytorch_lightning
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from dfnets._checks import non_negative, one_of, whole_number
from dfnets._files import write_text
from dfnets.training._checkpoints import write_checkpoint
from dfnets.training._interrupts import Interrupts

_MOST_SHARE_WRITING = 0.05
LOWER_IS_BETTER = ("val_loss", "val_mae", "val_rmse")
_MONITORS = ("auto", "val_accuracy", "val_f1", "val_roc_auc", "val_r2", *LOWER_IS_BETTER)


class RunRecorder(Checkpoint):
    """Writes `best.ckpt`, `last.ckpt` and `metrics.csv`, and can stop a run that stalls.

    The best weights are kept in memory and the files are written by the clock, since an epoch can
    be shorter than a write. They are also written at the end, and on Ctrl-C or SIGTERM.

    Args:
        folder: Where the files go.
        monitor: The validation metric that picks the best epoch. The loss breaks ties.
            "auto" is the accuracy for classes, and the loss for the other tasks.
        patience: Stops after this many epochs without a better one. None: never.
        save_seconds: The least time between writes.

    Attributes:
        history: A row of metrics for each epoch, counted from 1.
        best: The row of the best epoch.
        best_weights: Its `state_dict`.
        seconds: Time spent training, earlier parts of a resumed run included.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        monitor: str = "auto",
        patience: int | None = None,
        save_seconds: float = 10.0,
    ) -> None:
        self.folder = Path(folder)
        self.monitor = one_of("monitor", monitor, _MONITORS)
        self.patience = None if patience is None else whole_number("patience", patience, 1)
        self.save_seconds = non_negative("save_seconds", save_seconds)
        self.history: list[dict[str, float]] = []
        self.best: dict[str, float] = {}
        self.best_weights: dict[str, torch.Tensor] = {}
        self.seconds = 0.0
        self._random_state: dict[str, torch.Tensor] = {}
        self._interrupts = Interrupts()
        self._validated, self._best_is_written = False, False
        self._clock = self._next_save = 0.0

    def state_dict(self) -> dict[str, Any]:
        kept = ("history", "best", "best_weights", "seconds")
        return {"random_state": self._random_state, **{key: getattr(self, key) for key in kept}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]
        self.best_weights, self.seconds = state_dict["best_weights"], state_dict["seconds"]
        self._random_state = state_dict["random_state"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.monitor == "auto":
            has_classes = pl_module.hparams.get("task", "multiclass") == "multiclass"
            self.monitor = "val_accuracy" if has_classes else "val_loss"
        if "cpu" in self._random_state:
            torch.set_rng_state(self._random_state["cpu"])
        if "cuda" in self._random_state and pl_module.device.type == "cuda":
            torch.cuda.set_rng_state(self._random_state["cuda"], pl_module.device)
        self._interrupts.defer()
        self._clock = time.monotonic()
        self._next_save = self._clock + self.save_seconds
        trainer.should_stop |= self._has_stalled()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (
            trainer.current_epoch + 1 == trainer.max_epochs
            or 0 < trainer.max_steps <= trainer.global_step + trainer.num_training_batches
        ):
            trainer.check_val_every_n_epoch = 1  # so that even the shortest run has a best epoch

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row: dict[str, float] = {"epoch": trainer.current_epoch + 1}
        for name, value in trainer.callback_metrics.items():
            if self._validated or not name.startswith("val_"):
                row[name] = value.item()
        self.history.append(row)
        if not all(math.isfinite(value) for name, value in row.items() if name.endswith("loss")):
            self._write_best_and_log(trainer, pl_module)
            trainer.strategy.barrier()
            raise FloatingPointError(
                f"the loss stopped being finite in epoch {row['epoch']}. The likely cause is too "
                "high a learning_rate, or features of a huge scale; lower or normalise them."
                + (
                    f" The best weights so far are in {self.folder / 'best.ckpt'}."
                    if self.best
                    else ""
                )
            )
        if self._validated and self.monitor not in row:
            offered = ", ".join(name for name in row if name.startswith("val_"))
            raise ValueError(
                f"monitor is {self.monitor}, which this task lacks; choose from {offered}."
            )
        if self._validated and (not self.best or self._rank(row) > self._rank(self.best)):
            self._keep(row, pl_module)
        self._validated = False
        trainer.should_stop |= self._has_stalled()
        # Early too, so that a run that is killed soon can still be resumed.
        is_due = time.monotonic() >= self._next_save or len(self.history) == 1
        received, is_due_anywhere = _highest(trainer, self._interrupts.received or 0, is_due)
        if received or is_due_anywhere:
            self._save(trainer, pl_module)
        if received:
            if trainer.is_global_zero:
                print(f"Resume with --ckpt_path {self.folder / 'last.ckpt'}", flush=True)
            raise SystemExit(128 + received)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer, pl_module)
        self._interrupts.restore()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best and not self._best_is_written:  # resumed with no epoch left to run
            self._write_best_and_log(trainer, pl_module)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._interrupts.restore()

    def _rank(self, row: dict[str, float]) -> tuple[float, float]:
        return row[self.monitor] * (-1 if self.monitor in LOWER_IS_BETTER else 1), -row["val_loss"]

    def _has_stalled(self) -> bool:
        if self.patience is None or not self.best:
            return False
        return self.history[-1]["epoch"] - self.best["epoch"] >= self.patience

    def _keep(self, row: dict[str, float], module: LightningModule) -> None:
        self.best, self._best_is_written = row, False
        for name, value in module.state_dict().items():
            kept = self.best_weights.get(name)
            self.best_weights[name] = value.clone() if kept is None else kept.copy_(value)

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        start = time.monotonic()
        self.seconds += start - self._clock
        self._clock = start
        self._random_state = {"cpu": torch.get_rng_state()}
        if module.device.type == "cuda":
            self._random_state["cuda"] = torch.cuda.get_rng_state(module.device)
        # First, because it holds everything that the other two files are made from.
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
        self._write_best_and_log(trainer, module)
        trainer.strategy.barrier()  # no rank leaves while the first still writes
        now = time.monotonic()
        self._next_save = now + max(self.save_seconds, (now - start) / _MOST_SHARE_WRITING)

    def _write_best_and_log(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        if self.best and not self._best_is_written:
            checkpoint = {
                "epoch": int(self.best["epoch"]) - 1,
                "pytorch-lightning_version": pytorch_lightning.__version__,
                "state_dict": self.best_weights,
                "hyper_parameters": dict(module.hparams),
            }
            module.on_save_checkpoint(checkpoint)
            write_checkpoint(checkpoint, self.folder / "best.ckpt")
            self._best_is_written = True
        text = io.StringIO()
        names = list({name: None for row in self.history for name in row})
        writer = csv.DictWriter(text, names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.history)
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(self.folder / "metrics.csv", text.getvalue())


def _highest(trainer: Trainer, *values: int) -> list[int]:
    """Over the ranks, whose clocks and signals differ, and which must all decide alike."""
    if trainer.world_size == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.int64, device=trainer.strategy.root_device)
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.tolist()
