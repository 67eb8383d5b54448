"""Turns configs, options and a checkpoint into the settings of a run, and those into its parts.

An option is a pair such as `("model.steps", "3")`, and a config is the option `("config", name)`.
Options apply in their order, after the settings that a checkpoint holds.
"""

import inspect
import json
import os
import pkgutil
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

import pytorch_lightning
import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.cli import LightningArgumentParser
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

import dfnets.data
from dfnets._formats import check_version
from dfnets._plain import plain_part, require_known
from dfnets._text import as_written
from dfnets.data import Arrays, GraphDataModule, paths_in
from dfnets.experiments._ranks import first_hosts_file
from dfnets.training import (
    SECTION,
    BaseTask,
    NodePredictor,
    ReduceLROnPlateau,
    data_record_in,
    parts_in,
    read_checkpoint,
    require_finished,
)

Config = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]]
Options = list[tuple[str, str]]
Checkpoint = dict[str, Any]

_CONFIG_VERSION = 1
# The arguments of a task that the data sets, and the DataModule's attribute for each.
FROM_DATA = {"in_channels": "num_features", "out_channels": "num_classes", "task": "task"}
FROM_DATA["directed"] = "directed"
UNLESS_GIVEN = {"task": "multiclass", "directed": False}  # by the data, or by a checkpoint
# The options of `Files` whose values are the user's own text, and those that may hold several.
_TEXT_OPTION = re.compile(
    r"data\.(?:init_args\.)?(split_by|missing_labels|(?!graph_)\w+_(?:columns?|sheet|separator))"
)
_TAKE_SEVERAL = ("label_column", "columns", "missing_labels")
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\ud[89ab]..\\ud[c-f]..")
# YAML writes the text 1e3 without quotes, and the parser would read it back as a number.
_EXPONENT_AS_TEXT = re.compile(
    r"^( *(?:- |\w+: )?)([-+]?(?:\d+[eE][-+]?|\d*\.\d*[eE])\d+)(?=:|$)", re.M
)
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
    "format_version": (int, _CONFIG_VERSION, "The version of this config's format."),
    "test_after_fit": (bool, True, "Scores the best weights on the test nodes, once."),
    "monitor": (str, "auto", "The metric that picks the best epoch."),
    "patience": (int | None, None, "Stops after this many epochs without a better one."),
    "save_seconds": (float, 10.0, "The least time between checkpoints."),
    "check_memory": (bool, True, "Refuses a run that would not fit."),
    "rank_timeout": (float, 600.0, "Seconds to wait for another rank."),
    "compare": (bool, True, "Scores simple models on your files too."),
    "repeats": (int, 1, "Runs with so many seeds and splits."),
    "search": (dict, None, "Options, and the values that `tune` may try for them."),
    "ckpt_path": (str | None, None, "A checkpoint, or last or best of the run's folder."),
}


def shipped_configs() -> Path:
    """Returns the folder of the configs that come with the package."""
    package = Path(dfnets.__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def _find_config(name: str) -> str:
    """Returns `name`, unless no such file exists and a config of that name is shipped."""
    if name.lstrip().startswith("{") or (Path(name).exists() and not Path(name).is_dir()):
        return name
    shipped = shipped_configs() / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not shipped.is_file():
        names = sorted(path.stem for path in shipped_configs().glob("*.yaml"))
        raise FileNotFoundError(f"no config {name}; give a file, or one of {', '.join(names)}.")
    return str(shipped)


def load_config(name: str) -> dict[str, Any]:
    """Returns the content of a config that is given as a file, a shipped name or JSON."""
    found = _find_config(name)
    try:
        config = yaml.safe_load(
            found if found.lstrip().startswith("{") else Path(found).read_bytes()
        )
    except yaml.YAMLError as error:
        raise ValueError(f"{name} is not valid YAML: {error}") from None
    if not isinstance(config, dict | None):
        raise ValueError(f"{name} is no config; see configs/files.yaml for one.")
    return config or {}


def as_text(value: Any) -> str:
    """Writes a value as one would type it on a command line."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    text = json.dumps(value, separators=(",", ":"), default=str)
    # JSON writes an emoji as two escapes, which YAML would read as two characters.
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), text)


def as_options(config: Config | None, overrides: Overrides = ()) -> Options:
    """Joins a config and its overrides into one list of options."""
    pairs = list(overrides.items() if isinstance(overrides, Mapping) else overrides)
    first = [] if config is None else [("config", config)]
    return [(key, as_text(value)) for key, value in (*first, *pairs)]


def last_value(name: str, options: Options) -> Any:
    """Returns the last value of an option, or else the last that a config gives it, or None."""
    if (typed := dict(options).get(name)) is not None:
        return None if typed == "null" else typed
    found = None
    for config in (load_config(value) for key, value in options if key == "config"):
        with suppress(KeyError, TypeError):
            stated: Any = reduce(getitem, name.split("."), config)
            found = found if stated is None else stated
    return found


class Settings:
    """The checked settings of `fit`, `validate` or `test`.

    Attributes:
        values: Every setting, with its default where none was given.
        checkpoint: What the checkpoint of `ckpt_path` holds but for its weights, or else None.
    """

    def __init__(self, options: Options, command: str = "fit") -> None:
        self.checkpoint: Checkpoint | None = None
        if path := last_value("ckpt_path", options):
            timeout = float(last_value("rank_timeout", options) or _RUN_OPTIONS["rank_timeout"][1])
            path = first_hosts_file(_find_checkpoint(path, options), timeout)
            options = self._after_checkpoint(path, options, command)
        self._parser = _run_parser(command, _names_a_task(options))
        self.values: Any = _parse(self._parser, options)
        check_version("the config", self.values.format_version, _CONFIG_VERSION)

    def instantiate(self) -> Any:
        """Returns the values with objects in place of classes, but for the trainer and task."""
        return _instantiate(self._parser, self.values)

    def dump(self, **changes: Any) -> str:
        """Returns the whole config as YAML. It names no folder, so it serves for a new run too."""
        config = self.values.clone()
        config.ckpt_path = config.trainer.default_root_dir = None
        for key, value in changes.items():
            config[key] = value
        return self._parser.dump(config, skip_unset=False)

    def dump_with_plan(self, plan: Mapping[str, Any] | None) -> str:
        """Returns the config with the data's options as they were filled in from its files."""
        if not plan:
            return self.dump()
        header, _, body = self.dump().partition("\n")
        config = yaml.safe_load(body)
        options = config["data"].get("init_args", {})
        options |= {name: value for name, value in plan.items() if name in options}
        body = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        return header + "\n" + _EXPONENT_AS_TEXT.sub(r"\1'\2'", body)

    def _after_checkpoint(self, path: str, options: Options, command: str) -> Options:
        """Returns the options, preceded by the settings that the checkpoint holds."""
        checkpoint = read_checkpoint(path)
        if command == "fit" and "optimizer_states" not in checkpoint:
            raise ValueError(f"{path} holds only weights; resume from the run's last.ckpt.")
        if command == "fit" and "config" not in dict(options):
            raise ValueError(f"to resume, add {_own_config(path)}.")
        if command != "fit":
            require_finished(checkpoint, path)
        _require_classes(checkpoint, path, options)
        checkpoint[SECTION].pop("carried", None)  # it is large, and the trainer reads it anew
        self.checkpoint = {key: checkpoint[key] for key in (SECTION, "hyper_parameters")}
        stored = _stored_model(checkpoint) | _stored_data(checkpoint)
        stored["trainer"] = {"precision": checkpoint[SECTION].get("precision")}
        options = _with_run_files(checkpoint, path, options)
        return [*as_options(stored), *options, ("ckpt_path", path)]


def make_task(values: Namespace, built: Namespace, from_data: Callable[[str], Any]) -> BaseTask:
    """Makes the task that the parsed `values` describe. `built` is their instantiated form."""
    kind: Any = NodePredictor
    given, written = built.model, values.model
    if "class_path" in given:
        kind = pkgutil.resolve_name(given.class_path)
        given, written = (part.get("init_args", Namespace()) for part in (given, written))
    parameters = inspect.signature(kind).parameters
    passes_on = issubclass(kind, NodePredictor) and any(
        p.kind == p.VAR_KEYWORD for p in parameters.values()
    )
    sizes = {name: from_data(name) for name in FROM_DATA if passes_on or name in parameters}
    arguments = vars(given) | sizes
    if issubclass(kind, NodePredictor) and arguments.get("log_targets") == "auto":
        arguments["log_targets"] = bool(from_data("log_targets"))
    task = kind(**arguments, **values.model.get("dict_kwargs", {}))
    chosen = {"network": written.get("network")}
    chosen |= {role: values.get(role) for role in ("optimizer", "lr_scheduler")}
    calls = {role: _as_call(part) for role, part in chosen.items() if isinstance(part, Namespace)}
    task.own_parts = {**task.own_parts, **calls}
    return task


def load_task(checkpoint: Checkpoint, path: str, options: Options) -> BaseTask:
    """Returns the trained task of the checkpoint that was read from `path`."""
    require_finished(checkpoint, path)
    _require_classes(checkpoint, path, options)
    if not parts_in(checkpoint).keys() & {"task", "network"}:  # no config is needed for a class
        options = [option for option in options if option[0] != "config"]
    options = list(_section("model", [*as_options(_stored_model(checkpoint)), *options]))
    parser, stored = _model_parser(_names_a_task(options)), checkpoint["hyper_parameters"]
    values = _parse(parser, options)
    built = _instantiate(parser, values)
    task = make_task(values, built, lambda name: stored.get(name, UNLESS_GIVEN.get(name)))
    require_same_task(checkpoint, task, resumes=False)
    return task.restore(checkpoint)


def load_data(options: Options, checkpoint: Checkpoint | None = None, path: str = "") -> Any:
    """Returns the DataModule of the config, or else of the checkpoint, as the options change it."""
    start = {"data": {"class_path": "dfnets.data.Files"}}
    if checkpoint:
        configs = [option for option in options if option[0] == "config"]
        start |= {} if any(_section("data", configs)) else _stored_data(checkpoint)
        options = _with_run_files(checkpoint, path, options)
    parser = _parser()
    parser.add_subclass_arguments(LightningDataModule, "data")
    values = _parse(parser, list(_section("data", [*as_options(start), *options])))
    data = _instantiate(parser, values).data
    if checkpoint and isinstance(data, GraphDataModule):
        require_run_files(checkpoint, data)
    return data


def require_same_task(checkpoint: Checkpoint, task: BaseTask, *, resumes: bool) -> None:
    """Refuses a task whose settings contradict those that the checkpoint was trained with."""
    stored = parts_in(checkpoint)
    for role in ("task", "network", *(("optimizer", "lr_scheduler") if resumes else ())):
        then, now = stored.get(role), task.own_parts.get(role)
        # A run that was started from Python knows only the class.
        is_same_class = (
            str(now).partition("(")[0].rpartition(".")[2] == str(then).rpartition(".")[2]
        )
        if now != then and not is_same_class and (then or role != "task"):
            raise ValueError(
                f"the options give the {role} {now or 'of dfnets'}, but the checkpoint has "
                f"{then or 'that of dfnets'}; use the settings of its run, or start a new one."
            )
    # A LearningRateFinder replaces the config's rate, which no score or prediction depends on.
    # Trees are trained anew after the last epoch, so a resumed run may gain or lose them.
    free = ["backend", "recompute", *(["trees"] if resumes else ["learning_rate", "lr"])]
    settings = plain_part(task.hparams)
    for key, value in checkpoint["hyper_parameters"].items():
        if key not in free and settings.get(key) != value:
            origin = "the data" if key in FROM_DATA else f"--model.{key}"
            raise ValueError(
                f"{origin} gives {key}={settings.get(key)}, but the checkpoint was trained with "
                f"{value}; use the settings of its run, or start a new one."
            )


def require_run_files(checkpoint: Checkpoint, data: GraphDataModule) -> None:
    """Says which options to set when the files that a run was trained on have moved."""
    stored = _stored_paths(checkpoint)
    lost = [
        name
        for name, file in paths_in(dict(data.hparams)).items()
        if name != "root" and name in stored and not Path(file).exists()
        if Path(file).name == Path(stored[name]).name
    ]
    if lost:
        raise FileNotFoundError(
            f"the run was trained on {stored[lost[0]]}, which is not found; say where its files "
            f"are now, with {' and '.join(f'--data.{name}' for name in lost)}."
        )


def _parser(command: str = "") -> LightningArgumentParser:
    name = f"dfnets {command}".strip()
    return LightningArgumentParser(prog=name, exit_on_error=False, allow_abbrev=False)


@cache  # building one takes as long as a short run
def _run_parser(command: str, names_a_task: bool) -> ArgumentParser:
    parser = _parser(command)
    parser.dump_header = [f"pytorch_lightning=={pytorch_lightning.__version__}"]
    parser.add_argument("-c", "--config", action="config", help="A file or a shipped name.")
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="The seed.")
    parser.add_lightning_class_args(Trainer, "trainer")
    parser.set_defaults({f"trainer.{key}": value for key, value in _TRAINER_DEFAULTS.items()})
    _add_model_options(parser, names_a_task)
    parser.add_lightning_class_args(LightningDataModule, "data", subclass_mode=True)
    for name, (kind, default, meaning) in _RUN_OPTIONS.items():
        parser.add_argument(f"--{name}", type=kind, default=default, help=meaning)
    return parser


@cache
def _model_parser(names_a_task: bool) -> ArgumentParser:
    _add_model_options(parser := _parser(), names_a_task)
    return parser


def _add_model_options(parser: ArgumentParser, names_a_task: bool) -> None:
    """Without a class of the user's, the options stay flat, as `--help` and configs show them."""
    shared: dict[str, Any] = {"skip": set(FROM_DATA), "instantiate": False, "fail_untyped": False}
    if names_a_task:
        default = {"class_path": "dfnets.training.NodePredictor"}
        parser.add_subclass_arguments(BaseTask, "model", default=default, **shared)
    else:
        parser.add_class_arguments(NodePredictor, "model", sub_configs=True, **shared)


def _names_a_task(options: Options) -> bool:
    """Says whether the options give `model` a class, and not just settings."""
    for key, value in _section("model", options):
        if key == "model" and (value.lstrip().startswith("{") or Path(value).is_file()):
            if "class_path" in load_config(value):
                return True
        elif key in ("model", "model.class_path", "model.help"):
            return True
    return False


def _section(name: str, options: Options) -> Iterator[tuple[str, str]]:
    """Yields the options of one section, such as "data", those within configs included."""
    for key, value in options:
        if key == "config" and (part := load_config(value).get(name)):
            yield name, as_text(part)
        elif key.partition(".")[0] == name:
            yield key, value


def _parse(parser: ArgumentParser, options: Options) -> Namespace:
    try:
        return parser.parse_args([_as_argument(*option) for option in options])
    except ArgumentError as error:
        cause = str(error)
    if "lightning.pytorch" in cause or ("lightning.pytorch" in sys.modules and "subclass" in cause):
        cause = (
            "a class is from lightning.pytorch, whose classes pytorch_lightning's trainer does "
            "not take; write pytorch_lightning in its place."
        )
    raise ValueError(cause)


def _as_argument(key: str, value: str) -> str:
    if option := _TEXT_OPTION.fullmatch(key):
        # The parser would read "Q1: topic" as a mapping, "|" as nothing, and [00] as a number.
        text = as_written(value) if key.endswith(_TAKE_SEVERAL) or value == "null" else value
        if key.endswith("missing_labels") and isinstance(text, str):
            text = [text]
        return f"--data={as_text({'init_args': {option[1]: text}})}"
    if key.endswith("help") and not value:
        return f"--{key}"
    return f"--{key}={_find_config(value) if key == 'config' else value}"


def _instantiate(parser: ArgumentParser, values: Namespace) -> Any:
    try:
        return parser.instantiate(values)
    except ValueError as error:  # the parser wraps a class's complaint in a dump of its arguments
        cause = error.__cause__
        raise (cause if isinstance(cause, ValueError | TypeError | OSError) else error) from None


def _as_call(part: Namespace) -> str:
    given = {**part.as_dict().get("init_args", {}), **part.get("dict_kwargs", {})}
    return f"{part.class_path}({', '.join(f'{k}={v!r}' for k, v in plain_part(given).items())})"


def _find_checkpoint(path: str, options: Options) -> str:
    """Takes Lightning's "last" and "best" for those checkpoints of the run's folder."""
    if path not in ("last", "best") or Path(path).is_file():
        return path
    if (folder := last_value("trainer.default_root_dir", options)) is None:
        raise ValueError(
            f"--ckpt_path {path} needs the run's folder; set --trainer.default_root_dir."
        )
    return str(Path(folder, f"{path}.ckpt"))


def _own_config(path: str) -> str:
    return f"--config {shlex.quote(str(Path(path).with_name('config.yaml')))}"


def _require_classes(checkpoint: Checkpoint, path: str, options: Options) -> None:
    """Asks for the classes that a checkpoint only names, if no option can supply them."""
    parts, sections = parts_in(checkpoint), {key.partition(".")[0] for key, _ in options}
    if (own := parts.get("task") or parts.get("network")) and not sections & {"config", "model"}:
        raise ValueError(
            f"the checkpoint was trained with {own}, and loading never imports a class; add "
            f"{_own_config(path)}."
        )


def _stored_model(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns a checkpoint's model as a config. A task of the user's own needs its real config."""
    if "task" in parts_in(checkpoint):
        return {}
    NodePredictor.check_stored(stored := checkpoint["hyper_parameters"])
    return {"model": {name: value for name, value in stored.items() if name not in FROM_DATA}}


def _stored_data(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns a checkpoint's data as a config, if it is one of this package's DataModules."""
    source = data_record_in(checkpoint).source or {}
    name = str(source.get("name"))
    known = getattr(dfnets.data, name) if name in dfnets.data.__all__ else None
    if isinstance(known, type) and GraphDataModule in known.__mro__[1:] and known is not Arrays:
        require_known(source["arguments"], known)
        return {"data": {"class_path": f"dfnets.data.{name}", "init_args": source["arguments"]}}
    return {}


def _stored_paths(checkpoint: Checkpoint) -> dict[str, str]:
    return paths_in(_stored_data(checkpoint).get("data", {}).get("init_args", {}))


def _with_run_files(checkpoint: Checkpoint, path: str, options: Options) -> Options:
    """Points a run's own config at the run's files, since its paths hold only where it started."""
    paths = _stored_paths(checkpoint).items()
    present = [(f"data.{name}", file) for name, file in paths if Path(file).exists()]
    own, result = Path(path).with_name("config.yaml").resolve(), Options()
    for key, value in options:
        is_own = key == "config" and "{" not in value and Path(value).resolve() == own
        result += [(key, value), *(present if is_own else [])]
    return result
