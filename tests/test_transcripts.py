"""Runs the `console` blocks of the manual and the README, and compares what they print.

A block has lines of `$ command`, each followed by its output. The commands of a page run in order,
and start in a scratch clone that holds `examples/` and `configs/`. A block of any language with a
`title="name"` is written to that file when its turn comes.

- `...` stands for any text or lines. A command that is shown without output may print anything.
- A command must fail if its output has a line that begins with `error:`, and otherwise succeed.
- Training depends on the processor, so a score may be off by 0.05, or by 5 points in percent. A
  score is a number with a decimal point, in a line without `...`. A share in whole tenths, such as
  90%, may be off by two. Write `...` for times, epochs and anything else that varies more.
"""

import contextlib
import doctest
import importlib
import io
import os
import re
import shlex
import shutil
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

from dfnets.cli import main
from tests.manual import PAGES, ROOT

SCORE = re.compile(r"-?\d+\.\d+(?:e-\d+)?%?|\b\d*0%")
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
PROGRESS_BAR = re.compile(r"\r[^\r\n]*(?:%\||\])[^\r\n]*\n?|\r *\r")  # as drawn, and as wiped


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks(page):
    return [Block(*found) for found in BLOCK.findall(PAGES[page])]


def commands(block):
    """Yields each command of a block, with the output that is shown for it."""
    for step in re.split(r"^\$ ", block.text.replace("\\\n", ""), flags=re.M)[1:]:
        command, _, shown = step.partition("\n")
        yield command, shown


def write(block):
    path = Path(block.title)
    path.write_text(block.text, encoding="utf-8")
    if path.suffix == ".py":  # another page may have had a module of this name
        sys.modules.pop(path.stem, None)
        importlib.invalidate_caches()


def show_warning(message, *_):
    print(f"warning: {message}", file=sys.stderr)


def execute(command):
    """Carries out a command in this process, and returns its exit status."""
    match shlex.split(command, comments=True):
        case ["dfnets", *arguments]:
            return main(arguments)
        case ["cd", folder]:
            os.chdir(folder)
        case ["head", "-n", count, path]:
            print(*Path(path).read_text().splitlines()[: int(count)], sep="\n")
        case ["cat", path]:
            print(Path(path).read_text(), end="")
        case _:
            raise NotImplementedError(f"a transcript cannot run {command!r}")
    return 0


def run(command):
    """The exit status of a command, and what a terminal shows of it, but for progress bars."""
    terminal = io.StringIO()
    with (
        contextlib.redirect_stdout(terminal),
        contextlib.redirect_stderr(terminal),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = show_warning
        warnings.simplefilter("ignore", DeprecationWarning)  # as Python does outside of tests
        status = execute(command)
    return status, PROGRESS_BAR.sub("", terminal.getvalue())


def is_within_tolerance(score, shown):
    if score.endswith("%") != shown.endswith("%"):
        return False
    points = 5 if "." in shown else 20
    tolerance = points if shown.endswith("%") else points / 100
    return abs(float(score.rstrip("%")) - float(shown.rstrip("%"))) <= tolerance


def is_close(line, shown):
    """Whether two lines differ only in their spaces and, within the tolerance, in their scores."""
    has_same_words = SCORE.sub("#", line).split() == SCORE.sub("#", shown).split()
    return has_same_words and all(
        map(is_within_tolerance, SCORE.findall(line), SCORE.findall(shown))
    )


def agrees(shown, printed):
    def as_shown(line):
        return next((other for other in shown.splitlines() if is_close(line, other)), line)

    printed = "".join(f"{as_shown(line)}\n" for line in printed.splitlines())
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)


def check(command, shown):
    status, printed = run(command)
    report = f"$ {command}\n{printed}\nThe page shows:\n{shown}"
    is_refusal = bool(re.search("^error:", shown, re.M))
    assert bool(status) == is_refusal, report
    assert not shown.strip() or agrees(shown, printed), report


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```console" in text])
def test_commands_print_what_the_page_shows(page, tmp_path, monkeypatch):
    for folder in ("examples", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("runs"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, ""])  # the program finds modules in its folder
    monkeypatch.delenv("DFNETS_DEBUG", raising=False)
    for block in blocks(page):
        if block.title:
            write(block)
        elif block.language == "console":
            for command, shown in commands(block):
                check(command, shown)


@pytest.mark.parametrize(
    ("printed", "accepted"),
    [
        ("360 nodes\nin 2 s\naccuracy 85.3%, loss 0.41\n", True),
        ("360 nodes\nmore\nlines\naccuracy 88.2%, loss 0.3779\n", True),
        ("361 nodes\nin 2 s\naccuracy 85.3%, loss 0.41\n", False),
        ("360 nodes\nin 2 s\naccuracy 79.4%, loss 0.41\n", False),
        ("360 nodes\nin 2 s\naccuracy 85.3%, loss 0.47\n", False),
        ("360 nodes\nin 2 s\nrecall 85.3%, loss 0.41\n", False),
        ("360 nodes\nin 2 s\naccuracy 85.3%, loss 0.41\nwarning: more\n", False),
    ],
)
def test_the_comparison_allows_only_what_varies(printed, accepted):
    assert agrees("360 nodes\n...\naccuracy 85.3%, loss 0.41\n", printed) == accepted


def test_a_share_may_be_off_by_two_tenths():
    assert agrees("90% trees\n", "70% trees\n")
    assert not agrees("90% trees\n", "60% trees\n")


def test_progress_bars_go_and_the_lines_around_them_stay():
    kept = "\r  0%|  | 0/2 [00:00]\r100%|##| 2/2 [00:01]\n"
    wiped = "\rScoring:  50%|# | 1/2 [00:02]\r          \r"
    assert PROGRESS_BAR.sub("", f"Read\n{kept}Trained\n{wiped}Wrote\n") == "Read\nTrained\nWrote\n"
