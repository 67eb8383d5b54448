"""What the command changes in its whole process, and `main` therefore leaves alone."""

import ctypes
import gc
import os
import platform
import sys
import warnings

from dfnets.cli._main import load_command, main

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def program() -> None:
    keep_freed_memory()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if os.getcwd() not in sys.path:  # for a config's own classes, as under `python -m`
        sys.path.append(os.getcwd())
    # Imports make millions of objects that last, and collecting would search them again and again.
    gc.disable()
    load_command("".join(sys.argv[1:2]))
    gc.freeze()
    gc.enable()
    sys.exit(main())


def keep_freed_memory() -> None:
    """Spares training the page faults of tensors that are freed and made again in every epoch."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # Tensors too large for glibc to keep fault far less often in huge pages.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
