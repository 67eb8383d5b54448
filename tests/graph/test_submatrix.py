"""The native submatrix and its scipy twin, against dense indexing."""

import numpy as np
import pytest
import scipy.sparse
import torch

from dfnets import feedback_filter
from dfnets._native import modules
from dfnets.graph import Csr, Spectrum, _submatrix, submatrix

UNKNOWN = Spectrum(1.0, False, 1.0)


def symmetric(nodes, entries):
    half = scipy.sparse.random_array((nodes, nodes), density=entries / nodes**2, rng=0).tolil()
    half[0] = 1  # one row is longer than those that are sorted
    matrix = scipy.sparse.csr_array(half + half.T)
    arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data
    return matrix, Csr(*map(torch.from_numpy, arrays))


@pytest.fixture(params=["native", "scipy"])
def either(request, monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    monkeypatch.setattr(_submatrix, "modules", modules if request.param == "native" else {})
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(("nodes", "entries"), [(40, 30), (5000, 110_000)])
@pytest.mark.parametrize("count", [1, 2, 39, 1024, 1025, 3000, 5000])
def test_it_is_the_scaled_part_and_has_its_transpose(nodes, entries, count, either):
    whole, matrix = symmetric(nodes, entries)
    random = np.random.default_rng(count)
    kept = random.permutation(nodes)[:count]
    scale, x = random.random(len(kept)), random.random((len(kept), 1))
    expected = scipy.sparse.diags_array(scale) @ whole[kept][:, kept]
    found = submatrix(matrix, torch.from_numpy(kept), torch.from_numpy(scale), UNKNOWN)
    assert (found.to_scipy() != expected).nnz == 0
    back = feedback_filter(found._transposed(), torch.from_numpy(x), [], [0.0, 1.0], steps=1)
    np.testing.assert_allclose(back, expected.T @ x, rtol=1e-12)


@pytest.mark.parametrize("node", [-1, 40])
def test_a_node_out_of_range_is_refused(node):
    with pytest.raises(IndexError):
        submatrix(symmetric(40, 30)[1], torch.tensor([0, node]), torch.ones(2), UNKNOWN)
