import networkx
import numpy as np
import pygsp
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import dfnets
from tests.support import P3, assert_close, dense, random_edges, random_laplacian

ROOT_HALF = 0.5**0.5
P3_CENTRED = -ROOT_HALF * torch.tensor([[0, 1, 0], [1, 0, 1], [0, 1, 0]], dtype=torch.float64)
P3_MATRIX = scipy.sparse.csr_array(([1, 1], P3), shape=(3, 3))


def frequencies(operator):
    return np.linalg.eigvals(operator.to_scipy().toarray()).real + operator.lambda_max / 2


@pytest.mark.parametrize(
    "graph",
    [
        P3,
        [[0, 1, 1, 2], [1, 0, 2, 1]],
        [[0, 1, 1, 1], [1, 2, 2, 2]],
        np.array(P3, np.uint8),
        torch.tensor(P3, dtype=torch.int32),
        P3_MATRIX,
        scipy.sparse.coo_matrix(P3_MATRIX + P3_MATRIX.T),
        torch.tensor(P3_MATRIX.toarray()).to_sparse(),
        torch.tensor(P3_MATRIX.toarray()).float().to_sparse_csr(),
        networkx.path_graph("abc"),
        networkx.MultiDiGraph([(0, 1), (1, 2), (2, 1)]),
    ],
)
def test_every_way_to_give_a_path_is_the_same_path(graph):
    operator = dfnets.laplacian(graph, self_loops=False)
    assert operator.symmetric
    assert_close(dense(operator), P3_CENTRED)


def test_a_pyg_graph_brings_its_weights_and_node_count():
    from torch_geometric.data import Data

    weights = torch.tensor([1.0, 3.0])
    data = Data(edge_index=torch.tensor(P3), edge_weight=weights, num_nodes=4)
    assert_close(dense(dfnets.laplacian(data)), dense(dfnets.laplacian(P3, weights, num_nodes=4)))


@given(
    edges=st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7), st.integers(0, 4)), max_size=25),
    self_loops=st.booleans(),
    directed=st.booleans(),
    normalization=st.sampled_from(["sym", "rw"]),
)
def test_matches_the_dense_formula(edges, self_loops, directed, normalization):
    adjacency = np.zeros((8, 8))
    for source, target, weight in edges:
        adjacency[target, source] = max(adjacency[target, source], weight)
    if not directed:
        adjacency = np.maximum(adjacency, adjacency.T)
    if self_loops:
        adjacency += np.diag(adjacency.diagonal() == 0)
    degrees = adjacency.sum(1)
    inverse = np.divide(1, degrees, out=np.zeros(8), where=degrees > 0)
    scale = np.sqrt(np.outer(inverse, inverse)) if normalization == "sym" else inverse[:, None]

    sources, targets, weights = np.array(edges, int).reshape(-1, 3).T
    options = {"self_loops": self_loops, "directed": directed, "normalization": normalization}
    operator = dfnets.laplacian([sources, targets], weights, num_nodes=8, **options)

    matrix = operator.to_scipy()
    np.testing.assert_allclose(matrix.toarray(), -scale * adjacency, atol=1e-14)
    assert matrix.data.all()
    assert np.linalg.norm(matrix.toarray(), 2) <= operator.norm_bound + 1e-12
    assert abs(np.linalg.eigvals(matrix.toarray())).max() <= operator.spectral_radius_bound + 1e-7


def test_an_isolated_node_has_frequency_one_in_spectrum_and_filter():
    operator = dfnets.laplacian([[0], [1]], num_nodes=3, self_loops=False)
    assert sorted(frequencies(operator)) == pytest.approx([0, 1, 2])
    uncentred = dfnets.feedback_filter(operator, torch.tensor([0.0, 0, 1]), [], [1, 1], steps=1)
    assert uncentred.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("edges", "largest"),
    [
        ([[0], [1]], 2),
        ([[0, 1, 2], [1, 2, 0]], 1.5),
        (np.arange(80).reshape(40, 2).T, 2),
        (np.arange(800).reshape(400, 2).T, 2),
    ],
)
def test_estimate_finds_the_largest_frequency(edges, largest):
    operator = dfnets.laplacian(edges, self_loops=False, lambda_max="estimate")
    assert operator.lambda_max == pytest.approx(largest)
    assert (min(frequencies(operator)), max(frequencies(operator))) == pytest.approx((0, largest))


def test_estimate_is_a_tight_and_reproducible_bound():
    operator = random_laplacian(400, 1500, lambda_max="estimate")
    given = random_laplacian(400, 1500, lambda_max=max(frequencies(operator)) + 1e-6)
    assert given.spectral_radius_bound == given.lambda_max / 2
    assert 0 <= operator.lambda_max - max(frequencies(operator)) < 0.01
    assert random_laplacian(400, 1500, lambda_max="estimate").lambda_max == operator.lambda_max


def test_estimate_on_a_graph_without_edges():
    assert dfnets.laplacian([[], []], num_nodes=500, lambda_max="estimate").lambda_max == 2


def test_a_lambda_max_that_is_too_low_shows_in_the_bound():
    operator = dfnets.laplacian(P3, self_loops=False, lambda_max=1.0)
    assert operator.spectral_radius_bound == pytest.approx(1.5)


def test_a_zero_weight_is_kept_if_it_needs_a_gradient():
    weights = torch.tensor([0.0, 1.0], requires_grad=True)
    operator = dfnets.laplacian(P3, weights)
    dfnets.feedback_filter(operator, torch.tensor([1.0, 0, 0]), [], [0, 1], steps=1)[1].backward()
    assert weights.grad.tolist() == pytest.approx([-ROOT_HALF, 0])


def test_the_stored_order_of_a_larger_graph_is_invisible():
    edges = random_edges(3000, 6000)
    adjacency = scipy.sparse.csr_array((np.ones(6000), edges.numpy()), (3000, 3000))
    adjacency = ((adjacency + adjacency.T + scipy.sparse.eye_array(3000)) > 0).astype(float)
    scale = scipy.sparse.diags_array(adjacency.sum(1) ** -0.5)
    difference = dfnets.laplacian(edges, num_nodes=3000).to_scipy() + scale @ adjacency @ scale
    assert abs(difference).max() < 1e-14


@pytest.mark.parametrize(
    ("graph", "options", "error", "message"),
    [
        ([[0], [1]], {"edge_weight": [-1.0]}, ValueError, "edge 0-1 has weight -1"),
        ([[0], [1]], {"edge_weight": [np.nan]}, ValueError, "edge_weight must be finite"),
        ([[0], [1]], {"edge_weight": [1, 2]}, ValueError, "one weight per column"),
        (P3, {"edge_weight": [1e308, 1e308]}, ValueError, "too large or too small"),
        ([[0], [3]], {"num_nodes": 3}, ValueError, "node 3, but there are only 3"),
        ([[0], [-1]], {"num_nodes": 3}, ValueError, "holds the node -1"),
        ([[0], [10**12]], {}, ValueError, "at most 2147483647"),
        (torch.tensor([[0.0], [1.5]]), {}, TypeError, "torch.float32"),
        ([[0, 1], [1, 2], [2, 0]], {}, ValueError, r"shape \[2, E\]"),
        ([[0, 1], [1]], {}, ValueError, r"shape \[2, E\]"),
        ("cora", {}, TypeError, "it is a str"),
        (scipy.sparse.csr_array((2, 3)), {}, ValueError, "square"),
        (P3, {"normalization": "max"}, ValueError, "normalization.* must be one of"),
        (P3, {"lambda_max": 0}, ValueError, "lambda_max must be above 0"),
        (P3, {"lambda_max": "estimate", "directed": True}, ValueError, "undirected"),
    ],
)
def test_bad_graphs_are_refused(graph, options, error, message):
    with pytest.raises(error, match=message):
        dfnets.laplacian(graph, **options)


def uncentred(graph, **options):
    operator = dfnets.laplacian(graph, normalization=None, **options)
    return operator.to_scipy().toarray() + operator.lambda_max / 2 * np.eye(operator.num_nodes)


def test_a_directed_pygsp_graph_has_pygsps_laplacian():
    graph = pygsp.graphs.Graph(np.array([[0, 4.0, 0], [1, 0, 2], [0, 0, 0]]))
    np.testing.assert_allclose(uncentred(graph), graph.L.toarray(), atol=1e-12)
    np.testing.assert_allclose(uncentred(graph, directed=True), uncentred(graph.W, directed=True))


def test_repeats_add_up_where_the_graphs_own_library_adds_them():
    multigraph = networkx.MultiGraph([(0, 1), (1, 2), (2, 1), (1, 2, {"weight": 3})])
    pairs, weights = ([0, 1, 1, 1], [1, 2, 2, 2]), [1.0, 1, 1, 3]
    listed = torch.sparse_coo_tensor(pairs, weights, (3, 3), check_invariants=True)
    for graph in (multigraph, scipy.sparse.coo_array((weights, pairs), (3, 3)), listed):
        expected = networkx.laplacian_matrix(multigraph).toarray()
        np.testing.assert_allclose(uncentred(graph), expected, atol=1e-12)


def test_the_gcn_operator_keeps_a_graphs_own_weights():
    from torch_geometric.data import Data

    weights = torch.tensor([2.0, 5.0])
    expected = dense(dfnets.gcn_operator(P3, weights))
    digraph = networkx.DiGraph([(0, 1, {"weight": 2}), (1, 2, {"weight": 5})])
    for graph in (digraph, Data(edge_index=torch.tensor(P3), edge_weight=weights, num_nodes=3)):
        assert_close(dense(dfnets.gcn_operator(graph)), expected)


def test_a_given_lambda_max_of_two_is_taken_like_any_other():
    assert dfnets.laplacian([[0], [1]], [0.1], normalization=None, lambda_max=2).lambda_max == 2
    with pytest.raises(ValueError, match="reach about 3; omit it"):
        dfnets.laplacian(P3, normalization=None, lambda_max=2)
