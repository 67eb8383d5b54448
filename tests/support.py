"""Small graphs, and the recursion with dense matrices."""

import numpy as np
import scipy.sparse
import torch

import dfnets

P3 = [[0, 1], [1, 2]]
PSI = [0.3, -0.2, 0.1, 0.05, -0.1]
PHI = [0.5, -0.3, 0.2, 0.1]

# Relative to the largest entry. Measured: below 2e-6 in float32 and 1e-14 in float64.
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def random_edges(nodes, edges, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).integers(0, nodes, (2, edges)))


def random_laplacian(nodes=30, edges=70, seed=0, **options):
    return dfnets.laplacian(random_edges(nodes, edges, seed), num_nodes=nodes, **options)


def awkward_operator(nodes=40, seed=0):
    """Asymmetric and of norm near 1, with empty rows and columns, and a hub each way."""
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((nodes, nodes)) * (rng.random((nodes, nodes)) < 3 / nodes) / 3
    matrix[nodes // 2] = rng.standard_normal(nodes) / nodes**0.5 / 2
    matrix[:, nodes // 3] = rng.standard_normal(nodes) / nodes**0.5 / 2
    matrix[5::7] = 0
    matrix[:, 4::9] = 0
    return dfnets.GraphOperator.from_matrix(scipy.sparse.csr_array(matrix))


def dense(operator):
    return torch.from_numpy(operator.to_scipy().toarray()).double()


def dense_recursion(matrix, x, feedback, feedforward, steps, state=None):
    def powers(signal, count):
        return [torch.linalg.matrix_power(matrix, j) @ signal for j in range(count)]

    forcing = sum(c * p for c, p in zip(feedforward, powers(x, len(feedforward)), strict=True))
    y = x if state is None else state
    for _ in range(steps):
        terms = zip(feedback, powers(y, len(feedback) + 1)[1:], strict=True)
        y = forcing - sum(c * p for c, p in terms)
    return y


def assert_close(actual, expected, tolerance=None):
    assert actual.shape == expected.shape
    if expected.numel():
        actual64, expected64 = actual.detach().cpu().double(), expected.detach().cpu().double()
        scale = max(expected64.abs().max().item(), 1e-30)
        error = (actual64 - expected64).abs().max().item() / scale
        assert error <= (tolerance or TOLERANCE[actual.dtype])


def value_and_gradients(function, inputs, upstream=None):
    """The result, then the gradient for each input that is not None."""
    leaves = [None if t is None else t.detach().requires_grad_() for t in inputs]
    result = function(*leaves)
    if upstream is None:
        upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    given = [leaf for leaf in leaves if leaf is not None]
    gradients = torch.autograd.grad(result, given, upstream.to(result), materialize_grads=True)
    return [result, *gradients]
