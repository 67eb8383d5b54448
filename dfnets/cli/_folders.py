"""Chooses a run's folder so that no run overwrites another."""

import fcntl
import itertools
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from dfnets._files import remove_partial_files, write_text


def claim_folder(asked: str | None, resumed: str | None, config: str, locks: ExitStack) -> Path:
    """`asked`; or else the folder of the checkpoint that is resumed; or else a fresh `runs/N`.

    It holds `config`, and is locked until `locks` is closed or the process ends.
    """
    own = None if resumed is None else Path(resumed).parent
    if own is not None and (asked is None or Path(asked).resolve() == own.resolve()):
        folder = own
        _lock(folder, locks)
    elif asked is None:
        folder = fresh_folder(None)
        _lock(folder, locks)
    else:
        folder = Path(asked)
        folder.mkdir(parents=True, exist_ok=True)
        _lock(folder, locks)
        _require_unused(folder, config)
    remove_partial_files(folder)
    write_text(folder / "config.yaml", config)
    return folder


def fresh_folder(asked: str | None) -> Path:
    """`asked`, if nothing is in it yet; or else a new `runs/N`."""
    if asked is None:
        return next(filter(_is_made, (Path("runs", str(n)) for n in itertools.count(1))))
    if Path(asked).exists() and any(Path(asked).iterdir()):
        raise FileExistsError(f"{asked} is not empty; choose another --trainer.default_root_dir.")
    return Path(asked)


def find_checkpoint(path: str, folder: str | None) -> str:
    """Takes Lightning's "last" and "best" for those checkpoints of the run's folder."""
    if path not in ("last", "best") or Path(path).is_file():
        return path
    if folder is None:
        raise ValueError(
            f"--ckpt_path {path} needs the run's folder; set --trainer.default_root_dir."
        )
    return str(Path(folder, f"{path}.ckpt"))


def require_other_file(output: Path, inputs: Iterable[str | Path]) -> None:
    if output.exists() and any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"--output would overwrite the input {output}; choose another name.")


def _is_made(folder: Path) -> bool:
    """Only one of two runs can make a folder."""
    folder.parent.mkdir(exist_ok=True)
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _lock(folder: Path, locks: ExitStack) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    locks.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise FileExistsError(
            f"another run is writing to {folder}; wait for it, or choose another "
            "--trainer.default_root_dir."
        ) from None
    except OSError:  # some network file systems cannot lock a folder
        return
    locks.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # even if a fork has the descriptor


def _require_unused(folder: Path, config: str) -> None:
    """The same run may start again if it was killed before its first checkpoint."""
    held = [path for path in folder.iterdir() if path.suffix != ".partial"]
    if held and (held != [folder / "config.yaml"] or held[0].read_bytes() != config.encode()):
        last = folder / "last.ckpt"
        resume = f", or resume with --ckpt_path {last}" if last.exists() else ""
        raise FileExistsError(
            f"{folder} is not empty; choose another --trainer.default_root_dir{resume}."
        )
