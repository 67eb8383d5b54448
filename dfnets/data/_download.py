"""Finds the data folder, and fills it."""

import hashlib
import http.client
import os
import tarfile
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from dfnets._files import atomic_write

_TIMEOUT_SECONDS = 30
_BLOCK = 1 << 16


class Source(NamedTuple):
    url: str
    sha256: str
    files: tuple[str, ...]  # one file, or the wanted members of a tar archive


def data_root(root: str | os.PathLike[str] | None = None) -> Path:
    """Returns `root`, or else `DFNETS_DATA`, or else the user's cache folder."""
    chosen = root or os.environ.get("DFNETS_DATA")
    if not chosen:
        import platformdirs  # here, so that the benchmarks run without it

        chosen = platformdirs.user_cache_dir("dfnets")
    return Path(chosen).expanduser()


def fetch_missing(folder: Path, sources: Sequence[Source]) -> None:
    missing = [s for s in sources if not all((folder / name).is_file() for name in s.files)]
    for done, source in enumerate(missing):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _fetch(folder, source)
        except (OSError, http.client.HTTPException, tarfile.TarError) as error:
            listed = "".join(f"\n  {', '.join(s.files)}  from  {s.url}" for s in missing[done:])
            raise OSError(
                f"could not download {source.url} ({error}). Put these files in {folder}, or point "
                f"DFNETS_DATA at a folder whose {folder.name}/ has them:{listed}"
            ) from None


def _fetch(folder: Path, source: Source) -> None:
    if not source.url.endswith(".tar.gz"):
        with atomic_write(folder / source.files[0]) as file:
            _download(source, file)
        return
    with tempfile.TemporaryFile(dir=folder) as packed:
        _download(source, packed)
        packed.seek(0)
        with tarfile.open(fileobj=packed) as archive:
            members = {Path(member.name).name: member for member in archive if member.isfile()}
            for name in source.files:
                content = archive.extractfile(members[name]) if name in members else None
                if content is None:
                    raise OSError(f"the archive has no {name}")
                with atomic_write(folder / name) as file:
                    file.write(content.read())


def _download(source: Source, file: BinaryIO) -> None:
    from tqdm import tqdm  # as platformdirs above

    digest = hashlib.sha256()
    with urllib.request.urlopen(source.url, timeout=_TIMEOUT_SECONDS) as response:
        name = source.url.rpartition("/")[2]
        with tqdm(desc=name, total=response.length, unit="B", unit_scale=True) as progress:
            while block := response.read(_BLOCK):
                digest.update(block)
                progress.update(file.write(block))
    if digest.hexdigest() != source.sha256:
        raise OSError(f"its SHA-256 is {digest.hexdigest()}, not the expected {source.sha256}")
