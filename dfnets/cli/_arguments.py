"""Prepares a command line for LightningCLI: shipped configs, and a checkpoint's own settings."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

import dfnets.data
from dfnets.data import Arrays, GraphDataModule, paths_in
from dfnets.training import data_record_in

_SEPARATED = ("--config", "--ckpt_path", "--trainer.default_root_dir", "--repeats")
_COLUMN_OPTION = re.compile(
    r"--data\.((?:label|id|source|target|weight|split)_column"
    r"|(?:feature|ignore|categorical)_columns)"
)


def shipped_configs() -> Path:
    package = Path(dfnets.__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def find_config(name: str) -> str:
    """`name`, unless no such file exists and a config of that name ships with the package."""
    if name.lstrip().startswith("{") or (Path(name).exists() and not Path(name).is_dir()):
        return name
    shipped = shipped_configs() / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not shipped.is_file():
        names = sorted(path.stem for path in shipped_configs().glob("*.yaml"))
        raise FileNotFoundError(f"no config {name}; give a file, or one of {', '.join(names)}.")
    return str(shipped)


def load_config(path: str) -> Any:
    try:
        return yaml.safe_load(path if path.lstrip().startswith("{") else Path(path).read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None


def separate(arguments: list[str]) -> list[str]:
    """The arguments with `--config=X` and its like split in two, and configs found."""
    result: list[str] = []
    for argument in arguments:
        flag, _, value = argument.partition("=")
        is_separated = flag in _SEPARATED or _COLUMN_OPTION.fullmatch(flag)
        for part in [flag, value] if value and is_separated else [argument]:
            if result and (option := _COLUMN_OPTION.fullmatch(result[-1])):
                result[-1], part = "--data", _column_names(option[1], part)
            result.append(find_config(part) if result[-1:] in (["--config"], ["-c"]) else part)
    return result


def _column_names(option: str, typed: str) -> str:
    """The parser would read a name such as "Q1: topic" as YAML, and [2020, 2021] as numbers."""
    names: Any = None if typed == "null" else typed
    if typed.startswith("[") and (option == "label_column" or option.endswith("s")):
        with suppress(yaml.YAMLError):
            names = yaml.load(typed, yaml.BaseLoader)
    return json.dumps({"init_args": {option: names}})


def value_of(flag: str, arguments: list[str]) -> str | None:
    """The last value of an option, among arguments that `separate` gave."""
    values = [value for name, value in itertools.pairwise(arguments) if name == flag]
    return values[-1] if values else None


def configs_in(arguments: list[str]) -> list[dict[str, Any]]:
    """The content of each config, among arguments that `separate` gave."""
    pairs = itertools.pairwise(arguments)
    configs = [load_config(value) for name, value in pairs if name in ("--config", "-c")]
    return [config for config in configs if isinstance(config, dict)]


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    """The parser wraps a DataModule's complaint in a dump of all its arguments."""
    try:
        yield
    except ValueError as error:
        cause = error.__cause__
        raise (cause if isinstance(cause, ValueError | TypeError | OSError) else error) from None


def with_run_files(checkpoint: dict[str, Any], path: str, arguments: list[str]) -> list[str]:
    """Points a run's own config at the run's files, since its paths hold only where it started."""
    stored = paths_in((stored_data(checkpoint) or {}).get("init_args", {}))
    present = [f"--data.{name}={file}" for name, file in stored.items() if Path(file).exists()]
    own, result = Path(path).with_name("config.yaml").resolve(), list[str]()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_file = before in ("--config", "-c") and not argument.lstrip().startswith("{")
        result += [argument, *(present if is_file and Path(argument).resolve() == own else [])]
    return result


def require_run_files(checkpoint: dict[str, Any], data: Any) -> None:
    """Says which options to set when the files that a run was trained on have moved."""
    stored = paths_in((stored_data(checkpoint) or {}).get("init_args", {}))
    lost = [
        f"--data.{name}"
        for name, file in paths_in(dict(data.hparams)).items()
        if name != "root" and name in stored and not Path(file).exists()
        if Path(file).name == Path(stored[name]).name
    ]
    if lost:
        first = stored[lost[0].removeprefix("--data.")]
        raise FileNotFoundError(
            f"the run was trained on {first}, which is not found; say where its files are now, "
            f"with {' and '.join(lost)}."
        )


def stored_data(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    data = data_record_in(checkpoint).source or {}
    name = str(data.get("name"))
    known = getattr(dfnets.data, name) if name in dfnets.data.__all__ else None
    if isinstance(known, type) and GraphDataModule in known.__mro__[1:] and known is not Arrays:
        return {"class_path": f"dfnets.data.{name}", "init_args": data["arguments"]}
    return None
