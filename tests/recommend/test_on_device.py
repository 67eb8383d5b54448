"""A recommender gives the CPU's results on a second device."""

import numpy as np

from dfnets import Recommender
from tests.recommend.tastes import tastes


def test_choosing_and_scoring(second_device):
    matrix = tastes(80, 240, groups=12).sign()
    there = Recommender(matrix, device=second_device.device)
    assert there.validation.filtered.recall > 2 * there.validation.popular.recall
    here = Recommender(matrix, filter=there.filter).recommend(top=3).scores
    np.testing.assert_allclose(there.recommend(top=3).scores, here, atol=1e-3 * here.max())
