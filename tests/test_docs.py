import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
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
