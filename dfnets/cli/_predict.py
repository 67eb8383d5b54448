"""`predict`: writes a checkpoint's predictions to a table."""

from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentParser

from dfnets.cli._options import describe_guard, parse, require_other_file
from dfnets.experiments import load_data, load_workflow
from dfnets.io import prepare_table_path
from dfnets.predict import in_precision, save_table
from dfnets.training import SECTION, TASKS, read_checkpoint

_FLAG: dict[str, Any] = {"type": bool, "nargs": "?", "const": True}
# Each option that only some tasks take, with the name of such a task.
_OF_TASKS = {name: task for task in TASKS for name in TASKS[task].workflow.predict_options}


def run(command: str, arguments: list[str]) -> None:
    options, of_fit = parse(_parser(command), arguments, sections=("data", "model"))
    checkpoint = read_checkpoint(path := options.ckpt_path)
    workflow = load_workflow(checkpoint, path, of_fit)
    data = workflow.data_for(load_data(of_fit, checkpoint, path))
    given = {name: options[name] for name in _OF_TASKS if _is_given(options[name])}
    for name in given.keys() - workflow.predict_options.keys():
        raise ValueError(f"--{name} is for a {_OF_TASKS[name]}, which this is not; omit it.")
    named = [path, *getattr(data, "hparams", {}).values(), *dict(of_fit).values(), *given.values()]
    output = Path(options.output)
    require_other_file(output, [value for value in named if isinstance(value, str)])
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        raise ValueError("--device is cuda, but torch finds no GPU; omit it.")
    prepare_table_path(output)  # before the work, which may be long

    task = workflow.task.to(options.device)
    with in_precision(task, checkpoint[SECTION].get("precision"), task.device):
        table = workflow.predict(data, checkpoint, given)
    for line in workflow.describe_model():
        print(line)
    guarded = save_table(output, table, verbatim=options.verbatim)
    print(f"Wrote {len(table):,} predictions to {output}")
    if guarded:
        print(describe_guard(guarded))


def _parser(command: str) -> ArgumentParser:
    parser = ArgumentParser(prog=f"dfnets {command}")
    add = parser.add_argument
    add("--ckpt_path", type=str, required=True, help="a run's best.ckpt")
    add("--output", type=str, default="predictions.csv", help="a .csv, .tsv, .parquet or .xlsx")
    unguarded = "puts no apostrophe before text that looks like a formula"
    add("--verbatim", default=False, help=unguarded, **_FLAG)
    add("--device", type=str, default="cpu", help="such as cuda")
    for name, task in _OF_TASKS.items():
        kind, meaning = TASKS[task].workflow.predict_options[name]
        form = _FLAG | {"default": False} if kind is bool else {"type": kind}
        add(f"--{name}", help=f"for a {task}: {meaning}", **form)
    return parser


def _is_given(value: object) -> bool:
    return value is not None and value is not False
