"""Versions of what users store."""

from typing import Any


def check_version(what: str, found: Any, newest: int) -> int:
    if type(found) is not int or found < 1:
        raise ValueError(f"{what} needs a format_version from 1 up, but it has {found!r}.")
    if found > newest:
        raise ValueError(
            f"{what} has format_version {found}, but this dfnets reads up to {newest}; upgrade it."
        )
    return found
