"""The one runner: it builds a run's data, task and trainer, and gives it a folder of its own."""

import copy
import fcntl
import itertools
import logging
import os
import shlex
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import LearningRateFinder, ProgressBar
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from dfnets._checks import positive
from dfnets._files import remove_partial_files, write_text
from dfnets.data import GraphDataModule
from dfnets.experiments._ranks import ddp_strategy, joining_hosts, watching_ranks
from dfnets.experiments._settings import (
    FROM_DATA,
    UNLESS_GIVEN,
    Config,
    Overrides,
    Settings,
    as_options,
    make_task,
    require_run_files,
    require_same_task,
)
from dfnets.training import (
    EpochProgress,
    NodePredictor,
    RunRecorder,
    SafeCheckpointIO,
    check_memory,
    check_run,
    data_record_in,
    fit_and_report,
    is_own_data,
    monitor_for,
    prefers_logarithms,
    score_and_report,
)

_HARMLESS_WARNINGS = (
    ".*sync_dist=True",  # the metrics are already global
    ".*LeafSpec",  # Lightning's own use of torch
    "Be aware that when using `ckpt_path`",
)


def run(config: Config | None, overrides: Overrides = ()) -> "Run":
    """Trains one model as `dfnets fit` does, and returns the finished run.

    Args:
        config: A file, the name of a shipped config such as "cora", or a config's content.
        overrides: Settings that replace the config's, such as `{"model.steps": 3}`.
    """
    return Run(config, overrides).execute()


class Run:
    """A run whose data and task are built, and which `execute` carries out.

    Args:
        config: As in `run`.
        overrides: As in `run`.
        command: "fit", or "validate" or "test" to score the checkpoint of `ckpt_path`.

    Attributes:
        data: The DataModule.
        model: The task. After training it has the weights of the best epoch.
        metrics: After `execute`, what `metrics.json` holds, or the scores of a checkpoint.
    """

    def __init__(
        self, config: Config | None, overrides: Overrides = (), command: str = "fit"
    ) -> None:
        for name in ("pytorch_lightning", "lightning_fabric"):
            logging.getLogger(name).setLevel(logging.WARNING)
        self.settings = Settings(as_options(config, overrides), command)
        self.metrics: dict[str, Any] = {}
        self._command, self._trains = command, command == "fit"
        values, checkpoint = self.settings.values, self.settings.checkpoint
        if checkpoint is None and not self._trains:
            raise ValueError(f"{command} needs trained weights; pass --ckpt_path RUN/best.ckpt.")
        if (seed := values.seed_everything) is not False:
            values.seed_everything = seed_everything(None if seed is True else seed, workers=True)
        built = self.settings.instantiate()
        self._trainer_options = dict(vars(built.trainer))
        for name in ("callbacks", "plugins"):
            given = self._trainer_options[name] or []
            self._trainer_options[name] = list(given) if isinstance(given, list) else [given]
        self.data: Any = built.data
        if checkpoint and isinstance(self.data, GraphDataModule):
            require_run_files(checkpoint, self.data)
            record = data_record_in(checkpoint)
            self.data = self.data.as_trained(record, "resume" if self._trains else "score")
        if checkpoint and self._trains:
            self._keep_found_rate(built.model, checkpoint["hyper_parameters"])
        self.model: Any = make_task(values, built, self._from_data)
        self.model.optimize_with(built.optimizer, built.lr_scheduler)
        if self._trains and isinstance(self.model, NodePredictor):
            self.model.awaits_calibration = is_own_data(self.data) or self.model.hparams["trees"]
        if checkpoint:
            require_same_task(checkpoint, self.model, resumes=self._trains)

    def execute(self, *, may_launch: bool = False, resume_advice: str = "") -> "Run":
        """Trains or scores, prints the result, and returns this run.

        Args:
            may_launch: Whether further ranks may be started with this process's command line.
            resume_advice: Is printed after Ctrl-C, in place of the command that resumes this run.
        """
        values = self.settings.values
        with warnings.catch_warnings(), ExitStack() as cleanups:
            for message in _HARMLESS_WARNINGS:
                warnings.filterwarnings("ignore", message)
            try:
                trainer = self._make_trainer(cleanups, may_launch)
                cleanups.enter_context(watching_ranks(trainer, self._advice_after_loss))
                cleanups.enter_context(joining_hosts(trainer, values.rank_timeout))
                if self._trains:
                    self.recorder.resume_advice = resume_advice
                    self.metrics = fit_and_report(
                        trainer,
                        self.model,
                        self.data,
                        self.recorder,
                        ckpt_path=values.ckpt_path,
                        seed=values.seed_everything,
                        tests=values.test_after_fit,
                        compares=values.compare,
                    )
                else:
                    self.metrics = score_and_report(
                        self._command, trainer, self.model, self.data, values.ckpt_path
                    )
            except MisconfigurationException as error:
                raise ValueError(f"the trainer's options cannot work here: {error}") from error
        return self

    def _advice_after_loss(self) -> str:
        has_folder = self._trains and self.recorder.last_model_path
        return (
            f" The files are whole; {_resume_advice(self.recorder.folder)}." if has_folder else ""
        )

    def _keep_found_rate(self, model: Any, stored: dict[str, Any]) -> None:
        """A resumed run goes on at the rate that its LearningRateFinder found at the start."""
        callbacks = self._trainer_options["callbacks"]
        for finder in [each for each in callbacks if isinstance(each, LearningRateFinder)]:
            callbacks.remove(finder)
            arguments = model.get("init_args", model)
            for name in stored.keys() & vars(arguments).keys() & {"learning_rate", "lr"}:
                arguments[name] = stored[name]

    def _from_data(self, argument: str) -> Any:
        if argument == "log_targets":  # decided once, and then kept
            if checkpoint := self.settings.checkpoint:
                return checkpoint["hyper_parameters"].get(argument)
            return prefers_logarithms(self.data)
        data, attribute = self.data, FROM_DATA[argument]
        if argument in UNLESS_GIVEN:  # a subclass may use these names for its own ends
            holder = data.dataset if isinstance(data, GraphDataModule) else data
            return getattr(holder, argument, UNLESS_GIVEN[argument])
        if not hasattr(data, attribute):
            raise ValueError(
                f"the model needs {argument}; give {type(data).__name__} a {attribute}."
            )
        return getattr(data, attribute)

    def _make_trainer(self, cleanups: ExitStack, may_launch: bool) -> Trainer:
        values, options = self.settings.values, self._trainer_options
        options["plugins"].append(SafeCheckpointIO())
        has_bar = any(isinstance(callback, ProgressBar) for callback in options["callbacks"])
        if options["enable_progress_bar"] is not False and not has_bar:
            options["callbacks"].append(EpochProgress())
        if "TORCHELASTIC_RUN_ID" in os.environ:  # under torchrun, the size is torchrun's
            options["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
            options["num_nodes"] = int(os.environ["WORLD_SIZE"]) // options["devices"]
        if self._trains:
            if options["enable_checkpointing"] is False:
                raise ValueError("fit needs its checkpoints; omit --trainer.enable_checkpointing.")
            monitor = monitor_for(values.monitor, self.data)
            self.recorder = RunRecorder("", monitor, values.patience, values.save_seconds)
            options["callbacks"].append(self.recorder)
        # A first trainer is made before the folder is, so that a bad option leaves none behind.
        # A strategy belongs to one trainer, so this one gets a copy.
        trial = Trainer(**options | {"strategy": copy.copy(options["strategy"])})
        self.model.check_trainer(trial)
        if self._trains:
            self.recorder.check_trainer(trial)
            if isinstance(self.model, NodePredictor):
                check_run(self.model, self.data, trial, monitor, resumes=bool(values.ckpt_path))
        timeout = positive("rank_timeout", values.rank_timeout)
        if trial.world_size > 1:
            options["strategy"] = ddp_strategy(trial, options["strategy"], timeout, may_launch)
        if self._trains and trial.is_global_zero:  # the only rank that writes
            if isinstance(self.data, GraphDataModule):
                print(self.data.describe(), flush=True)
                if values.check_memory and isinstance(self.model, NodePredictor):
                    ranks = trial.world_size, trial.num_devices
                    check_memory(self.model, self.data, trial.strategy.root_device, *ranks)
            options["default_root_dir"] = self.recorder.folder = self._claim_folder(cleanups)
        return Trainer(**options)

    def _claim_folder(self, cleanups: ExitStack) -> Path:
        """Locks the folder that was asked for, or else the resumed run's, or else a fresh one."""
        plan = self.data.dataset.plan if isinstance(self.data, GraphDataModule) else None
        values, config = self.settings.values, self.settings.dump_with_plan(plan)
        own = values.ckpt_path and _folder_of_run(Path(values.ckpt_path))
        folder = Path(values.trainer.default_root_dir or own or fresh_folder())
        cleanups.enter_context(locked(folder))
        held = [path for path in folder.iterdir() if path.suffix != ".partial"]
        # The same run may start again if it was killed before its first checkpoint.
        is_restart = held == [folder / "config.yaml"] and held[0].read_bytes() == config.encode()
        if held and not is_restart and not (own and own.samefile(folder)):
            last = folder / "last.ckpt"
            can_resume = last.exists() and _folder_of_run(last)
            advice = f", or {_resume_advice(folder)}" if can_resume else ""
            raise FileExistsError(
                f"{folder} is not empty; choose another --trainer.default_root_dir{advice}."
            )
        remove_partial_files(folder)
        write_text(folder / "config.yaml", config)
        return folder


def fresh_folder() -> Path:
    """Makes the first `runs/N` that is free. Of two processes, only one can make a folder."""
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        with suppress(FileExistsError):
            Path("runs", str(number)).mkdir()
            break
    return Path("runs", str(number))


@contextmanager
def locked(folder: Path, option: str = "--trainer.default_root_dir") -> Iterator[None]:
    """Makes a folder if need be, and keeps other runs out. The user chose it with `option`."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as cleanups:
        descriptor = os.open(folder, os.O_RDONLY)
        cleanups.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            cleanups.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # even if a fork has it
        except BlockingIOError:
            raise FileExistsError(
                f"another run is writing to {folder}; wait for it, or choose another {option}."
            ) from None
        except OSError:  # some network file systems cannot lock a folder
            pass
        yield


def _folder_of_run(checkpoint: Path) -> Path | None:
    """Returns a checkpoint's folder, unless resuming there would overwrite others' files.

    That is so for a snapshot, which may be older than last.ckpt, and for a checkpoint that was
    copied beside a config.yaml that no run wrote.
    """
    config = checkpoint.with_name("config.yaml")
    is_foreign = config.exists() and not config.read_bytes().startswith(b"# pytorch_lightning==")
    return None if checkpoint.name != "last.ckpt" or is_foreign else checkpoint.parent


def _resume_advice(folder: Path) -> str:
    return f"resume with --ckpt_path {shlex.quote(str(folder / 'last.ckpt'))}"
