"""`dfnets COMMAND`. Each command is a module with a `run(command, arguments)`."""

import ctypes
import errno
import gc
import importlib
import io
import os
import platform
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import dfnets
from dfnets._shell import printing_any_text

__all__ = ["main"]

# name: (module, summary). Modules are imported on use, since Lightning takes seconds.
_COMMANDS = {
    "fit": ("_fit", "train a model from a config, then score it on the test nodes"),
    "validate": ("_fit", "score a checkpoint on the validation nodes"),
    "test": ("_fit", "score a checkpoint on the test nodes"),
    "predict": ("_predict", "write a checkpoint's predictions for every node"),
    "recommend": ("_recommend", "write each user's top items, from a file of interactions"),
    "inspect": ("_inspect", "say what the data files hold"),
    "plot": ("_plot", "draw a run's curves, filters, confusion matrix and embeddings"),
    "tune": ("_tune", "search a config's space on validation scores"),
    "reproduce": ("_reproduce", "run one of the paper's experiments, or score the recipes"),
    "design": ("_design", "design a filter, and save or plot it"),
    "filter": ("_filter", "filter a signal on a graph, or fill its gaps"),
    "info": ("_info", "show the backends, instruction set and threads"),
}
_REPORTED = (ValueError, TypeError, OSError, FloatingPointError, MemoryError, RuntimeError)
_NO_ROOM = "; earlier files are intact. Free some space, or write elsewhere."
_NO_MEMORY = "the memory ran out; close other programs, or use a smaller input or model."
_NO_RIGHT = (
    "; close it if another program has it open, change its permissions, or use another place."
)
_REMEDIES = dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), _NO_ROOM)
_REMEDIES |= dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), _NO_RIGHT)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt


def _load_command(name: str) -> ModuleType | None:
    if name not in _COMMANDS:
        return None
    module, _ = _COMMANDS[name]
    return importlib.import_module(f"dfnets.cli.{module}")


def _usage() -> str:
    listed = "".join(f"\n  {name:10} {summary}" for name, (_, summary) in _COMMANDS.items())
    return f"usage: dfnets COMMAND [--help]\n{listed}"


def _describe(error: Exception) -> str:
    """Returns an error's message, with a remedy if it is one of the system's."""
    cause = str(error) or (_NO_MEMORY if isinstance(error, MemoryError) else repr(error))
    return cause + _REMEDIES.get(getattr(error, "errno", 0), "")


def _own_place(error: Exception) -> str:
    """Names the last line of the user's own code, in the working folder, that an error passed."""
    installed = Path(dfnets.__file__).parent, Path(sys.prefix), Path(sys.base_prefix)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        is_installed = "site-packages" in file.parts or any(p in installed for p in file.parents)
        if file.is_relative_to(Path.cwd()) and not is_installed:
            place = f"{file.relative_to(Path.cwd())}, line {frame.lineno}"
            return f"\n  in {place}; DFNETS_DEBUG=1 shows the traceback."
    return ""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, such as `["fit", "--config", "demo"]`, and returns its exit status.

    The `arguments` are by default those of the process. `DFNETS_DEBUG=1` keeps tracebacks.
    """
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command == "--version":
        print(dfnets.__version__)
        return 0
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if (module := _load_command(command)) is None:
        print(f"error: no command {command!r}\n{_usage()}", file=sys.stderr)
        return 2
    try:
        with printing_any_text():
            module.run(command, rest)
    except _REPORTED as error:
        if os.environ.get("DFNETS_DEBUG", "0") != "0":
            raise
        print(f"error: {_describe(error)}{_own_place(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def program() -> None:
    """Runs the process's own command line. Unlike `main`, it may change the whole process."""
    keep_freed_memory()
    _redirect_as_utf8()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if os.getcwd() not in sys.path:  # for a config's own classes, as under `python -m`
        sys.path.append(os.getcwd())
    # Imports make millions of objects that last, and collecting would search them again and again.
    gc.disable()
    _load_command("".join(sys.argv[1:2]))
    gc.freeze()
    gc.enable()
    sys.exit(main())


def _redirect_as_utf8() -> None:
    """Gives a file or a pipe UTF-8 in place of Windows' code page, unless the user has chosen."""
    if "PYTHONIOENCODING" in os.environ:
        return
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
            continue
        if stream.encoding != "utf-8":
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def keep_freed_memory() -> None:
    """Spares training the page faults of tensors that are freed and made again in every epoch."""
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # Tensors too large for glibc to keep fault far less often in huge pages.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        mallopt = ctypes.CDLL(None).mallopt
        for mebibytes in (32, 64):  # before 2.35, glibc refuses the second
            mallopt(_M_MMAP_THRESHOLD, mebibytes << 20)
        mallopt(_M_TRIM_THRESHOLD, 512 << 20)
