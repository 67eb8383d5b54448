import doctest
import importlib
import inspect
import re

import pytest
import torch

from benchmarks.manual import MARKED, with_current_tables
from tests.manual import MODULES, PAGES, PYTHON_BLOCK, ROOT


def examples_in(page):
    """A `pycon` block shows what it prints. A `python` block only has to run."""
    for block in PYTHON_BLOCK.finditer(page):
        language, code = block.groups()
        if language == "pycon":
            examples = doctest.DocTestParser().get_examples(code)
        else:
            examples = [doctest.Example(f"exec({code!r})", want="...")]
        for example in examples:
            example.lineno += page.count("\n", 0, block.start(2))
            yield example


def failures_of(page, name):
    """Runs a page's examples in one namespace, and returns doctest's report of those that fail."""
    namespace = {"__name__": "__main__"}
    test = doctest.DocTest(list(examples_in(page)), namespace, name, name, 0, page)
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner = doctest.DocTestRunner(verbose=False, optionflags=options)
    report = []
    runner.run(test, out=report.append)
    return "".join(report)


@pytest.mark.parametrize(
    "name", [name for name, page in PAGES.items() if PYTHON_BLOCK.search(page)]
)
def test_examples_print_what_the_page_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if failures := failures_of(PAGES[name], name):
        pytest.fail(failures, pytrace=False)


@pytest.mark.parametrize(
    ("block", "fails"),
    [
        ("pycon\n>>> x + 1\n2", False),
        ("pycon\n>>> x + 1\n3", True),
        ("python\nassert x == 2", True),
        ("python\nprint(x)", False),
    ],
)
def test_a_wrong_example_fails(block, fails):
    page = f"```python\nx = 1\n```\n\n```{block}\n```\n"
    assert bool(failures_of(page, "page.md")) == fails


def test_links_lead_somewhere():
    links = [
        (ROOT / name).parent / link
        for name, page in PAGES.items()
        for link in re.findall(r"\]\(([\w./-]+)", page)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_tables_are_those_of_the_results_files():
    pages = [page for page in PAGES.values() if MARKED.search(page)]
    assert pages
    assert list(map(with_current_tables, pages)) == pages


@pytest.mark.parametrize("package", MODULES)
def test_public_classes_and_functions_have_docstrings(package):
    module = importlib.import_module(package)
    public = {name: getattr(module, name) for name in module.__all__}
    defined = [
        name
        for name, value in public.items()
        if inspect.isclass(value) or inspect.isfunction(value)
    ]
    assert defined
    assert [name for name in defined if not (public[name].__doc__ or "").strip()] == []
    modules = [v for v in public.values() if inspect.isclass(v) and issubclass(v, torch.nn.Module)]
    assert [module for module in modules if not module.forward.__doc__] == []
