"""`fit`, `validate` and `test`."""

import sys

from jsonargparse import ArgumentParser

from dfnets.cli._options import parse
from dfnets.experiments import Run, last_value, repeat


def run(command: str, arguments: list[str]) -> None:
    parser = ArgumentParser(prog=f"dfnets {command}", add_help=False)  # the run's parser has it all
    _, options = parse(parser, arguments)
    if command == "fit" and last_value("repeats", options) not in (None, 1, "1"):
        repeat(options)
    else:
        Run(None, options, command).execute(may_launch=sys.argv[1:] == [command, *arguments])
