"""`tune`: searches the `search` section of a config. It never scores the test nodes."""

from pathlib import Path

from jsonargparse import ArgumentParser

from dfnets.cli._options import parse
from dfnets.experiments import tune


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(prog=f"dfnets {command}", epilog="Other options go to `fit`.")
    parser.add_argument("--output", required=True, type=Path, help="the study's folder")
    parser.add_argument("--trials", type=int, default=50, help="in all, finished ones included")
    parser.add_argument("--seeds", type=int, default=1, help="runs to average in each trial")
    own, options = parse(parser, arguments)
    if len(configs := [value for key, value in options if key == "config"]) != 1:
        parser.error("give one --config, with a `search` section")
    config = configs[0]
    options.remove(("config", config))
    tune(config, options, own.output, trials=own.trials, seeds=own.seeds)
