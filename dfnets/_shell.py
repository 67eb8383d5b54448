"""Writes the commands that messages advise so that they can be pasted into this system's shell."""

import os
import re
import shlex
import sys

_PLAIN_ON_WINDOWS = re.compile(r"[\w.:=+/\\-]+")
_BACKSLASHES_BEFORE_A_QUOTE = re.compile(r'\\+(?="|\Z)')


def shell_words(*words: str | os.PathLike[str]) -> str:
    """Joins the words of a command, each in quotes if it needs them."""
    quote = _quoted_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(os.fspath(word)) for word in words)


def _quoted_for_windows(word: str) -> str:
    """Both cmd and PowerShell know double quotes, and take two within them for one.

    `subprocess.list2cmdline` would leave such characters as & and ( bare.
    """
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    escaped = _BACKSLASHES_BEFORE_A_QUOTE.sub(r"\g<0>\g<0>", word).replace('"', '""')
    return f'"{escaped}"'
