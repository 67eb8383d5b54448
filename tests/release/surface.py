"""Lists what the user docs show.

At a release, `python -m tests.release.surface` prints that release's sample.
"""

import contextlib
import doctest
import importlib
import inspect
import io
import json
import re

from dfnets.cli import main
from tests.manual import MODULES, PAGES, PYTHON_BLOCK, ROOT

COMMANDS = ["fit", "validate", "test", "predict", "inspect", "plot", "tune", "reproduce"]
COMMANDS += ["design", "filter", "info", "recommend"]


def parameters(function):
    """Each as `name`, `name=default`, `*name` or `**name`, with `*` before keyword-only ones."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    bare = [p for p in bare if not p.name.startswith("_")]
    marker = ["*"] * any(p.kind == p.KEYWORD_ONLY for p in bare)
    first = next((i for i, p in enumerate(bare) if p.kind == p.KEYWORD_ONLY), len(bare))
    # A function as a default prints with its address, which differs in each process.
    texts = [re.sub(r" at 0x\w+", "", str(p)) for p in bare]
    return [*texts[:first], *marker, *texts[first:]]


def describe(value):
    """The parameters of a function or a method, and None for anything else."""
    return parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else None


def shown_members(kind):
    """The reference shows a class's constructor, and the public members that have a docstring."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("dfnets")]
    for name, member in (item for base in own for item in vars(base).items()):
        if name == "__init__" or (not name.startswith("_") and has_own_docstring(member)):
            yield name


def has_own_docstring(member):
    is_defined = inspect.isroutine(member) or isinstance(member, property)
    return is_defined and bool(member.__doc__)


def names():
    found = {}
    for package in ["dfnets", *MODULES]:
        module = importlib.import_module(package)
        for name in module.__all__:
            found[f"{package}.{name}"] = describe(value := getattr(module, name))
            for member in sorted(shown_members(value)) if inspect.isclass(value) else []:
                found[f"{package}.{name}.{member}"] = describe(getattr(value, member))
    return found


def printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(list(arguments))
    return text.getvalue()


def options():
    """Every command's options. Those of `fit` are also its config keys."""
    flags = {
        c: re.findall(r"^  (?:-\w(?: \S+)?, )?(--[\w.]+)", printed(c, "--help"), re.M)
        for c in COMMANDS
    }
    # Lightning answers for the trainer's options.
    return {c: sorted({f for f in flags[c] if not f.startswith("--trainer")}) for c in COMMANDS}


def scripts_in(page):
    """Yields a page's Python blocks. A session loses its output, and the lines that must raise."""
    for language, code in PYTHON_BLOCK.findall(page):
        if language == "python":
            yield code
        else:
            session = doctest.DocTestParser().get_examples(code)
            yield "".join(example.source for example in session if example.exc_msg is None)


def examples():
    """The Python of each page, whose blocks run in order."""
    scripts = {name: "\n".join(scripts_in(page)) for name, page in PAGES.items()}
    return {name: script for name, script in scripts.items() if script}


def configs():
    folder = ROOT / "configs"
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.yaml"))


if __name__ == "__main__":
    rows = {**names(), "options": options(), "configs": configs(), "examples": examples()}
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items()) + "\n}")
