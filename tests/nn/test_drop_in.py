"""Against the real PyTorch Geometric."""

import copy
import pickle

import pytest
import torch
import torch_geometric
from torch_geometric.data import Batch, Data
from torch_geometric.utils import (
    k_hop_subgraph,
    remove_self_loops,
    to_torch_csr_tensor,
    to_undirected,
)

import dfnets
from dfnets.filters import LearnableFilter
from dfnets.nn import FeedbackConv
from tests.support import assert_close, awkward_operator, random_edges, random_laplacian

# Directed, with a repeated edge, self-loops, a node that only sends, and isolated nodes.
EDGES = torch.cat([random_edges(10, 25), torch.tensor([[1, 1, 4, 10], [2, 2, 4, 0]])], 1)
LAYERS = [
    ("APPNP", (3, 0.2), {}),
    ("APPNP", (2, 0.1), {"add_self_loops": False}),
    ("APPNP", (2, 0.1), {"normalize": False}),
    ("APPNP", (0, 0.1), {}),
    ("SGConv", (4, 3), {"K": 2}),
    ("SGConv", (4, 6), {"bias": False, "add_self_loops": False}),
    ("TAGConv", (4, 3), {}),
    ("TAGConv", (4, 3), {"K": 1, "normalize": False, "bias": False}),
    ("ChebConv", (4, 3, 1), {}),
    ("ChebConv", (4, 3, 4), {}),
    ("ChebConv", (4, 3, 3), {"normalization": "rw"}),
    ("ChebConv", (4, 3, 3), {"normalization": None}),
]


def twins(name, arguments, options):
    theirs, ours = (
        getattr(package.nn, name)(*arguments, **options).double()
        for package in (torch_geometric, dfnets)
    )
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.normal_()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def compare(layers, x, *graph, learned=()):
    found = []
    for layer in layers:
        y = layer(x.requires_grad_(), *graph)
        parameters = [p for _, p in sorted(layer.named_parameters())]
        leaves = [x, *learned, *parameters]
        found.append([y, *torch.autograd.grad(y.square().sum(), leaves, materialize_grads=True)])
    for pair in zip(*found, strict=True):
        assert_close(*pair, 1e-6)  # PyG normalises unweighted edges in float32 in places


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("batches", [(), (2,), (2, 3)])
def test_outputs_and_gradients_match(layer, weighted, batches):
    weights = torch.rand(EDGES.shape[1]).double() if weighted else None
    compare(twins(*layer), torch.randn(*batches, 13, 4).double(), EDGES, weights)


@pytest.mark.parametrize("layer", [LAYERS[0], LAYERS[4], LAYERS[6], LAYERS[9]])
def test_gradients_of_edge_weights_match(layer):
    ring = to_undirected(torch.tensor([[0, 1, 2, 3, 1], [1, 2, 3, 0, 3]]))
    weights = (torch.rand(10).double() + 0.1).requires_grad_()
    compare(twins(*layer), torch.randn(4, 4).double(), ring, weights, learned=[weights])


@pytest.mark.parametrize("layer", [LAYERS[0], LAYERS[4], LAYERS[6]])
def test_a_sparse_adjacency_matches(layer):
    adjacency = to_torch_csr_tensor(EDGES, torch.rand(29).double(), 13)
    compare(twins(*layer), torch.randn(13, 4).double(), adjacency)


def test_cheb_conv_takes_a_lambda_max_for_each_graph():
    layers, batch = (
        twins(*LAYERS[9]),
        Batch.from_data_list([Data(edge_index=EDGES, num_nodes=13)] * 2),
    )
    for lambda_max in (1.5, torch.tensor([1.5, 2.5]), torch.tensor([2.5, 1.5])):
        compare(
            layers, torch.randn(26, 4).double(), batch.edge_index, None, batch.batch, lambda_max
        )


@pytest.mark.parametrize("layer", [LAYERS[0], LAYERS[4], LAYERS[6], LAYERS[9]])
def test_a_laplacian_is_refused_and_the_remedy_gives_pygs_result(layer):
    (ours, theirs), x = twins(*layer), torch.randn(13, 4).double()
    edges = remove_self_loops(to_undirected(EDGES))[0]
    with pytest.raises(ValueError, match=r"dfnets\.(gcn_operator|laplacian)\(edge_index"):
        ours(x, dfnets.laplacian(edges, num_nodes=13))
    build = dfnets.laplacian if layer[0] == "ChebConv" else dfnets.gcn_operator
    operator = build(edges, num_nodes=13, self_loops=layer[0] in ("APPNP", "SGConv"))
    as_given = dfnets.GraphOperator.from_matrix(operator.to_scipy(), lambda_max=2)
    for graph in (operator, as_given):
        assert_close(ours(x, graph), theirs(x, edges))
    assert str(ours) == str(theirs)


@pytest.mark.parametrize("name", ["SGConv", "TAGConv", "ChebConv"])
def test_lazy_sizes(name):
    ours = getattr(dfnets.nn, name)(-1, 3, K=2).double()
    x, layers = torch.randn(13, 4).double(), [ours, twins(name, (4, 3), {"K": 2})[1]]
    ours.reset_parameters()
    assert ours(x, EDGES).std() > 0.01
    layers[1].load_state_dict(layers[0].state_dict())
    compare(layers, x, EDGES, torch.rand(29).double())


def test_appnp_can_drop_every_edge():
    compare(twins("APPNP", (2, 0.1), {"dropout": 1.0}), torch.randn(13, 4).double(), EDGES)


def test_a_graph_is_reordered_only_when_it_comes_back_and_gives_the_same_bits():
    layer, x, edges = dfnets.nn.APPNP(3, 0.1), torch.randn(1500, 16), random_edges(1500, 6000)
    first, second = (layer._operator(x, edges, None) for _ in range(2))
    assert [bool(o.order.diff().eq(1).all()) for o in (first, second)] == [True, False]
    assert torch.equal(layer(x, first), layer(x, second))


def test_appnp_dropout_keeps_the_mean():
    layer, x = dfnets.nn.APPNP(2, 0.1, dropout=0.3), torch.rand(2, 13, 3)
    samples = torch.stack([layer(x, EDGES) for _ in range(500)])
    assert samples.std(0).min() > 0.01
    assert_close(samples.mean(0), layer.eval()(x, EDGES), 0.1)


def test_feedback_conv_in_sequential_on_a_batch_of_graphs():
    both = "x, edge_index -> x"
    layers = [(FeedbackConv(4, 5), both), torch.nn.ReLU(), (FeedbackConv(5, 2), both)]
    model = torch_geometric.nn.Sequential("x, edge_index", layers)
    graphs = [Data(torch.randn(n, 4), random_edges(n - 1, 9, n)) for n in (5, 8, 3)]
    batch = Batch.from_data_list(graphs)
    assert_close(
        model(batch.x, batch.edge_index), torch.cat([model(g.x, g.edge_index) for g in graphs])
    )


def test_feedback_conv_on_sampled_subgraphs():
    conv, x, edges = (
        FeedbackConv(4, 3, steps=2),
        torch.randn(200, 4),
        to_undirected(random_edges(200, 220)),
    )
    for seed in range(4):  # one hop more than the steps, which gives the right degrees
        nodes, sampled, place, _ = k_hop_subgraph(seed, 3, edges, relabel_nodes=True, num_nodes=200)
        assert_close(conv(x[nodes], sampled)[place], conv(x, edges)[[seed]])


MODULES = [
    lambda: FeedbackConv(4, 3),
    lambda: FeedbackConv(
        4, 3, filter=LearnableFilter(dfnets.Filter([0.4, 0.3], [1]), channels=3), steps=3
    ),
    *(lambda i=i: getattr(dfnets.nn, LAYERS[i][0])(*LAYERS[i][1]) for i in (0, 4, 6, 9)),
]


@pytest.mark.parametrize("make", MODULES)
def test_modules_survive_moves_copies_and_pickling(make):
    module, x = make(), torch.randn(13, 4)
    expected = module(x, EDGES)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert_close(expected, twin.to(torch.float64)(x.double(), EDGES))


@pytest.mark.parametrize("make", MODULES)
def test_modules_export_and_compile_with_an_operator(make):
    torch.compiler.reset()
    module, x = make(), torch.randn(30, 4)
    is_spectral = isinstance(module, FeedbackConv)
    operator = random_laplacian() if is_spectral else dfnets.gcn_operator(EDGES, num_nodes=30)
    exported = torch.export.export(module, (x, operator))
    assert "dfnets.feedback_filter" in str(exported.graph)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    for traced in (exported.module(), compiled):
        assert_close(traced(2 * x, operator), module(2 * x, operator))


@pytest.mark.parametrize("make", MODULES)
@pytest.mark.parametrize("weighted", [False, True])
def test_transforms_and_tracers_see_the_graph_as_an_input(make, weighted):
    module, x, other = make(), torch.randn(13, 4), random_edges(13, 29, seed=5)
    weights = [torch.rand(29)] * weighted
    found = torch.func.grad(lambda x, *graph: module(x, *graph).sum())(x, EDGES, *weights)
    y = module(x.requires_grad_(), EDGES, *weights)
    assert_close(found, torch.autograd.grad(y.sum(), x)[0], 1e-5)
    given = x.detach(), EDGES, *weights
    for program in (torch.export.export(module, given).module(), torch.jit.trace(module, given)):
        assert_close(program(x, other, *weights), module(x, other, *weights), 1e-5)


def test_an_export_can_be_saved_and_keeps_the_transpose(tmp_path):
    module, x, operator = dfnets.nn.APPNP(2, 0.1), torch.randn(40, 4), awkward_operator()
    exported = torch.export.export(module, (x, operator))
    exported.example_inputs = None  # torch would pickle them
    torch.export.save(exported, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    gradients = [
        torch.autograd.grad(m(x.requires_grad_(), operator).sum(), x)[0] for m in (loaded, module)
    ]
    assert_close(*gradients)
