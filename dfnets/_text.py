"""Makes users' names fit for messages and pictures."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


def printable(text: str) -> str:
    """Spells control characters out, so that a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def as_written(value: Any) -> Any:
    """Reads an option that is a name, or a list or a mapping of names. Each name stays text.

    Examples:
        >>> as_written("[00, 2020, no]"), as_written("Q1: topic"), as_written("null")
        (['00', '2020', 'no'], 'Q1: topic', None)
    """
    import yaml

    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(yaml.YAMLError):
            return yaml.load(value, yaml.BaseLoader)
    return None if value == "null" else value


def shortened(names: Iterable[object], width: int) -> list[str]:
    """Cuts names to about `width` characters, so that different ones can still be told apart.

    Examples:
        >>> shortened(["Artificial_Intelligence/Vision", "Artificial_Intelligence/Agents"], 16)
        ['…Vision', '…Agents']
    """
    whole = [printable(str(name)) for name in names]
    head, cut = width // 3, {name: name for name in whole}
    if len(cut) > 1 and max(map(len, cut)) > width and (start := _shared_words(cut, width)) > 1:
        cut = {name: f"…{name[start:]}" for name in cut}
    alike: dict[str, list[str]] = {}
    for name, text in cut.items():
        cut[name] = text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"
        alike.setdefault(cut[name], []).append(name)
    for group in (group for group in alike.values() if len(group) > 1):  # they differ in the middle
        start = _shared_words(group, head)
        cut |= {name: f"…{name[start : start + width - 2]}…" for name in group}
    counts, numbers = Counter(cut.values()), {name: n for n, name in enumerate(cut, 1)}
    return [cut[n] if counts[cut[n]] == 1 else f"{cut[n]} #{numbers[n]}" for n in whole]


def _shared_words(names: Iterable[str], longest_word: int) -> int:
    """Returns the length of the whole words that all names begin with."""
    shared = os.path.commonprefix(list(names))  # noqa: RUF071
    return len(re.sub(rf"[^\W_]{{0,{longest_word}}}$", "", shared))
