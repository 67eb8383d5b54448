import networkx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dfnets.filters import pagerank


def networkxs(graph, **options):
    return list(networkx.pagerank(graph, tol=1e-14, max_iter=10_000, **options).values())


def test_the_karate_club():
    graph = networkx.relabel_nodes(networkx.karate_club_graph(), str)
    for options in ({}, {"personalization": {"0": 1, "7": 3}, "alpha": 0.9}):
        assert pagerank(graph, **options) == pytest.approx(networkxs(graph, **options), abs=1e-9)


@given(
    edges=st.lists(st.tuples(*[st.integers(0, 7)] * 2, st.sampled_from([0, 1e-9, 1, 7.5]))),
    kind=st.sampled_from([networkx.Graph, networkx.DiGraph, networkx.MultiDiGraph]),
    alpha=st.sampled_from([0.0, 0.5, 0.95]),
)
def test_any_graph_with_dead_ends_and_loops(edges, kind, alpha):
    graph, starts = networkx.empty_graph(9, kind), np.eye(9)[:, :2] + [0, 0.1]
    graph.add_weighted_edges_from(edges)
    expected = [networkxs(graph, personalization=dict(enumerate(s)), alpha=alpha) for s in starts.T]
    for form in (graph, networkx.to_scipy_sparse_array(graph)):
        found = pagerank(form, personalization=torch.tensor(starts), alpha=alpha)
        assert abs(found.numpy().T - expected).sum(1).max() <= 1e-9


@pytest.mark.parametrize("weights", [[0, 0, 0], [1, -1, 1], {5: 1}, [1, 1], [1, np.nan, 1]])
def test_a_bad_start_is_refused(weights):
    with pytest.raises(ValueError, match="personalization"):
        pagerank([[0, 1], [1, 2]], personalization=weights)
