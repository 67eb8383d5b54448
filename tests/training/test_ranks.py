from functools import cache

import pytest
import torch

from tests.processes import run
from tests.training.on_ranks import CASES, train


@pytest.fixture(scope="module", params=[2, 3])
def each_ranks_results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    status, said = run("-m", "tests.training.on_ranks", request.param, cwd=folder)
    assert status == 0, said
    return [torch.load(folder / f"{rank}.pt") for rank in range(request.param)]


@cache
def in_one_process(case):
    return train(1, **CASES[case])


@pytest.mark.parametrize("case", CASES)
def test_losses_gradients_and_predictions_are_those_of_one_process(case, each_ranks_results):
    expected = in_one_process(case)
    assert expected["gradients 2"].any()
    for results in each_ranks_results:
        # Lightning averages in float32.
        torch.testing.assert_close(results[case], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("case", ["dense block", "sparse features", "consistency", "recomputed"])
def test_recomputing_changes_nothing(case):
    other = train(1, **CASES[case] | {"recompute": case != "recomputed"})
    torch.testing.assert_close(other, in_one_process(case), rtol=0, atol=0)
