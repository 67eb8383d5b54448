"""The columns of pairs against dense references, and what they may and may not see."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

from dfnets.data import Arrays, Files, HeldOutEdges
from dfnets.predict import PairColumns, Similarity, _pair_columns, _similarity, score_pairs
from dfnets.predict._pair_columns import largest_in_rows
from dfnets.training._link_examples import EDGE, RANDOM, Evaluation, training_examples

CPU = torch.device("cpu")


def random_rows(count=60, rows=240):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(count, size=(rows, 2)), columns=["source", "target"])
    return table.assign(weight=random.uniform(1, 9, rows))


def test_columns_are_those_of_dense_matrices():
    rows = random_rows().to_numpy()[:, :2].T.astype(int)
    graph = HeldOutEdges(Arrays(rows)).link_graph()
    joined = np.zeros((60, 60))
    joined[tuple(rows)] = joined[tuple(rows[::-1])] = 1
    np.fill_diagonal(joined, 0)
    degrees, pairs = joined.sum(1), np.stack(np.triu(joined == 0, 1).nonzero())
    hop = (joined + np.eye(60)) / np.sqrt(np.outer(degrees + 1, degrees + 1))
    two, three, four = (np.linalg.matrix_power(hop, power) + 1e-7 for power in (2, 3, 4))
    allocation = joined / degrees @ joined
    expected = [*np.log([two, three, three, four]), np.log1p(joined @ joined), allocation**0.5]
    described = PairColumns(graph, np.arange(graph.num_edges), None)
    found = described(pairs)[:, [0, 1, 2, 3, 13, 14]].T
    np.testing.assert_allclose(found, np.array(expected)[:, *pairs], atol=1e-4)
    np.testing.assert_allclose(described.heuristic(pairs), allocation[*pairs])
    best = np.sort(allocation * (joined + np.eye(60) == 0))[:, -5:]
    lists = described.heuristic_lists(np.arange(60), 5).toarray()
    np.testing.assert_allclose(np.sort(lists)[:, -5:], best, atol=1e-6)


def test_near_pairs_are_drawn_as_often_as_is_said(monkeypatch):
    monkeypatch.setattr(_pair_columns, "_STRONGEST", 3)  # so that walks are cut short
    graph = HeldOutEdges(Files(random_rows(12, 30))).link_graph()
    described = PairColumns(graph, np.arange(graph.num_edges), None)
    pairs = np.indices((12, 12)).reshape(2, -1)
    u, v = described.draw_near(200_000, np.random.default_rng(0))
    shares = np.bincount(12 * u + v, minlength=144) / len(u)
    np.testing.assert_allclose(described.chance_of_near(pairs, described(pairs)), shares, atol=2e-3)


def test_largest_in_rows_keeps_what_sorting_does():
    random = np.random.default_rng(0)
    dense = random.random((40, 30)) * (random.random((40, 30)) < np.linspace(0, 1, 40)[:, None])
    expected = dense * (dense >= np.sort(dense)[:, [-7]])
    np.testing.assert_array_equal(largest_in_rows(csr_array(dense), 7).toarray(), expected)


@pytest.mark.parametrize(("group", "least"), [(4096, 0.97), (100, 0.8)])
def test_similar_nodes_are_those_of_a_full_search(group, least, monkeypatch):
    monkeypatch.setattr(_similarity, "_GROUP", group)
    random = np.random.default_rng(0)
    features = (random.normal(size=(600, 4)) @ random.normal(size=(4, 50))).astype("f4")
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    nearest = np.argsort(-unit @ unit.T)[:, 1:11]
    found = Similarity(features).similar[1].reshape(600, 10)
    assert (found[:, :, None] == nearest[:, None]).any(2).mean() > least


@pytest.mark.parametrize("options", [{}, {"directed": True}, {"bipartite": True}])
@pytest.mark.parametrize("has_times", [False, True])
def test_no_pair_is_described_on_a_graph_with_its_own_edge(options, has_times, monkeypatch):
    rows = random_rows()
    rows = pd.concat([rows, rows.rename(columns={"source": "target", "target": "source"}), rows])
    rows = rows.assign(time=np.random.default_rng(1).permutation(len(rows))) if has_times else rows
    data, describe, counts = HeldOutEdges(Files(rows, **options)), PairColumns.__call__, []

    def checked(self, pairs, **options):
        counts.append(pairs.shape[1])
        assert not self._joined.toarray()[*pairs].any()
        assert not self._walks[0].hop.toarray()[*pairs[::-1]].any()
        return describe(self, pairs, **options)

    monkeypatch.setattr(PairColumns, "__call__", checked)
    assert data.num_features == 0  # none is made from the graph
    assert (training_examples(data, CPU).kinds == EDGE).sum() > 40
    Evaluation(data, "val", CPU), Evaluation(data, "test", CPU)
    counts.clear()
    graph = data.link_graph()
    score_pairs(graph, graph.edges, lambda columns: columns[:, 0])
    assert sum(counts) == graph.num_edges


def test_the_latest_edges_are_held_out_and_later_rows_stay_unseen():
    rows = pd.DataFrame(
        {"source": range(40), "target": range(1, 41), "weight": 2, "time": range(40)}
    )
    rows.loc[40] = 1, 0, 50, 39  # the first edge again, and heavier
    data = HeldOutEdges(Files(rows, split_shares=(0.8, 0.1, 0.1)))
    graph, split = data.link_graph(), data.edge_split()
    assert [list(graph.edges[0, part]) for part in split[1:]] == [
        [32, 33, 34, 35],
        [36, 37, 38, 39],
    ]
    assert graph.matrix(split.train).max() == 2
    assert graph.matrix(np.arange(40)).max() == 50


def test_the_metrics_are_the_usual_ones():
    data = HeldOutEdges(Files(random_rows(200, 1500)))
    evaluation, random = Evaluation(data, "test", CPU), torch.Generator().manual_seed(0)
    is_edge, is_random = (evaluation.examples.kinds == kind for kind in (EDGE, RANDOM))
    logits = (torch.randn(len(is_edge), generator=random) + is_edge).round()  # with ties
    lists = evaluation._lists
    is_wanted = torch.tensor(evaluation.wanted.toarray()[lists.row, lists.col])
    found = evaluation.metrics(logits, is_wanted)
    scored = is_edge | is_random
    assert found["roc_auc"] == pytest.approx(roc_auc_score(is_edge[scored], logits[scored]))
    hundredth = logits[is_random].topk(100).values[-1]
    assert found["hits_at_100"] == pytest.approx((logits[is_edge] > hundredth).double().mean())
    # A perfect scorer still misses the edges that are on no shortlist.
    listed = np.bincount(lists.row, is_wanted) / evaluation.wanted.sum(1)
    assert found["recall_at_20"] == pytest.approx(listed.mean())
    assert listed.mean() < 0.9
