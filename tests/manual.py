"""Finds the pages of the manual, their blocks of Python, and the modules that they document."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
PYTHON_BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.M | re.S)
MODULES = [module for page in PAGES.values() for module in re.findall(r"^::: (.+)", page, re.M)]
