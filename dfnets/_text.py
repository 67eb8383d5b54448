"""Makes users' names fit for messages and pictures."""

import os
import re
from collections import Counter
from collections.abc import Iterable


def printable(text: str) -> str:
    """Spells control characters out, so that a file cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(names: Iterable[object], width: int) -> list[str]:
    """Cuts names to about `width` characters, so that different ones can still be told apart.

    Examples:
        >>> shortened(["Artificial_Intelligence/Vision", "Artificial_Intelligence/Agents"], 16)
        ['Artif…nce/Vision', 'Artif…nce/Agents']
    """
    whole = [printable(str(name)) for name in names]
    head = width // 3
    tail = width - head - 1
    cut = {n: n if len(n) <= width else f"{n[:head]}…{n[-tail:]}" for n in whole}
    alike: dict[str, list[str]] = {}
    for name, short in cut.items():
        alike.setdefault(short, []).append(name)
    for group in (group for group in alike.values() if len(group) > 1):
        # They differ in the middle, so that is shown, from the start of its word.
        shared = os.path.commonprefix(group)  # noqa: RUF071
        start = len(re.sub(rf"[^\W_]{{0,{head}}}$", "", shared))
        cut |= {name: f"…{name[start : start + width - 2]}…" for name in group}
    counts, numbers = Counter(cut.values()), {name: n for n, name in enumerate(cut, 1)}
    return [cut[n] if counts[cut[n]] == 1 else f"{cut[n]} #{numbers[n]}" for n in whole]
