"""Describes what programs may rely on. Run on a release, it writes that release's sample."""

import contextlib
import importlib
import inspect
import io
import json
import re

import torch

from dfnets.cli import main

PACKAGES = ["", ".cli", ".data", ".filters", ".graph", ".nn", ".nn.baselines", ".ops", ".training"]
COMMANDS = ["fit", "validate", "test", "predict", "inspect", "plot", "tune", "reproduce"]
COMMANDS += ["design", "filter", "info"]


def parameters(function):
    """Each as `name`, `name=default`, `*name` or `**name`, with `*` before keyword-only ones."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    marker = ["*"] * any(p.kind == p.KEYWORD_ONLY for p in bare)
    first = next((i for i, p in enumerate(bare) if p.kind == p.KEYWORD_ONLY), len(bare))
    return [*map(str, bare[:first]), *marker, *map(str, bare[first:])]


def members(kind):
    """The public attributes that this package gives a class."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("dfnets")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if name == "__init__" or not name.startswith("_"))


def names():
    found = {}
    for package in PACKAGES:
        module = importlib.import_module(f"dfnets{package}")
        for name in module.__all__:
            value, path = getattr(module, name), f"dfnets{package}.{name}"
            found[path] = parameters(value) if inspect.isfunction(value) else None
            for member in members(value) if inspect.isclass(value) else []:
                held = getattr(value, member, None)
                is_method = inspect.isfunction(held) or inspect.ismethod(held)
                found[f"{path}.{member}"] = parameters(held) if is_method else None
    return found


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(list(arguments))
    return text.getvalue()


def options():
    """Every command's options. Those of `fit` are also its config keys."""
    flags = {
        c: re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w.]+)", printed(c, "--help"), re.M)
        for c in COMMANDS
    }
    # Lightning answers for the trainer's options.
    return {c: sorted({f for f in flags[c] if not f.startswith("--trainer")}) for c in COMMANDS}


def schemas():
    found = torch._C._jit_get_all_schemas()
    return sorted(str(schema) for schema in found if schema.name.startswith("dfnets::"))


if __name__ == "__main__":
    rows = {**names(), "options": options(), "schemas": schemas()}
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items()) + "\n}")
