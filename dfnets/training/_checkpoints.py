"""The checkpoint format: Lightning's, with a version, written atomically and read as plain data."""

import os
import pickle
from pathlib import Path
from typing import IO, Any

import torch
from pytorch_lightning.plugins.io import CheckpointIO

from dfnets._files import save_tensors
from dfnets._formats import check_version
from dfnets.data._schema import is_schema

FORMAT_VERSION = 2  # 1 has no schema, and is read as it is
SECTION = "dfnets"


def read_checkpoint(path: str | os.PathLike[str] | IO[bytes]) -> dict[str, Any]:
    """Loads a checkpoint onto the CPU. Nothing in the file is run or imported."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path} is damaged, or holds objects whose loading could run code; dfnets writes none."
        ) from None
    except Exception:  # a cut-off archive can raise almost anything
        raise ValueError(f"{path} is cut off or is no checkpoint; use another one.") from None
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(SECTION), dict):
        raise ValueError(f"{path} is not a dfnets checkpoint; pass a run's best.ckpt or last.ckpt.")
    check_version(str(path), checkpoint[SECTION].get("format_version"), FORMAT_VERSION)
    for key in ("state_dict", "hyper_parameters"):
        if not isinstance(checkpoint.get(key), dict):
            raise ValueError(f"{path} is damaged: it has no {key}; use another checkpoint.")
    if (schema := checkpoint[SECTION].get("schema")) is not None and not is_schema(schema):
        raise ValueError(f"{path} is damaged: its schema is broken; use another checkpoint.")
    if _names_code([checkpoint["hyper_parameters"], checkpoint[SECTION].get("data")]):
        raise ValueError(f"{path} names a class to import, which a dfnets checkpoint never does.")
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    save_tensors(checkpoint, path)


def _names_code(value: Any) -> bool:
    if isinstance(value, dict):
        marked = any(str(key).endswith(("class_path", "_instantiator")) for key in value)
        return marked or _names_code(list(value.values()))
    return isinstance(value, (list, tuple)) and any(map(_names_code, value))


class SafeCheckpointIO(CheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
