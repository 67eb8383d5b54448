"""The parser, which knows every option of a run, checks their types and imports their classes."""

import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytorch_lightning
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import CheckpointIO, ClusterEnvironment, LayerSync, Precision
from pytorch_lightning.profilers import Profiler
from pytorch_lightning.strategies import Strategy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from dfnets._lightning import advice_on, common_base, either
from dfnets._text import as_written
from dfnets.data import paths_in
from dfnets.experiments._configs import (
    TEXT_OPTION,
    Options,
    as_typed,
    config_argument,
    is_settings_file,
    load_config,
    section,
)
from dfnets.training import NodePredictor, ReduceLROnPlateau

CONFIG_VERSION = 1
RANK_TIMEOUT = 600.0
# The arguments of a task that the data sets, and the DataModule's attribute for each.
FROM_DATA = {
    "in_channels": "num_features",
    "out_channels": "num_classes",
    "task": "task",
    "directed": "directed",
}
_TAKE_SEVERAL = ("label_column", "columns", "missing_labels")  # of the options that are text
_TRAINER_DEFAULTS = {
    "accelerator": "cpu",
    "devices": 1,
    "max_epochs": 200,
    "logger": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 1,
}
# The first gives the short name ReduceLROnPlateau, which several classes have, to this package's.
_Scheduler = Callable[[Optimizer], ReduceLROnPlateau] | Callable[[Optimizer], LRScheduler]
_RUN_OPTIONS: dict[str, tuple[Any, Any, str]] = {  # name: (type, default, meaning)
    "optimizer": (Callable[[Iterable], Optimizer] | None, None, "Replaces the task's."),
    "lr_scheduler": (_Scheduler | None, None, "Steps each epoch."),
    "format_version": (int, CONFIG_VERSION, "The version of this config's format."),
    "test_after_fit": (bool, True, "Scores the best weights on the test nodes, once."),
    "monitor": (str, "auto", "The metric that picks the best epoch."),
    "monitor_mode": (Literal["min", "max"] | None, None, "Which way the monitor is better."),
    "patience": (int | None, None, "Stops after this many epochs without a better one."),
    "save_seconds": (float, 10.0, "The least time between checkpoints."),
    "check_memory": (bool, True, "Refuses a run that would not fit."),
    "rank_timeout": (float, RANK_TIMEOUT, "Seconds to wait for another rank."),
    "compare": (bool, True, "Scores simple models on your files too."),
    "repeats": (int, 1, "Runs with so many seeds and splits."),
    "search": (dict, None, "Options, and the values that `tune` may try for them."),
    "ckpt_path": (str | None, None, "A checkpoint, or last or best of the run's folder."),
}
_Callback: Any = either(Callback)
_Logger: Any = either(Logger)
_Profiler: Any = either(Profiler)
_Strategy: Any = either(Strategy)
_Plugin: Any = (
    either(Precision) | either(ClusterEnvironment) | either(CheckpointIO) | either(LayerSync)
)


class _TrainerOptions(Trainer):
    """Lightning's trainer.

    Args:
        callbacks: One or several, of either Lightning.
        logger: One or several, of either Lightning, or true for Lightning's default.
        profiler: "simple", "advanced", or one of either Lightning.
        strategy: "auto", "ddp", or one of either Lightning.
        plugins: One or several, of either Lightning.
    """

    def __init__(
        self,
        *,
        callbacks: list[_Callback] | _Callback | None = None,
        logger: _Logger | Iterable[_Logger] | bool | None = None,
        profiler: _Profiler | str | None = None,
        strategy: str | _Strategy = "auto",
        plugins: _Plugin | list[_Plugin] | None = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)  # only the parser reads this class


class ModelForm(NamedTuple):
    """Says how the options give `model`, on which the parser depends.

    Attributes:
        has_class: They name its class. If not, the options are `NodePredictor`'s, and stay flat.
        from_data: Those of the arguments in `FROM_DATA` that they do not give themselves.
    """

    has_class: bool
    from_data: frozenset[str]


def model_form(options: Options) -> ModelForm:
    has_class = False
    given: set[str] = set()
    for key, value in section("model", options):
        if key == "model" and (value.lstrip().startswith("{") or Path(value).is_file()):
            content = load_config(value)
            has_class |= "class_path" in content
            given |= set(content) | set(content.get("init_args") or ())
        else:
            has_class |= key in ("model", "model.class_path", "model.help")
            given.add(key.removeprefix("model.").removeprefix("init_args."))
    return ModelForm(has_class, frozenset(FROM_DATA.keys() - given if has_class else FROM_DATA))


@cache  # building one takes as long as a short run
def run_parser(command: str, form: ModelForm) -> ArgumentParser:
    parser = _parser(command)
    parser.dump_header = [f"pytorch_lightning=={pytorch_lightning.__version__}"]
    parser.add_argument("-c", "--config", action="config", help="A file or a shipped name.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="The seed.")
    parser.add_lightning_class_args(_TrainerOptions, "trainer")
    parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
    _add_model_options(parser, form)
    _add_data_options(parser, required=not form.has_class)  # a module may have its own loaders
    for name, (kind, default, meaning) in _RUN_OPTIONS.items():
        parser.add_argument(f"--{name}", type=kind, default=default, help=meaning)
    return parser


@cache
def model_parser(form: ModelForm) -> ArgumentParser:
    _add_model_options(parser := _parser(), form)
    return parser


def data_parser() -> ArgumentParser:
    _add_data_options(parser := _parser(), required=True)
    return parser


def callbacks_parser() -> ArgumentParser:
    parser = _parser()
    parser.add_argument("--callbacks", type=list[_Callback] | _Callback)
    return parser


def parse_options(parser: ArgumentParser, options: Options) -> Namespace:
    try:
        values = parser.parse_args([_as_argument(*option) for option in options])
    except ArgumentError as error:
        raise ValueError(advice_on(str(error)) or str(error)) from None
    for name in _named_null(options):
        if f"data.init_args.{name}" in values:
            values[f"data.init_args.{name}"] = "null"
    for name, path in paths_in(vars(values.get("data.init_args") or Namespace())).items():
        values[f"data.init_args.{name}"] = path.replace(os.sep, "/")  # which every system reads
    return values


def _named_null(options: Options) -> list[str]:
    """Lists the data's options that a config sets to the text "null", which the parser drops."""
    written: dict[str, Any] = {}
    for key, value in section("data", options):
        if key == "data" and value.lstrip().startswith("{"):
            content = load_config(value)
            written |= content.get("init_args") or content
        else:
            written.pop(key.rpartition(".")[2], None)
    return [name for name in written if written[name] == "null" and TEXT_OPTION.fullmatch(name)]


def _as_argument(key: str, value: str) -> str:
    name = key.removeprefix("data.").removeprefix("init_args.")
    if key.startswith("data.") and TEXT_OPTION.fullmatch(name):
        # The parser would read "Q1: topic" as a mapping, "|" as nothing, and [00] as a number.
        text = as_written(value) if key.endswith(_TAKE_SEVERAL) or value == "null" else value
        if key.endswith("missing_labels") and isinstance(text, str):
            text = [text]
        return f"--data={as_typed({'init_args': {name: text}})}"
    if key.endswith("help") and not value:
        return f"--{key}"
    is_config = key == "config" or is_settings_file(key, value)
    return f"--{key}={config_argument(value) if is_config else value}"


def instantiate(parser: ArgumentParser, values: Namespace) -> Any:
    try:
        return parser.instantiate(values)
    except ValueError as error:  # the parser wraps a class's complaint in a dump of its arguments
        cause = error.__cause__
        raise (cause if isinstance(cause, ValueError | TypeError | OSError) else error) from None


def _parser(command: str = "") -> LightningArgumentParser:
    name = f"dfnets {command}".strip()
    return LightningArgumentParser(prog=name, exit_on_error=False, allow_abbrev=False)


def _add_model_options(parser: ArgumentParser, form: ModelForm) -> None:
    shared: dict[str, Any] = {
        "skip": set(form.from_data),
        "instantiate": False,
        "fail_untyped": False,
    }
    if form.has_class:
        default = {"class_path": "dfnets.training.NodePredictor"}
        parser.add_subclass_arguments(
            common_base(LightningModule), "model", default=default, **shared
        )
    else:
        parser.add_class_arguments(NodePredictor, "model", sub_configs=True, **shared)


def _add_data_options(parser: ArgumentParser, *, required: bool) -> None:
    kind = common_base(LightningDataModule)
    parser.add_subclass_arguments(kind, "data", fail_untyped=False, required=required)
