"""Turns configs, options and a checkpoint into the settings of a run, and those into its parts.

Options apply in their order, after the settings that a checkpoint holds.
"""

import inspect
import pkgutil
import re
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning import Callback
from torch import Tensor

from dfnets._formats import check_version
from dfnets._lightning import adopted
from dfnets._plain import plain_part
from dfnets.data import GraphDataModule
from dfnets.experiments._configs import Options, as_options, last_value, section
from dfnets.experiments._parser import (
    CONFIG_VERSION,
    FROM_DATA,
    RANK_TIMEOUT,
    callbacks_parser,
    data_parser,
    instantiate,
    model_form,
    model_parser,
    parse_options,
    run_parser,
)
from dfnets.experiments._ranks import first_hosts_file
from dfnets.experiments._stored import (
    Checkpoint,
    find_checkpoint,
    own_config,
    require_classes,
    require_data_class,
    require_run_files,
    require_same_task,
    stored_data,
    stored_model,
    with_run_files,
)
from dfnets.training import (
    SECTION,
    BaseTask,
    NodePredictor,
    Workflow,
    parts_in,
    read_checkpoint,
    recorded,
    require_finished,
    workflow_of,
)

_UNLESS_GIVEN = {"task": "multiclass", "directed": False}  # by the data, or by a checkpoint
# YAML writes the text 1e3 without quotes, and the parser would read it back as a number.
_EXPONENT_AS_TEXT = re.compile(
    r"^( *(?:- |\w+: )?)([-+]?(?:\d+[eE][-+]?|\d*\.\d*[eE])\d+)(?=:|$)", re.M
)
_UNWRITTEN = "Unable to serialize instance"  # the parser writes this for a default such as ReLU()


class Settings:
    """The checked settings of `fit`, `validate` or `test`.

    Attributes:
        values: Every setting, with its default where none was given.
        checkpoint: What the checkpoint of `ckpt_path` holds but for its weights, or else None.
    """

    def __init__(self, options: Options, command: str = "fit") -> None:
        self.checkpoint: Checkpoint | None = None
        if path := last_value("ckpt_path", options):
            timeout = float(last_value("rank_timeout", options) or RANK_TIMEOUT)
            path = first_hosts_file(find_checkpoint(path, options), timeout)
            options = self._after_checkpoint(path, options, command)
        self._parser = run_parser(command, model_form(options))
        self.values: Any = parse_options(self._parser, options)
        check_version("the config", self.values.format_version, CONFIG_VERSION)

    def instantiate(self) -> Any:
        """Returns the values with objects in place of classes, but for the trainer and task."""
        built = instantiate(self._parser, self.values)
        adopted([built.get("data"), *vars(built.trainer).values()])
        return built

    def dump(self, **changes: Any) -> str:
        """Returns the whole config as YAML. It names no folder, so it serves for a new run too."""
        config = self.values.clone()
        config.ckpt_path = config.trainer.default_root_dir = None
        for key, value in changes.items():
            config[key] = value
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", rf"\s*{_UNWRITTEN}")
            text = self._parser.dump(config, skip_unset=False)
        return _edited(text, _drop_unwritten) if _UNWRITTEN in text else text

    def dump_with_plan(self, plan: Mapping[str, Any] | None) -> str:
        """Returns the config with the data's options as they were filled in from its files."""
        if not plan:
            return self.dump()

        def fill_in(config: dict[str, Any]) -> None:
            options = config["data"].get("init_args", {})
            options |= {name: value for name, value in plan.items() if name in options}

        return _edited(self.dump(), fill_in)

    def _after_checkpoint(self, path: str, options: Options, command: str) -> Options:
        """Returns the options, preceded by the settings that the checkpoint holds."""
        checkpoint = read_checkpoint(path)
        if command == "fit" and "optimizer_states" not in checkpoint:
            raise ValueError(f"{path} holds only weights; resume from the run's last.ckpt.")
        if command == "fit" and "config" not in dict(options):
            raise ValueError(f"to resume, add {own_config(path)}.")
        if command != "fit":
            require_finished(checkpoint, path)
        require_classes(checkpoint, path, options)
        require_data_class(checkpoint, path, options)
        checkpoint[SECTION].pop("carried", None)  # it is large, and the trainer reads it anew
        self.checkpoint = {key: checkpoint[key] for key in (SECTION, "hyper_parameters")}
        stored = stored_model(checkpoint) | stored_data(checkpoint)
        stored["trainer"] = {"precision": checkpoint[SECTION].get("precision")}
        options = with_run_files(checkpoint, path, options)
        return [*as_options(stored), *options, ("ckpt_path", path)]


def _edited(text: str, edit: Callable[[dict[str, Any]], None]) -> str:
    """Returns a dumped config after `edit` has changed its content."""
    header, _, body = text.partition("\n")
    edit(config := yaml.safe_load(body))
    body = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    return header + "\n" + _EXPONENT_AS_TEXT.sub(r"\1'\2'", body)


def _drop_unwritten(config: object) -> None:
    """Leaves out the arguments that YAML cannot hold, so that they get their defaults again."""
    if isinstance(config, list):
        for item in config:
            _drop_unwritten(item)
    elif isinstance(config, dict):
        _drop_unwritten(list(config.values()))
        arguments = config.get("init_args") or {}
        for name in [name for name, value in arguments.items() if _UNWRITTEN in str(value)]:
            del arguments[name]


def task_class(values: Namespace) -> type:
    """Returns the class of the LightningModule that parsed values describe."""
    named = values.model.get("class_path")
    return NodePredictor if named is None else pkgutil.resolve_name(named)


def make_workflow(
    values: Namespace, built: Namespace, data: Any, stored: Mapping[str, Any] | None
) -> Workflow:
    """Makes the task that the parsed `values` describe, within its workflow.

    Args:
        built: The instantiated form of `values`.
        data: Gives the task's sizes. If it is None, `stored` does.
        stored: The settings of the task's checkpoint, if it has one.
    """
    kind, given, written = task_class(values), built.model, values.model
    if "class_path" in given:
        given, written = (part.get("init_args", Namespace()) for part in (given, written))
    arguments = vars(given) | values.model.get("dict_kwargs", {})
    fact = (stored or {}).get if data is None else partial(_fact_of, data)
    arguments |= _from_facts(kind, arguments, fact)
    workflow = workflow_of(kind)
    arguments |= workflow.decide(arguments, data, stored)
    task = recorded(kind(**arguments), arguments)
    chosen = {"network": written.get("network")}
    chosen |= {role: values.get(role) for role in ("optimizer", "lr_scheduler")}
    calls = {role: _as_call(part) for role, part in chosen.items() if isinstance(part, Namespace)}
    task.own_parts = {**task.own_parts, **calls}
    return workflow(task)


def load_workflow(checkpoint: Checkpoint, path: str, options: Options) -> Workflow:
    """Returns the trained task of the checkpoint that was read from `path`, within its workflow."""
    require_finished(checkpoint, path)
    require_classes(checkpoint, path, options)
    if not parts_in(checkpoint).keys() & {"task", "network"}:  # no config is needed for a class
        options = [option for option in options if option[0] != "config"]
    of_model = list(section("model", [*as_options(stored_model(checkpoint)), *options]))
    parser = model_parser(model_form(of_model))
    values = parse_options(parser, of_model)
    built = instantiate(parser, values)
    workflow = make_workflow(values, built, None, checkpoint["hyper_parameters"])
    require_same_task(checkpoint, workflow.task, resumes=False)
    workflow.restore(checkpoint, path)
    if not isinstance(workflow.task, BaseTask):  # which predicts by a method of its own
        workflow.callbacks = _callbacks_in(options)
    return workflow


def _callbacks_in(options: Options) -> list[Callback]:
    if not (written := last_value("trainer.callbacks", options)):
        return []
    parser = callbacks_parser()
    values = parse_options(parser, as_options(None, {"callbacks": written}))
    made = instantiate(parser, values).callbacks
    return adopted(made if isinstance(made, list) else [made])


def load_data(options: Options, checkpoint: Checkpoint | None = None, path: str = "") -> Any:
    """Returns the DataModule of the config, or else of the checkpoint, as the options change it.

    It is None for a module that was trained with loaders of its own.
    """
    start = {"data": {"class_path": "dfnets.data.Files"}}
    if checkpoint:
        require_data_class(checkpoint, path, options)
        if not checkpoint[SECTION].get("data") and not any(section("data", options)):
            return None
        configs = [option for option in options if option[0] == "config"]
        start |= {} if any(section("data", configs)) else stored_data(checkpoint)
        options = with_run_files(checkpoint, path, options)
    parser = data_parser()
    values = parse_options(parser, list(section("data", [*as_options(start), *options])))
    data = adopted(instantiate(parser, values).data)
    if checkpoint and isinstance(data, GraphDataModule):
        require_run_files(checkpoint, data)
    return data


def _from_facts(kind: type, given: Mapping[str, Any], fact: Callable[[str], Any]) -> dict[str, Any]:
    """Returns the arguments that the data sets. Those that it cannot keep their defaults."""
    parameters = dict(inspect.signature(kind).parameters)
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    if issubclass(kind, NodePredictor) and takes_any:  # it passes them on
        parameters = dict(inspect.signature(NodePredictor).parameters) | parameters
    found = {}
    for name in (FROM_DATA.keys() & parameters.keys()) - given.keys():
        is_required = parameters[name].default is inspect.Parameter.empty
        if (value := fact(name)) is not None:
            found[name] = value
        elif is_required and name in _UNLESS_GIVEN:
            found[name] = _UNLESS_GIVEN[name]
        elif is_required:
            raise ValueError(
                f"{kind.__name__} needs {name}; set --model.{name}, or give the DataModule a "
                f"{FROM_DATA[name]}."
            )
    return found


def _fact_of(data: Any, argument: str) -> Any:
    if isinstance(data, GraphDataModule):
        # A subclass may use the names task and directed for its own ends.
        holder = data.dataset if argument in _UNLESS_GIVEN else data
        return getattr(holder, FROM_DATA[argument], None)
    fact = getattr(data, FROM_DATA[argument], None)
    if isinstance(fact, Tensor):  # such as labels.max() + 1, which a checkpoint would not keep
        return fact.tolist()
    awaits_setup = type(fact) is int and fact == 0
    return None if callable(fact) or awaits_setup else fact


def _as_call(part: Namespace) -> str:
    given = {**part.as_dict().get("init_args", {}), **part.get("dict_kwargs", {})}
    return f"{part.class_path}({', '.join(f'{k}={v!r}' for k, v in plain_part(given).items())})"
