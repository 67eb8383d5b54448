"""`reproduce`: runs one of the paper's experiments, or scores the recipes."""

from pathlib import Path

from jsonargparse import ArgumentParser

from dfnets.cli._options import parse
from dfnets.experiments import Ledger, read_experiments, reproduce


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(prog=f"dfnets {command}", epilog="Other options go to `fit`.")
    add, experiments = parser.add_argument, read_experiments()
    listed = " ".join(f"{name}: {experiment.about}" for name, experiment in experiments.items())
    add("name", choices=experiments, metavar="NAME", help=listed)
    add("--seeds", type=int, default=10, help="0 only reports what has been run")
    add("--only", type=str, default="", help="runs the cells whose 'row/column' has this regex")
    add("--output", type=Path, default=Path("runs/reproduce"), help="a folder")
    add("--results", type=Path, help="the file to resume from and add to (OUTPUT/results.csv)")
    own, options = parse(parser, arguments)
    ledger = Ledger(own.results or own.output / "results.csv", "--results")
    reproduce(own.name, options, own.output, ledger, seeds=own.seeds, only=own.only)
