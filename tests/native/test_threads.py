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


# With 3 channels the threads share one slab's rows, and meet after every hop. With 32, each can
# have slabs of its own.
@pytest.mark.parametrize("width", [3, 32])
@pytest.mark.parametrize(("asked", "lent"), [(2, 2), (4, 4), (5, 3)])
def test_threads_do_not_race(program, asked, lent, width):
    operator = laplacian(torch.randint(NODES, (2, 3 * NODES)), num_nodes=NODES)
    with running([program], THREADS_ASKED=asked, THREADS_LENT=lent):
        compare(operator, operands((NODES, width), dtype=torch.float64), 10)
        compare_dropout(random_features()[1], 200)
