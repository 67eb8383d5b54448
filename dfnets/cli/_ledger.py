"""The results file: a row for each run, with its settings, seed and scores."""

import csv
import io
import math
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from dfnets._files import write_text
from dfnets._formats import check_version

_FORMAT_VERSION = 1


class Run(NamedTuple):
    """Scores are in %, and None if the loss became NaN."""

    settings: str  # a shipped config and options, for people to read
    digest: str  # of that config's content and those options, which tells runs apart
    seed: int
    val: float | None
    test: float | None
    seconds: float | None


_COLUMNS = ["format_version", *Run._fields]


def run_from(settings: str, digest: str, metrics: dict[str, Any]) -> Run:
    """The row for the metrics of a `fit`."""
    if "diverged" in metrics:
        return Run(settings, digest, metrics["seed"], None, None, None)
    name = "roc_auc" if "test_roc_auc" in metrics else "accuracy"
    val, test = (round(100 * metrics[f"{split}_{name}"], 2) for split in ("val", "test"))
    return Run(settings, digest, metrics["seed"], val, test, round(metrics["train_seconds"], 1))


def read_runs(path: Path) -> dict[tuple[str, int], Run]:
    """The runs by digest and seed. A file that is not there yet has none."""
    if not path.exists():
        return {}
    reader = csv.reader(io.StringIO(path.read_text("utf-8-sig", "replace")))
    runs: dict[tuple[str, int], Run] = {}
    try:
        rows = (row for row in reader if "".join(row).strip())
        if next(rows, _COLUMNS) != _COLUMNS:
            raise ValueError(f"the header is not {','.join(_COLUMNS)}")
        for run in map(_parse, rows):
            if runs.setdefault((run.digest, run.seed), run) != run:
                raise ValueError("an earlier line has the same run with other results")
    except (ValueError, csv.Error) as error:
        raise ValueError(
            f"{path}, line {reader.line_num}: {error}; mend or delete that line, or give another "
            "file with --results."
        ) from None
    return runs


def add_run(path: Path, run: Run) -> None:
    """Several processes may add to one file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        runs = (read_runs(path) | {(run.digest, run.seed): run}).values()
        text = io.StringIO()
        rows = [(_FORMAT_VERSION, *each) for each in sorted(runs, key=lambda each: each[:3])]
        csv.writer(text, lineterminator="\n").writerows([_COLUMNS, *rows])
        write_text(path, text.getvalue())


def _parse(row: list[str]) -> Run:
    version, *cells = (cell.strip() for cell in row)
    check_version("the row", int(version), _FORMAT_VERSION)
    if len(row) != len(_COLUMNS):
        raise ValueError(f"it has {len(row)} cells, not {len(_COLUMNS)}")
    settings, digest, seed, *figures = cells
    if not any(figures):
        return Run(settings, digest, int(seed), None, None, None)
    val, test, seconds = map(float, figures)
    if not (0 <= val <= 100 and 0 <= test <= 100 and 0 <= seconds < math.inf):
        raise ValueError("scores must be from 0 to 100, and seconds at least 0")
    return Run(settings, digest, int(seed), val, test, seconds)
