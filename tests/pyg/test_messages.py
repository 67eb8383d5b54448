"""Every layer that PyG ships, and messages as users write them, against untouched copies."""

import copy
import inspect
import math

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch_geometric.nn.conv import MessagePassing
from torch_geometric.utils import add_self_loops, degree, scatter, softmax

import dfnets
from tests.pyg.test_accelerate import EDGES, compare, edges_between

pytestmark = pytest.mark.filterwarnings("ignore:accelerate")

# For each required argument of a constructor, a value that suits four channels.
REQUIRED = {
    **dict.fromkeys(["in_channels", "out_channels", "channels", "hidden_channels"], 4),
    **dict.fromkeys(["K", "num_layers", "num_relations", "dim", "kernel_size", "filter_size"], 2),
    **dict.fromkeys(["edge_dim", "num_node_types", "num_edge_types", "edge_type_emb_dim"], 2),
    **dict.fromkeys(["edge_attr_emb_dim", "space_dimensions", "propagate_dimensions", "k"], 2),
    "alpha": 0.2,
    "first_aggr": True,
    "aggregators": ["mean", "max"],
    "scalers": ["identity"],
    "deg": torch.tensor([1, 2, 3]),
}
OTHERWISE = {
    "CuGraphGATConv CuGraphRGCNConv CuGraphSAGEConv DynamicEdgeConv FusedGATConv": None,
    "GravNetConv SplineConv": None,  # these and the above need optional packages
    "MessagePassing HGTConv HANConv MeshCNNConv DNAConv": None,  # see their own tests
    "GINConv GINEConv": lambda kind: kind(nn.Linear(4, 4)),
    "EdgeConv": lambda kind: kind(nn.Linear(8, 4)),
    "NNConv ECConv": lambda kind: kind(4, 4, nn.Linear(2, 16)),
    "PointGNNConv": lambda kind: kind(nn.Linear(4, 3), nn.Linear(7, 4), nn.Linear(4, 4)),
    "EGConv": lambda kind: kind(4, 4, num_heads=2),
    "CGConv": lambda kind: kind(4, 2),
    "GENConv": lambda kind: kind(4, 4, norm=None, edge_dim=2),
    "GeneralConv": lambda kind: kind(4, 4, 2, attention=True, heads=2),
    "PNAConv RGATConv GATConv GATv2Conv TransformerConv ResGatedGraphConv": (
        lambda kind: kind(**required_by(kind), edge_dim=2)
    ),
    "HEATConv": lambda kind: kind(**required_by(kind)),
}
OTHERWISE = {name: make for names, make in OTHERWISE.items() for name in names.split()}
LAYERS = [
    name
    for name, kind in vars(pyg.conv).items()
    if inspect.isclass(kind) and issubclass(kind, MessagePassing) and OTHERWISE.get(name, True)
]
FUSED = "AGNNConv APPNP ARMAConv ChebConv ClusterGCNConv FAConv GATConv GATv2Conv GCN2Conv GCNConv "
FUSED += (
    "EGConv GINConv GatedGraphConv GraphConv LGConv MFConv MixHopConv PDNConv RGCNConv SAGEConv "
)
FUSED += "SGConv SSGConv SignedConv SimpleConv SuperGATConv TAGConv TransformerConv"


def required_by(kind):
    listed = inspect.signature(kind).parameters.values()
    return {
        p.name: REQUIRED[p.name] for p in listed if p.default is p.empty and p.kind != p.VAR_KEYWORD
    }


def inputs_of(layer, edges, nodes):
    count = edges.shape[1]
    width = 4 if isinstance(layer, pyg.GINEConv) else 2
    by_name = {
        **{name: torch.randn(nodes, 4).double().requires_grad_() for name in ("x", "x_0")},
        **{name: torch.randn(nodes, 3).double() for name in ("pos", "normal")},
        **dict.fromkeys(["edge_index", "pos_edge_index", "hyperedge_index"], edges),
        "neg_edge_index": edges.flip(0),
        "edge_attr": torch.rand(count, width).double().requires_grad_(),
        "edge_type": torch.arange(count) % 2,
        "node_type": torch.arange(nodes) % 2,
    }
    found = [by_name.get(name) for name in inspect.signature(layer.forward).parameters]
    return found[: 1 + max(at for at, value in enumerate(found) if value is not None)]


@pytest.mark.parametrize("name", sorted(set(LAYERS) - {"PANConv"}))  # which needs torch_sparse
@settings(max_examples=3)
@given(data=st.data())
def test_every_layer(name, data):
    kind, nodes = getattr(pyg.conv, name), data.draw(st.integers(3, 8))
    layer = OTHERWISE.get(name, lambda kind: kind(**required_by(kind)))(kind).double()
    edges = torch.cat([edges_between(data, nodes, nodes), torch.tensor([[0, 1], [1, 2]])], 1)
    inputs = inputs_of(layer.eval() if name == "SuperGATConv" else layer, edges, nodes)
    said = compare(
        layer, *inputs, leaves=[t for t in inputs if t is not None], rtol=1e-6, atol=1e-6
    )
    assert said == {"fused"} or name not in FUSED.split()


class Joined(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, edges):
        return torch.cat(list(self.layer(x, edges).values()))


@pytest.mark.parametrize("options", [{}, {"num_bases": 2}, {"num_blocks": 2}, {"aggr": "sum"}])
@pytest.mark.parametrize("given", ["features", "two sides", "none", "NaN"])
def test_many_relations_take_two_sparse_products(options, given, kernel_calls):
    x, relations = torch.randn(12, 4).requires_grad_(), torch.arange(29) % 5 * 2
    layer = pyg.RGCNConv(12 if given == "none" else 4, 6, 9, **options)
    if given == "none" and "num_blocks" in options:  # which PyG refuses
        layer = pyg.RGCNConv(12, 6, 9, root_weight=False, bias=False)
    if given == "NaN":
        layer.weight.data[1] = torch.nan
    inputs = {"two sides": (x, torch.randn(14, 4)), "none": None}.get(given, x)
    assert compare(layer, inputs, EDGES, relations, leaves=[x], rtol=1e-4, atol=1e-4) == {"fused"}
    assert len(kernel_calls) == 3 * 4 or given == "NaN"
    with pytest.raises((IndexError, RuntimeError)):
        dfnets.accelerate(layer)(inputs, EDGES + 4, relations)


def test_layers_of_several_kinds_of_node_or_of_input():
    kinds = [("a", "to", "b"), ("b", "to", "a")]
    x = {"a": torch.randn(13, 4).requires_grad_(), "b": torch.randn(11, 4).requires_grad_()}
    edges = dict.fromkeys(kinds, EDGES)
    for kind in (pyg.HGTConv, pyg.HANConv):
        model = Joined(kind(4, 4, metadata=(["a", "b"], kinds), heads=2))
        assert compare(model, x, edges, leaves=x.values(), rtol=1e-4, atol=1e-4) == {"fused"}
    compare(pyg.DNAConv(4, 2), torch.randn(13, 3, 4), EDGES)


ATTENTION = [pyg.GATConv, pyg.GATv2Conv, pyg.TransformerConv]


@pytest.mark.parametrize("kind", ATTENTION)
@settings(max_examples=20)
@given(
    data=st.data(),
    sizes=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    shape=st.tuples(st.sampled_from([1, 3, 8]), st.sampled_from([1, 2, 8])),
    options=st.fixed_dictionaries({"dropout": st.sampled_from([0, 0.5]), "concat": st.booleans()}),
    is_bipartite=st.booleans(),
)
def test_attention_runs_in_one_kernel(
    kind, data, sizes, shape, options, is_bipartite, kernel_calls
):
    sizes = sizes if is_bipartite else sizes[:1] * 2
    x = [torch.randn(size, 4).requires_grad_() for size in sizes]
    edges = torch.cat([edges_between(data, *sizes), torch.zeros(2, 2).long()], 1)
    options |= {} if kind is pyg.TransformerConv else {"add_self_loops": not is_bipartite}
    kernel_calls.clear()
    given = tuple(x) if is_bipartite else x[0], edges
    assert compare(kind(4, *shape, **options), *given, leaves=x, rtol=1e-3, atol=1e-4) == {"fused"}
    assert all(name.startswith("attention") for name in kernel_calls)


@pytest.mark.parametrize("kind", ATTENTION)
def test_asking_for_the_attention_gives_pygs(kind):
    model, x, found = kind(4, 3, 2, dropout=0.5), torch.randn(13, 4), []
    for each in (dfnets.accelerate(copy.deepcopy(model)), model):
        torch.manual_seed(0)
        y, (edges, weights) = each(x, EDGES, return_attention_weights=True)
        assert type(weights) is torch.Tensor
        loss = y.square().sum() + weights.square().sum()
        found.append([y, edges, weights, torch.autograd.grad(loss, list(each.parameters()))])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [*ATTENTION, lambda *sizes: pyg.SAGEConv(4, 8, "max")])
def test_nothing_is_formed_for_each_edge_and_channel(kind):
    layer, x, edges = (
        dfnets.accelerate(kind(4, 8, 2)),
        torch.randn(50, 4),
        torch.randint(50, (2, 3000)),
    )
    layer(x, edges)
    with torch.profiler.profile(profile_memory=True) as profile:
        layer(x.requires_grad_(), edges).sum().backward()
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 3000 * 4 * 4


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, upstream):
        return 2 * upstream


def scripted(x: torch.Tensor) -> torch.Tensor:
    return x.sin() * 2


def edited_in_place(x_j, w):
    doubled = 2 * x_j
    x_j[:, 0].zero_()
    return doubled + x_j


LINEAR = [
    lambda x_j, w: x_j,
    lambda x_j, w: w.view(-1, 1) * x_j,
    lambda x_j, w: -x_j * w.unsqueeze(-1) / 3 * w[:, None],
    lambda x_j, w: x_j / (w[:, None] + 1) * torch.tensor([1.0, -2, 3, 4]),
    lambda x_j, w: torch.mul(x_j, (w > 0.5)[:, None]) / math.sqrt(x_j.size(-1)),
]
OTHERS = [
    lambda x_j, w: x_j.relu() * w[:, None],
    lambda x_j, w: x_j + w[:, None],
    lambda x_j, w: torch.cat([x_j[:, :2], x_j[:, 2:] * x_j[:, :2]], 1),
    lambda x_j, w: Doubled.apply(x_j * w[:, None]),
    lambda x_j, w: torch.jit.script(scripted)(x_j * w[:, None]),
    lambda x_j, w: torch.utils.checkpoint.checkpoint(torch.sin, x_j, use_reentrant=True),
    lambda x_j, w: (x_j * w[:, None]).mul_(2),
    edited_in_place,
]


class Own(MessagePassing):
    def __init__(self, write, aggr):
        super().__init__(aggr)
        self.write = write

    def forward(self, x, edge_index, w):
        return self.propagate(edge_index, x=x, w=w)

    def message(self, x_j, w):
        return self.write(x_j, w)


@pytest.mark.parametrize("write", LINEAR + OTHERS)
@pytest.mark.parametrize("aggr", ["add", "mean", "max", "min"])
@pytest.mark.parametrize("learns", [False, True])
def test_a_users_own_message(write, aggr, learns):
    x, w = (
        torch.randn(13, 4).round().requires_grad_(),
        (torch.rand(29) + 0.1).requires_grad_(learns),
    )
    fast, found = dfnets.accelerate(Own(write, aggr)), []
    for layer in (fast, Own(write, aggr)):
        x.grad = w.grad = None
        (y := layer(x, EDGES, w)).square().sum().backward()
        found.append([y, x.grad, w.grad])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert (dfnets.acceleration_report(fast) == {"": "fused"}) == (write in LINEAR)
    with torch.inference_mode():
        torch.testing.assert_close(fast(x, EDGES, w.detach()), found[1][0], rtol=1e-4, atol=1e-4)


@torch.inference_mode()
def test_a_weight_may_be_edited_after_its_use():
    def write(x_j, w):
        product = x_j * w[:, None]
        w.zero_()
        return product

    x, w = torch.randn(13, 4), torch.rand(29)
    layers = dfnets.accelerate(Own(write, "add")), Own(write, "add")
    torch.testing.assert_close(*(layer(x, EDGES, w.clone()) for layer in layers))


class TutorialGCN(MessagePassing):
    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        scale = degree(edge_index[1], x.size(0)).pow(-0.5)
        return self.propagate(edge_index, x=x, scale=scale[:, None])

    def message(self, x_j, scale_i, scale_j):
        return scale_i * scale_j * x_j


class CourseGAT(MessagePassing):
    def __init__(self, keeps):
        super().__init__(node_dim=0)
        self.left, self.right, self.keeps = (
            nn.Parameter(torch.randn(1, 2, 2)),
            nn.Parameter(torch.randn(2, 2)),
            keeps,
        )

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x.view(-1, 2, 2)).flatten(1)

    def message(self, x_i, x_j, index, ptr, size_i):
        score = (x_i * self.left).sum(dim=-1) + (x_j * self.right).sum(dim=-1)
        weights = F.dropout(softmax(F.leaky_relu(score, 0.2), index, ptr, size_i), 0.3)
        self.__dict__["kept"] = weights if self.keeps else None
        return x_j * weights.unsqueeze(-1)

    def aggregate(self, inputs, index, dim_size=None):
        return scatter(inputs, index, dim=0, dim_size=dim_size, reduce="sum")


@pytest.mark.parametrize("make", [TutorialGCN, lambda: CourseGAT(False), lambda: CourseGAT(True)])
def test_layers_as_tutorials_write_them(make):
    x = torch.randn(13, 4).requires_grad_()
    assert compare(make(), x, EDGES, leaves=[x], rtol=1e-4, atol=1e-4) == {"fused"}


def test_attention_that_a_layer_keeps_is_that_of_its_call():
    model, found = CourseGAT(True), []
    for layer in (dfnets.accelerate(copy.deepcopy(model)), model):
        torch.manual_seed(0)
        layer(x := torch.randn(13, 4), EDGES)
        x.zero_(), layer.left.data.zero_()
        found.append(layer.kept + 0)
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        pyg.SAGEConv,
        pyg.GraphConv,
        pyg.TAGConv,
        pyg.GCNConv,
        pyg.GATConv,
        lambda *s: pyg.SGConv(*s, 2),
    ],
)
def test_a_layer_that_narrows_multiplies_first(make, is_sparse):
    model, x = make(600, 3), torch.randn(13, 600) * (torch.rand(13, 600) < 0.02)
    fast, given = dfnets.accelerate(copy.deepcopy(model)), dfnets.sparsify(x) if is_sparse else x
    with torch.profiler.profile(profile_memory=True) as profile:
        y = fast(given, EDGES)
    assert max(event.self_cpu_memory_usage for event in profile.events()) < x.nbytes
    found, expected = (
        [y, torch.autograd.grad(y.square().sum(), list(each.parameters()))]
        for y, each in ((y, fast), (model(x, EDGES), model))
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
