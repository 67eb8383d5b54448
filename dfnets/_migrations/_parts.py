"""Brings the parts of a stored encoder, and pickled DataModules, to their present form.

The parts of checkpoints 2 and 3 have no version, and those of 4 and 5 have the version 2.
"""

from typing import Any

PART_VERSION = 3


def current_part(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("version") == PART_VERSION:
        return part
    kind = part["kind"]
    added: dict[str, Any] = {}
    if kind == "number" and "shift" not in part:  # the weights of a matrix
        added = {"kind": "weight"}
    elif kind == "number":
        added = {"unit": part.get("unit"), "typical": part.get("typical", 0.0)}
    elif kind == "text":
        added = {"tokens": "items" if part.get("separator") else "spaced words"}
    elif kind == "matrix":
        added = {"size": part["width"], "names": None}
    elif kind == "neighbours":
        added = {"known": None}
    elif kind == "position":
        added = {"size": part["width"]}
    return part | added | {"version": PART_VERSION}


def current_data_state(state: dict[str, Any], first_reading: object) -> dict[str, Any]:
    """Adds what the `GraphDataModule` of an earlier pickle lacks."""
    return {"_reading": first_reading, "_adapted_to": None} | state
