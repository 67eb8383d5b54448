"""Rows of any lengths, cut into any shares, rounds and walks, are each summed once and whole."""

import numpy as np
import pytest
import scipy.sparse
import torch

import dfnets
from dfnets.graph import Adjacency
from dfnets.ops._spmm import spmm
from tests.ops.test_kernel import compare, operands

COLUMNS = 3000
RANDOM = np.random.default_rng(0)
LENGTHS = {
    "one row": [COLUMNS],
    "star": [COLUMNS] + [2] * 300,
    "hub last": [1] * 200 + [COLUMNS],
    "few long rows": RANDOM.integers(100, 900, 9),
    "power law": np.minimum(RANDOM.zipf(1.6, 400), 1500),
    "mesh": [5] * 700,
    "whole turns": 4 * RANDOM.integers(0, 30, 90),
    "mostly empty": RANDOM.integers(0, 500, 400) * (RANDOM.random(400) < 0.05),
    "no entries": [0] * 7,
}


@pytest.mark.parametrize(
    ("width", "threads", "processors"), [(1, 64, 3), (8, 32, 7), (16, 96, 1), (40, 64, 6)]
)
def test_whole_numbers_add_up_exactly(gpu, width, threads, processors):
    x = torch.randint(1, 9, (COLUMNS, width)).float()
    with gpu(threads, processors):
        for name, lengths in LENGTHS.items():
            columns = [RANDOM.choice(COLUMNS, length, replace=False) for length in lengths]
            offsets = np.cumsum([0, *lengths])
            parts = np.ones(offsets[-1], "f4"), np.concatenate(columns), offsets
            matrix = scipy.sparse.csr_array(parts, shape=(len(lengths), COLUMNS))
            found = spmm(Adjacency.from_scipy(matrix, symmetric=False), x)
            assert np.array_equal(found.numpy(), matrix @ x.numpy()), name


@pytest.mark.parametrize("gpu", ["address,undefined"], indirect=True)
def test_a_signal_too_large_for_the_cache_goes_tile_by_tile(gpu):
    nodes = 66_000
    star = dfnets.laplacian([[0] * 60_000, range(1, 60_001)], num_nodes=nodes)
    with gpu(32, 4):
        compare(star, operands((nodes, 33), 1, 0), 1)
