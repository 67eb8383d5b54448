"""The native submatrix and its scipy twin, against dense indexing."""

import numpy as np
import pytest
import scipy.sparse
import torch

from dfnets import feedback_filter
from dfnets.graph import Adjacency, submatrix
from dfnets.ops import use_backend


def symmetric(nodes, entries):
    half = scipy.sparse.random_array((nodes, nodes), density=entries / nodes**2, rng=0).tolil()
    half[0] = 1  # one row is longer than those that are sorted
    matrix = scipy.sparse.csr_array(half + half.T)
    return matrix, Adjacency.from_scipy(matrix, symmetric=True)


@pytest.fixture(params=["native", "reference"])
def either(request, threads):
    threads(3)
    with use_backend(request.param):
        yield


@pytest.mark.parametrize(("nodes", "entries"), [(40, 30), (5000, 110_000)])
@pytest.mark.parametrize("count", [1, 2, 39, 1024, 1025, 3000, 5000])
def test_it_is_the_scaled_part_and_has_its_transpose(nodes, entries, count, either):
    whole, matrix = symmetric(nodes, entries)
    random = np.random.default_rng(count)
    kept = random.permutation(nodes)[:count]
    scale, x = random.random(len(kept)), random.random((len(kept), 1))
    expected = scipy.sparse.diags_array(scale) @ whole[kept][:, kept]
    found = submatrix(matrix, torch.from_numpy(kept), torch.from_numpy(scale))
    assert (found.to_scipy() != expected).nnz == 0
    back = feedback_filter(found.transposed(), torch.from_numpy(x), [], [0.0, 1.0], steps=1)
    np.testing.assert_allclose(back, expected.T @ x, rtol=1e-12)


@pytest.mark.parametrize("node", [-1, 40])
def test_a_node_out_of_range_is_refused(node):
    with pytest.raises(IndexError):
        submatrix(symmetric(40, 30)[1], torch.tensor([0, node]), torch.ones(2))
