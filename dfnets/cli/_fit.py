"""`fit`, `validate` and `test`, under LightningCLI."""

import copy
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dfnets._checks import positive
from dfnets._formats import check_version
from dfnets.cli._arguments import (
    configs_in,
    require_run_files,
    separate,
    stored_data,
    unwrapped_errors,
    value_of,
    with_run_files,
)
from dfnets.cli._folders import claim_folder, find_checkpoint
from dfnets.cli._model_options import (
    LINKED,
    UNLESS_GIVEN,
    add_model_options,
    check_against,
    make_task,
    require_classes,
    stored_model,
)
from dfnets.cli._ranks import launcher_options, strategy_options, watching_ranks
from dfnets.cli._repeats import repeat, repeats_in
from dfnets.data import GraphDataModule, Purpose
from dfnets.training import (
    SECTION,
    BaseTask,
    EpochProgress,
    NodePredictor,
    ReduceLROnPlateau,
    RunRecorder,
    SafeCheckpointIO,
    check_memory,
    data_record_in,
    fit_and_report,
    monitor_for,
    read_checkpoint,
    score_and_report,
)

_CONFIG_VERSION = 1
# The first gives the short name ReduceLROnPlateau, which several classes have, to this package's.
_Scheduler = Callable[[Optimizer], ReduceLROnPlateau] | Callable[[Optimizer], LRScheduler]
_TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "max_epochs": 200,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
}


def run(command: str, arguments: list[str]) -> "Training":
    if command == "fit" and (count := repeats_in(arguments)) > 1:
        return repeat(partial(run, command), separate(arguments), count)
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
    with warnings.catch_warnings(), ExitStack() as cleanups:
        warnings.filterwarnings("ignore", ".*sync_dist=True")  # the metrics are already global
        warnings.filterwarnings("ignore", "LightningCLI's args parameter")
        warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
        warnings.filterwarnings("ignore", "Be aware that when using `ckpt_path`")
        try:
            return Training(
                command, separate(arguments), cleanups, sys.argv[1:] == [command, *arguments]
            )
        except MisconfigurationException as error:
            raise ValueError(f"the trainer's options cannot work here: {error}") from error


class Training(LightningCLI):
    def __init__(
        self, command: str, arguments: list[str], cleanups: ExitStack, can_launch: bool
    ) -> None:
        self.command, self._cleanups, self._can_launch = command, cleanups, can_launch
        self.metrics: dict[str, Any] = {}
        self._checkpoint: dict[str, Any] | None = None  # without its weights
        named = [config.get("ckpt_path") for config in configs_in(arguments)]
        if path := value_of("--ckpt_path", arguments) or next(filter(None, named[::-1]), None):
            arguments = self._with_checkpoint(path, arguments)
        self._arguments = arguments
        super().__init__(
            save_config_callback=None,
            seed_everything_default=0,
            parser_kwargs={"prog": "dfnets"},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=[command, *arguments],
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that is run, since each takes a while to set up."""
        skipped = LightningCLI.subcommands()[self.command]
        return {self.command: skipped | {"weights_only", "verbose"}}

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
        add_model_options(parser, self._arguments)
        parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--optimizer", type=Callable[[Iterable], Optimizer] | None, help="Replaces the task's.")
        add(
            "--lr_scheduler",
            type=_Scheduler | None,
            help="Steps each epoch.",
        )
        add("--format_version", type=int, default=_CONFIG_VERSION, help="Of this config.")
        add("--test_after_fit", type=bool, default=True, help="Scores the best weights, once.")
        add("--monitor", type=str, default="auto", help="The metric that picks the best epoch.")
        add(
            "--patience", type=int | None, help="Stops after this many epochs without a better one."
        )
        add("--save_seconds", type=float, default=10.0, help="The least time between checkpoints.")
        add("--check_memory", type=bool, default=True, help="Refuses a run that would not fit.")
        add("--rank_timeout", type=float, default=600.0, help="Seconds to wait for another rank.")
        add("--compare", type=bool, default=True, help="Scores simple models on your files too.")
        add("--repeats", type=int, default=1, help="Runs with so many seeds and splits.")
        add("--search", type=dict, help="Options, and the values that `tune` may try for them.")

    @property
    def settings(self) -> Any:
        return self.config[self.command]

    def _with_checkpoint(self, path: str, arguments: list[str]) -> list[str]:
        """The arguments, after the settings that the checkpoint holds."""
        path = find_checkpoint(path, value_of("--trainer.default_root_dir", arguments))
        checkpoint = read_checkpoint(path)
        if self.command == "fit" and "optimizer_states" not in checkpoint:
            raise ValueError(f"{path} holds only weights; resume from the run's last.ckpt.")
        if self.command == "fit" and not {"--config", "-c"} & set(arguments):
            raise ValueError(f"to resume, add --config {Path(path).with_name('config.yaml')}.")
        require_classes(checkpoint, arguments)
        self._checkpoint = {key: checkpoint[key] for key in (SECTION, "hyper_parameters")}
        stored = stored_model(checkpoint)
        stored |= {"data": data} if (data := stored_data(checkpoint)) else {}
        stored |= {"trainer": {"precision": checkpoint[SECTION].get("precision")}}
        arguments = with_run_files(checkpoint, path, arguments)
        return ["--config", json.dumps(stored), *arguments, "--ckpt_path", path]

    def _parse_ckpt_path(self) -> None:
        """Lightning would let a checkpoint override the options silently, and import from it."""
        check_version("the config", self.settings.format_version, _CONFIG_VERSION)
        if self._checkpoint is None and self.command != "fit":
            raise ValueError(
                f"{self.command} needs trained weights; pass --ckpt_path RUN/best.ckpt."
            )

    def instantiate_classes(self) -> None:
        with unwrapped_errors():
            self.config_init = self.parser.instantiate(self.config)
        built, checkpoint = self.config_init[self.command], self._checkpoint
        self.datamodule: Any = built.data
        if checkpoint and isinstance(self.datamodule, GraphDataModule):
            require_run_files(checkpoint, self.datamodule)
            purpose: Purpose = "resume" if self.command == "fit" else "score"
            self.datamodule = self.datamodule.as_trained(data_record_in(checkpoint), purpose)
        self.model: Any = make_task(self.settings, built, self._from_data)
        self.model.optimize_with(built.optimizer, built.lr_scheduler)
        if checkpoint:
            check_against(checkpoint, self.model, resumes=self.command == "fit")
        self.trainer = self._make_trainer()

    def _from_data(self, argument: str) -> Any:
        data = self.datamodule
        if argument in UNLESS_GIVEN:  # a subclass may use these names for its own ends
            holder = data.dataset if isinstance(data, GraphDataModule) else data
            return getattr(holder, argument, UNLESS_GIVEN[argument])
        if not hasattr(data, LINKED[argument]):
            raise ValueError(
                f"the model needs {argument}; give {type(data).__name__} a {LINKED[argument]}."
            )
        return getattr(data, LINKED[argument])

    def _make_trainer(self) -> Trainer:
        given = self._get(self.config_init, "trainer")
        callbacks, plugins = _listed(given.callbacks), _listed(given.plugins)
        if given.enable_progress_bar is not False and not any(
            isinstance(callback, ProgressBar) for callback in callbacks
        ):
            callbacks.append(EpochProgress())
        options: dict[str, Any] = {
            "callbacks": callbacks,
            "plugins": [*plugins, SafeCheckpointIO()],
        }
        options |= launcher_options()
        settings = self.settings
        if self.command == "fit":
            if given.enable_checkpointing is False:
                raise ValueError("fit needs its checkpoints; omit --trainer.enable_checkpointing.")
            monitor = monitor_for(settings.monitor, self.datamodule)
            self.recorder = RunRecorder("", monitor, settings.patience, settings.save_seconds)
            callbacks.append(self.recorder)
        # Made once before the folder is, so that a bad option leaves none behind.
        # A strategy belongs to one trainer, so this one gets a copy.
        trial = self.instantiate_trainer(**options, strategy=copy.copy(given.strategy))
        self.model.check_trainer(trial)
        if self.command == "fit":
            self.recorder.check_trainer(trial)
        timeout = positive("rank_timeout", settings.rank_timeout)
        options |= strategy_options(trial, given.strategy, timeout, self._can_launch)
        if self.command == "fit" and trial.is_global_zero:  # the only rank that writes
            self._start_run(trial, given.default_root_dir)
            options["default_root_dir"] = self.recorder.folder
        trainer = self.instantiate_trainer(**options)
        self._cleanups.enter_context(watching_ranks(trainer))
        return trainer

    def saved_config(self, **changes: Any) -> str:
        """The whole config as YAML. It names no folder, so it serves for a new run too."""
        config = self.settings.clone()
        config.ckpt_path = config.trainer.default_root_dir = None
        for key, value in changes.items():
            config[key] = value
        return self._parser(self.command).dump(config, skip_unset=False)

    def _start_run(self, trainer: Trainer, folder: str | None) -> None:
        if isinstance(self.datamodule, GraphDataModule):
            print(self.datamodule.describe(), flush=True)
            if self.settings.check_memory and isinstance(self.model, NodePredictor):
                ranks = trainer.world_size, trainer.num_devices
                check_memory(self.model, self.datamodule, trainer.strategy.root_device, *ranks)
        resumed = self.settings.ckpt_path
        self.recorder.folder = claim_folder(folder, resumed, self.saved_config(), self._cleanups)

    def fit(self, model: BaseTask, datamodule: LightningDataModule, ckpt_path: Any) -> None:
        self.metrics = fit_and_report(
            self.trainer,
            model,
            datamodule,
            self.recorder,
            ckpt_path=ckpt_path,
            seed=self.settings.seed_everything,
            tests=self.settings.test_after_fit,
            compares=self.settings.compare,
        )

    def validate(self, model: BaseTask, datamodule: LightningDataModule, ckpt_path: Any) -> None:
        self.metrics = score_and_report(self.command, self.trainer, model, datamodule, ckpt_path)

    test = validate


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list) else [given]
