"""`inspect`: says what the data files hold, and shows the plan by which they are read."""

import inspect
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from dfnets._text import printable
from dfnets.cli._options import parse
from dfnets.data import DataRecord, Files, GraphDataModule
from dfnets.experiments import last_value, load_data
from dfnets.training import TASKS


def run(command: str, arguments: list[str]) -> None:
    _, options = parse(ArgumentParser(prog=f"dfnets {command}"), arguments, sections=("data",))
    if not isinstance(data := load_data(options), GraphDataModule):
        raise ValueError(f"inspect is for a GraphDataModule, which {type(data).__name__} is not.")
    # The config's task may read the files in its own way. A user's own class is not imported.
    task = str(last_value("model.class_path", options)).removeprefix("dfnets.training.")
    if task in TASKS:
        data = TASKS[task].workflow.data_for(data)
    data = data.as_trained(DataRecord(), "inspect")
    print(data.describe())
    if data.dataset.plan is not None:
        _print_plan(data.dataset.plan)


def _print_plan(plan: dict[str, Any]) -> None:
    """Shows what was set or decided, as a config has it. The rest is at its default."""
    defaults = inspect.signature(Files).parameters
    filled = {
        name: value
        for name, value in plan.items()
        if value != defaults[name].default or name in ("weight_column", "time_column", "id_column")
    }
    text = yaml.safe_dump(
        filled, default_flow_style=None, sort_keys=False, allow_unicode=True, width=96
    )
    print("\nThe plan, which fit stores. Each line is a --data.* option that you can set:")
    print(*(f"  {printable(line)}" for line in text.splitlines()), sep="\n")
