"""Spares training the page faults of tensors that are freed and made again in every epoch."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Changes the whole process, so only the command line calls it."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # Tensors too large for glibc to keep fault far less often in huge pages.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
