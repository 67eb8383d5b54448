"""`fit`, `validate` and `test`, under LightningCLI."""

import json
import logging
import operator
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from dfnets._checks import positive
from dfnets._files import write_text
from dfnets._formats import check_version
from dfnets.cli._arguments import LINKED, separate, stored_settings, unwrapped_errors, value_of
from dfnets.cli._folders import claim_folder
from dfnets.cli._ranks import launcher_options, strategy_options, watching_ranks
from dfnets.cli._report import describe_scores, run_metrics, summary
from dfnets.data import GraphDataModule
from dfnets.training import NodePredictor, RunRecorder, read_checkpoint
from dfnets.training._checkpoints import SECTION, SafeCheckpointIO
from dfnets.training._memory import check_memory
from dfnets.training._networks import check_can_share
from dfnets.training._plain import plain
from dfnets.training._progress import EpochProgress

_CONFIG_VERSION = 1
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
        self.stored: dict[str, Any] | None = None  # the checkpoint's model settings
        self._schema = None
        self._data: GraphDataModule | None = None
        if path := value_of("--ckpt_path", arguments):
            arguments = [*stored_settings(self._read(path)), *arguments]
            if command == "fit" and not {"--config", "-c"} & set(arguments[2:]):
                raise ValueError(f"to resume, add --config {Path(path).with_name('config.yaml')}.")
        super().__init__(
            NodePredictor,
            GraphDataModule,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=_TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={"prog": "python -m dfnets"},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            args=[command, *arguments],
        )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        """Only the one that is run, since each takes a while to set up."""
        skipped = LightningCLI.subcommands()[self.command]
        return {self.command: skipped | {"weights_only", "verbose"}}

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--format_version", type=int, default=_CONFIG_VERSION, help="Of this config.")
        add("--test_after_fit", type=bool, default=True, help="Scores the best weights, once.")
        add("--monitor", type=str, default="auto", help="The metric that picks the best epoch.")
        add(
            "--patience", type=int | None, help="Stops after this many epochs without a better one."
        )
        add("--save_seconds", type=float, default=10.0, help="The least time between checkpoints.")
        add("--check_memory", type=bool, default=True, help="Refuses a run that would not fit.")
        add("--rank_timeout", type=float, default=600.0, help="Seconds to wait for another rank.")
        add("--search", type=dict, help="Options, and the values that `tune` may try for them.")
        for source, target in zip(
            ("num_features", "num_classes", "dataset.task"), LINKED, strict=True
        ):
            parser.link_arguments("data", f"model.{target}", self._getter(source), "instantiate")

    def _getter(self, name: str) -> Callable[[Any], Any]:
        def get(data: Any) -> Any:
            """Set by the data."""
            self._data = self._data or data._following(self._schema, "required")
            return operator.attrgetter(name)(self._data)

        return get

    @property
    def settings(self) -> Any:
        return self.config[self.command]

    def _read(self, path: str) -> dict[str, Any]:
        checkpoint = read_checkpoint(path)
        if self.command == "fit" and "optimizer_states" not in checkpoint:
            raise ValueError(f"{path} holds only weights; resume from the run's last.ckpt.")
        self.stored = checkpoint["hyper_parameters"]
        self._schema = checkpoint[SECTION].get("schema")
        return checkpoint

    def _parse_ckpt_path(self) -> None:
        """Lightning would let a checkpoint override the options silently, and import from it."""
        check_version("the config", self.settings.format_version, _CONFIG_VERSION)
        if self.settings.ckpt_path is not None:
            if self.stored is None:  # a config names it
                self._read(self.settings.ckpt_path)
        elif self.command != "fit":
            raise ValueError(
                f"{self.command} needs trained weights; pass --ckpt_path RUN/best.ckpt."
            )

    def instantiate_classes(self) -> None:
        with unwrapped_errors():
            self.config_init = self.parser.instantiate(self.config)
        self.datamodule: Any = self._data
        self.model = self._get(self.config_init, "model")
        for key, stored in (self.stored or {}).items():
            if (
                key not in ("backend", "recompute")
                and (given := plain(self.model.hparams.get(key))) != stored
            ):
                origin = "the data" if key in LINKED else f"--model.{key}"
                raise ValueError(
                    f"{origin} gives {key}={given}, but the checkpoint was trained with {stored}; "
                    "use the settings of its run, or start a new one."
                )
        self.trainer = self._make_trainer()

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
            self.recorder = RunRecorder(
                "", settings.monitor, settings.patience, settings.save_seconds
            )
            callbacks.append(self.recorder)
        # Made once before the folder is, so that a bad option leaves none behind.
        trial = self.instantiate_trainer(**options)
        check_can_share(self.model.hparams, self.datamodule.dataset.num_nodes, trial.world_size)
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
        print(self.datamodule.describe(), flush=True)
        if self.settings.check_memory:
            ranks = trainer.world_size, trainer.num_devices
            check_memory(self.model, self.datamodule, trainer.strategy.root_device, *ranks)
        resumed = self.settings.ckpt_path
        self.recorder.folder = claim_folder(folder, resumed, self.saved_config(), self._cleanups)

    def _show(self, text: str) -> None:
        if self.trainer.is_global_zero:
            print(text)

    def fit(self, model: NodePredictor, datamodule: GraphDataModule, ckpt_path: Any) -> None:
        # DDP seeds again as it starts, after which its dropout would not be one process's.
        self.recorder._random_state = {"cpu": torch.get_rng_state()}
        self.trainer.fit(model, datamodule=datamodule, ckpt_path=ckpt_path)
        if self.recorder.best:
            model.load_state_dict(self.recorder.best_weights)
        self.metrics = run_metrics(
            self.recorder, model, self.trainer, self.settings.seed_everything
        )
        if self.settings.test_after_fit and len(datamodule.dataset.split.test):
            self.metrics |= self.trainer.test(model, datamodule=datamodule, verbose=False)[0]
        folder = self.recorder.folder
        if self.trainer.is_global_zero:
            write_text(folder / "metrics.json", json.dumps(self.metrics, indent=2) + "\n")
        self._show(summary(self.metrics, folder))

    def validate(self, **arguments: Any) -> None:
        self.metrics = dict(self.trainer.validate(**arguments, verbose=False)[0])
        self._show(describe_scores(self.metrics))

    def test(self, **arguments: Any) -> None:
        self.metrics = dict(self.trainer.test(**arguments, verbose=False)[0])
        self._show(describe_scores(self.metrics))


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list) else [given]
