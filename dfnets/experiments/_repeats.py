"""A series: the same run over seeds and splits, with the mean and deviation of its scores."""

import json
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from dfnets._checks import whole_number
from dfnets._files import write_text
from dfnets.experiments._configs import Options, last_value, load_config
from dfnets.experiments._ledger import Ledger
from dfnets.experiments._run import fresh_folder, locked
from dfnets.experiments._settings import Settings, task_class
from dfnets.training import is_validation, printed_name, workflow_of

_FORMAT_VERSION = 1  # of summary.json
_FOLDER_OPTION = "trainer.default_root_dir"


def repeat(options: Options) -> None:
    """Carries out `fit --repeats`. Run k adds k to the seed, and to the data's `split_seed`."""
    if last_value("ckpt_path", options):
        raise ValueError("repeated runs go on without --ckpt_path; omit it, or else --repeats.")
    settings = Settings([*options, ("repeats", str(last_value("repeats", options)))])
    values = settings.values
    asked = last_value(_FOLDER_OPTION, options)
    count = whole_number("repeats", values.repeats, 1)
    options = [option for option in options if option[0] not in ("repeats", _FOLDER_OPTION)]
    first_seed = 0 if isinstance(values.seed_everything, bool) else values.seed_everything
    first_split = values.get("data.init_args.split_seed")

    with ExitStack() as cleanups:
        folder = _claim_folder(asked, settings, cleanups)
        ledger = Ledger(folder / "results.csv", f"--{_FOLDER_OPTION}")
        runs = []
        for number in range(count):
            print(f"Run {number + 1} of {count}", flush=True)
            split = [] if first_split is None else [("data.split_seed", first_split + number)]
            own = folder / str(number + 1)
            seed = first_seed + number
            result = ledger.run(
                {}, [*options, *split], seed, test=values.test_after_fit, folder=own
            )
            if "diverged" in result.metrics:
                raise FloatingPointError(result.metrics["diverged"])
            runs.append(result.metrics)
        scores = {name: _spread([run[name] for run in runs]) for name in _shared_scores(runs)}
        summary = {"format_version": _FORMAT_VERSION, "repeats": count, **scores}
        write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    print(f"\nMean ± deviation over {count} runs, from {folder / 'summary.json'}:")
    names = workflow_of(task_class(values)).printed_names(runs[0])
    for key, score in scores.items():
        name = key.removesuffix(printed_name(key, {})) + printed_name(key, names)
        print(f"  {name:33} {score['mean']:.4g} ± {score['deviation']:.2g}")


def _claim_folder(asked: str | None, settings: Settings, cleanups: ExitStack) -> Path:
    """Locks the folder that was asked for, or else that of this series if it is unfinished."""
    for begun in [] if asked else sorted(Path("runs").glob("*/1")):
        if not (begun.parent / "summary.json").exists() and _holds_series(begun.parent, settings):
            with suppress(FileExistsError):  # another process is still at it
                cleanups.enter_context(locked(begun.parent))
                print(f"Going on with the unfinished runs in {begun.parent}")
                return begun.parent
    folder = Path(asked or fresh_folder())
    cleanups.enter_context(locked(folder))
    # If no run has started, as after a mistyped option, there is nothing to protect.
    is_unused = all(p.name == "series.yaml" or p.suffix == ".partial" for p in folder.iterdir())
    if not is_unused and not _holds_series(folder, settings):
        raise FileExistsError(
            f"{folder} is not empty, and holds no runs of these settings; choose another "
            f"--{_FOLDER_OPTION}."
        )
    write_text(folder / "series.yaml", settings.dump())
    return folder


def _holds_series(folder: Path, settings: Settings) -> bool:
    """A folder without series.yaml is from an earlier release; its first run has the settings."""
    own = settings.dump(repeats=1)
    for config in (folder / "series.yaml", folder / "1" / "config.yaml"):
        with suppress(ValueError, FileNotFoundError):
            # The user did not name this config, and parsing would import any class that it names.
            if not _texts_in(load_config(str(config))) <= _texts_in(yaml.safe_load(own)):
                return False
            return Settings([("config", str(config))]).dump(repeats=1) == own
    return False


def _texts_in(config: object) -> set[str]:
    if isinstance(config, dict):
        config = list(config.values())
    if isinstance(config, list):
        return {text for item in config for text in _texts_in(item)}
    return {config} if isinstance(config, str) else set()


def _shared_scores(runs: list[dict[str, Any]]) -> list[str]:
    """Names the scores, among the runs' metrics, for which every run has a number."""
    scores = [
        name for name in runs[0] if is_validation(name) or name.startswith(("test", "baseline_"))
    ]
    return [name for name in scores if all(isinstance(run.get(name), int | float) for run in runs)]


def _spread(values: list[float]) -> dict[str, Any]:
    return {"mean": np.mean(values), "deviation": np.std(values, ddof=1), "runs": values}
