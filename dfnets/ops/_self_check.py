"""Compares a device's kernels with the reference: before their first use, and for `info`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from dfnets._dispatch import Backend, require_self_check, use_backend
from dfnets.graph import Adjacency, GraphOperator, laplacian
from dfnets.ops._feedback_filter import feedback_filter
from dfnets.ops._spmm import spmm

TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
_NODES = 2000
# The kernels are compiled once for widths that fill whole vectors, and once for the others.
_WIDTHS = 16, 37


def kernel_error(device: torch.device, dtype: torch.dtype) -> float:
    """Returns the largest relative error of the filter, the sparse product and their gradients."""
    # Skewed ends give hubs, and nodes without edges.
    edges = (_NODES * np.random.default_rng(0).random((2, 5 * _NODES)) ** 6).astype(np.int64)
    operator = laplacian(edges, num_nodes=_NODES, directed=True, self_loops=False)
    matrix = Adjacency.from_scipy(operator.to_scipy(), symmetric=False)
    graph = operator.to(device), matrix.to(device)
    errors = []
    for width in _WIDTHS:
        actual = _value_and_gradients(*graph, width, dtype, "native")
        expected = _value_and_gradients(*graph, width, dtype, "reference")
        errors += [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
    return torch.stack(errors).max().item()


def _value_and_gradients(
    operator: GraphOperator, matrix: Adjacency, width: int, dtype: torch.dtype, backend: Backend
) -> list[Tensor]:
    generator = np.random.default_rng(1)  # so that torch's random state stays as it is
    shapes = (_NODES, width), (_NODES, width), (5, width), (4,)
    x, state, feedback, feedforward = leaves = [
        torch.from_numpy(generator.normal(0, 1 / 8, shape)).to(dtype).to(operator.device)
        for shape in shapes
    ]
    key = torch.from_numpy(generator.integers(2**31, size=3)).to(operator.device)
    # Backward stays in this thread, which has chosen the backend.
    with use_backend(backend), torch.autograd.set_multithreading_enabled(False):
        for leaf in leaves:
            leaf.requires_grad_()
        dropped = spmm(matrix, x, key, 0.5)
        y = feedback_filter(operator, dropped, feedback, feedforward, steps=3, state=state)
        return [found.detach().cpu().double() for found in (y, *torch.autograd.grad(y, leaves, y))]


def _find_fault(device: torch.device) -> str | None:
    # A new thread has none of the caller's modes: autocast, no_grad, a tracer or a default device.
    with ThreadPoolExecutor(1) as pool:
        try:
            errors = {d: pool.submit(kernel_error, device, d).result() for d in TOLERANCES}
        except torch.OutOfMemoryError:  # which says nothing about the kernel
            raise
        except RuntimeError as failure:
            return f"the kernel cannot start on {device} ({str(failure).partition(chr(10))[0]})"
    for dtype, error in errors.items():
        if not error <= TOLERANCES[dtype]:
            found = f"relative error {error:.1e} in {dtype}"
            return f"the kernel on {device} disagrees with the reference ({found})"
    return None


require_self_check(_find_fault)
