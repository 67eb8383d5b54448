"""The `--data.*` options of the commands that need no trainer."""

import json
from typing import Any

from jsonargparse import ArgumentParser

from dfnets.cli._arguments import find_config, load_config, unwrapped_errors
from dfnets.data import GraphDataModule

_FILES = {"class_path": "dfnets.data.Files"}


def data_parser(command: str) -> ArgumentParser:
    return ArgumentParser(
        prog=f"python -m dfnets {command}",
        epilog="It takes the --data.* options of `fit`; --data.help Files lists them.",
    )


def parse_with_data(
    parser: ArgumentParser, arguments: list[str], start: dict[str, Any] | None
) -> tuple[Any, GraphDataModule]:
    """The options, and the DataModule that `start` describes once they have changed it."""
    parser.add_subclass_arguments(GraphDataModule, "data")
    options = parser.parse_args(["--data", json.dumps(start or _FILES), *arguments])
    with unwrapped_errors():
        return options, parser.instantiate(options).data


def data_of_config(name: str) -> dict[str, Any] | None:
    config = find_config(name)
    settings = load_config(config)
    if not isinstance(settings, dict):
        raise ValueError(f"{config} is no config; see configs/files.yaml.")
    return settings.get("data")
