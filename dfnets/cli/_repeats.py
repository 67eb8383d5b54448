"""`fit --repeats`: the same run over seeds and splits, with the mean and spread of its scores."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from dfnets._checks import whole_number
from dfnets._files import write_text
from dfnets.cli._arguments import configs_in, separate, value_of
from dfnets.cli._folders import fresh_folder

_FORMAT_VERSION = 1


def repeats_in(arguments: list[str]) -> int:
    separated = separate(arguments)
    stated = [config["repeats"] for config in configs_in(separated) if "repeats" in config]
    given = value_of("--repeats", separated) or (stated or [1])[-1]
    return whole_number("repeats", int(given) if str(given).isdecimal() else given, 1)


def repeat(fit: Callable[[list[str]], Any], arguments: list[str], count: int) -> Any:
    """Run k adds k to the seed, and to the data's `split_seed` if it has one. Returns the last."""
    if value_of("--ckpt_path", arguments):
        raise ValueError("a resumed run cannot be repeated; omit --repeats or --ckpt_path.")
    folder = fresh_folder(value_of("--trainer.default_root_dir", arguments))
    runs: list[dict[str, Any]] = []
    seeds: dict[str, int] = {}
    for number in range(count):
        print(f"Run {number + 1} of {count}", flush=True)
        changed = [f"--{name}={first + number}" for name, first in seeds.items()]
        own = f"--trainer.default_root_dir={folder / str(number + 1)}"
        done = fit([*arguments, *changed, own, "--repeats=1"])
        runs.append(done.metrics)
        if number == 0:
            seeds["seed_everything"] = int(done.settings.seed_everything or 0)
            if "split_seed" in done.datamodule.hparams:
                seeds["data.split_seed"] = done.datamodule.hparams["split_seed"]
    scores = {
        name: _spread([run[name] for run in runs])
        for name in runs[0]
        if name.startswith(("val_", "test_", "baseline_"))
        if all(run.get(name) is not None for run in runs)
    }
    summary = {"format_version": _FORMAT_VERSION, "repeats": count, **scores}
    write_text(folder / "summary.json", json.dumps(summary, indent=2) + "\n")
    print(f"\nMean ± deviation over {count} runs, from {folder / 'summary.json'}:")
    for name, score in scores.items():
        print(f"  {name:34}{score['mean']:.4g} ± {score['deviation']:.2g}")
    return done


def _spread(values: list[float]) -> dict[str, Any]:
    return {"mean": np.mean(values), "deviation": np.std(values, ddof=1), "runs": values}
