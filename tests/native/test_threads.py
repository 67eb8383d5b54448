"""The kernels' teams and their barrier, under the thread sanitizer."""

import pytest
import torch

from dfnets import laplacian
from tests.native.runner import ONLY_PORTABLE, build, running, units
from tests.ops.test_kernel import compare, operands
from tests.ops.test_sparse_features import compare_dropout, random_features

NODES = 600  # enough work for five threads


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    flags = ["-O0", "-fsanitize=thread", "-g1", "-pthread", *ONLY_PORTABLE]
    return build(tmp_path_factory.mktemp("threads"), "g++", flags, units(portable=16))


# With no cache to speak of, the threads share each slab's rows, and meet after every hop.
@pytest.mark.parametrize("cache_bytes", [0, 1])
@pytest.mark.parametrize(("asked", "lent"), [(2, 2), (4, 4), (5, 3)])
def test_threads_do_not_race(program, asked, lent, cache_bytes):
    operator = laplacian(torch.randint(NODES, (2, 3 * NODES)), num_nodes=NODES)
    with running([program], THREADS_ASKED=asked, THREADS_LENT=lent, CACHE_BYTES=cache_bytes):
        compare(operator, operands((NODES, 32), dtype=torch.float64), 3)
        compare_dropout(random_features()[1], 200)
