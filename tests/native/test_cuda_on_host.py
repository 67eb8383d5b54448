"""The CUDA sources and their launch planning, on host threads, under the sanitizers."""

import numpy as np
import pytest
import scipy.sparse
import torch

import dfnets
from dfnets.ops._feedback_filter import launch_filter
from tests.ops.test_kernel import compare, operands, run
from tests.ops.test_sparse_features import compare_dropout, random_features
from tests.support import PHI, PSI, awkward_operator


def with_hubs(nodes=600):
    """Rows and columns that are empty, short, or long enough for groups or blocks to share."""
    rng = np.random.default_rng(0)
    matrix = awkward_operator(nodes).to_scipy().toarray()
    for node, length in enumerate([nodes, 513, 512, 33, 32, 100, 540]):
        matrix[node + 8], matrix[:, node + 20] = 0, 0
        matrix[node + 8, :length], matrix[:length, node + 20] = rng.normal(0, 0.02, (2, length))
    return dfnets.GraphOperator.from_matrix(scipy.sparse.csr_array(matrix))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 3, 16, 33, 129])
def test_odd_widths_and_empty_rows(gpu, dtype, width):
    with gpu():
        own = width % 3 == 0
        compare(awkward_operator(), operands((40, width), 2, 1, (own, not own), dtype=dtype), 3)


@pytest.mark.parametrize(("width", "threads", "processors"), [(2, 64, 1), (7, 96, 4), (36, 384, 2)])
def test_hubs(gpu, width, threads, processors):
    with gpu(threads, processors):
        compare(with_hubs(), operands((600, width), 1, 0), 1)


def test_rows_that_many_blocks_share_give_the_same_bits(gpu):
    star = dfnets.laplacian([[0] * 79 + [1] * 30, [*range(1, 80), *range(2, 32)]])
    inputs, results = operands((80, 20), 1, 0), []
    for cooperative in (1, 0):
        with gpu(32, 10, cooperative):
            results.append(run(star, inputs, 1, "native"))
    assert all(map(torch.equal, *results))
    torch.testing.assert_close(results[0], run(star, inputs, 1, "reference"), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
@pytest.mark.parametrize(
    ("p", "q", "steps"), [(0, 0, 1), (0, 4, 1), (1, 0, 4), (5, 3, 1), (3, 3, 2)]
)
def test_schedules_on_strided_batches(gpu, basis, p, q, steps):
    x, _, *tables = operands((2, 13, 5), p, q)
    with gpu(processors=2):
        compare(awkward_operator(13), [x.mT.contiguous().mT, None, *tables], steps, basis=basis)


def test_a_launch_per_hop_gives_the_same_bits(gpu):
    inputs, results = operands((13, 5), 1, 1), []
    for cooperative in (1, 1, 0, 2):
        with gpu(32, 2, cooperative):
            results.append(run(awkward_operator(13), inputs, 2, "native"))
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(gpu, dtype):
    operator, x = awkward_operator(), torch.randn(40, 6).to(dtype)
    settings = operator.order, operator.adjacency(), 2, 0.0, None, None, 0.0, False
    tables, result = (torch.tensor(PSI), torch.tensor(PHI)), torch.empty_like(x)
    with gpu():
        expected = dfnets.feedback_filter(operator, x.float(), PSI, PHI, steps=2).to(dtype)
        launch_filter((x, None, None, result, None), None, *tables, *settings)
    assert torch.equal(result, expected)


@pytest.mark.parametrize(("width", "cooperative"), [(3, 1), (8, 0), (40, 1), (400, 1)])
def test_sparse_products_with_dropout(gpu, width, cooperative):
    with gpu(32, 8, cooperative):
        compare_dropout(random_features(40, 600)[1], width)


@pytest.mark.parametrize("gpu", ["address,undefined"], indirect=True)  # two rows may share a node
@pytest.mark.parametrize("value", [-1, 2**31 - 1])
def test_edited_indices_stay_in_bounds(gpu, value):
    operator = awkward_operator()
    matrix = operator.adjacency()
    operator.order[3] = matrix.offsets[30] = matrix.columns[0] = value
    with gpu(32, 8):
        assert dfnets.feedback_filter(operator, torch.ones(40, 32), PSI, PHI, steps=1).isnan().any()
