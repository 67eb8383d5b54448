"""Rewrites the tables of results in docs/ from the results files there.

A table follows a line such as `<!-- table: table4 -->`, which names an experiment, or `files`.
"""

import csv
import json
import re
from pathlib import Path

from benchmarks import files
from benchmarks.common import mean_and_spread
from dfnets._files import write_text
from dfnets.experiments import Ledger, digest_of, read_experiments

DOCS = Path(__file__).parents[1] / "docs"
MARKED = re.compile(r"(<!-- table: ([\w-]+) -->\n\n)(\|.*\n)*")


def experiment_rows(name: str) -> list[list[str]]:
    runs = Ledger(DOCS / "results.csv").results().values()
    with open(DOCS / "published.csv", newline="") as file:
        published = {tuple(row[:3]): f" *{row[3]}*" for row in csv.reader(file)}
    texts = {}
    for cell, options in read_experiments()[name].cells.items():
        digest = digest_of(options)
        scores = [run.test for run in runs if run.digest == digest and run.test is not None]
        texts[cell] = (mean_and_spread(scores) or "not run") + published.get((name, *cell), "")
    rows, columns = (dict.fromkeys(side) for side in zip(*texts, strict=True))
    return [["", *columns], *([row, *(texts.get((row, c), "") for c in columns)] for row in rows)]


def table(name: str) -> str:
    header, *rows = (
        files.rows_of(json.loads((DOCS / "files.json").read_bytes()))
        if name == "files"
        else experiment_rows(name)
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def with_current_tables(page: str) -> str:
    return MARKED.sub(lambda found: found[1] + table(found[2]), page)


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        write_text(path, with_current_tables(path.read_text()))
