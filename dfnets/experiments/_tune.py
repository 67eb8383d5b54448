"""A study: Optuna's search over the `search` section of a config, on validation scores alone.

`study.json` holds the study's settings and its trials. A trial has its "params", and, unless it
failed, its "score" (None if the loss became NaN) and the ledger's hash of its "data".
"""

import json
import math
import statistics
from pathlib import Path
from types import ModuleType
from typing import Any

from dfnets._checks import whole_number
from dfnets._files import write_text
from dfnets._formats import check_version
from dfnets._migrations import study_of_format_1
from dfnets._shell import shell_words
from dfnets.experiments._configs import Options, load_config
from dfnets.experiments._ledger import Ledger, by_content
from dfnets.experiments._run import Run, locked
from dfnets.experiments._settings import Settings

_FORMAT_VERSION = 2  # 1 is Optuna's journal, study.jsonl
_FIRST_SEED = 1000  # apart from the seeds that results are reported for
Trial = dict[str, Any]


def tune(config: str, options: Options, folder: Path, *, trials: int, seeds: int = 1) -> None:
    """Brings the study in `folder` up to so many trials, and writes the best one to `best.yaml`."""
    trials, seeds = whole_number("trials", trials, 1), whole_number("seeds", seeds, 1)
    space = _read_space(config)
    with locked(folder, "--output"):
        study = _Study(config, options, folder, seeds)
        while sum("score" in trial for trial in study.trials) < trials:
            study.add_trial(_draw(space, study.trials))
        number = study.best_number()
        best = study.trials[number]
        write_text(folder / "best.yaml", Settings(study.options_of(best)).dump(test_after_fit=True))
    print(f"Best: trial {number}, with {best['score']:.4f} on validation.")
    print(f"Train it with: dfnets fit --config {shell_words(folder / 'best.yaml')}")


class _Study:
    """Holds the trials of a folder, and keeps `study.json` up to date with them."""

    def __init__(self, config: str, options: Options, folder: Path, seeds: int) -> None:
        self._config, self._options, self._folder, self._seeds = config, options, folder, seeds
        self._settings = {
            "config": load_config(config),
            "options": by_content(options),
            "seeds": seeds,
        }
        self._ledger = Ledger(folder / "results.csv", "--output")
        self.trials = _read_trials(folder, self._settings)
        for trial in self.trials:
            self._ledger.require_data(trial.get("data", ""), self.options_of(trial))

    def options_of(self, trial: Trial) -> Options:
        return [("config", self._config), *self._options, *_chosen(trial)]

    def add_trial(self, params: dict[str, Any]) -> None:
        trial: Trial = {"params": params}
        self.trials.append(trial)
        try:
            self._score(trial)
        except (ValueError, TypeError, RuntimeError, MemoryError):
            self._save()  # so that the next call draws another trial
            raise
        self._save()
        shown = "diverged" if trial["score"] is None else f"{trial['score']:.4f}"
        chosen = shell_words(*(f"--{key}={value}" for key, value in _chosen(trial)))
        print(f"trial {len(self.trials) - 1}: {shown}  {chosen}", flush=True)

    def best_number(self) -> int:
        """Format 1 does not say what data its scores are for, so none is reported unchecked."""
        while True:
            number = _best(self.trials)
            if self.trials[number].get("data"):
                return number
            print(f"Scoring number {number} again, since its data was not recorded.", flush=True)
            self._score(self.trials[number])
            self._save()

    def _score(self, trial: Trial) -> None:
        overrides = [*self._options, *_chosen(trial)]
        scores: list[float] = []
        for seed in range(_FIRST_SEED, _FIRST_SEED + self._seeds):
            result = self._ledger.run(self._config, overrides, seed, measure=_objective)
            if "diverged" in result.metrics:
                break
            scores.append(result.metrics["objective"])
        mean = statistics.mean(scores) if len(scores) == self._seeds else None
        trial.update(score=mean, data=result.data)

    def _save(self) -> None:
        study = {
            "format_version": _FORMAT_VERSION,
            "settings": self._settings,
            "trials": self.trials,
        }
        write_text(self._folder / "study.json", json.dumps(study, indent=1, default=str) + "\n")


def _objective(run: Run) -> dict[str, float]:
    """Higher is better. Classifiers that stop on the loss are still compared by accuracy."""
    name = str(run.recorder.monitor)
    sign = -1 if run.recorder.mode == "min" else 1
    if name == "val_loss" and getattr(run.model, "default_monitor", None) == "val_accuracy":
        name, sign = "val_accuracy", 1
    if name not in run.metrics:
        raise ValueError(
            "a trial has no validation score to be compared by; let the runs validate, and name "
            "any unusual metric with --monitor and --monitor_mode."
        )
    return {"objective": sign * run.metrics[name]}


def _best(history: list[Trial]) -> int:
    scores = {n: t["score"] for n, t in enumerate(history) if _has_score(t)}
    if not scores:
        raise RuntimeError("the loss became NaN in every trial; search lower learning rates.")
    return max(scores, key=scores.__getitem__)


def _has_score(trial: Trial) -> bool:
    return trial.get("score") is not None and not math.isnan(trial["score"])


def _chosen(trial: Trial) -> Options:
    """Returns a trial's parameters as options, with floats rounded to three digits."""
    return [
        (name, repr(float(f"{value:.3g}")) if isinstance(value, float) else str(value))
        for name, value in trial["params"].items()
    ]


def _optuna() -> ModuleType:
    try:
        import optuna
    except ImportError:
        raise RuntimeError("tune needs Optuna; run pip install optuna.") from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def _read_space(config: str) -> dict[str, Any]:
    """Returns a config's `search` section as Optuna's distributions."""
    search = load_config(config).get("search")
    kinds = _optuna().distributions
    if not isinstance(search, dict) or not search:
        raise ValueError(f"{config} needs a section such as `search: {{model.steps: [4, 10]}}`.")
    space = {}
    for name, values in search.items():
        if isinstance(values, list) and values:
            choices = [value if isinstance(value, str) else json.dumps(value) for value in values]
            space[name] = kinds.CategoricalDistribution(choices)
        elif isinstance(values, dict) and set(values) - {"log"} == {"low", "high"}:
            low, high, log = values["low"], values["high"], bool(values.get("log"))
            if isinstance(low, int) and isinstance(high, int):
                space[name] = kinds.IntDistribution(low, high, log=log)
            else:
                space[name] = kinds.FloatDistribution(float(low), float(high), log=log)
        else:
            raise ValueError(
                f"{config}: search {name} must be a list, or have low, high and maybe log."
            )
    return space


def _draw(space: dict[str, Any], history: list[Trial]) -> dict[str, Any]:
    """Draws the next parameters from the history alone, so an interrupted trial comes again."""
    optuna = _optuna()
    sampler = optuna.samplers.TPESampler(seed=len(history), n_startup_trials=6)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial in (trial for trial in history if "score" in trial):
        pruned = {"state": optuna.trial.TrialState.PRUNED}
        outcome = {"value": trial["score"]} if _has_score(trial) else pruned
        study.add_trial(optuna.create_trial(params=trial["params"], distributions=space, **outcome))
    return dict(study.ask(space).params)


def _read_trials(folder: Path, settings: dict[str, Any]) -> list[Trial]:
    """Returns the trials so far, unless one of them was scored under other settings."""
    if (path := folder / "study.json").exists():
        try:
            study = json.loads(path.read_bytes())
            check_version(str(path), study["format_version"], _FORMAT_VERSION)
            stored, trials = study["settings"], study["trials"]
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            raise ValueError(
                f"{path} is damaged; delete it, and the same command finds the finished runs again."
            ) from None
    elif (folder / "study.jsonl").exists():
        stored, trials = study_of_format_1(folder / "study.jsonl", _optuna())
        stored["options"] = [list(option) for option in by_content(stored["options"])]
    elif (folder / "best.yaml").exists() and not (folder / "results.csv").exists():
        raise FileExistsError(f"{folder} has a best.yaml but no study; choose another --output.")
    else:
        return []
    if stored == json.loads(json.dumps(settings, default=str)):
        return trials
    if any("score" in trial for trial in trials):
        raise ValueError(f"{folder} holds a study of other settings; choose another --output.")
    return []
