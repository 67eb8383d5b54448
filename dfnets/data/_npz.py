"""Reads `.npz` files, believing no header and unpickling nothing."""

import math
import os
import zipfile
import zlib

import numpy as np

_MOST_COMPRESSION = 1100  # deflate cannot exceed about 1032 to 1


def read_npz(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The file's arrays. Those of Python objects are left out."""
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                if _is_plain(archive, member, path):
                    with archive.open(member) as file:
                        arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise ValueError(f"{path} is not a readable .npz file ({error}); save it anew.") from None
    return arrays


def _is_plain(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: str | os.PathLike[str]
) -> bool:
    formats = np.lib.format
    with archive.open(member) as file:
        is_first = formats.read_magic(file) == (1, 0)
        read = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, _, dtype = read(file)
    if dtype.hasobject:
        return False
    room = min(member.file_size, _MOST_COMPRESSION * os.path.getsize(path))
    if math.prod(shape) * dtype.itemsize > room:
        raise ValueError(f"{member.filename} declares the shape {shape}, more than the file holds")
    return True
