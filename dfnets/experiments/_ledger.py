"""The ledger: a file with a row for each finished run, from which a set of runs goes on."""

import contextlib
import csv
import hashlib
import io
import json
import math
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import FileLock

from dfnets._files import write_text
from dfnets._formats import check_version
from dfnets._migrations import digest_of_format_1, hashed_data_options, result_of_format_1
from dfnets.data import GraphDataModule
from dfnets.experiments._configs import (
    Config,
    Options,
    Overrides,
    as_options,
    is_settings_file,
    load_config,
)
from dfnets.experiments._run import Run

_FORMAT_VERSION = 2  # 1 has no data and no metrics


class Result(NamedTuple):
    """One row of a ledger.

    Attributes:
        settings: The config and its overrides, for people to read.
        digest: A hash of the config's content and the overrides, which tells runs apart.
        seed: The run's seed.
        val: The ROC AUC on the validation nodes if the task has one, or else the accuracy, in %.
        test: The same on the test nodes.
        seconds: The time spent training, or None if the loss became NaN.
        data: A hash of the data's settings, and after a colon one of its content.
        metrics: All that the run's `metrics.json` held, or the cause under "diverged".
    """

    settings: str
    digest: str
    seed: int
    val: float | None
    test: float | None
    seconds: float | None
    data: str
    metrics: dict[str, Any]

    @property
    def key(self) -> "RunKey":
        return self.digest, self.seed


RunKey = tuple[str, int]
"""A digest and a seed, which together name a run."""

_COLUMNS = ["format_version", *Result._fields]
_COLUMNS_OF_FORMAT_1 = _COLUMNS[: _COLUMNS.index("data")]


class Ledger:
    """Trains each run at most once, and keeps its result in a CSV file.

    A program that makes its runs through a ledger goes on where it stopped when it is started
    again, within an interrupted run too. Several processes may add different runs to one file.

    Args:
        path: The file. It is made when the first run ends.
        option: The option that chooses another file, for messages.
    """

    def __init__(self, path: str | os.PathLike[str], option: str = "file") -> None:
        self.path = Path(path)
        self._option = option
        self._unchanged: set[str] = set()  # the data that this process has read

    def run(
        self,
        config: Config | None,
        overrides: Overrides = (),
        seed: int = 0,
        *,
        test: bool = False,
        folder: Path | None = None,
        measure: Callable[[Run], dict[str, Any]] = lambda run: {},
    ) -> Result:
        """Returns the result of a run, which is trained now unless the file has it.

        Args:
            config: As in `dfnets.experiments.run`.
            overrides: Likewise. "{seed}" in a value stands for the seed.
            seed: It replaces the config's.
            test: Whether the test nodes are scored, whatever the config says.
            folder: Keeps the run's files. Without one, the run is silent and leaves only its row.
            measure: Is given the finished run, and returns further metrics to keep.

        Raises:
            ValueError: If earlier results came from other data under the same data settings.
        """
        options = as_options(config or {}, overrides)
        if not test:
            options.append(("test_after_fit", "false"))  # so that its row is another
        settings = _as_command(options)
        digest = digest_of(options)
        options = [(key, value.replace("{seed}", str(seed))) for key, value in options]
        earlier = self.results()
        if known := earlier.get((digest, seed)):
            self.require_data(known.data, options)
            return known

        fixed = {"seed_everything": seed, "test_after_fit": test, "repeats": 1}
        if folder is None:
            fixed |= {"compare": False, "trainer.enable_progress_bar": False}
        options += as_options(None, fixed)
        run = Run(None, options)
        data = self._check_data(run, *(result.data for result in earlier.values()))
        _, _, content = data.partition(":")
        place = folder or self.path.with_name(f".{digest}-{seed}-{content}")
        run = self._resumed(options, place) or run
        run.settings.values.trainer.default_root_dir = str(place)
        with contextlib.redirect_stdout(sys.stdout if folder else io.StringIO()):
            metrics = _executed(run, measure)

        result = Result(settings, digest, seed, *_figures(metrics), data, metrics)
        self.add(result)
        if folder is None:
            shutil.rmtree(place, ignore_errors=True)
        return result

    def require_data(self, data: str, options: Options) -> None:
        """Refuses to go on unless the options still give the `data` of an earlier result."""
        if data and data not in self._unchanged:
            self._check_data(Run(None, options), data)

    def results(self) -> dict[RunKey, Result]:
        """Returns the results by digest and seed. A last line that was cut off is left out."""
        text = self.path.read_text("utf-8-sig", "replace") if self.path.exists() else ""
        reader = csv.reader(io.StringIO(text))
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        unended_line = None if text.endswith("\n") else text.count("\n") + 1
        results: dict[RunKey, Result] = {}
        try:
            header = next(rows, _COLUMNS)
            is_cut_in_header = ",".join(_COLUMNS).startswith(text)
            if header not in (_COLUMNS, _COLUMNS_OF_FORMAT_1) and not is_cut_in_header:
                raise ValueError(f"the header is not {','.join(_COLUMNS)}")
            for row in rows:
                if result := _parse(row, may_be_cut=reader.line_num == unended_line):
                    _require_agreement(result, results.get(result.key))
                    results[result.key] = result
        except (ValueError, csv.Error) as error:
            raise ValueError(
                f"{self.path}, line {reader.line_num}: {error}; mend or delete that line, or "
                f"choose another {self._option}."
            ) from None
        if header == _COLUMNS_OF_FORMAT_1:
            _renew_digests(results)
        return results

    def add(self, result: Result) -> None:
        """Adds a row. The file is replaced whole, so a failed write leaves it as it was."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            results = self.results() | {result.key: result}
            text = io.StringIO()
            writer = csv.DictWriter(text, _COLUMNS, lineterminator="\n")
            writer.writeheader()
            for each in sorted(results.values(), key=lambda each: (each.settings, each.key)):
                cells = each._asdict() | {"metrics": json.dumps(each.metrics)}
                writer.writerow(cells | {"format_version": _FORMAT_VERSION})
            write_text(self.path, text.getvalue())

    def _check_data(self, run: Run, *earlier: str) -> str:
        source, content = _data_digests(run)
        data = f"{source}:{content}"
        if any(other.startswith(f"{source}:") and other != data for other in earlier):
            raise ValueError(
                f"the data is not that of the earlier runs in {self.path}, so they cannot go on; "
                f"restore it, or choose another {self._option}."
            )
        self._unchanged.add(data)
        return data

    def _resumed(self, options: Options, folder: Path) -> Run | None:
        if not (last := folder / "last.ckpt").exists():
            return None
        try:
            return Run(None, [*options, ("ckpt_path", last)])
        except ValueError as error:
            raise ValueError(f"{error} For that, choose another {self._option}.") from None


def _executed(run: Run, measure: Callable[[Run], dict[str, Any]]) -> dict[str, Any]:
    """Carries out a run, and returns the metrics of its row."""
    try:
        return run.execute(resume_advice="The run is saved.").metrics | measure(run)
    except FloatingPointError as error:
        return {"diverged": str(error)}
    except (KeyboardInterrupt, SystemExit):
        print("Repeat the command to go on.", file=sys.stderr)
        raise


def _require_agreement(result: Result, earlier: Result | None) -> None:
    """Only the cells that both formats have are compared."""
    if earlier and earlier._replace(data=result.data, metrics=result.metrics) != result:
        raise ValueError("an earlier line has the same run with other results")


def _renew_digests(results: dict[RunKey, Result]) -> None:
    """Gives the results of format 1 the digests that their settings have now."""
    for result in list(results.values()):
        digest = digest_of_format_1(result.settings, result.digest, _digest)
        renewed = result._replace(digest=digest)
        if renewed.key not in results:
            del results[result.key]
            results[renewed.key] = renewed


def digest_of(options: Options) -> str:
    """Returns a hash that changes with the settings, so that no result outlives them."""
    (_, config), *overrides = options
    return _digest(config, _as_flags(by_content(overrides)))


def _as_command(options: Options) -> str:
    (_, config), *overrides = options
    return " ".join([config, *_as_flags(overrides)])


def _as_flags(options: Options) -> list[str]:
    return [f"--{key}={value}" for key, value in options]


def by_content(options: Options) -> Options:
    """Returns the options with a hash of each file of settings in place of its name."""
    return [
        (key, _hash(load_config(value)) if is_settings_file(key, value) else value)
        for key, value in options
    ]


def _digest(config: str, words: list[str]) -> str:
    content = {key: value for key, value in load_config(config).items() if key != "search"}
    return f"{'config' if '{' in config else Path(config).stem}-{_hash([content, words])}"


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _data_digests(run: Run) -> tuple[str, str]:
    """Hashes the data's settings, and its fingerprint and split or else the files that it names."""
    source = yaml.safe_load(run.settings.dump()).get("data") or {}
    arguments = hashed_data_options(source.get("init_args", {}))
    if isinstance(run.data, GraphDataModule):
        inputs: Any = run.data.data_record().inputs
        content = [inputs["digests"], [sorted(keys.tolist()) for keys in inputs["split"]]]
    else:
        files = [Path(v) for v in arguments.values() if isinstance(v, str) and os.path.isfile(v)]
        content = [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]
    return _hash([source.get("class_path"), arguments]), _hash(content)


def _figures(metrics: dict[str, Any]) -> tuple[float | None, float | None, float | None]:
    name = "roc_auc" if "val_roc_auc" in metrics else "accuracy"
    val, test = (_in_percent(metrics.get(f"{split}_{name}")) for split in ("val", "test"))
    seconds = None if "diverged" in metrics else round(metrics["train_seconds"], 1)
    return val, test, seconds


def _in_percent(share: float | None) -> float | None:
    return round(100 * share, 2) if share is not None and 0 <= share <= 1 else None


def _parse(row: list[str], *, may_be_cut: bool) -> Result | None:
    """Returns the result in a row of either format, or None if the row was cut off."""
    cells = len(row)
    if check_version("the row", int(row[0]), _FORMAT_VERSION) == 1:
        row = result_of_format_1(row, may_be_cut)
    if may_be_cut and len(row) < len(_COLUMNS):
        return None
    if len(row) != len(_COLUMNS):
        raise ValueError(f"it has {cells} cells, not {len(_COLUMNS) + cells - len(row)}")
    _, settings, digest, seed, *figures, data, text = row
    val, test, seconds = (float(cell) if cell else None for cell in figures)
    are_percentages = all(0 <= (score or 0) <= 100 for score in (val, test))
    is_a_duration = 0 <= (seconds or 0) < math.inf
    if not (are_percentages and is_a_duration):
        raise ValueError("scores must be from 0 to 100, and seconds at least 0")
    try:
        return Result(settings, digest, int(seed), val, test, seconds, data, json.loads(text))
    except json.JSONDecodeError:
        if may_be_cut:
            return None
        raise ValueError("its metrics are not valid JSON") from None
