"""`tune`: Optuna over the `search` section of a config. It never scores the test nodes."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

from dfnets._files import write_text
from dfnets.cli._arguments import find_config, load_config
from dfnets.cli._fit import Training
from dfnets.cli._quiet import fit_quietly

_FIRST_SEED = 1000  # apart from the seeds that results are reported for
_ORDINARY_RUN = {
    "seed_everything": 0,
    "test_after_fit": True,
    "save_seconds": 10.0,
    "compare": True,
    "trainer.enable_progress_bar": None,
}


def run(command: str, arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        f"dfnets {command}", epilog="Other options go to `fit`.", allow_abbrev=False
    )
    parser.add_argument("--config", required=True, help="with a `search` section")
    parser.add_argument("--output", required=True, type=Path, help="the study's folder")
    parser.add_argument("--trials", type=int, default=50, help="in all, finished ones included")
    parser.add_argument("--seeds", type=int, default=1, help="runs to average in each trial")
    options, for_fit = parser.parse_known_args(arguments)
    if min(options.trials, options.seeds) < 1:
        parser.error("--trials and --seeds must be at least 1")
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend
    except ImportError:
        raise RuntimeError("tune needs Optuna; run pip install optuna.") from None

    config = find_config(options.config)
    settings = _read_config(config)
    space = settings["search"]
    options.output.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = JournalFileBackend(str(options.output / "study.jsonl"))
    storage = optuna.storages.JournalStorage(journal)
    study = optuna.create_study(
        study_name="dfnets", storage=storage, direction="maximize", load_if_exists=True
    )
    identity = json.dumps([settings, for_fit, options.seeds])
    if study.user_attrs.get("settings", identity) != identity:
        raise ValueError(
            f"{options.output} holds a study of other settings; choose another folder."
        )
    study.set_user_attr("settings", identity)
    # Seeded by the trials so far, so that a resumed study does not draw the first ones again.
    study.sampler = optuna.samplers.TPESampler(seed=len(study.trials), n_startup_trials=6)

    def objective(trial: Any) -> float:
        chosen = [f"--{name}={_suggest(trial, name, values)}" for name, values in space.items()]
        scores = []
        for seed in range(_FIRST_SEED, _FIRST_SEED + options.seeds):
            try:
                done = fit_quietly(
                    config, [*for_fit, *chosen, f"--seed_everything={seed}"], test=False
                )
            except FloatingPointError:
                raise optuna.TrialPruned from None
            scores.append(_score(done))
        trial.set_user_attr("config", done.saved_config(**_ORDINARY_RUN))
        print(
            f"trial {trial.number}: {statistics.mean(scores):.4f}  {' '.join(chosen)}", flush=True
        )
        return statistics.mean(scores)

    states = optuna.trial.TrialState
    finished = len(study.get_trials(states=(states.COMPLETE, states.PRUNED)))
    study.optimize(objective, n_trials=max(0, options.trials - finished))
    if not study.get_trials(states=(states.COMPLETE,)):
        raise RuntimeError("the loss became NaN in every trial; search lower learning rates.")
    write_text(options.output / "best.yaml", study.best_trial.user_attrs["config"])
    print(f"Best: trial {study.best_trial.number}, with {study.best_value:.4f} on validation.")
    print(f"Train it with --config {options.output / 'best.yaml'}")


def _score(done: Training) -> float:
    """Higher is better. Classifiers that stop on the loss are still compared by accuracy."""
    name = str(done.recorder.monitor)
    if name == "val_loss" and done.model.default_monitor == "val_accuracy":
        name = "val_accuracy"
    return done.metrics[name] * (-1 if done.model.metric_mode(name) == "min" else 1)


def _read_config(config: str) -> dict[str, Any]:
    """With its `search` section checked."""
    settings = load_config(config)
    space = settings.get("search") if isinstance(settings, dict) else None
    if not isinstance(space, dict) or not space:
        raise ValueError(f"{config} needs a section such as `search: {{model.steps: [4, 10]}}`.")
    for name, values in space.items():
        is_range = isinstance(values, dict) and set(values) - {"log"} == {"low", "high"}
        if not is_range and not (isinstance(values, list) and values):
            raise ValueError(
                f"{config}: search {name} must be a list, or have low, high and maybe log."
            )
    return settings


def _suggest(trial: Any, name: str, values: Any) -> str:
    if isinstance(values, list):
        return trial.suggest_categorical(
            name, [v if isinstance(v, str) else json.dumps(v) for v in values]
        )
    low, high, log = values["low"], values["high"], bool(values.get("log"))
    if isinstance(low, int) and isinstance(high, int):
        return str(trial.suggest_int(name, low, high, log=log))
    return repr(float(f"{trial.suggest_float(name, float(low), float(high), log=log):.3g}"))
