"""The one runner: it builds a run's data, task and trainer, and gives it a folder of its own."""

import copy
import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import LearningRateFinder, ProgressBar
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from dfnets._checks import positive
from dfnets._files import holding_lock, remove_partial_files, write_text
from dfnets._lightning import without_banners
from dfnets._shell import printing_any_text, shell_words
from dfnets.data import GraphDataModule
from dfnets.experiments._configs import Config, Overrides, as_options
from dfnets.experiments._ranks import ddp_strategy, joining_hosts, watching_ranks
from dfnets.experiments._settings import Settings, make_workflow, task_class
from dfnets.experiments._stored import require_run_files, require_same_task
from dfnets.training import (
    EpochProgress,
    RunRecorder,
    SafeCheckpointIO,
    data_record_in,
    fit_and_report,
    score_and_report,
    workflow_of,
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
        self.settings = Settings(as_options(config, overrides), command)
        self.metrics: dict[str, Any] = {}
        self._command, self._trains = command, command == "fit"
        values, checkpoint = self.settings.values, self.settings.checkpoint
        if checkpoint is None and not self._trains:
            raise ValueError(f"{command} needs trained weights; pass --ckpt_path RUN/best.ckpt.")
        if (seed := values.seed_everything) is not False:
            chosen = None if seed is True else seed
            values.seed_everything = seed_everything(chosen, workers=True, verbose=False)
        built = self.settings.instantiate()
        self._trainer_options = dict(vars(built.trainer))
        for name in ("callbacks", "plugins"):
            given = self._trainer_options[name] or []
            self._trainer_options[name] = list(given) if isinstance(given, list) else [given]
        self.data: Any = workflow_of(task_class(values)).data_for(built.get("data"))
        if checkpoint and isinstance(self.data, GraphDataModule):
            require_run_files(checkpoint, self.data)
            record = data_record_in(checkpoint)
            self.data = self.data.as_trained(record, "resume" if self._trains else "score")
        stored = checkpoint["hyper_parameters"] if checkpoint else None
        if stored is not None and self._trains:
            self._keep_found_rate(built.model, stored)
        self.workflow = make_workflow(values, built, self.data, stored)
        self.model: Any = self.workflow.task
        optimizing = self.workflow.optimize_with(built.optimizer, built.lr_scheduler)
        self._trainer_options["callbacks"] += optimizing
        if checkpoint:
            require_same_task(checkpoint, self.model, resumes=self._trains)

    def execute(self, *, may_launch: bool = False, resume_advice: str = "") -> "Run":
        """Trains or scores, prints the result, and returns this run.

        Args:
            may_launch: Whether further ranks may be started with this process's command line.
            resume_advice: Is printed after Ctrl-C, in place of the command that resumes this run.
        """
        values = self.settings.values
        with without_banners(), printing_any_text(), ExitStack() as cleanups:
            try:
                trainer = self._make_trainer(cleanups, may_launch)
                cleanups.enter_context(watching_ranks(trainer, self._advice_after_loss))
                cleanups.enter_context(joining_hosts(trainer, values.rank_timeout))
                if self._trains:
                    self.recorder.resume_advice = resume_advice
                    self.metrics = fit_and_report(
                        trainer,
                        self.workflow,
                        self.data,
                        self.recorder,
                        ckpt_path=values.ckpt_path,
                        seed=values.seed_everything,
                        tests=values.test_after_fit,
                        compares=values.compare,
                    )
                else:
                    self.metrics = score_and_report(
                        self._command, trainer, self.workflow, self.data, values.ckpt_path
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

    def _make_trainer(self, cleanups: ExitStack, may_launch: bool) -> Trainer:
        values, options, workflow = self.settings.values, self._trainer_options, self.workflow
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
            monitor = values.monitor
            if monitor == "by_data":
                monitor = workflow.monitor_by_data(self.data)
            self.recorder = RunRecorder(
                "", monitor, values.patience, values.save_seconds, mode=values.monitor_mode
            )
            self.recorder.pending = ["training", *workflow.prepare_training(self.data)]
            options["callbacks"].append(self.recorder)
        # A first trainer is made before the folder is, so that a bad option leaves none behind.
        # A strategy belongs to one trainer, so this one gets a copy.
        trial = Trainer(**options | {"strategy": copy.copy(options["strategy"])})
        workflow.check_trainer(trial)
        if self._trains:
            self.recorder.check_trainer(trial)
            workflow.check_run(self.data, trial, monitor, resumes=bool(values.ckpt_path))
        timeout = positive("rank_timeout", values.rank_timeout)
        if trial.world_size > 1:
            options["strategy"] = ddp_strategy(trial, options["strategy"], timeout, may_launch)
        if self._trains and trial.is_global_zero:  # the only rank that writes
            if isinstance(self.data, GraphDataModule):
                print(self.data.describe(), flush=True)
            if values.check_memory:
                workflow.check_memory(self.data, trial)
            options["default_root_dir"] = self.recorder.folder = self._claim_folder(cleanups)
        return Trainer(**options)

    def _claim_folder(self, cleanups: ExitStack) -> Path:
        """Locks the folder that was asked for, or else the resumed run's, or else a fresh one."""
        plan = self.data.dataset.plan if isinstance(self.data, GraphDataModule) else None
        values = self.settings.values
        config = self.settings.dump_with_plan(plan)
        own = values.ckpt_path and _folder_of_run(Path(values.ckpt_path))
        folder = Path(values.trainer.default_root_dir or own or fresh_folder())
        cleanups.enter_context(locked(folder))
        held = [path for path in folder.iterdir() if path.suffix != ".partial"]
        # The same run may start again if it was killed before its first checkpoint.
        is_restart = held == [folder / "config.yaml"] and held[0].read_bytes() == config.encode()
        is_resumed_in_place = own and own.samefile(folder)
        if held and not is_restart and not is_resumed_in_place:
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
        try:
            cleanups.enter_context(holding_lock(folder / ".run"))
        except TimeoutError:
            raise FileExistsError(
                f"another run is writing to {folder}; wait for it, or choose another {option}."
            ) from None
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
    return f"resume with --ckpt_path {shell_words(folder / 'last.ckpt')}"
