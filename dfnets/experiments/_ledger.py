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
from dfnets.experiments._configs import Config, Options, Overrides, as_options, load_config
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


_COLUMNS = ["format_version", *Result._fields]


class Ledger:
    """Trains each run at most once, and keeps its result in a CSV file.

    A program that makes its runs through a ledger goes on where it stopped when it is started
    again, within an interrupted run too. Several processes may add different runs to one file.

    Args:
        path: The file. It is made when the first run ends.
        option: The option that chooses another file, for messages.
    """

    def __init__(self, path: str | os.PathLike[str], option: str = "file") -> None:
        self.path, self._option = Path(path), option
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
        options += [] if test else [("test_after_fit", "false")]  # so that its row is another
        settings, digest = " ".join(_words(options)), digest_of(options)
        options = [(key, value.replace("{seed}", str(seed))) for key, value in options]
        if known := self.results().get((digest, seed)):
            self.require_data(known.data, options)
            return known
        fixed = {"seed_everything": seed, "test_after_fit": test, "repeats": 1}
        if folder is None:
            fixed |= {"compare": False, "trainer.enable_progress_bar": False}
        run = Run(None, options := options + as_options(None, fixed))
        data = self._check_data(run, *(result.data for result in self.results().values()))
        place = folder or self.path.with_name(f".{digest}-{seed}-{data.partition(':')[2]}")
        run = self._resumed(options, place) or run
        run.settings.values.trainer.default_root_dir = str(place)
        try:
            with contextlib.redirect_stdout(sys.stdout if folder else io.StringIO()):
                metrics = run.execute(resume_advice="The run is saved.").metrics | measure(run)
        except FloatingPointError as error:
            metrics = {"diverged": str(error)}
        except (KeyboardInterrupt, SystemExit):
            print("Repeat the command to go on.", file=sys.stderr)
            raise
        self.add(result := Result(settings, digest, seed, *_figures(metrics), data, metrics))
        if folder is None:
            shutil.rmtree(place, ignore_errors=True)
        return result

    def require_data(self, data: str, options: Options) -> None:
        """Refuses to go on unless the options still give the `data` of an earlier result."""
        if data and data not in self._unchanged:
            self._check_data(Run(None, options), data)

    def results(self) -> dict[tuple[str, int], Result]:
        """Returns the results by digest and seed. A last line that was cut off is left out."""
        text = self.path.read_text("utf-8-sig", "replace") if self.path.exists() else ""
        reader, results = csv.reader(io.StringIO(text)), dict[tuple[str, int], Result]()
        unended = 0 if text.endswith("\n") else text.count("\n") + 1
        try:
            rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
            header = next(rows, _COLUMNS)
            if header not in (_COLUMNS, _COLUMNS[:-2]) and not ",".join(_COLUMNS).startswith(text):
                raise ValueError(f"the header is not {','.join(_COLUMNS)}")
            for row in rows:
                if result := _parse(row, may_be_cut=reader.line_num == unended):
                    results[result[1:3]], earlier = result, results.get(result[1:3], result)
                    if earlier[:6] != result[:6]:
                        raise ValueError("an earlier line has the same run with other results")
        except (ValueError, csv.Error) as error:
            raise ValueError(
                f"{self.path}, line {reader.line_num}: {error}; mend or delete that line, or "
                f"choose another {self._option}."
            ) from None
        for result in list(results.values()) if header != _COLUMNS else ():
            digest = digest_of_format_1(result.settings, result.digest, _digest)
            if (digest, result.seed) not in results:
                results[digest, result.seed] = results.pop(result[1:3])._replace(digest=digest)
        return results

    def add(self, result: Result) -> None:
        """Adds a row. The file is replaced whole, so a failed write leaves it as it was."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f".{self.path.name}.lock")):
            results = sorted((self.results() | {result[1:3]: result}).values(), key=lambda r: r[:3])
            rows = [(_FORMAT_VERSION, *each[:-1], json.dumps(each.metrics)) for each in results]
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows([_COLUMNS, *rows])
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


def digest_of(options: Options) -> str:
    """Returns a hash that changes with the settings, so that no result outlives them."""
    return _digest(options[0][1], _words(by_content(options))[1:])


def _words(options: Options) -> list[str]:
    return [options[0][1], *(f"--{key}={value}" for key, value in options[1:])]


def by_content(options: Options) -> Options:
    """Returns the options with a hash of each file of settings in place of its name."""
    whole = ("config", "model", "data", "trainer")
    return [
        (k, _hash(load_config(v)) if k in whole and os.path.isfile(v) else v) for k, v in options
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
    scores = (metrics.get(f"{split}_{name}") for split in ("val", "test"))
    val, test = (round(100 * s, 2) if s is not None and 0 <= s <= 1 else None for s in scores)
    return val, test, None if "diverged" in metrics else round(metrics["train_seconds"], 1)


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
    if not (0 <= (val or 0) <= 100 and 0 <= (test or 0) <= 100 and 0 <= (seconds or 0) < math.inf):
        raise ValueError("scores must be from 0 to 100, and seconds at least 0")
    try:
        return Result(settings, digest, int(seed), val, test, seconds, data, json.loads(text))
    except json.JSONDecodeError:
        if may_be_cut:
            return None
        raise ValueError("its metrics are not valid JSON") from None
