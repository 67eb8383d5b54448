"""The settings that a checkpoint supplies, and the checks of a command's options against it.

Only the package's own classes are ever made from a checkpoint. Any other must come from a config.
"""

import os
from pathlib import Path
from typing import Any

import dfnets.data
from dfnets._plain import are_same, require_known
from dfnets._shell import shell_words
from dfnets.data import Arrays, GraphDataModule, paths_in
from dfnets.experiments._configs import Options, last_value
from dfnets.experiments._parser import FROM_DATA
from dfnets.training import (
    SECTION,
    TASKS,
    BaseTask,
    NodePredictor,
    Recorded,
    changed_settings_in,
    data_record_in,
    parts_in,
    settings_of,
)

Checkpoint = dict[str, Any]


def require_same_task(checkpoint: Checkpoint, task: Recorded, *, resumes: bool) -> None:
    """Refuses a task whose settings contradict those that the checkpoint was trained with."""
    _require_same_parts(checkpoint, task, resumes=resumes)
    # A LearningRateFinder replaces the config's rate, which no score or prediction depends on.
    # Trees are trained anew after the last epoch, so a resumed run may gain or lose them.
    free = ["backend", "recompute", *(["trees"] if resumes else ["learning_rate", "lr"])]
    free += changed_settings_in(checkpoint)
    # A user's module with loaders of its own is given other data through its settings.
    may_read_other_files = not resumes and not isinstance(task, BaseTask)
    settings = settings_of(task)
    for key, then in checkpoint["hyper_parameters"].items():
        now = settings.get(key, then)  # a module may add some later
        names_a_file = isinstance(now, str) and os.path.exists(now)
        if key in free or are_same(now, then) or (names_a_file and may_read_other_files):
            continue
        origin = "the data" if key in FROM_DATA else f"--model.{key}"
        raise ValueError(
            f"{origin} gives {key}={now}, but the checkpoint was trained with {then}; use the "
            "settings of its run, or start a new one."
        )


def _require_same_parts(checkpoint: Checkpoint, task: Recorded, *, resumes: bool) -> None:
    stored = parts_in(checkpoint)
    are_shipped = "task" not in stored and "task" not in task.own_parts
    if are_shipped and type(task).__name__ != (name := _task_name(checkpoint)):
        raise ValueError(
            f"the options give the task {type(task).__name__}, but the checkpoint has "
            f"{name}; use the settings of its run, or start a new one."
        )
    roles = ["task", "network", *(["optimizer", "lr_scheduler"] if resumes else [])]
    for role in roles:
        then, now = stored.get(role), task.own_parts.get(role)
        # A run that was started from Python knows only the class.
        is_same_class = _last_name(str(now).partition("(")[0]) == _last_name(str(then))
        was_our_task = role == "task" and not then  # whose weights may serve a subclass
        if now != then and not is_same_class and not was_our_task:
            raise ValueError(
                f"the options give the {role} {now or 'of dfnets'}, but the checkpoint has "
                f"{then or 'that of dfnets'}; use the settings of its run, or start a new one."
            )


def _last_name(dotted: str) -> str:
    return dotted.rpartition(".")[2]


def require_run_files(checkpoint: Checkpoint, data: GraphDataModule) -> None:
    """Says which options to set when the files that a run was trained on have moved."""
    stored = _stored_paths(checkpoint)
    lost = [
        name
        for name, file in paths_in(dict(data.hparams)).items()
        if name != "root" and name in stored and not Path(file).exists()
        if Path(file).name == Path(stored[name]).name
    ]
    if lost:
        raise FileNotFoundError(
            f"the run was trained on {stored[lost[0]]}, which is not found; say where its files "
            f"are now, with {' and '.join(f'--data.{name}' for name in lost)}."
        )


def find_checkpoint(path: str, options: Options) -> str:
    """Takes Lightning's "last" and "best" for those checkpoints of the run's folder."""
    if path not in ("last", "best") or Path(path).is_file():
        return path
    if (folder := last_value("trainer.default_root_dir", options)) is None:
        raise ValueError(
            f"--ckpt_path {path} needs the run's folder; set --trainer.default_root_dir."
        )
    return str(Path(folder, f"{path}.ckpt"))


def own_config(path: str) -> str:
    return f"--config {shell_words(Path(path).with_name('config.yaml'))}"


def require_classes(checkpoint: Checkpoint, path: str, options: Options) -> None:
    """Asks for the classes that a checkpoint only names, if no option can supply them."""
    parts = parts_in(checkpoint)
    own = parts.get("task") or parts.get("network")
    if own and not _may_supply("model", options):
        raise ValueError(
            f"the checkpoint was trained with {own}, and loading never imports a class; add "
            f"{own_config(path)}."
        )


def require_data_class(checkpoint: Checkpoint, path: str, options: Options) -> None:
    """Asks for data that a checkpoint cannot make again, if no option can supply it."""
    source = data_record_in(checkpoint).source
    if source and not stored_data(checkpoint) and not _may_supply("data", options):
        raise ValueError(
            f"the checkpoint was trained on {source['name']!r:.80}, which loading cannot make; "
            f"add {own_config(path)}, or give the data with --data."
        )


def _may_supply(section: str, options: Options) -> bool:
    return any(key.partition(".")[0] in ("config", section) for key, _ in options)


def stored_model(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns a checkpoint's model as a config. A task of the user's own needs its real config."""
    if "task" in parts_in(checkpoint):
        return {}
    if (name := _task_name(checkpoint)) not in TASKS:
        raise ValueError(f"the checkpoint has the task {name!r:.60}, which this dfnets lacks.")
    TASKS[name].check_stored(stored := checkpoint["hyper_parameters"])
    settings = {key: value for key, value in stored.items() if key not in FROM_DATA}
    if TASKS[name] is NodePredictor:
        return {"model": settings}
    return {"model": {"class_path": f"dfnets.training.{name}", "init_args": settings}}


def _task_name(checkpoint: Checkpoint) -> str:
    return checkpoint[SECTION].get("task") or NodePredictor.__name__


def stored_data(checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns a checkpoint's data as a config, if it is one of this package's DataModules."""
    source = data_record_in(checkpoint).source or {}
    name = str(source.get("name"))
    known = getattr(dfnets.data, name) if name in dfnets.data.__all__ else None
    if not isinstance(known, type):
        return {}
    reads_its_own_data = GraphDataModule in known.__mro__[1:] and not issubclass(known, Arrays)
    if not reads_its_own_data:
        return {}
    require_known(source["arguments"], known)
    return {"data": {"class_path": f"dfnets.data.{name}", "init_args": source["arguments"]}}


def _stored_paths(checkpoint: Checkpoint) -> dict[str, str]:
    return paths_in(stored_data(checkpoint).get("data", {}).get("init_args", {}))


def with_run_files(checkpoint: Checkpoint, path: str, options: Options) -> Options:
    """Points a run's own config at the run's files, since its paths hold only where it started."""
    paths = _stored_paths(checkpoint).items()
    present = [(f"data.{name}", file) for name, file in paths if Path(file).exists()]
    own, result = Path(path).with_name("config.yaml").resolve(), Options()
    for key, value in options:
        is_own = key == "config" and "{" not in value and Path(value).resolve() == own
        result += [(key, value), *(present if is_own else [])]
    return result
