"""What the commands share in reading their options."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from dfnets._text import as_written, printable


def parse(
    parser: ArgumentParser, arguments: list[str], sections: tuple[str, ...] | None = None
) -> tuple[Any, list[tuple[str, str]]]:
    """Returns a command's own options, and those of `fit` as pairs in the order of their typing.

    Which options `fit` has depends on the classes that a config or checkpoint names. So they are
    only collected here, and `dfnets.experiments` checks them.

    Args:
        parser: It has the command's own options.
        arguments: The command line.
        sections: Limits the options of `fit` to such as `--data.*`. None takes them all.
    """
    of_fit: list[tuple[str, str]] = []

    def declare(*flags: str, help: str = "as in fit") -> None:
        key = flags[-1].removeprefix("--")
        bare: Any = {"nargs": "?", "const": ""} if key.endswith(("help", "print_config")) else {}
        collect = _Collector(key, of_fit)
        parser.add_argument(*flags, type=collect, dest="of_fit", metavar="...", help=help, **bare)

    if not parser.add_help:
        declare("-h", "--help")
    declare("-c", "--config", help="a file, or the name of a shipped config")
    declare("--data", help="as in fit, and so are --data.*")
    declare("--data.help", help="lists the options of a DataModule, such as Files")
    # jsonargparse has no wildcard, so each flag that occurs is declared.
    for flag in {word.partition("=")[0] for word in arguments if word.startswith("--")} - {"--"}:
        if sections is None or flag[2:].partition(".")[0] in sections:
            with suppress(ArgumentError):  # it is declared already
                declare(flag)
    return parser.parse_args(arguments), of_fit


class _Collector:
    """The type of an option that is only passed on. The parser calls it with each value."""

    def __init__(self, key: str, options: list[tuple[str, str]]) -> None:
        self.key, self.options = key, options

    def __call__(self, value: str) -> None:
        self.options.append((self.key, value))
        if self.key == "data.help":  # shown at once, before a required option is missed
            from dfnets.experiments import load_data

            load_data(self.options[-1:])

    def __repr__(self) -> str:
        return "str"  # as the help shows it


def add_edge_options(parser: ArgumentParser) -> None:
    """Declares how to read an edge list, for a command that reads one without a DataModule."""
    add = partial(parser.add_argument, help="as in fit")
    for name in ("source", "target", "weight", "time"):
        add(f"--data.{name}_column", type=_text_or_null)
    for name in ("edge_sheet", "edge_separator", "encoding"):
        add(f"--data.{name}", type=_text_or_null)
    add("--data.ignore_columns", type=as_written)
    add("--data.decimal", choices=(".", ","))
    for name in ("edge_header", "bipartite"):
        add(f"--data.{name}", type=bool | None, default=None)
    for name, default in {"use_weights": True, "use_times": True, "skip_bad_rows": False}.items():
        add(f"--data.{name}", type=bool, default=default)


def _text_or_null(value: str) -> str | None:
    return None if value == "null" else value


def print_notes(notes: Iterable[str]) -> None:
    for place, note in enumerate(notes):
        print(f"{'' if place else 'Read:':6}{printable(note)}")


def describe_guard(count: int) -> str:
    """Explains what `write_table` did to so many cells."""
    return (
        f"{count:,} cells got a leading apostrophe, since a spreadsheet would run them as "
        "formulas. To get them as they are, add --verbatim, or write .parquet or .xlsx."
    )


def require_other_file(
    output: Path, inputs: Iterable[str | Path], option: str = "--output"
) -> None:
    if output.exists() and any(os.path.exists(path) and output.samefile(path) for path in inputs):
        raise ValueError(f"{option} would overwrite the input {output}; choose another name.")
