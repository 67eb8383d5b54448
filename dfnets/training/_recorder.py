"""The callbacks that follow a run: its best weights, log, checkpoints and progress bar."""

import copy
import csv
import io
import math
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import pytorch_lightning
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    Checkpoint,
    ModelPruning,
    ProgressBar,
    StochasticWeightAveraging,
)
from pytorch_lightning.trainer.states import TrainerFn
from tqdm import tqdm

from dfnets._checks import non_negative, whole_number
from dfnets._files import write_text
from dfnets._lightning import ModelCheckpoint, either
from dfnets.training._checkpoints import SECTION, write_checkpoint
from dfnets.training._finishing import resume_command
from dfnets.training._interrupts import DeferredInterrupts
from dfnets.training._metrics import is_validation, mode_by_name

_MOST_SHARE_WRITING = 0.05
_LEAVE_WEIGHTS_ALONE = either(Checkpoint) | either(ProgressBar)
_REFUSED = {
    BatchSizeFinder: "the config would not hold the size that it finds; set batch_size yourself",
    StochasticWeightAveraging: "its average is never validated; use WeightAveraging",
    ModelPruning: "it renames and changes weights after they are scored; prune the trained model",
}


# Lightning looks for ckpt_path="best" and "last" in a ModelCheckpoint. All its hooks are replaced.
class RunRecorder(ModelCheckpoint):
    """Writes `best.ckpt`, `last.ckpt` and `metrics.csv`, and can stop a run that stalls.

    The best weights are kept in memory and the files are written by the clock, since an epoch can
    be shorter than a write. They are also written at the end, and on Ctrl-C or SIGTERM.

    Args:
        folder: Where the files go.
        monitor: The validation metric that picks the best epoch. The loss breaks ties.
            "auto" is the task's `default_monitor`: for nodes, the accuracy or else the loss.
            For a module without one, it is `val_accuracy`, a validation loss, or the first metric.
        patience: Stops after this many epochs without a better one. None: never.
        save_seconds: The least time between writes.

    Attributes:
        history: A row of metrics for each epoch, counted from 1.
        best: The row of the best epoch.
        best_weights: Its `state_dict`.
        seconds: Time spent training, earlier parts of a resumed run included.
        resume_advice: If set, it is printed after Ctrl-C in place of the command that resumes.
        pending: The steps of the run that `best.ckpt` says are still to be finished.
    """

    resume_advice = ""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        monitor: str = "auto",
        patience: int | None = None,
        save_seconds: float = 10.0,
    ) -> None:
        if monitor != "auto" and not is_validation(str(monitor)):
            raise ValueError(
                f"monitor must be a validation metric, such as val_loss, but it is {monitor!r}."
            )
        super().__init__(Path(folder), monitor=monitor)
        self.folder = Path(folder)
        self.patience = None if patience is None else whole_number("patience", patience, 1)
        self.save_seconds = non_negative("save_seconds", save_seconds)
        self.history: list[dict[str, float]] = []
        self.best: dict[str, float] = {}
        self.best_weights: dict[str, torch.Tensor] = {}
        self.seconds = 0.0
        self.pending: list[str] = []
        self._random_state: dict[str, torch.Tensor] = {}
        self._interrupts = DeferredInterrupts()
        self._epoch: int | None = None  # the one under way, counted from 1
        self._scored_weights: dict[str, torch.Tensor] | None = None  # until they are ranked
        self._best_is_written = self._last_is_written = False
        self._clock = self._next_save = 0.0

    @property
    def state_key(self) -> str:
        return type(self).__qualname__

    def state_dict(self) -> dict[str, Any]:
        kept = ("history", "best", "best_weights", "seconds")
        return {"random_state": self._random_state, **{key: getattr(self, key) for key in kept}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]
        self.best_weights, self.seconds = state_dict["best_weights"], state_dict["seconds"]
        self._random_state = state_dict["random_state"]

    def write_best_again(self, trainer: Trainer, module: LightningModule) -> None:
        """Brings `best.ckpt` up to date with what the task has learned since training ended."""
        self._best_is_written = False
        self._write_best_and_log(trainer, module)

    def advise_resuming(self, trainer: Trainer) -> None:
        """Prints how an interrupted run goes on, if it has saved anything."""
        if not (trainer.is_global_zero and Path(self.last_model_path).is_file()):
            return
        if self.resume_advice:
            print(self.resume_advice, flush=True)
        elif (self.folder / "config.yaml").exists():
            print(f"Resume with: {resume_command(self.folder)}", flush=True)
        else:  # the run was started from Python
            print(f"Resume with ckpt_path={self.last_model_path!r}", flush=True)

    def keep_random_state(self) -> None:
        """Makes training start from the present random state, which DDP would otherwise reset."""
        self._random_state = {"cpu": torch.get_rng_state()}

    def check_trainer(self, trainer: Trainer) -> None:
        """Refuses callbacks under which `best.ckpt` could not give the reported score."""
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            for kind, cause in _REFUSED.items():
                if isinstance(callback, either(kind)):
                    raise ValueError(f"a recorded run cannot use {kind.__name__}, since {cause}.")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.check_trainer(trainer)
        self.dirpath = self.folder = trainer.strategy.broadcast(self.folder)
        self.best_model_path = str(self.folder / "best.ckpt")
        self.last_model_path = str(self.folder / "last.ckpt")
        if self.monitor == "auto":
            self.monitor = getattr(pl_module, "default_monitor", "auto")
        self._watch(str(self.monitor), pl_module)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore_random_state(pl_module.device)  # a DataLoader draws a seed as it starts

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.fit_loop.is_resuming:  # then the loader is started once more
            self._restore_random_state(pl_module.device)
        self._random_state, self._validation_period = {}, trainer.check_val_every_n_epoch
        self._interrupts.defer()
        self._clock = time.monotonic()
        self._next_save = self._clock + self.save_seconds
        trainer.should_stop |= self._has_stalled()

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._epoch, self._last_is_written = trainer.current_epoch + 1, False

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop |= trainer.global_step == trainer.max_steps
        if _is_ending(trainer) and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1  # so that even the shortest run has a best epoch

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        is_scoring = trainer.state.fn == TrainerFn.FITTING and not trainer.sanity_checking
        if is_scoring and self._scored_weights is None:
            self._scored_weights = pl_module.state_dict()
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            # Any other callback may have swapped weights in, as those that average them do.
            if not all(isinstance(other, _LEAVE_WEIGHTS_ALONE) for other in callbacks):
                self._scored_weights = _copy_of(self._scored_weights)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_metrics(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_metrics(trainer)
        self._epoch = None
        if self.history and not _is_finite(self.history[-1]):
            self._write_best_and_log(trainer, pl_module)
            trainer.strategy.barrier()
            kept = f" The best weights so far are in {self.best_model_path}." if self.best else ""
            raise FloatingPointError(
                f"the loss stopped being finite in epoch {self.history[-1]['epoch']}. The likely "
                "cause is too high a learning_rate, or features of a huge scale; lower or "
                f"normalise them.{kept}"
            )
        # Early too, so that a run that is killed soon can still be resumed.
        is_due = time.monotonic() >= self._next_save or len(self.history) == 1
        received, is_due_anywhere, has_stalled = _highest(
            trainer, self._interrupts.received or 0, is_due, self._has_stalled()
        )
        trainer.should_stop |= bool(has_stalled)
        # The last save is made here, since callbacks may change the weights when training ends.
        if received or is_due_anywhere or _is_ending(trainer):
            self._save(trainer, pl_module)
        if received:
            self.advise_resuming(trainer)
            raise SystemExit(128 + received)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._last_is_written:
            self._save(trainer, pl_module)
        trainer.check_val_every_n_epoch = self._validation_period
        self._interrupts.restore()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.best:  # nothing was validated, so the last weights stand in
            self.best_weights = _copy_of(pl_module.state_dict())
        if not self._best_is_written:
            self._write_best_and_log(trainer, pl_module)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._interrupts.restore()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Brings the record up to date, since another callback may save before this one's turn."""
        self._note_metrics(trainer)
        random_state = {"cpu": torch.get_rng_state()}
        if (device := pl_module.device).type != "cpu":
            random_state[device.type] = torch.get_device_module(device).get_rng_state(device)
        checkpoint["callbacks"][self.state_key] = self.state_dict() | {"random_state": random_state}

    def _watch(self, metric: str, module: LightningModule) -> None:
        self.monitor, self.mode = metric, getattr(module, "metric_mode", mode_by_name)(metric)

    def _restore_random_state(self, device: torch.device) -> None:
        if "cpu" in self._random_state:
            torch.set_rng_state(self._random_state["cpu"])
        if device.type != "cpu" and device.type in self._random_state:
            torch.get_device_module(device).set_rng_state(self._random_state[device.type], device)

    def _note_metrics(self, trainer: Trainer) -> None:
        """Updates this epoch's row, and ranks the weights that were just scored, if any."""
        scored, self._scored_weights = self._scored_weights, None
        if self._epoch is None and scored is None:
            return
        epoch = trainer.current_epoch + 1
        if not self.history or self.history[-1]["epoch"] != epoch:
            self.history.append({"epoch": epoch})
        row = self.history[-1]
        for name, value in _on_host(trainer.callback_metrics).items():
            if scored is not None or not is_validation(name):
                row[name] = float(value)
        if scored is None or not _is_finite(row):
            return
        if self.monitor == "auto":
            if (usual := _usual_monitor(row)) is None:
                return
            self._watch(usual, trainer.lightning_module)
        if self.monitor not in row:
            offered = ", ".join(name for name in row if is_validation(name))
            raise ValueError(
                f"monitor is {self.monitor}, which this task lacks; choose from {offered}."
            )
        if not self.best or self._rank(row) > self._rank(self.best):
            self.best, self._best_is_written = dict(row), False
            self.best_model_score = torch.tensor(row[self.monitor])
            self.best_weights = {}  # first, so that large weights are not held twice
            self.best_weights = _copy_of(scored)

    def _rank(self, row: dict[str, float]) -> tuple[float, float]:
        score = row[str(self.monitor)] * (-1 if self.mode == "min" else 1)
        return -math.inf if math.isnan(score) else score, -row.get("val_loss", 0)

    def _has_stalled(self) -> bool:
        if self.patience is None or not self.best:
            return False
        return self.history[-1]["epoch"] - self.best["epoch"] >= self.patience

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        start = time.monotonic()
        self.seconds += start - self._clock
        self._clock, self._last_is_written = start, True
        # First, because it holds everything that the other two files are made from.
        trainer.save_checkpoint(self.last_model_path, weights_only=False)
        self._write_best_and_log(trainer, module)
        trainer.strategy.barrier()  # no rank leaves while the first still writes
        now = time.monotonic()
        self._next_save = now + max(self.save_seconds, (now - start) / _MOST_SHARE_WRITING)

    def _write_best_and_log(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        if self.best_weights and not self._best_is_written:
            checkpoint: dict[str, Any] = {
                "epoch": int(self.best.get("epoch", len(self.history))) - 1,
                "pytorch-lightning_version": pytorch_lightning.__version__,
                "state_dict": self.best_weights,
                "hyper_parameters": dict(module.hparams),
            }
            data = getattr(trainer, "datamodule", None)
            if data is not None and (state := data.state_dict()):
                checkpoint[type(data).__qualname__] = state
            module.on_save_checkpoint(checkpoint)
            if self.pending:
                checkpoint[SECTION]["pending"] = self.pending
            (self.folder / "metrics.json").unlink(missing_ok=True)  # it described the old one
            write_checkpoint(checkpoint, self.best_model_path)
            self._best_is_written = True
        text = io.StringIO()
        names = list({name: None for row in self.history for name in row})
        writer = csv.DictWriter(text, names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.history)
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "metrics.csv"
        try:
            write_text(path, text.getvalue())
        except PermissionError:  # on Windows, a spreadsheet locks the file that it shows
            warnings.warn(
                f"{path} cannot be replaced, so it lags behind; close it if another program has "
                "it open.",
                stacklevel=1,
            )


class MemoryRecorder(RunRecorder):
    """Keeps the log and the best weights of a run that needs no files, and cannot be resumed."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._interrupts.restore()

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        pass

    def _write_best_and_log(self, trainer: Trainer, module: LightningModule) -> None:
        pass


class EpochProgress(ProgressBar):
    """Shows one bar over the epochs, which is redrawn by the clock."""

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
        shown = {k: f"{value:.3f}" for k, value in _on_host(trainer.callback_metrics).items()}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(epochs - self._bar.n)


def _usual_monitor(row: dict[str, float]) -> str | None:
    """Picks the metric of a module that names none, from those that it logs."""
    logged = [name for name in row if is_validation(name)]
    usual = [name for name in ("val_accuracy", "val_loss") if name in logged]
    losses = [name for name in logged if "loss" in name]
    return next(iter(usual + losses + logged), None)


def _on_host(metrics: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Moves the metrics in place and in one copy, so that a GPU is waited for once."""
    away = {name: value for name, value in metrics.items() if not value.is_cpu}
    if away:
        copies = torch.stack([value.reshape(()) for value in away.values()]).cpu()
        metrics.update(zip(away, copies, strict=True))
    return metrics


def _copy_of(weights: dict[str, Any]) -> dict[str, Any]:
    """Returns a deep copy. Cloning the tensors directly is several times faster for small ones."""
    tensors = [value for value in weights.values() if isinstance(value, torch.Tensor)]
    return copy.deepcopy(weights, {id(tensor): tensor.detach().clone() for tensor in tensors})


def _is_finite(row: dict[str, float]) -> bool:
    return all(math.isfinite(value) for name, value in row.items() if name.endswith("loss"))


def _is_ending(trainer: Trainer) -> bool:
    is_allowed = trainer.current_epoch + 1 >= (trainer.min_epochs or 0)
    return (trainer.should_stop and is_allowed) or trainer.current_epoch + 1 == trainer.max_epochs


def _highest(trainer: Trainer, *values: int) -> list[int]:
    """Returns each value's maximum over the ranks, which must all decide alike."""
    if trainer.world_size == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.int64, device=trainer.strategy.root_device)
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.tolist()
