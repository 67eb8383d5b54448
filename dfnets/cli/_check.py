"""Compares each kernel that can run here with the reference."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from dfnets._native import modules
from dfnets.graph import GraphOperator, laplacian
from dfnets.ops import (
    Backend,
    SparseFeatures,
    available_instruction_sets,
    feedback_filter,
    use_instruction_set,
)

_NODES = 2000
_TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 3e-2}


def check_backends() -> Iterator[tuple[str, torch.dtype, float, bool]]:
    """Each backend and dtype, its largest relative error, and whether that is acceptable."""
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
                actual, expected = _run(*graph, dtype, "native"), _run(*graph, dtype, "reference")
                errors = [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
                error = torch.stack(errors).max().item()
                yield f"{device} {name}".strip(), dtype, error, error <= tolerance


def _run(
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
