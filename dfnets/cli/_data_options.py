"""The `--data.*` options of the commands that need no trainer."""

import json
from typing import Any

from jsonargparse import ArgumentParser

from dfnets.cli._arguments import (
    load_config,
    require_run_files,
    stored_data,
    unwrapped_errors,
    value_of,
)
from dfnets.data import GraphDataModule

_FILES = {"class_path": "dfnets.data.Files"}


def data_parser(command: str) -> ArgumentParser:
    return ArgumentParser(
        prog=f"dfnets {command}",
        epilog="It takes the --data.* options of `fit`; --data.help Files lists them.",
    )


def parse_with_data(
    parser: ArgumentParser, arguments: list[str], checkpoint: dict[str, Any] | None = None
) -> tuple[Any, GraphDataModule]:
    """The options, and the config's or the checkpoint's DataModule as they change it."""
    parser.add_argument("--config", type=str, help="supplies the data, and any class of your own")
    parser.add_subclass_arguments(GraphDataModule, "data")
    start = checkpoint and stored_data(checkpoint)
    if name := value_of("--config", arguments):
        if not isinstance(config := load_config(name), dict):
            raise ValueError(f"{name} is no config; see configs/files.yaml.")
        start = config.get("data")
    options = parser.parse_args(["--data", json.dumps(start or _FILES), *arguments])
    with unwrapped_errors():
        data = parser.instantiate(options).data
    if checkpoint:
        require_run_files(checkpoint, data)
    return options, data
