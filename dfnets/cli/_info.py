"""`info`: what is built, and whether each kernel that can run here agrees with the reference."""

import contextlib
from collections.abc import Iterator
from platform import python_version

import numpy as np
import torch
from torch import Tensor

import dfnets
from dfnets._native import modules, why_missing
from dfnets.graph import GraphOperator, laplacian
from dfnets.ops import (
    Backend,
    SparseFeatures,
    available_instruction_sets,
    feedback_filter,
    instruction_set,
    use_instruction_set,
)

_NODES = 2000
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 3e-2}


def run(command: str, arguments: list[str]) -> None:
    from jsonargparse import ArgumentParser  # here, so that `show` needs little more than torch

    parser = ArgumentParser(prog=f"dfnets {command}")
    parser.add_argument("--check", action="store_true", help="compare each with the reference")
    show(check=parser.parse_args(arguments).check)


def show(*, check: bool) -> None:
    print(f"dfnets {dfnets.__version__}, torch {torch.__version__}, Python {python_version()}")
    for device in ("cpu", "cuda"):
        state = "native" if device in modules else f"reference, since {why_missing(device)}"
        print(f"{device} backend: {state}")
    if "cpu" in modules:
        print(
            f"instruction set: {instruction_set()} (of {', '.join(available_instruction_sets())})"
        )
        threads = torch.get_num_threads() if modules["cpu"].openmp else "1 (built without OpenMP)"
        print(f"threads: {threads}")
    if "cuda" in modules:
        print(f"CUDA architectures: {modules['cuda'].architectures}")
    names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    print(f"GPUs: {', '.join(names) or 'none that torch can use'}")
    if check:
        _check()


def _check() -> None:
    outcomes = []
    for backend, dtype, error, passed in _errors():
        print(f"{backend:14}{dtype!s:16}relative error {error:.1e}  {'ok' if passed else 'WRONG'}")
        outcomes.append(passed)
    if not outcomes:
        raise RuntimeError("no kernel is built, so there is nothing to check; reinstall dfnets.")
    if not all(outcomes):
        raise RuntimeError("a kernel disagrees with the reference; use backend='reference'.")


def _errors() -> Iterator[tuple[str, torch.dtype, float, bool]]:
    """Yields each backend and dtype, its largest relative error, and whether that is acceptable."""
    # Skewed endpoints give hubs, and nodes without edges.
    edges = (_NODES * np.random.default_rng(0).random((2, 5 * _NODES)) ** 6).astype(np.int64)
    operator = laplacian(edges, num_nodes=_NODES, directed=True, self_loops=False)
    features = SparseFeatures(operator.to_scipy())
    targets = [("cpu", name) for name in available_instruction_sets()]
    if "cuda" in modules:
        targets += [(f"cuda:{i}", "") for i in range(torch.cuda.device_count())]
    for device, name in targets:
        with use_instruction_set(name) if name else contextlib.nullcontext():
            for dtype, tolerance in _TOLERANCES.items():
                graph = operator.to(device), features.to(device).dropout(0.5)
                actual = _value_and_gradients(*graph, dtype, "native")
                expected = _value_and_gradients(*graph, dtype, "reference")
                errors = [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
                error = torch.stack(errors).max().item()
                yield f"{device} {name}".strip(), dtype, error, error <= tolerance


def _value_and_gradients(
    operator: GraphOperator, features: SparseFeatures, dtype: torch.dtype, backend: Backend
) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    shapes = (_NODES, 37), (_NODES, 37), (5, 37), (4,)
    drawn = [torch.randn(shape, generator=generator) / 8 for shape in shapes]
    weight, state, feedback, feedforward = leaves = [
        tensor.to(operator.device, dtype).requires_grad_() for tensor in drawn
    ]
    x = features.matmul(weight, backend=backend)
    y = feedback_filter(operator, x, feedback, feedforward, steps=3, state=state, backend=backend)
    return [result.detach().double() for result in (y, *torch.autograd.grad(y, leaves, y))]
