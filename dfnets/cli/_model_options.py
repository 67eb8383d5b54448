"""The `--model.*` options: which task they describe, how it is made, and whether a run had it."""

import inspect
import json
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentParser, Namespace

from dfnets._plain import plain_part
from dfnets.cli._arguments import configs_in, load_config
from dfnets.training import BaseTask, NodePredictor, parts_in

# A task's arguments that the data sets, and the DataModule's attribute for each.
LINKED = {"in_channels": "num_features", "out_channels": "num_classes", "task": "task"}
LINKED["directed"] = "directed"
UNLESS_GIVEN = {"task": "multiclass", "directed": False}  # by the data, or by a checkpoint
_FREE_TO_CHANGE = ("backend", "recompute")


def names_a_task(arguments: list[str]) -> bool:
    """Whether the options or their configs give `model` a class, and not just settings."""
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        flag, _, value = argument.partition("=")
        if flag in ("--model.class_path", "--model.help"):
            return True
        if flag == "--model" and _names_a_class(value or following):
            return True
    return any(_names_a_class(config.get("model")) for config in configs_in(arguments))


def _names_a_class(model: Any) -> bool:
    if isinstance(model, str) and ("{" in model or Path(model).is_file()):
        model = load_config(model)
    return isinstance(model, str) or (isinstance(model, dict) and "class_path" in model)


def add_model_options(parser: ArgumentParser, arguments: list[str]) -> None:
    """Without a class, the options stay flat, as `--help` and saved configs then show them."""
    options: dict[str, Any] = {"skip": set(LINKED), "instantiate": False, "fail_untyped": False}
    if names_a_task(arguments):
        default = {"class_path": "dfnets.training.NodePredictor"}
        parser.add_subclass_arguments(BaseTask, "model", default=default, **options)
    else:
        parser.add_class_arguments(NodePredictor, "model", sub_configs=True, **options)


def make_task(options: Namespace, built: Namespace, linked: Callable[[str], Any]) -> BaseTask:
    """Makes the task of parsed `options`, whose instantiated form is `built`."""
    kind: Any = NodePredictor
    given, written = built.model, options.model
    if "class_path" in given:
        kind = pkgutil.resolve_name(given.class_path)
        given, written = (part.get("init_args", Namespace()) for part in (given, written))
    parameters = inspect.signature(kind).parameters
    passes_on = issubclass(kind, NodePredictor) and any(
        p.kind == p.VAR_KEYWORD for p in parameters.values()
    )
    sizes = {name: linked(name) for name in LINKED if passes_on or name in parameters}
    task = kind(**sizes, **vars(given), **options.model.get("dict_kwargs", {}))
    chosen = {"network": written.get("network")}
    chosen |= {role: options.get(role) for role in ("optimizer", "lr_scheduler")}
    texts = {role: _as_text(part) for role, part in chosen.items() if isinstance(part, Namespace)}
    task.own_parts = {**task.own_parts, **texts}
    return task


def _as_text(part: Namespace) -> str:
    """A class and its arguments, written as a call."""
    given = {**part.as_dict().get("init_args", {}), **part.get("dict_kwargs", {})}
    return f"{part.class_path}({', '.join(f'{k}={v!r}' for k, v in plain_part(given).items())})"


def stored_model(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The config that a checkpoint can supply. A task of the user's own needs its real one."""
    stored = checkpoint["hyper_parameters"].items()
    return (
        {}
        if "task" in parts_in(checkpoint)
        else {"model": {k: v for k, v in stored if k not in LINKED}}
    )


def require_classes(checkpoint: dict[str, Any], arguments: list[str]) -> None:
    """Asks for the classes that a checkpoint only names, if nothing else can supply them."""
    has_options = any(a in ("--config", "-c") or a.startswith("--model") for a in arguments)
    parts = parts_in(checkpoint)
    if (own := parts.get("task") or parts.get("network")) and not has_options:
        raise ValueError(
            f"the checkpoint was trained with {own}, and loading never imports a class; add "
            "--config with the config.yaml of its run."
        )


def check_against(checkpoint: dict[str, Any], task: BaseTask, *, resumes: bool) -> None:
    """Refuses options that contradict a checkpoint."""
    stored = parts_in(checkpoint)
    for role in ("task", "network", *(("optimizer", "lr_scheduler") if resumes else ())):
        then, now = stored.get(role), task.own_parts.get(role)
        # A run that was started from Python knows only the class.
        is_same_class = (
            str(now).partition("(")[0].rpartition(".")[2] == str(then).rpartition(".")[2]
        )
        if now != then and not is_same_class and (then or role != "task"):
            raise ValueError(
                f"the options give the {role} {now or 'of dfnets'}, but the checkpoint has "
                f"{then or 'that of dfnets'}; use the settings of its run, or start a new one."
            )
    settings = plain_part(task.hparams)
    for key, value in checkpoint["hyper_parameters"].items():
        if key not in _FREE_TO_CHANGE and settings.get(key) != value:
            origin = "the data" if key in LINKED else f"--model.{key}"
            raise ValueError(
                f"{origin} gives {key}={settings.get(key)}, but the checkpoint was trained with "
                f"{value}; use the settings of its run, or start a new one."
            )


def restore_task(checkpoint: dict[str, Any], arguments: list[str]) -> tuple[BaseTask, list[str]]:
    """A checkpoint's trained task, and the arguments that are not about the model."""
    require_classes(checkpoint, arguments)
    own, others = list[str](), list[str]()
    for before, argument in zip(["", *arguments], arguments, strict=False):
        is_value = before.startswith("--model") and "=" not in before
        (own if argument.startswith("--model") or is_value else others).append(argument)
    # A config is read for its classes; with none of the user's own, the checkpoint says it all.
    configs = configs_in(arguments) if parts_in(checkpoint).keys() & {"task", "network"} else []
    models = [
        config["model"] for config in (stored_model(checkpoint), *configs) if "model" in config
    ]
    own = [*(f"--model={m if isinstance(m, str) else json.dumps(m)}" for m in models), *own]
    parser = ArgumentParser(prog="dfnets")
    add_model_options(parser, own)
    options, stored = parser.parse_args(own), checkpoint["hyper_parameters"]
    task = make_task(
        options, parser.instantiate(options), lambda name: stored.get(name, UNLESS_GIVEN.get(name))
    )
    check_against(checkpoint, task, resumes=False)
    return task.restore(checkpoint), others
