"""What the commands share in reading their options."""

import dataclasses
import os
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser

from dfnets._text import as_written, printable

_SHORT_FLAGS = {"-c": "--config", "-h": "--help"}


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
    own_keys = {*parser.get_defaults().keys(), *(["help"] if parser.add_help else [])}
    own: list[str] = []
    of_fit: list[tuple[str, str]] = []
    words = deque(arguments)
    while words:
        word = words.popleft()
        flag, equals, value = word.partition("=")
        key = _SHORT_FLAGS.get(flag, flag).removeprefix("--")
        is_passed_on = sections is None or key.partition(".")[0] in ("config", *sections)
        is_an_option = key != flag
        if not is_an_option or key in own_keys or not is_passed_on:
            own.append(word)
            continue
        is_followed_by_value = bool(words) and not words[0].startswith("--")
        if not equals and is_followed_by_value:
            value = words.popleft()
        elif not equals and not key.endswith(("help", "print_config")):
            parser.error(f"argument {flag}: expected one argument")
        of_fit.append((key, value))
        if key == "data.help":  # shown at once, before a required option is missed
            from dfnets.experiments import load_data

            load_data([(key, value)])
    if parser.add_help:  # only for --help to list them
        parser.add_argument("-c", "--config", help="a file, or the name of a shipped config")
        parser.add_argument("--data", help="as in fit, and so are --data.*")
        parser.add_argument("--data.help", help="lists the options of a DataModule, such as Files")
    return parser.parse_args(own), of_fit


@dataclasses.dataclass(frozen=True)
class _Reading:
    """Reads an option's text. `--help` shows its name, where it would show a function's address."""

    name: str
    read: Callable[[str], object]

    def __call__(self, text: str) -> object:
        return self.read(text)

    def __repr__(self) -> str:
        return self.name


def add_edge_options(parser: ArgumentParser) -> None:
    """Declares how to read an edge list, for a command that reads one without a DataModule."""
    add = partial(parser.add_argument, help="as in fit")
    text, names = _Reading("str | null", _text_or_null), _Reading("str | list[str]", as_written)
    for name in ("source", "target", "weight", "time"):
        add(f"--data.{name}_column", type=text)
    for name in ("edge_sheet", "edge_separator", "encoding"):
        add(f"--data.{name}", type=text)
    add("--data.ignore_columns", type=names)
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
