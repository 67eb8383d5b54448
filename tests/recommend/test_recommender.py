import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array, triu

from dfnets import Recommender
from dfnets.ops import plain_torch
from dfnets.recommend import ItemFilter, Recommendations
from dfnets.recommend._choosing import hold_out
from dfnets.recommend._recommender import _as_matrix
from dfnets.recommend._scoring import top_items
from tests.recommend.tastes import dense_scores, tastes

SAMPLE = Path(__file__).parents[1] / "samples" / "item-filter-1.json"
FILTER = ItemFilter((2.0, -1.5, 0.5), 0.5, 0.75, -0.125, "log")


def assert_are_top(found, expected, within=1e-4):
    """Equal scores may come in any order, so items are compared by their scores."""
    best = -np.sort(-expected)[:, : found.items.shape[1]]
    close = {"rtol": 0, "atol": within * best.max()}
    np.testing.assert_allclose(found.scores, best, **close)
    np.testing.assert_allclose(np.take_along_axis(expected, found.items, 1), best, **close)


@pytest.mark.parametrize("weighting", ["ones", "log", "linear"])
def test_scores_are_those_of_the_dense_formula(weighting):
    matrix, filter = tastes(items=402, groups=2), ItemFilter((1, -3, 2.5), 0.6, 1, 0.2, weighting)
    model, expected = Recommender(matrix, filter=filter), dense_scores(matrix, filter)
    assert_are_top(model.recommend(top=5), expected)
    assert_are_top(model.recommend(torch.tensor([149, 3, 3]), 50), expected[[149, 3, 3]])
    with plain_torch():
        assert_are_top(model.recommend(top=5), expected)


def test_new_users_are_scored_from_their_items():
    matrix, new = tastes(), tastes(users=70, seed=1)
    found = Recommender(matrix, filter=FILTER).recommend_new(new, top=7)
    assert_are_top(found, dense_scores(matrix, FILTER, new))


def test_new_links_are_those_of_the_dense_formula():
    upper = triu(tastes(120), 1).tocsr()
    expected = dense_scores(upper + upper.T, FILTER, bipartite=False)
    np.fill_diagonal(expected, -np.inf)
    for given in (upper, upper + upper.T):  # a link may be listed in one direction or in both
        assert_are_top(Recommender(given, bipartite=False, filter=FILTER).recommend(), expected)


def test_an_edge_index_gives_what_its_matrix_does():
    matrix = tastes().tocoo()
    halves = torch.from_numpy(np.tile(matrix.coords, 2)), np.tile(matrix.data / 2, 2)
    model, same = Recommender(*halves, shape=matrix.shape), Recommender(matrix)
    assert model.filter == same.filter
    assert np.array_equal(model.recommend().items, same.recommend().items)


@pytest.mark.parametrize(("count", "top"), [(1000, 3), (1024, 16), (1055, 1), (70, 70)])
def test_top_items_are_torchs(count, top):
    scores = torch.randn(count, 5)
    scores[-1, 0] = 9
    assert all(map(torch.equal, top_items(scores, top), scores.T.topk(top)))


def test_the_chosen_filter_finds_tastes_and_keeps_its_precision():
    matrix = tastes(300)
    with torch.inference_mode():
        model = Recommender(matrix)
    assert model.validation.is_chosen
    assert model.validation.filtered.recall > 3 * model.validation.popular.recall
    assert_are_top(model.recommend(), dense_scores(matrix, model.filter), within=1e-3)


def test_counts_are_used_only_where_they_help():
    liked, noise = tastes(300).sign(), tastes(300, each=20, groups=1, seed=1).sign()
    assert Recommender(50 * liked + noise).filter.weighting != "ones"
    assert (
        Recommender(liked + 1000 * tastes(300, each=2, groups=1).sign()).filter.weighting == "ones"
    )


def test_data_without_tastes_gets_popular_items():
    random, chances = np.random.default_rng(0), 1 / np.arange(5, 305)
    pairs = np.arange(600).repeat(6), random.choice(300, 3600, p=chances / chances.sum())
    model = Recommender(pairs)
    assert model.validation.filtered.ndcg >= model.validation.popular.ndcg > 0.1
    popular = model.recommend(top=1, popular=True)
    assert popular.scores.max() == np.bincount(np.unique(pairs, axis=1)[1]).max()


def test_the_latest_pairs_are_held_out():
    pairs = [[0] * 6 + [1], [4, 3, 2, 1, 0, 2, 0]]
    dates = np.array([3, 2, 1, 8, "NaT", 9, 5], "m8[D]") + np.datetime64("2020-01-01")
    kept, wanted, users = hold_out(*_as_matrix(pairs, times=dates), True, seed=0)
    assert (users.tolist(), wanted.indices.tolist()) == ([0], [1])  # item 2 was first had on day 1
    assert kept.indices.tolist() == [0, 2, 3, 4, 0]


def test_a_held_link_is_gone_in_both_directions():
    matrix, _ = _as_matrix(tastes(120), bipartite=False)
    kept, wanted, _ = hold_out(matrix, None, False, seed=0)
    assert wanted.nnz > 100
    assert (kept != kept.T).nnz == kept.multiply(wanted).count_nonzero() == 0


def test_lists_without_evidence_are_by_popularity_and_may_run_out():
    pairs, weights = [[0, 1, 1, 2, 2, 2], [2, 2, 1, 2, 1, 0]], [1, 1, 1, 1, 1, 0]
    model = Recommender(pairs, weights, shape=(4, 4))
    found = model.recommend([3, 2], top=99)
    assert found.items[0, :2].tolist() == [2, 1]
    assert found.items[1].tolist() == [3, -1, -1, -1]
    assert found.scores[0].tolist() == [0] * 4
    assert model.recommend([]).items.shape == (0, 4)
    assert Recommender([[0], [0]]).validation is None


def test_recall_and_ndcg():
    model = Recommender([[0, 1, 2], [0, 0, 3]], filter=FILTER)
    found = Recommendations(np.arange(3), np.array([[1, 2], [2, -1], [0, 1]]), None)
    # User 0 has item 0 already, item 9 and user 7 are unknown, and user 2 has nothing to find.
    test = [[0, 0, 0, 0, 1, 7], [0, 2, 3, 9, 2, 1]]
    second = 1 / np.log2(3)
    assert model.evaluate(found, test) == pytest.approx((2 / 3, (second / (1 + second) + 1) / 2, 2))


def test_a_saved_filter_opens(tmp_path):
    assert ItemFilter.load(SAMPLE) == FILTER
    (chosen := Recommender(tastes()).filter).save(path := tmp_path / "filter.json")
    assert ItemFilter.load(path) == chosen
    for old, new, cause in [
        (": 1,", ": 2,", "upgrade"),
        ("0.75", "NaN", "finite"),
        ("user", "", "keys"),
    ]:
        path.write_text(SAMPLE.read_text().replace(old, new))
        with pytest.raises(ValueError, match=cause):
            ItemFilter.load(path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Recommender([[], []]), "no interaction"),
        (lambda: Recommender(-tastes()), "negative"),
        (lambda: Recommender(tastes(), bipartite=False), "square"),
        (lambda: Recommender(tastes(), times=[1]), "edge_index"),
        (lambda: Recommender([[0], [5]], shape=(1, 5)), "shape"),
        (lambda: Recommender([[0], [5]], times=["May"]), "times"),
        (lambda: Recommender([[0], [5]], device="abacus"), "device"),
        (lambda: Recommender([[0], [5]]).recommend([-1]), "users holds -1"),
        (lambda: Recommender([[0], [5]]).recommend(top=0), "top"),
        (lambda: Recommender([[0], [5]]).recommend_new(csr_array((1, 7))), "6 are known"),
        (
            lambda: Recommender(tastes(), filter=ItemFilter([1e38] * 9, 0, 0, 2)).recommend(),
            "overfl",
        ),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises((ValueError, FloatingPointError), match=cause):
        call()


def test_the_command_does_without_lightning():
    check = "import sys, dfnets.cli._recommend; sys.exit('pytorch_lightning' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
