import importlib
import inspect
import re
from pathlib import Path

import pytest
import torch

from benchmarks.manual import MARKED, with_current_tables

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"))
}
EXAMPLES = {
    name: re.findall(r"```python\n(.*?)```", path.read_text(), re.S) for name, path in PAGES.items()
}


@pytest.mark.parametrize("page", sorted(name for name in PAGES if EXAMPLES[name]))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {})


def test_links_lead_somewhere():
    links = [
        page.parent / link
        for page in PAGES.values()
        for link in re.findall(r"\]\(([\w./-]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_tables_are_those_of_the_results_files():
    pages = [text for path in PAGES.values() if MARKED.search(text := path.read_text())]
    assert pages
    assert list(map(with_current_tables, pages)) == pages


@pytest.mark.parametrize("page", sorted(name for name in PAGES if "reference/" in name))
def test_public_classes_and_functions_have_docstrings(page):
    module = importlib.import_module(PAGES[page].read_text().split()[-1])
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
