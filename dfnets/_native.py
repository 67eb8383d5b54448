"""The compiled modules, by device type, and why any is missing."""

import importlib
from types import ModuleType

import torch  # noqa: F401  (first, so that the modules share its OpenMP runtime)

modules: dict[str, ModuleType] = {}
_why_missing: dict[str, str] = {}


def why_missing(device_type: str) -> str:
    return _why_missing.get(device_type, f"dfnets has no kernel for {device_type} tensors")


def _load(device_type: str, remedy: str) -> None:
    try:
        modules[device_type] = importlib.import_module(f"dfnets._{device_type}")
    except ImportError as error:
        _why_missing[device_type] = f"dfnets._{device_type} did not load ({error}); {remedy}"


_load("cpu", "reinstall dfnets with a C++17 compiler")
_load("cuda", "reinstall dfnets with nvcc on the PATH and DFNETS_CUDA_ARCHS unset")
