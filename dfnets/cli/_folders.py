"""Chooses a run's folder so that no run overwrites another."""

import itertools
from collections.abc import Iterable
from pathlib import Path


def claim_folder(asked: str | None, resumed: str | None) -> Path:
    """`asked`; or else the folder of the checkpoint that is resumed; or else a fresh `runs/N`."""
    own = None if resumed is None else Path(resumed).parent
    if own is not None and (asked is None or Path(asked).resolve() == own.resolve()):
        return own
    candidates = (
        (Path("runs", str(n)) for n in itertools.count(1)) if asked is None else [Path(asked)]
    )
    for folder in candidates:
        if _claim(folder):
            return folder
    raise FileExistsError(
        f"{asked} is not empty; choose another --trainer.default_root_dir, or resume with "
        f"--ckpt_path {Path(asked or '', 'last.ckpt')}."
    )


def require_other_file(output: Path, inputs: Iterable[str | Path]) -> None:
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"--output would overwrite the input {output}; choose another name.")


def _claim(folder: Path) -> bool:
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        return False
    folder.mkdir(parents=True, exist_ok=True)
    try:
        (folder / "config.yaml").touch(exist_ok=False)  # only one of two runs can create it
    except FileExistsError:
        return False
    return True
