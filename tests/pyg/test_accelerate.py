"""Accelerated models against untouched copies, on the real PyTorch Geometric."""

import copy
import gc
import inspect
import io
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer

import dfnets
from dfnets.graph import Adjacency
from tests.support import random_edges

EDGES = torch.cat([random_edges(10, 25), torch.tensor([[1, 1, 4, 10], [2, 2, 4, 0]])], 1)
WEIGHTED = [
    lambda **o: pyg.GCNConv(4, 3, **o),
    lambda **o: pyg.GCNConv(4, 3, improved=True, cached=True, **o),
    lambda **o: pyg.GCNConv(-1, 3, normalize=False, aggr="mean", **o),
    lambda **o: pyg.GraphConv(4, 3, aggr="mean", **o),
    lambda **o: pyg.ARMAConv(4, 3, num_stacks=2, num_layers=2, **o),
    lambda **o: pyg.MixHopConv(4, 3, **o),
    lambda **o: pyg.LGConv(**o),
    lambda **o: pyg.SSGConv(4, 3, 0.2, K=3, **o),
    lambda **o: pyg.APPNP(3, 0.2, **o),
    lambda **o: pyg.APPNP(2, 0.2, cached=True, aggr="mean", **o),
    lambda **o: pyg.APPNP(2, 0.2, dropout=0.5, **o),
    lambda **o: pyg.APPNP(2, 0.2, normalize=False, **o),
    lambda **o: pyg.SGConv(4, 3, K=2, **o),
    lambda **o: pyg.SGConv(4, 3, K=2, cached=True, **o),
    lambda **o: pyg.TAGConv(4, 3, **o),
    lambda **o: pyg.ChebConv(4, 3, 3, **o),
]
TWO_SIDED = [
    lambda **o: pyg.SAGEConv(4, 3, **o),
    lambda **o: pyg.SAGEConv(4, 3, aggr="sum", project=True, **o),
    lambda **o: pyg.GraphConv(4, 3, **o),
    lambda **o: pyg.GINConv(torch.nn.Linear(4, 3), train_eps=True, **o),
]
FLOWS = st.sampled_from(["source_to_target", "target_to_source"])


def results(model, inputs, leaves):
    torch.manual_seed(1)
    y = model(*inputs)
    leaves = [leaf for leaf in (*leaves, *model.parameters()) if leaf.requires_grad]
    if not y.requires_grad:
        return y
    loss, is_cached = y.square().sum(), getattr(model, "cached", False)
    return y, torch.autograd.grad(loss, leaves, materialize_grads=True, retain_graph=is_cached)


def compare(model, *inputs, leaves=(), **tolerance):
    fast = dfnets.accelerate(copy.deepcopy(model))
    for _ in range(3):  # a new graph, its reordering, and its reuse
        found, expected = (results(each, inputs, leaves) for each in (fast, model))
        torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)
    return set(dfnets.acceleration_report(fast).values())


def edges_between(data, first, second):
    pairs = st.tuples(st.integers(0, first - 1), st.integers(0, second - 1))
    return torch.tensor(data.draw(st.lists(pairs, max_size=25))).long().view(-1, 2).T


@pytest.mark.parametrize("make", WEIGHTED)
@settings(max_examples=12)
@given(
    data=st.data(),
    flow=FLOWS,
    weighting=st.sampled_from([None, False, True]),
    batches=st.sampled_from([(), (2,), (2, 1)]),
)
def test_layers_on_any_graph(make, data, flow, weighting, batches, kernel_calls):
    nodes = data.draw(st.integers(1, 8))
    edges, x = edges_between(data, nodes, nodes), torch.randn(*batches, nodes, 4).double()
    weights = None if weighting is None else torch.rand(edges.shape[1]).double() + 0.1
    leaves = [x.requires_grad_(), *([weights.requires_grad_()] if weighting else [])]
    kernel_calls.clear()
    assert compare(make(flow=flow).double(), x, edges, weights, leaves=leaves) == {"fused"}
    assert kernel_calls


@pytest.mark.parametrize("make", TWO_SIDED)
@settings(max_examples=12)
@given(data=st.data(), flow=FLOWS, sizes=st.tuples(st.integers(1, 7), st.integers(1, 7)))
def test_layers_between_two_sets_of_nodes(make, data, flow, sizes, kernel_calls):
    sizes = sizes if flow == "source_to_target" else sizes[:1] * 2
    x, model = tuple(torch.randn(n, 4).requires_grad_() for n in sizes), make(flow=flow)
    edges = edges_between(data, *sizes)
    kernel_calls.clear()
    compare(model, x, edges, leaves=x, rtol=1e-4, atol=1e-4)
    compare(model, x[0], edges % sizes[0], leaves=x, rtol=1e-4, atol=1e-4)
    if flow == "source_to_target":
        wrapped = EdgeIndex(edges.contiguous(), sparse_size=sizes)
        compare(model, (x[0], None), wrapped, leaves=x, rtol=1e-4, atol=1e-4)
    assert kernel_calls or (flow == "target_to_source" and model.project)


def test_layers_with_other_arguments(kernel_calls):
    x, labels, known = torch.randn(13, 4), torch.arange(13) % 4, torch.arange(13) < 6
    compare(pyg.GCN2Conv(4, 0.1, 0.5, 2), x, x.cos(), EDGES)
    compare(pyg.LabelPropagation(3, 0.9), labels, EDGES, known)
    compare(pyg.CorrectAndSmooth(2, 0.8, 2, 0.8), x.softmax(1), labels[known], known, EDGES)
    for bound in (1.5, torch.tensor([1.5, 2.5])):
        compare(pyg.ChebConv(4, 3, 3), x, EDGES, None, (torch.arange(13) > 11).long(), bound)
    assert len(kernel_calls) >= 3 * (1 + 3 + 4 + 2 * 2)


@pytest.mark.parametrize("kind", [pyg.GCN, pyg.GraphSAGE, pyg.GIN])
@pytest.mark.parametrize("autocast", [False, True])
def test_whole_models(kind, autocast):
    with torch.autocast("cpu", enabled=autocast):
        tolerance = {"rtol": 0.1, "atol": 1.0} if autocast else {"rtol": 1e-4, "atol": 1e-4}
        compare(kind(4, 8, 3, 2), torch.randn(13, 4), EDGES, **tolerance)


def test_the_model_stays_pygs_and_can_be_restored():
    model = pyg.LightGCN(13, 4, 2)
    before = copy.deepcopy(model), list(model.parameters()), set(vars(model.convs[0]))
    assert dfnets.accelerate(dfnets.accelerate(model)) is model
    assert dfnets.acceleration_report(model) == {"convs.0": "fused", "convs.1": "fused"}
    assert (type(model.convs[0]), repr(model)) == (pyg.LGConv, repr(before[0]))
    assert all(a is b for a, b in zip(model.parameters(), before[1], strict=True))
    torch.testing.assert_close(model.state_dict(), before[0].state_dict())
    torch.testing.assert_close(model(EDGES), before[0](EDGES))
    assert set(vars(dfnets.undo_acceleration(model).convs[0])) == before[2]


def test_layers_share_a_graph_until_it_changes_and_keep_none_alive(monkeypatch):
    sorted_, sort = [], Adjacency.from_edges
    monkeypatch.setattr(Adjacency, "from_edges", lambda *a: sorted_.append(sort(*a)) or sorted_[-1])
    model, x, edges = pyg.GCN(4, 8, 3), torch.randn(13, 4), EDGES.clone()
    fast, weights = dfnets.accelerate(copy.deepcopy(model)), torch.rand(29)
    with torch.inference_mode():
        fast(x, edges, weights)
    fast(x, edges, weights).sum().backward()
    assert len(sorted_) == 1
    for edited in (edges.numpy()[0], weights.numpy()):
        edited[5] += 1
        torch.testing.assert_close(fast(x, edges, weights), model(x, edges, weights))
    alive = weakref.ref(sorted_[-1].columns)
    del edges, edited, sorted_[:]
    fast(x, EDGES)
    gc.collect()
    assert alive() is None


class Doubling(pyg.GCNConv):
    def message(self, x_j, edge_weight):
        return 2 * super().message(x_j, edge_weight)


class Shifting(pyg.GCNConv):
    def propagate(self, edge_index, size=None, **given):
        return super().propagate(edge_index, size=size, **given) + 1


class Rectified(pyg.GCNConv):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).relu()


def hooked():
    layer = pyg.GCNConv(4, 3)
    layer.register_message_forward_hook(lambda _, __, out: out.abs())
    return layer


@pytest.mark.filterwarnings("ignore:accelerate")
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: pyg.SAGEConv(4, 3, aggr="std"), "aggregates by std"),
        (lambda: pyg.EdgeConv(torch.nn.Linear(8, 3)), "not the source's row times a weight"),
        (lambda: Doubling(4, 3), "fused"),
        (lambda: Shifting(4, 3), "fused"),
        (hooked, "hooks"),
        (lambda: Rectified(4, 3), "fused"),
    ],
)
def test_the_report_says_what_runs_where(make, said, kernel_calls):
    [found] = compare(make(), torch.randn(13, 4), EDGES)
    assert said in found
    assert bool(kernel_calls) == (said == "fused")


def test_a_model_that_never_reaches_a_kernel_is_warned_once(recwarn):
    edge_conv = lambda: pyg.EdgeConv(torch.nn.Linear(8, 4))  # noqa: E731
    for last, warnings in ((pyg.GCNConv(4, 4), 0), (edge_conv(), 1)):
        layers = dfnets.accelerate(torch.nn.ModuleList([edge_conv(), last]))
        for layer in list(layers) * 30:
            layer(torch.randn(13, 4), EDGES)
        assert sum("sped up no layer" in str(each.message) for each in recwarn) == warnings


@pytest.mark.parametrize("make", [*TWO_SIDED, WEIGHTED[0], WEIGHTED[2], WEIGHTED[3]])
@pytest.mark.parametrize("fewest", [0, 2**15])
def test_a_stream_of_small_graphs_is_summed_unsorted(make, fewest, kernel_calls, monkeypatch):
    monkeypatch.setattr("dfnets.pyg._small_graphs._FEWEST_FOR_KERNEL", fewest)
    model, x = make(), torch.randn(13, 4).requires_grad_()
    model(x, EDGES)
    fast = dfnets.accelerate(copy.deepcopy(model))
    for turn in range(12):
        kernel_calls.clear()
        edges = EDGES[:, turn:].clone()
        found, expected = (results(each, (x, edges), [x]) for each in (fast, model))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert kernel_calls == ["unsorted_sum"] * (0 if fewest and model.aggr != "mean" else 2)
    assert dfnets.acceleration_report(fast) == {"": "fused"}
    with pytest.raises((IndexError, RuntimeError), match=r"13|out of"):
        fast(x, EDGES + 3)
    for each in (fast, model):
        each.register_message_forward_hook(lambda _, __, out: out.abs())
    torch.testing.assert_close(fast(x, EDGES.clone()), model(x, EDGES))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 3, "concat": False, "negative_slope": 0.4},
        {"heads": 2, "add_self_loops": False, "bias": False},
        {"residual": True},
        {"dropout": 0.5},
        {"flow": "target_to_source"},
        {"aggr": "mean", "edge_dim": 2},
    ],
)
def test_attention_on_a_stream_of_small_graphs(options):
    model, x = pyg.GATConv(4, 3, **options), torch.randn(13, 4).requires_grad_()
    fast = dfnets.accelerate(copy.deepcopy(model))
    for turn in [*range(12), 29]:
        edges = EDGES[:, turn:].clone()
        found, expected = (results(each, (x, edges), [x]) for each in (fast, model))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(TypeError, match="edge_weight"):
        fast(x, EDGES.clone(), edge_weight=None)


def test_other_streams_of_small_graphs_are_left_to_pyg_and_the_report_counts_them():
    layer = dfnets.accelerate(pyg.SAGEConv(4, 3, "max"))
    for _ in range(20):
        layer(torch.randn(13, 4), EDGES.clone())
    said = "fused in 9 of 20 calls; otherwise its graphs are new and too small to gain"
    assert dfnets.acceleration_report(layer) == {"": said}


def test_an_untested_pyg_is_left_alone(monkeypatch):
    monkeypatch.setattr("torch_geometric.__version__", "2.4.0")
    with pytest.warns(UserWarning, match=r"PyG 2\.4\.0 is untested"):
        assert "forward" not in vars(dfnets.accelerate(pyg.GCNConv(4, 3)))


def test_a_model_without_such_layers_gets_a_warning():
    with pytest.warns(UserWarning, match="no layer"):
        dfnets.accelerate(torch.nn.Linear(2, 2))


@pytest.mark.parametrize("make", [lambda: pyg.SAGEConv(4, 3), WEIGHTED[11]])
@pytest.mark.parametrize("edges", [[[0], [13]], [[13], [0]], [[-1], [0]]])
def test_bad_edges_get_pygs_error(make, edges):
    said = []
    for model in (make(), dfnets.accelerate(make())):
        with pytest.raises((IndexError, RuntimeError, ValueError)) as caught:
            model(torch.randn(13, 4), torch.tensor(edges))
        said.append(str(caught.value))
    assert said[0] == said[1]


@pytest.mark.filterwarnings("ignore:Sparse", "ignore:Converting sparse")
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCNConv(4, 3),
        lambda: pyg.APPNP(2, 0.1),
        lambda: pyg.GATConv(4, 3, 2),
        lambda: pyg.TransformerConv(4, 3, 2),
        *[lambda aggr=aggr: pyg.SAGEConv(4, 3, aggr) for aggr in ("mean", "max", "min")],
    ],
)
def test_a_sparse_adjacency(make, layout, kernel_calls):
    listed = torch.sparse_coo_tensor(EDGES, torch.ones(29), (13, 13)).coalesce()
    x = torch.randn(13, 4).round().requires_grad_()  # with ties
    given = x, listed.to_sparse(layout=layout)
    assert compare(make(), *given, leaves=[x], rtol=1e-4, atol=1e-4) == {"fused"}
    assert kernel_calls


def test_options_that_no_shortcut_may_assume():
    x, path = torch.randn(3, 2), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
    for layer in (
        pyg.ChebConv(2, 2, 3, aggr="mean"),
        pyg.APPNP(2, torch.tensor([0.1, 0.9])),
        pyg.SGConv(2, 2, 2, aggr="max"),
        pyg.SSGConv(2, 2, torch.tensor([0.1, 0.9]), 2),
    ):
        assert compare(layer, x, path) == {"fused"}


@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.SGConv, pyg.SSGConv, pyg.APPNP])
def test_later_patches_and_edits_are_seen(kind, monkeypatch):
    model = kind(2, 0.1) if kind is pyg.APPNP else kind(4, 3, *[0.1] * (kind is pyg.SSGConv))
    fast, x = dfnets.accelerate(copy.deepcopy(model)), torch.randn(13, 4)
    names = kind.forward.__globals__
    normalize = names["gcn_norm"]

    def edit(layer):
        if getattr(layer, "_cached_edge_index", None):
            layer._cached_edge_index[1].numpy()[:5] = 3

    for change in (
        lambda _: None,
        lambda layer: setattr(layer, "cached", True),
        edit,
        lambda layer: setattr(layer, "cached", False),
        lambda layer: layer.load_state_dict(layer.reset_parameters() or model.state_dict()),
        lambda _: monkeypatch.setitem(
            names, "gcn_norm", lambda *a, **k: normalize(a[0], None, 13, True, False)
        ),
        lambda _: monkeypatch.setattr(kind, "message", lambda self, x_j, edge_weight: x_j.tanh()),
    ):
        change(model), change(fast)
        for graph in (EDGES, EDGES, EDGES.flip(0)):
            torch.testing.assert_close(fast(x, graph), model(x, graph))


def test_pygs_modules_are_as_they_were_after_a_call_even_one_that_fails():
    names, layer = pyg.GATConv.forward.__globals__, dfnets.accelerate(pyg.GATConv(4, 3))
    before = dict(names)
    layer(torch.randn(13, 4), EDGES)
    assert type(layer.lin).forward.__globals__["F"] is torch.nn.functional
    with pytest.raises(IndexError, match="larger than 4"):
        layer(torch.randn(5, 4), EDGES)
    assert names == before


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_tall_dense_products_give_pygs_results(dtype):
    layer, x = pyg.TransformerConv(5, 3, 2), torch.randn(5, 2100).T
    if dtype == torch.float64:
        layer, x = layer.double(), x.double()

    def outcome(model):
        leaves = [x.detach().requires_grad_(), *model.parameters()]
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            y = model(leaves[0], EDGES)
        return y, *torch.autograd.grad(y.sin().mean(), leaves)

    within = 3e-2 if dtype == torch.bfloat16 else 1e-5
    expected = outcome(layer)
    torch.testing.assert_close(
        outcome(dfnets.accelerate(layer)), expected, atol=within, rtol=within
    )


def test_a_shallow_copy_is_a_layer_of_its_own_and_a_deleted_model_is_freed_at_once():
    layer, x = dfnets.accelerate(pyg.SGConv(4, 3, K=1)), torch.randn(13, 4)
    twin, expected = copy.copy(layer), pyg.SGConv(4, 3, K=3)
    twin.K = 3
    expected.load_state_dict(layer.state_dict())
    torch.testing.assert_close(twin.forward(x, EDGES), expected(x, EDGES))
    alive = weakref.ref(twin)
    gc.disable()
    try:
        del twin
        assert alive() is None
    finally:
        gc.enable()


def test_forward_keeps_its_signature():
    layer, x = pyg.TAGConv(4, 3), torch.randn(13, 4)
    before = inspect.signature(layer.forward)
    assert inspect.signature(dfnets.accelerate(layer).forward) == before
    sizes = {"x": None, "edge_index": {1: torch.export.Dim.DYNAMIC}}
    program = torch.export.export(layer, (x, EDGES), dynamic_shapes=sizes).module()
    torch.testing.assert_close(program(x, EDGES[:, :9]), layer(x, EDGES[:, :9]))


@pytest.mark.parametrize("make", [WEIGHTED[0], WEIGHTED[8], lambda: pyg.GATConv(4, 3)])
def test_gradients_can_be_batched(make):
    model, x = make(), torch.randn(13, 4)
    found = [
        torch.autograd.functional.jacobian(lambda x, m=each: m(x, EDGES), x, vectorize=True)
        for each in (dfnets.accelerate(copy.deepcopy(model)), model)
    ]
    torch.testing.assert_close(*found)


def test_memory_is_bounded_and_undoing_frees_it():
    def held():
        return sum(value.nbytes for value in gc.get_objects() if type(value) is Adjacency)

    layer, edges, before = dfnets.accelerate(pyg.GCNConv(1, 1)), random_edges(100, 20_000), held()
    for nodes in range(100, 160):
        layer(torch.ones(nodes, 1), edges)
    assert held() - before < 2**26
    dfnets.undo_acceleration(layer)
    assert held() <= before


def test_explaining_sees_every_edge_and_leaves_the_model_fused(kernel_calls):
    model, x, masks = pyg.GCN(4, 8, 2, 3), torch.randn(13, 4), []
    fast = dfnets.accelerate(copy.deepcopy(model))
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    for each in (fast, model):
        torch.manual_seed(0)
        explainer = Explainer(each, GNNExplainer(5), "model", task, edge_mask_type="object")
        masks.append(explainer(x, EDGES, index=2).edge_mask)
    torch.testing.assert_close(*masks)
    assert masks[0].any()
    kernel_calls.clear()
    fast(x, EDGES)
    assert len(kernel_calls) == 2


def test_to_hetero_and_saving_keep_it(kernel_calls):
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    x, edges = {"a": torch.randn(13, 4), "b": torch.randn(11, 5)}, dict.fromkeys(kinds, EDGES)
    model = pyg.to_hetero(dfnets.accelerate(pyg.GraphSAGE((-1, -1), 8, 2)), (["a", "b"], kinds))
    found = model(x, edges)
    torch.testing.assert_close(found, dfnets.undo_acceleration(model)(x, edges))
    assert len(kernel_calls) == 4

    saved, model = io.BytesIO(), dfnets.accelerate(pyg.GCN(4, 8, 2))
    torch.save(model, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    expected = model(x["a"], EDGES)
    model.reset_parameters()
    torch.testing.assert_close(loaded(x["a"], EDGES), expected)
    assert len(kernel_calls) == 8


@pytest.mark.parametrize(
    ("kind", "options"), [(pyg.GraphSAGE, {}), (pyg.GCN, {"add_self_loops": False})]
)
def test_compiling_keeps_one_graph_with_the_kernel_in_it(kind, options):
    torch.compiler.reset()
    model, graphs = kind(4, 8, 2, **options), []
    fast = dfnets.accelerate(copy.deepcopy(model))
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    for nodes in (13, 20, 31):
        x, edges = torch.randn(nodes, 4).requires_grad_(), random_edges(nodes, 2 * nodes)
        torch.testing.assert_close(*(results(each, (x, edges), [x]) for each in (compiled, model)))
    torch.compiler.reset()
    torch.compile(fast, backend=lambda graph, _: graphs.append(graph.code) or graph)(x, edges)
    assert ("dfnets.edge_sum" in "".join(graphs)) == (torch.__version__ >= "2.13")


def test_a_compiled_transform_keeps_the_neighbours_term():
    torch.compiler.reset()
    model, x, tangent = pyg.SAGEConv(4, 3), torch.randn(13, 4), torch.randn(13, 4)
    fast = dfnets.accelerate(copy.deepcopy(model))

    def derivative(layer):
        return torch.func.jvp(lambda x: layer(x, EDGES), (x,), (tangent,))

    compiled = torch.compile(derivative, backend="aot_eager")
    torch.testing.assert_close(compiled(fast), derivative(model))


@pytest.mark.parametrize(
    "record", [torch.jit.trace, lambda *given: torch.export.export(*given).module()]
)
def test_tracing_freezes_no_graph(record):
    model, x, other = dfnets.accelerate(pyg.GraphSAGE(4, 8, 2)), torch.randn(13, 4), EDGES.flip(0)
    model(x, EDGES)
    torch.testing.assert_close(record(model, (x, EDGES))(x, other), model(x, other))


@pytest.mark.parametrize("make", [WEIGHTED[0], WEIGHTED[8]])
def test_second_derivatives_and_transforms(make):
    model = dfnets.accelerate(make().double())
    inputs = torch.randn(11, 4).double(), torch.rand(29).double() + 0.5
    inputs = [tensor.requires_grad_() for tensor in inputs]
    assert torch.autograd.gradgradcheck(lambda x, w: model(x, EDGES, w), inputs, fast_mode=True)
    found = torch.func.grad(lambda x: model(x, EDGES).sum())(inputs[0])
    torch.testing.assert_close(
        found, torch.autograd.grad(model(inputs[0], EDGES).sum(), inputs[0])[0]
    )
