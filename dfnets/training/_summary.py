"""The lines that a run prints: its scores, and what ran on the kernels."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from dfnets.ops import Backend, instruction_set, runs_natively
from dfnets.pyg import acceleration_report


class KernelUse(NamedTuple):
    """Says where a model's graph layers ran.

    Attributes:
        backend: "native" if any ran on a kernel, "reference" if all ran in plain torch, and None
            if the model has no layer that dfnets knows.
        instruction_set: That of the CPU's kernels, if they ran.
        phrase: Says so, to follow "Trained 30 epochs in 1 s".
        lines: Say what became of any PyG layers.
    """

    backend: str | None
    instruction_set: str | None
    phrase: str
    lines: list[str]


def kernel_use(model: torch.nn.Module, backend: Backend, device: torch.device) -> KernelUse:
    """Asks a model that has run. `backend` is the one that it was told to use."""
    states = acceleration_report(model)
    fused = sum(state.startswith("fused") for state in states.values())
    has_own_layers = any(getattr(module, "takes_operator", False) for module in model.modules())
    is_native = runs_natively(backend, device) and bool(fused or has_own_layers)
    instructions = instruction_set() if is_native and device.type == "cpu" else None
    if not (states or has_own_layers):
        return KernelUse(None, None, "", [])
    name = "native" if is_native else "reference"
    phrase = f" on the {name} backend ({instructions or device.type})"
    lines = []
    if states:
        lines.append(line("PyG", f"{fused} of {len(states)} layers ran on the kernels"))
    if states and backend != "reference":
        others = {layer: state for layer, state in states.items() if state != "fused"}
        for state in dict.fromkeys(others.values()):
            layers = ", ".join(layer for layer in others if others[layer] == state)
            lines.append(line("", f"{layers}: {state}"))
    return KernelUse(name, instructions, phrase, lines)


def score_line(title: str, scores: Mapping[str, float], names: Mapping[str, str]) -> str:
    """Lists a split's scores under a title."""
    printed = sorted((printed_name(key, names), value) for key, value in scores.items())
    listed = ", ".join(f"{name} {shown(name, value)}" for name, value in printed)
    return line(title, listed)


def printed_name(key: str, names: Mapping[str, str]) -> str:
    """Returns a metric's name without its split. `names` has those that are printed otherwise."""
    for prefix in ("val_", "test_", "new_", "val/", "test/"):
        if key.startswith(prefix):
            key = key.removeprefix(prefix)
            break
    return names.get(key, key)


def shown(metric: str, value: float) -> str:
    is_share = metric.endswith("accuracy") and value <= 1
    return f"{value:.1%}" if is_share else f"{value:.4g}"


def line(title: str, text: str) -> str:
    return f"{title + ':' * bool(title):12}{text}"
