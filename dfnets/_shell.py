"""Fits what is printed to this system: commands to its shell, and text to its code page."""

import io
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_PLAIN_ON_WINDOWS = re.compile(r"[\w.:=+/\\-]+")
_BACKSLASHES_BEFORE_A_QUOTE = re.compile(r'\\+(?="|\Z)')


def shell_words(*words: str | os.PathLike[str]) -> str:
    """Joins the words of a command, each in quotes if it needs them."""
    quote = _quoted_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(os.fspath(word)) for word in words)


@contextmanager
def printing_any_text() -> Iterator[None]:
    """Lets `print` escape what the output's encoding lacks, where it would raise an error.

    Windows gives a file or a pipe a code page, which cannot hold all of users' names.
    """
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper) or stream.encoding.lower() == "utf-8":
        yield
        return
    before = stream.errors
    stream.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        stream.reconfigure(errors=before)


def _quoted_for_windows(word: str) -> str:
    """Both cmd and PowerShell know double quotes, and take two within them for one.

    `subprocess.list2cmdline` would leave such characters as & and ( bare.
    """
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    escaped = _BACKSLASHES_BEFORE_A_QUOTE.sub(r"\g<0>\g<0>", word).replace('"', '""')
    return f'"{escaped}"'
