"""The callback that follows a run, and keeps its best weights, its log and its checkpoints."""

import copy
import csv
import io
import math
import os
import random
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pytorch_lightning
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    Checkpoint,
    EarlyStopping,
    LearningRateMonitor,
    ModelPruning,
    ProgressBar,
    StochasticWeightAveraging,
)
from pytorch_lightning.trainer.states import TrainerFn
from torch.nn.parameter import is_lazy

from dfnets._checks import non_negative, whole_number
from dfnets._files import write_text
from dfnets._lightning import ModelCheckpoint, either
from dfnets.training._checkpoints import SECTION, write_checkpoint
from dfnets.training._finishing import resume_command
from dfnets.training._interrupts import DeferredInterrupts
from dfnets.training._monitor import Mode, is_validation, mode_of, usual_monitor
from dfnets.training._optimizers import PlateauSteps, due_plateau_scores, step_plateaus
from dfnets.training._progress import metrics_on_host
from dfnets.training._recorded import load_own_state, own_state

Row = dict[str, float]
"""The metrics of one epoch, and under "epoch" its number."""

_MOST_SHARE_WRITING = 0.05
_LEAVE_WEIGHTS_ALONE = (
    *map(either, (Checkpoint, EarlyStopping, LearningRateMonitor, ProgressBar)),
    PlateauSteps,
)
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
            For a module without one, it is what its `ModelCheckpoint` or `EarlyStopping` watches,
            or else `val_accuracy`, a validation loss, or the first metric whose mode is known.
        patience: Stops after this many epochs without a better one. None: never.
        save_seconds: The least time between writes.
        mode: "min" or "max": which way the monitor is better. By default the task's `metric_mode`
            says so, or else a callback that watches the same metric, or else its name.

    Attributes:
        history: A row of metrics for each epoch, counted from 1.
        best: The row of the best epoch.
        best_weights: Its `state_dict`.
        seconds: Time spent training, earlier parts of a resumed run included.
        resume_advice: If set, it is printed after Ctrl-C in place of the command that resumes.
        pending: The steps of the run that `best.ckpt` says are still to be finished.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        monitor: str = "auto",
        patience: int | None = None,
        save_seconds: float = 10.0,
        *,
        mode: Mode | None = None,
    ) -> None:
        if monitor != "auto" and not is_validation(str(monitor)):
            raise ValueError(
                f"monitor must be a validation metric, such as val_loss, but it is {monitor!r}."
            )
        if mode is not None and monitor == "auto":
            raise ValueError(f"the mode {mode} needs its metric; name that as monitor.")
        super().__init__(Path(folder), monitor=monitor, mode=mode or "min")
        self.folder = Path(folder)
        self.patience = None if patience is None else whole_number("patience", patience, 1)
        self.save_seconds = non_negative("save_seconds", save_seconds)
        self.history: list[Row] = []
        self.best: Row = {}
        self.best_weights: dict[str, torch.Tensor] = {}
        self.seconds = 0.0
        self.resume_advice = ""
        self.pending: list[str] = []
        self._given_mode = mode
        self._best_step = 0
        self._best_own_state: dict[str, Any] = {}
        self._random_state: dict[str, Any] = {}
        self._plateau_scores: dict[str, float] = {}  # that schedulers have yet to step on
        self._interrupts = DeferredInterrupts()
        self._is_in_epoch = False
        self._awaits_ranking = False  # the weights were validated, but not compared with the best
        self._validated_weights: dict[str, torch.Tensor] = {}  # only if a callback may swap them
        self._best_is_written = self._last_is_written = False
        self._clock = self._next_save = 0.0

    @property
    def state_key(self) -> str:
        return type(self).__qualname__

    def state_dict(self) -> dict[str, Any]:
        return {
            "history": self.history,
            "best": self.best,
            "best_weights": self.best_weights,
            "best_step": self._best_step,
            "best_own_state": self._best_own_state,
            "seconds": self.seconds,
            "random_state": self._random_state,
            "plateau_scores": self._plateau_scores,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
        self.best = state_dict["best"]
        self.best_weights = state_dict["best_weights"]
        self._best_step = state_dict.get("best_step", 0)
        self._best_own_state = state_dict.get("best_own_state", {})
        self.seconds = state_dict["seconds"]
        self._random_state = state_dict["random_state"]
        self._plateau_scores = state_dict.get("plateau_scores", {})

    def restore_best(self, module: LightningModule) -> None:
        """Gives a module the weights of the best epoch, and whatever else it kept at that time."""
        load_own_state(module, self._best_own_state, self._bare_best_checkpoint(module))
        module.load_state_dict(self.best_weights)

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
        if stage != TrainerFn.FITTING:
            return
        self._require_own_files(trainer)
        if self.monitor != "auto":
            self._watch(str(self.monitor), pl_module)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A DataLoader draws a seed as it starts.
        _restore_random_state(self._random_state, pl_module.device)
        if self.best:  # the run is resumed, and may have no epoch left
            self._settle_monitor(self.best, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation and trainer.limit_val_batches != 0:
            self._require_no_need_of_scores(pl_module)
        if not trainer.fit_loop.is_resuming:  # then the loader is started once more
            _restore_random_state(self._random_state, pl_module.device)
        step_plateaus(trainer, self._plateau_scores)
        self._random_state = {}
        self._plateau_scores = {}
        self._validation_period = trainer.check_val_every_n_epoch
        self._interrupts.defer()
        self._clock = time.monotonic()
        self._next_save = self._clock + self.save_seconds
        trainer.should_stop |= self._has_stalled() or _was_stopped_early(trainer)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._is_in_epoch = True
        self._last_is_written = False

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop |= trainer.global_step == trainer.max_steps
        if _is_ending(trainer) and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1  # so that even the shortest run has a best epoch

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        is_scoring = trainer.state.fn == TrainerFn.FITTING and not trainer.sanity_checking
        if not is_scoring or self._awaits_ranking:
            return
        self._awaits_ranking = True
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        # Any other callback may have swapped weights in, as those that average them do.
        if not all(isinstance(other, _LEAVE_WEIGHTS_ALONE) for other in callbacks):
            self._validated_weights = _copy_of(pl_module.state_dict())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_metrics(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._note_metrics(trainer)
        self._is_in_epoch = False
        if self.history and not _is_finite(self.history[-1]):
            self._stop_diverged(trainer, pl_module)
        # Early too, so that a run that is killed soon can still be resumed.
        is_due = time.monotonic() >= self._next_save or len(self.history) == 1
        received, is_due_anywhere, has_stalled = _highest(
            trainer, self._interrupts.received or 0, is_due, self._has_stalled()
        )
        trainer.should_stop |= bool(has_stalled)
        # The last save is made here, since callbacks may change the weights when training ends.
        if received or is_due_anywhere or _is_ending(trainer):
            self._plateau_scores = due_plateau_scores(trainer)
            self._save(trainer, pl_module)
            self._plateau_scores = {}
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
            self._best_step = trainer.global_step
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
        now = {"random_state": _random_state(pl_module.device)}
        checkpoint["callbacks"][self.state_key] = self.state_dict() | now

    def _require_own_files(self, trainer: Trainer) -> None:
        for other in trainer.checkpoint_callbacks:
            name, folder = getattr(other, "filename", None), getattr(other, "dirpath", None)
            if name in ("best", "last") and folder and Path(folder) == self.folder.resolve():
                raise ValueError(
                    f"a {type(other).__name__} would write over the run's {name}.ckpt; give it "
                    "another dirpath or filename."
                )

    def _require_no_need_of_scores(self, module: LightningModule) -> None:
        """Refuses options that would do nothing. A task's own monitor is no such option."""
        needs_scores = self.patience is not None or self.monitor != "auto"
        if needs_scores and not hasattr(module, "default_monitor"):
            raise ValueError(
                "monitor and patience need a validation metric that is known to be better high or "
                "low; log one such as val_loss in validation_step, or omit them."
            )

    def _watch(self, metric: str, module: LightningModule) -> None:
        mode = self._given_mode or mode_of(metric, module)
        if mode is None:
            raise ValueError(
                f"the name {metric} does not say whether higher or lower is better; set "
                "--monitor_mode to max or min."
            )
        self.monitor = metric
        self.mode = mode

    def _settle_monitor(self, row: Row, module: LightningModule) -> None:
        """Picks the monitor if that is still open, and makes sure that the row has it."""
        if self.monitor == "auto":
            if (usual := usual_monitor(row, module)) is None:
                self._require_no_need_of_scores(module)
            else:
                self._watch(usual, module)
        elif self.monitor not in row:
            offered = ", ".join(name for name in row if is_validation(name))
            raise ValueError(
                f"monitor is {self.monitor}, which this task lacks; choose from {offered}."
            )

    def _note_metrics(self, trainer: Trainer) -> None:
        """Updates this epoch's row, and ranks the weights that were just validated, if any."""
        has_validated = self._awaits_ranking
        if not (self._is_in_epoch or has_validated):
            return
        epoch = trainer.current_epoch + 1
        if not self.history or self.history[-1]["epoch"] != epoch:
            self.history.append({"epoch": epoch})
        row = self.history[-1]
        for name, value in metrics_on_host(trainer).items():
            is_stale = is_validation(name) and not has_validated
            if not is_stale and name != "epoch":
                row[name] = float(value)
        self._awaits_ranking = False
        if has_validated and _is_finite(row):
            self._keep_if_best(row, trainer)
        self._validated_weights = {}

    def _keep_if_best(self, row: Row, trainer: Trainer) -> None:
        module = trainer.lightning_module
        self._settle_monitor(row, module)
        if self.monitor == "auto" or (self.best and self._rank(row) <= self._rank(self.best)):
            return
        self.best = dict(row)
        self.best_model_score = torch.tensor(row[str(self.monitor)])
        self.best_weights = {}  # first, so that large weights are not held twice
        self.best_weights = self._validated_weights or _copy_of(module.state_dict())
        self._best_step = trainer.global_step
        self._best_own_state = own_state(module, self._bare_best_checkpoint(module))
        self._best_is_written = False

    def _rank(self, row: Row) -> tuple[float, float]:
        score = row[str(self.monitor)] * (-1 if self.mode == "min" else 1)
        return -math.inf if math.isnan(score) else score, -row.get("val_loss", 0)

    def _stop_diverged(self, trainer: Trainer, module: LightningModule) -> NoReturn:
        self._write_best_and_log(trainer, module)
        trainer.strategy.barrier()
        kept = f" The best weights so far are in {self.best_model_path}." if self.best else ""
        raise FloatingPointError(
            f"the loss stopped being finite in epoch {self.history[-1]['epoch']}. The likely "
            "cause is too high a learning_rate, or features of a huge scale; lower or "
            f"normalise them.{kept}"
        )

    def _has_stalled(self) -> bool:
        if self.patience is None or not self.best:
            return False
        return self.history[-1]["epoch"] - self.best["epoch"] >= self.patience

    def _save(self, trainer: Trainer, module: LightningModule) -> None:
        start = time.monotonic()
        self.seconds += start - self._clock
        self._clock = start
        self._last_is_written = True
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
            self._write_best(trainer, module)
        self._write_log()

    def _bare_best_checkpoint(self, module: LightningModule) -> dict[str, Any]:
        """Returns Lightning's own part of `best.ckpt`, which a module's hooks may edit."""
        return {
            "epoch": int(self.best.get("epoch", len(self.history))) - 1,
            "global_step": self._best_step,
            "pytorch-lightning_version": pytorch_lightning.__version__,
            "state_dict": copy.copy(self.best_weights),
            "hyper_parameters": dict(module.hparams),
        }

    def _write_best(self, trainer: Trainer, module: LightningModule) -> None:
        checkpoint = self._bare_best_checkpoint(module)
        data = getattr(trainer, "datamodule", None)
        if data is not None and (state := data.state_dict()):
            checkpoint[type(data).__qualname__] = state
        module.on_save_checkpoint(checkpoint)
        checkpoint |= self._best_own_state  # the hook gave that of the present epoch
        if self.pending:
            checkpoint[SECTION]["pending"] = self.pending
        (self.folder / "metrics.json").unlink(missing_ok=True)  # it described the old one
        write_checkpoint(checkpoint, self.best_model_path)
        self._best_is_written = True

    def _write_log(self) -> None:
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


def _random_state(device: torch.device) -> dict[str, Any]:
    """Returns the state of the global generators, from which a user's own code may draw too."""
    name, keys, *rest = np.random.get_state()
    state = {
        "cpu": torch.get_rng_state(),
        "python": random.getstate(),
        "numpy": (name, np.asarray(keys).tolist(), *rest),
    }
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def _restore_random_state(state: Mapping[str, Any], device: torch.device) -> None:
    if "cpu" in state:
        torch.set_rng_state(state["cpu"])
    if "python" in state:
        random.setstate(state["python"])
    if "numpy" in state:
        np.random.set_state(state["numpy"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)


def _copy_of(weights: dict[str, Any]) -> dict[str, Any]:
    """Returns a deep copy. Cloning the tensors directly is several times faster for small ones."""
    tensors = [value for value in weights.values() if isinstance(value, torch.Tensor)]
    clones = {id(tensor): tensor.detach().clone() for tensor in tensors if not is_lazy(tensor)}
    return copy.deepcopy(weights, clones)


def _is_finite(row: Row) -> bool:
    return all(math.isfinite(value) for name, value in row.items() if name.endswith("loss"))


def _was_stopped_early(trainer: Trainer) -> bool:
    """Lightning would give a resumed run another epoch, though its `EarlyStopping` had ended it."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return any(isinstance(each, either(EarlyStopping)) and each.stopped_epoch for each in callbacks)


def _is_ending(trainer: Trainer) -> bool:
    is_allowed = trainer.current_epoch + 1 >= (trainer.min_epochs or 0)
    is_last = trainer.current_epoch + 1 == trainer.max_epochs
    return is_last or (trainer.should_stop and is_allowed)


def _highest(trainer: Trainer, *values: int) -> list[int]:
    """Returns each value's maximum over the ranks, which must all decide alike."""
    if trainer.world_size == 1:
        return list(values)
    shared = torch.tensor(values, dtype=torch.int64, device=trainer.strategy.root_device)
    torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX)
    return shared.tolist()
