"""The CUDA kernel's work lists, replayed for 132 multiprocessors."""

import numpy as np
import pytest

from benchmarks.balance import build_replay

RANDOM = np.random.default_rng(0)
LENGTHS = {
    "one row": [2_000_000],
    "star": [100_000] + [2] * 100_000,
    "few long rows": RANDOM.integers(100, 15_000, 500),
    "power law": np.minimum(RANDOM.zipf(1.8, 200_000), 30_000),
    "mesh": [5] * 300_000,
    "mostly empty": RANDOM.integers(0, 500, 100_000) * (RANDOM.random(100_000) < 0.05),
    "no entries": [0] * 7,
}


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    return build_replay(tmp_path_factory.mktemp("replay"))


@pytest.mark.parametrize("name", LENGTHS)
@pytest.mark.parametrize("channels", [1, 16, 64, 100])
def test_the_worst_warp_is_near_the_mean(replay, name, channels):
    turns = replay(np.cumsum([0, *LENGTHS[name]]), channels, 132)
    assert 1 <= turns.max() <= 1.5 * turns.mean() + 4
