"""Reads the results and the studies of format 1, and keeps the hashes of format 2 the same."""

import json
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Options = list[tuple[str, str]]

# Options of `Files` that came later than results of format 2, with their defaults.
_LATER_DATA_OPTIONS = {"use_times": True, "skip_bad_rows": False}


def hashed_data_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Leaves out what is unset, so that a new option does not make the same data look other."""
    return {
        name: value
        for name, value in arguments.items()
        if value is not None and value is not _LATER_DATA_OPTIONS.get(name)
    }


def result_of_format_1(row: list[str], may_be_cut: bool) -> list[str]:
    """Adds the cells of the data and the metrics, unless the row was cut off before its time."""
    is_cut = may_be_cut and len(row) > 1 and bool(row[-2]) and not row[-1]
    return row if is_cut else [*row, "", "{}"]


def digest_of_format_1(settings: str, stored: str, digest: Callable[[str, list[str]], str]) -> str:
    """Format 1 gave `--key value` another digest than `--key=value`. This returns the latter.

    `digest` hashes a config and the words of its options.
    """
    config, (options, words) = settings.partition(" ")[0], _options_in(settings)
    with suppress(FileNotFoundError):
        if len(words) > len(options) and digest(config, words) == stored:
            return digest(config, [f"--{key}={value}" for key, value in options])
    return stored


def study_of_format_1(path: Path, optuna: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Returns the settings and trials in Optuna's journal, without any line that was cut off."""
    entries = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            entries.append(json.loads(line))
    if not entries:
        return {"config": None, "options": [], "seeds": 1}, []
    with tempfile.TemporaryDirectory() as scratch:
        file = f"{scratch}/journal"
        # The default lock is a symbolic link, which users of Windows may not make.
        lock = optuna.storages.journal.JournalFileOpenLock(file)
        journal = optuna.storages.journal.JournalFileBackend(file, lock)
        journal.append_logs(entries)
        storage = optuna.storages.JournalStorage(journal)
        study = optuna.create_study(study_name="dfnets", storage=storage, load_if_exists=True)
        config, typed, seeds = json.loads(study.user_attrs.get("settings", "[null, [], 1]"))
        trials = [
            {"params": trial.params}
            | ({"score": trial.value} if trial.state.name in ("COMPLETE", "PRUNED") else {})
            for trial in study.trials
        ]
    options, _ = _options_in(" ".join(typed))
    return {"config": config, "options": options, "seeds": seeds}, trials


def _options_in(typed: str) -> tuple[Options, list[str]]:
    """Returns the options in a command line of format 1, and the words that they were typed as."""
    found = re.findall(r"--([^ =]+)([ =])(.*?)(?= --|$)", typed)
    words = [[f"--{k}={v}"] if sign == "=" else [f"--{k}", v] for k, sign, v in found]
    return [(key, value) for key, _, value in found], [word for part in words for word in part]
