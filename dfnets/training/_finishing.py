"""What follows the last epoch: the trees and the calibration. Until then a run is unfinished."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from dfnets._shell import shell_words
from dfnets.training._checkpoints import SECTION


def lacking_parts(checkpoint: Mapping[str, Any]) -> list[str]:
    return [step for step in checkpoint[SECTION].get("pending") or [] if step != "training"]


def require_finished(
    checkpoint: Mapping[str, Any], path: str | os.PathLike[str] | IO[bytes]
) -> None:
    """Refuses a checkpoint that lacks a part of its run's model.

    One that lacks only further epochs is a whole model, and so is the network of a snapshot that
    the user picked. Those get a warning.
    """
    section = checkpoint[SECTION]
    run = Path(path).parent if isinstance(path, str | os.PathLike) else Path("RUN")
    if lacking := lacking_parts(checkpoint):
        raise ValueError(
            f"{path} lacks its {' and '.join(lacking)}, since its run was stopped or is still "
            f"going. To finish that with no more epochs, set --trainer.max_epochs to the last one "
            f"in metrics.csv. Resume with: {resume_command(run)}"
        )
    if section.get("pending"):
        warnings.warn(
            f"{path} holds the best epoch so far, of a run that was stopped or is still going. "
            f"Resume with: {resume_command(run)}",
            stacklevel=1,
        )
    elif _lacks_its_trees(checkpoint):
        warnings.warn(
            f"{path} holds the network alone, without trees or calibration; the whole model is in "
            "the best.ckpt of a finished `dfnets fit`.",
            stacklevel=1,
        )


def _lacks_its_trees(checkpoint: Mapping[str, Any]) -> bool:
    section = checkpoint[SECTION]
    asked = "trees" in section and checkpoint["hyper_parameters"].get("trees")
    return bool(asked) and section.get("calibration") is None


def resume_command(folder: Path) -> str:
    options = "--config", folder / "config.yaml", "--ckpt_path", folder / "last.ckpt"
    return f"dfnets fit {shell_words(*options)}"
