"""The checkpoint format: Lightning's, with a version, written atomically and read as plain data."""

import os
import pickle
import warnings
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from pytorch_lightning.plugins.io import CheckpointIO

from dfnets._files import save_tensors
from dfnets._formats import check_version
from dfnets._migrations import CHECKPOINT_GLOBALS
from dfnets._plain import is_plain
from dfnets.data import DataRecord, are_inputs, is_schema
from dfnets.nn import is_carried_state
from dfnets.predict import are_trees, is_calibration
from dfnets.training._storable import MAKERS, storable

FORMAT_VERSION = 6  # `_migrations` describes the earlier ones
SECTION = "dfnets"

Source = str | os.PathLike[str] | IO[bytes]


def read_checkpoint(path: Source, map_location: Any = "cpu") -> dict[str, Any]:
    """Loads a checkpoint, by default onto the CPU, if it is whole. Nothing in it is run."""
    checkpoint = _load(path, map_location)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(SECTION), dict):
        raise ValueError(f"{path} is not a dfnets checkpoint; pass a run's best.ckpt or last.ckpt.")
    check_version(str(path), checkpoint[SECTION].get("format_version"), FORMAT_VERSION)
    for key in ("state_dict", "hyper_parameters"):
        if not isinstance(checkpoint.get(key), dict):
            raise ValueError(f"{path} is damaged: it has no {key}; use another checkpoint.")
    for key, is_sound in _SECTION_CHECKS.items():
        if (stored := checkpoint[SECTION].get(key)) is not None and not is_sound(stored):
            raise ValueError(f"{path} is damaged: its {key} is broken; use another checkpoint.")
    if not is_plain(checkpoint["hyper_parameters"]):
        raise ValueError(
            f"{path} names a class, or holds an object, among its settings, which dfnets never "
            "does; use another checkpoint."
        )
    return checkpoint


def _load(path: Source, map_location: Any) -> object:
    try:
        if _first_spoiled_part(path) is None:
            with torch.serialization.safe_globals([*CHECKPOINT_GLOBALS, *MAKERS]):
                return torch.load(path, map_location, weights_only=True)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path} is damaged, or holds objects whose loading could run code; dfnets writes none."
        ) from None
    except Exception:  # a cut-off archive can raise almost anything
        raise ValueError(f"{path} is cut off, damaged or no checkpoint; use another one.") from None
    raise ValueError(f"{path} is damaged: a checksum does not match; use another checkpoint.")


def write_checkpoint(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_tensors(storable(checkpoint), path)


def data_record_in(checkpoint: Mapping[str, Any]) -> DataRecord:
    section = checkpoint.get(SECTION, {})
    return DataRecord(section.get("data"), section.get("schema"), section.get("inputs"))


def parts_in(checkpoint: Mapping[str, Any]) -> dict[str, str]:
    """Returns a run's own "task", "network", "optimizer" and "lr_scheduler", as text."""
    return dict(checkpoint.get(SECTION, {}).get("parts") or {})


def changed_settings_in(checkpoint: Mapping[str, Any]) -> list[str]:
    """Names the settings that a user's own module changed while it trained."""
    return checkpoint.get(SECTION, {}).get("changed") or []


def uncompiled(name: str) -> str:
    """Returns a weight's name without the wrappers that `torch.compile` puts around modules."""
    return name.replace("_orig_mod.", "")


def _warn_unless_it_opens(path: str | os.PathLike[str]) -> None:
    with torch.serialization.safe_globals([*CHECKPOINT_GLOBALS, *MAKERS]):
        found = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    if found:
        warnings.warn(
            f"{path} will not open, since loading its {', '.join(sorted(found))} could run code; "
            "keep only tensors and plain data in the state of your own parts.",
            stacklevel=1,
        )


def _is_source(stored: Any) -> bool:
    return (
        isinstance(stored, dict)
        and isinstance(stored.get("name"), str)
        and is_plain(stored.get("arguments"))
    )


def _are_parts(stored: Any) -> bool:
    return isinstance(stored, dict) and all(isinstance(text, str) for text in stored.values())


def _is_list_of(kind: type, stored: Any) -> bool:
    return isinstance(stored, list) and all(isinstance(item, kind) for item in stored)


_SECTION_CHECKS: dict[str, Callable[[Any], bool]] = {
    "task": lambda stored: isinstance(stored, str),
    "data": _is_source,
    "parts": _are_parts,
    "precision": lambda stored: isinstance(stored, str),
    "floors": partial(_is_list_of, float),
    "pending": partial(_is_list_of, str),
    "changed": partial(_is_list_of, str),
    "schema": is_schema,
    "inputs": are_inputs,
    "calibration": is_calibration,
    "trees": are_trees,
    "carried": is_carried_state,
}


def _first_spoiled_part(source: Source) -> str | None:
    """Checks the checksums that torch writes for the parts of its archive, but never reads."""
    with zipfile.ZipFile(source) as archive:
        spoiled = archive.testzip()
    if not isinstance(source, str | os.PathLike):
        source.seek(0)
    return spoiled


class SafeCheckpointIO(CheckpointIO):
    """Makes a `Trainer` write and read checkpoints as this module does."""

    _has_checked = False

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(checkpoint, path)
        if not self._has_checked:  # the first is written early, when little is lost by stopping
            self._has_checked = True
            _warn_unless_it_opens(path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
