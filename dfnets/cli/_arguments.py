"""Prepares a command line for LightningCLI: shipped configs, and a checkpoint's own settings."""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

import dfnets.data
from dfnets.data import Arrays, GraphDataModule
from dfnets.training._checkpoints import SECTION

LINKED = ("in_channels", "out_channels", "task")  # the data sets these


def shipped_configs() -> Path:
    package = Path(dfnets.__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def find_config(name: str) -> str:
    """`name`, unless no such file exists and a config of that name ships with the package."""
    if name.lstrip().startswith("{") or Path(name).exists():
        return name
    shipped = shipped_configs() / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not shipped.is_file():
        names = sorted(path.stem for path in shipped_configs().glob("*.yaml"))
        raise FileNotFoundError(f"no config {name}; give a file, or one of {', '.join(names)}.")
    return str(shipped)


def load_config(path: str) -> Any:
    try:
        return yaml.safe_load(Path(path).read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None


def separate(arguments: list[str]) -> list[str]:
    """The arguments with `--config=X` and `--ckpt_path=X` split in two, and configs found."""
    result: list[str] = []
    for argument in arguments:
        flag, _, value = argument.partition("=")
        for part in [flag, value] if value and flag in ("--config", "--ckpt_path") else [argument]:
            result.append(find_config(part) if result[-1:] in (["--config"], ["-c"]) else part)
    return result


def value_of(flag: str, arguments: list[str]) -> str | None:
    """The last value of an option, among arguments that `separate` gave."""
    values = [value for name, value in itertools.pairwise(arguments) if name == flag]
    return values[-1] if values else None


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    """The parser wraps a DataModule's complaint in a dump of all its arguments."""
    try:
        yield
    except ValueError as error:
        cause = error.__cause__
        raise (cause if isinstance(cause, ValueError | TypeError | OSError) else error) from None


def stored_settings(checkpoint: dict[str, Any]) -> list[str]:
    """Arguments that rebuild a checkpoint's model and, if it is one of this package's, its data."""
    model = {k: v for k, v in checkpoint["hyper_parameters"].items() if k not in LINKED}
    data = stored_data(checkpoint)
    return ["--config", json.dumps({"model": model} | ({"data": data} if data else {}))]


def stored_data(checkpoint: dict[str, Any]) -> dict[str, Any] | None:
    data = checkpoint[SECTION].get("data") or {}
    name = str(data.get("name"))
    known = getattr(dfnets.data, name) if name in dfnets.data.__all__ else None
    if isinstance(known, type) and GraphDataModule in known.__mro__[1:] and known is not Arrays:
        return {"class_path": f"dfnets.data.{name}", "init_args": data["arguments"]}
    return None
