"""What a user can do around an accelerated layer without telling it from PyG's."""

import copy
import importlib
import os
import threading
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import torch_geometric
import torch_geometric.nn as pyg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import softmax

import dfnets
from tests.pyg.test_accelerate import EDGES, TWO_SIDED, WEIGHTED, compare
from tests.pyg.test_messages import ATTENTION, CourseGAT, Own
from tests.support import random_edges

pytestmark = pytest.mark.filterwarnings("ignore:accelerate")
recomputed = partial(checkpoint, use_reentrant=False)
NARROWING = [pyg.SAGEConv, pyg.GraphConv, pyg.TAGConv, partial(pyg.ChebConv, K=3), pyg.SGConv]


def assert_alike(model, observe):
    """Returns the report on an accelerated copy, of which the same has been observed."""
    fast, found = dfnets.accelerate(copy.deepcopy(model)), []
    for each in (fast, model):
        torch.manual_seed(1)
        found.append(observe(each))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4, equal_nan=True)
    return dfnets.acceleration_report(fast)[""]


def gradients(y, *tensors):
    return y, torch.autograd.grad(y.sin().sum(), tensors, allow_unused=True)


class CheckpointsItself(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.lin = pyg.Linear(4, 3)

    def forward(self, x, edge_index):
        weights = x[edge_index[0], 0]
        return recomputed(lambda x: self.propagate(edge_index, x=self.lin(x), w=weights), x)

    def message(self, x_j, w):
        return x_j * w.view(-1, 1)


@pytest.mark.parametrize(
    "make",
    [
        *[make for make in WEIGHTED + TWO_SIDED if not getattr(make(), "cached", False)],
        *[partial(kind, 4, 3, 2, dropout=0.3) for kind in ATTENTION],
        lambda: pyg.SAGEConv((-1, -1), 2),
        lambda: CourseGAT(False),
        CheckpointsItself,
    ],
)
def test_a_stream_of_small_graphs_can_be_checkpointed(make):
    def observe(layer):
        found = []
        for step in range(24):  # the layer has left the stream to PyG before each of these
            call = partial(recomputed, layer) if step in (0, 10, 11, 22, 23) else layer
            x = torch.randn(13, 4).requires_grad_()
            found.append((call(x, EDGES.clone()), x))
        return [gradients(y, x, *layer.parameters()) for y, x in found]

    assert "fused" in assert_alike(make(), observe)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.APPNP(3, 0.1),
        lambda: pyg.APPNP(3, 0.1, cached=True),
        lambda: pyg.GCNConv(4, 3, cached=True),
        lambda: pyg.SSGConv(4, 2, 0.1, 2),
        CheckpointsItself,
    ],
)
def test_a_large_graph_can_be_checkpointed_while_it_is_prepared(make):
    edges, x = random_edges(3000, 9000), torch.randn(3000, 4).requires_grad_()

    def observe(layer):
        call = layer if isinstance(layer, CheckpointsItself) else partial(recomputed, layer)
        return [gradients(call(x, edges) / 10, x, *layer.parameters()) for _ in range(2)]

    assert assert_alike(make(), observe) == "fused"


@pytest.mark.parametrize("kind", [*ATTENTION, lambda *_, **options: pyg.FAConv(4, **options)])
def test_returned_attention_is_on_the_path_to_the_output(kind):
    def observe(layer):
        x = torch.randn(13, 4)
        x, edges = (x, x) if isinstance(layer, pyg.FAConv) else (x,), EDGES.clone()
        y, (returned, weights) = layer(*x, edges, None, *[None] * (kind is pyg.GATConv), True)
        weights.retain_grad()
        y.square().sum().backward()
        returned.data[0, :5] = 0
        return y, weights.grad, layer(*x, edges)

    assert assert_alike(kind(4, 3, 2, dropout=0.3), observe) == "fused"


class Wrapped(pyg.TransformerConv):
    def forward(self, x, edge_index):
        x = x.view(-1, 2, 2)
        return self.propagate(edge_index, query=x, key=x, value=x, edge_attr=None)


class KeepsEdgeUpdate(pyg.GATConv):
    def forward(self, x, edge_index):
        x = self.lin(x).view(-1, 2, 2)
        self._alpha = self.edge_updater(edge_index, alpha=(x.sum(2),) * 2, edge_attr=None)
        return self.propagate(edge_index, x=(x, x), alpha=self._alpha)


@pytest.mark.parametrize("kind", [Wrapped, KeepsEdgeUpdate])
def test_kept_attention_is_on_the_path_to_the_output(kind):
    def observe(layer):
        y = layer(torch.randn(13, 4).requires_grad_(), EDGES)
        assert type(layer._alpha) is torch.Tensor
        return gradients(y, layer._alpha)

    assert assert_alike(kind(4, 2, 2), observe) == "fused"


@pytest.mark.parametrize("kind", NARROWING)
def test_hooks_on_a_layers_parts_see_ordinary_tensors(kind):
    def observe(layer):
        seen = []
        for part in layer.modules():
            if isinstance(part, pyg.Linear):
                part.register_forward_hook(lambda _, given, __: seen.append(given[0]))
        y = layer(torch.randn(13, 8).requires_grad_(), EDGES)
        assert {type(each) for each in seen} == {torch.Tensor}
        return seen, gradients(y, *seen)

    assert assert_alike(kind(8, 2), observe) == "fused"


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize(
    "make",
    [
        partial(pyg.SAGEConv, root_weight=False),
        partial(pyg.SGConv, K=2, add_self_loops=False),
        pyg.GeneralConv,
    ],
)
def test_a_node_without_edges_spreads_no_nan(make, value):
    x = torch.randn(13, 8)
    x[12, 1] = value
    assert_alike(make(8, 2), lambda layer: gradients(layer(x, EDGES), *layer.parameters()))


@pytest.mark.parametrize(
    "make", [pyg.LGConv, partial(pyg.APPNP, 2, 0.1), partial(pyg.SimpleConv, "max"), pyg.AGNNConv]
)
def test_the_input_may_be_edited_before_backward(make):
    def observe(layer):
        leaves = torch.randn(13, 4).requires_grad_(), torch.rand(29).requires_grad_()
        x = leaves[0] * 1
        y = layer(x, EDGES, *leaves[1:] * (not isinstance(layer, pyg.AGNNConv)))
        x.data.mul_(3)
        return gradients(y, *leaves)

    assert assert_alike(make(), observe) == "fused"


class Normalizing(pyg.MessagePassing):
    def __init__(self, change, **options):
        super().__init__()
        self.change, self.options = change, options

    def forward(self, x, edge_index):
        edge_index, self.weights = gcn_norm(edge_index, None, len(x), **self.options)
        self.change(edge_index, self.weights)
        return self.propagate(edge_index, x=x, w=self.weights)

    def message(self, x_j, w):
        return x_j * w.view(-1, 1)


@pytest.mark.parametrize("add_self_loops", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda _, weights: weights.requires_grad_(),
        lambda _, weights: weights.data.mul_(2),
        lambda edges, _: edges.data[0].add_(1).remainder_(13),
    ],
)
def test_an_own_layer_gets_no_remembered_tensor(change, add_self_loops):
    def observe(layer):
        found, edges = [], EDGES.clone()
        for _ in range(3):
            (y := layer(torch.ones(13, 4).requires_grad_(), edges)).sum().backward()
            found.append([y, layer.weights.grad, edges.clone()])
        return copy.deepcopy([[t if t is None else t.detach() for t in each] for each in found])

    assert assert_alike(Normalizing(change, add_self_loops=add_self_loops), observe) == "fused"


FOREIGN = """
from torch_geometric.nn import MessagePassing

class Layer(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x, w=x.new_full([edge_index.shape[1], 1], 2))

    def message(self, x_j, w):
        product = x_j * w
        w.zero_()
        return product
"""


def test_a_package_with_a_like_name_is_not_taken_for_pyg(tmp_path, monkeypatch):
    (tmp_path / "foreign.py").write_text(FOREIGN)
    monkeypatch.syspath_prepend(tmp_path)
    kind = importlib.import_module("foreign").Layer
    beside = os.path.join(torch_geometric.__path__[0] + "_temporal", "layer.py")
    layer = kind()
    for method in (kind.forward, kind.message):
        method.__code__ = method.__code__.replace(co_filename=beside)
    assert compare(layer, torch.randn(13, 4), EDGES) == {"its message uses `zero_`"}


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}])
@pytest.mark.parametrize("kind", [pyg.GCNConv, pyg.SAGEConv, pyg.GATConv, pyg.SGConv])
def test_make_fx_freezes_no_graph(kind, options):
    x, other = torch.randn(13, 4), EDGES.flip(0)

    def observe(layer):
        layer(x, EDGES)
        return make_fx(layer, **options)(x, EDGES)(x, other)

    assert "traced" in assert_alike(kind(4, 2), observe)


class ByValue(pyg.MessagePassing):
    def forward(self, x, edge_index, w):
        return self.propagate(edge_index, x=x, w=w)

    def message(self, x_j, w):
        return x_j * (w * (w != 5)).view(-1, 1)


class UpdatesByRows(ByValue):
    def update(self, inputs, x_j):
        x_j.data.zero_()
        return inputs + x_j.sum()


class Collecting(ByValue):
    def propagate(self, edge_index, size=None, **given):
        found = self._collect(self._user_args, edge_index, [None, None], given)
        found["x_j"].data.mul_(2)
        return self.aggregate(found["x_j"], found["index"], dim_size=found["dim_size"])


class OwnSignatures(ByValue):
    def forward(self, x, edge_index, w):
        return self.propagate(x, w, edge_index) + self.edge_updater(x) + self.aggregate(rows=x)

    def propagate(self, x, w, edges):
        return x.index_add(0, edges[1], x[edges[0]] * w[:, None])

    def edge_updater(self, x):
        return x.sin()

    def aggregate(self, rows):
        return rows.sum(0)


class GroupsByOffsets(pyg.AGNNConv):
    def forward(self, x, edge_index, _):
        return super().forward(x, edge_index)

    def message(self, x_j, x_norm_i, x_norm_j, index):
        return x_j * softmax((x_norm_i * x_norm_j).sum(-1), index, self.groups).view(-1, 1)

    groups = torch.tensor([0, 10, 29])


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (ByValue, "fused"),
        (OwnSignatures, "in a way of its own"),
        (lambda: GroupsByOffsets(add_self_loops=False), "fused"),
        (UpdatesByRows, "its update takes rows for each edge"),
        (Collecting, "its propagate uses `data`"),
        (lambda: Own(lambda x_j, w: x_j.mul_(2), "sum"), "calls `write`, which uses `mul_`"),
        (lambda: Own(lambda x_j, w: F.dropout(x_j), "sum"), "not the source's row times a weight"),
    ],
)
def test_the_report_names_what_kept_a_layer_with_pyg(make, said):
    [found] = compare(make(), torch.randn(13, 4), EDGES, torch.arange(29.0) % 7)
    assert said in found


def test_a_method_that_is_replaced_later_is_used():
    def observe(layer):
        layer(x := torch.randn(13, 4), EDGES)
        own = layer.aggregate
        layer.aggregate = lambda inputs, **where: own(inputs.data.clamp_(0), **where)
        return layer(x, EDGES)

    assert "one of its methods was replaced" in assert_alike(pyg.GCNConv(4, 3), observe)


def test_a_call_that_ends_in_another_thread_does_not_change_the_route(kernel_calls):
    first, second = (dfnets.accelerate(CourseGAT(False)) for _ in range(2))
    has_begun, may_end, x = threading.Event(), threading.Event(), torch.randn(13, 4)

    def pause(*shape):
        has_begun.set()
        may_end.wait(60)
        return x.view(shape)

    def end_the_other(*shape):
        may_end.set()
        other.join(60)
        kernel_calls.clear()
        return x.view(shape)

    other = threading.Thread(target=first, args=(SimpleNamespace(view=pause), EDGES))
    other.start()
    has_begun.wait(60)
    second(SimpleNamespace(view=end_the_other), EDGES)
    assert "attention" in kernel_calls


class BySegment(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def aggregate(self, inputs, ptr):
        return torch.segment_reduce(inputs, "sum", offsets=ptr)


def test_a_layer_that_stays_with_pyg_keeps_its_edge_index():
    edges = torch_geometric.EdgeIndex(EDGES, sparse_size=(13, 13)).sort_by("col")[0]
    assert compare(BySegment(), torch.randn(13, 4), edges) == {
        "its aggregate uses `segment_reduce`"
    }
