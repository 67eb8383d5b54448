"""Configs and options, before any parser has seen them.

An option is a pair such as `("model.steps", "3")`, and a config is the option `("config", name)`.
"""

import json
import locale
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import yaml

import dfnets

Config = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Mapping[str, Any] | Iterable[tuple[str, Any]]
Options = list[tuple[str, str]]

# The options of `Files` whose values are the user's own text.
TEXT_OPTION = re.compile(r"split_by|missing_labels|(?!graph_)\w+_(?:columns?|sheet|separator)")
_TEXT_TAG, _NULL_TAG = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d*")
_EXPONENT = re.compile(r"[-+]?[\d._]+[eE][-+]?\d+")  # text to YAML, but a number to the parser
_SURROGATE_PAIR = re.compile(r"(?<!\\)\\ud[89ab]..\\ud[c-f]..")


def shipped_configs() -> Path:
    """Returns the folder of the configs that come with the package."""
    package = Path(dfnets.__file__).parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def find_config(name: str) -> str:
    """Returns `name`, unless no such file exists and a config of that name is shipped."""
    if _is_inline(name) or (Path(name).exists() and not Path(name).is_dir()):
        return name
    shipped = shipped_configs() / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not shipped.is_file():
        names = sorted(path.stem for path in shipped_configs().glob("*.yaml"))
        raise FileNotFoundError(f"no config {name}; give a file, or one of {', '.join(names)}.")
    return str(shipped)


def load_config(name: str) -> dict[str, Any]:
    """Returns the content of a config that is given as a file, a shipped name or JSON."""
    with _as_yaml(name):
        root, _ = _read_config(name)
        config = root and yaml.SafeLoader("").construct_document(root)
    if not isinstance(config, dict | None):
        raise ValueError(f"{name} is no config; see configs/files.yaml for one.")
    return config or {}


def is_settings_file(key: str, value: str) -> bool:
    """Says whether an option names a file with a config, or with one of its sections."""
    return key in ("config", "model", "data", "trainer") and os.path.isfile(value)


def config_argument(name: str) -> str:
    """Returns a config as the parser must get it: its path, or its text if it would be misread."""
    with _as_yaml(name):
        root, was_quoted = _read_config(name)
    found = find_config(name)
    is_misread = was_quoted or not (_is_inline(found) or _is_right_in_locale(Path(found)))
    return yaml.serialize(root, allow_unicode=True) if is_misread else found


def _is_inline(name: str) -> bool:
    return name.lstrip().startswith("{")


def _is_right_in_locale(path: Path) -> bool:
    """The parser opens a file in the locale's encoding, which on Windows is a code page."""
    content = path.read_bytes()
    return content.decode(locale.getpreferredencoding(False), "replace").encode() == content


@contextmanager
def _as_yaml(name: str) -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise ValueError(f"{name} is not valid YAML: {error}") from None


def _read_config(name: str) -> tuple[Any, bool]:
    """Returns a config's YAML nodes, and whether any name of a column or label got quotes.

    Without them `007` would be read as 7, and `no` as false.
    """
    found = find_config(name)
    text = found if _is_inline(found) else Path(found).read_bytes()
    root = yaml.compose(text, yaml.SafeLoader)
    scalars = (node for node in _names_in(root) if isinstance(node, yaml.ScalarNode))
    misread = [scalar for scalar in scalars if _would_be_retyped(scalar)]
    for scalar in misread:
        scalar.tag, scalar.style = _TEXT_TAG, "'"
    return root, bool(misread)


def _names_in(config: yaml.Node | None) -> Iterator[yaml.Node]:
    """Yields the nodes that hold the user's own text among a config's options of `Files`."""
    data = _entries(_entries(config).get("data"))
    if "class_path" in data and not str(data["class_path"].value).endswith("Files"):
        return
    for option, node in (data | _entries(data.get("init_args"))).items():
        if not TEXT_OPTION.fullmatch(option) or node.tag == _NULL_TAG:
            continue
        if isinstance(node, yaml.MappingNode):
            yield from (key for key, _ in node.value)
        else:
            yield from node.value if isinstance(node, yaml.SequenceNode) else [node]


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): value for key, value in pairs}


def _would_be_retyped(node: yaml.ScalarNode) -> bool:
    """A whole number stays one, since it reads back as it was written."""
    if node.style or _WHOLE_NUMBER.fullmatch(node.value):
        return False
    return node.tag != _TEXT_TAG or bool(_EXPONENT.fullmatch(node.value))


def as_typed(value: Any) -> str:
    """Writes a value as one would type it on a command line."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    # JSON writes an emoji as two escapes, which YAML would read as two characters.
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), _as_yaml_line(value))


def _as_yaml_line(value: Any) -> str:
    """Writes JSON, but for what that lacks: keys that are numbers, infinity and NaN."""
    if isinstance(value, dict):
        entries = (f"{_as_key(key)}{_as_yaml_line(item)}" for key, item in value.items())
        return "{" + ",".join(entries) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_as_yaml_line, value)) + "]"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("inf", ".inf").replace("nan", ".nan")
    return json.dumps(value, default=str)


def _as_key(key: object) -> str:
    return f"{json.dumps(key)}:" if isinstance(key, str) else f"{_as_yaml_line(key)}: "


def as_options(config: Config | None, overrides: Overrides = ()) -> Options:
    """Joins a config and its overrides into one list of options."""
    pairs = list(overrides.items() if isinstance(overrides, Mapping) else overrides)
    first = [] if config is None else [("config", config)]
    return [(key, as_typed(value)) for key, value in (*first, *pairs)]


def last_value(name: str, options: Options) -> Any:
    """Returns the last value of an option, or else the last that a config gives it, or None."""
    if (typed := dict(options).get(name)) is not None:
        return None if typed == "null" else typed
    found = None
    for config in (load_config(value) for key, value in options if key == "config"):
        with suppress(KeyError, TypeError):
            stated: Any = reduce(getitem, name.split("."), config)
            found = found if stated is None else stated
    return found


def section(name: str, options: Options) -> Iterator[tuple[str, str]]:
    """Yields the options of one section, such as "data", those within configs included."""
    for key, value in options:
        if key == "config" and (part := load_config(value).get(name)):
            yield name, as_typed(part)
        elif key.partition(".")[0] == name:
            yield key, value
