"""Prepared tensors on disk, named by a hash of all that they are made from, and memory-mapped."""

import hashlib
import os
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from filelock import FileLock

from dfnets._files import remove_partial_files, save_tensors
from dfnets.graph import GraphOperator, operator_from_state

_VERSION = 2  # part of every name, so that releases can share a folder
_LEAST_BYTES = 2**26  # less is made again quickly
_HASHED_AT_ONCE = 2**22

Entry = dict[str, Any]


def is_worth_caching(size: int) -> bool:
    return size >= _LEAST_BYTES or bool(os.environ.get("DFNETS_CACHE"))


def content_key(*parts: Any) -> str:
    """Of arrays, and of settings whose `repr` tells them apart."""
    digest = hashlib.sha256()
    for part in parts:
        if not isinstance(part, np.ndarray):
            digest.update(repr(part).encode() + b"\0")
            continue
        digest.update(repr((part.dtype.str, part.shape)).encode())
        for start in range(0, part.size, _HASHED_AT_ONCE):
            flat = part.reshape(-1) if part.flags.c_contiguous else part.flat
            digest.update(flat[start : start + _HASHED_AT_ONCE].data)
    return digest.hexdigest()[:32]


def cached(kind: str, key: str, make: Callable[[], Entry], *, is_optional: bool) -> Entry:
    """What `make` gives. If it cannot be stored, an optional entry warns and stays in memory."""
    folder = Path(
        os.environ.get("DFNETS_CACHE") or platformdirs.user_cache_path("dfnets") / "prepared"
    )
    path = folder / f"{kind}-{_VERSION}-{key}.pt"
    entry, was_there = _load(path), path.exists()
    if entry is not None:
        return entry
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # One process makes it while the others wait. The lock ends with the process that holds it.
        with FileLock(path.with_suffix(".lock")):
            if (entry := _load(path)) is not None:
                return entry
            if was_there:
                warnings.warn(f"the cache file {path} is damaged, and is made again.", stacklevel=2)
            entry = make()
            remove_partial_files(folder, path.name)
            save_tensors(entry | {"name": path.name}, path)
        return torch.load(path, weights_only=True, mmap=True)
    except OSError as error:
        problem = f"cannot write the cache in {folder} ({error.strerror}); "
        problem += "free space there, or set DFNETS_CACHE to another folder."
        if not is_optional:
            raise OSError(problem) from None
        warnings.warn(f"{problem} Going on without it.", stacklevel=2)
        return make() if entry is None else entry


def cached_operator(key: str, build: Callable[[], GraphOperator]) -> GraphOperator:
    entry = cached("operator", key, lambda: {"state": build().__getstate__()}, is_optional=True)
    return operator_from_state(entry["state"])


def _load(path: Path) -> Entry | None:
    """None unless the file is there and all its checksums hold."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        entry = torch.load(path, weights_only=True, mmap=True)
        return entry if entry["name"] == path.name else None
    except Exception:  # a damaged archive can raise almost anything
        return None
