"""What `accelerate` does to the whole call: dropout, and products that skip zeros."""

import copy
import gc
import inspect
import pickle
import sys
import threading
import weakref
from functools import partial
from itertools import count
from types import MethodType

import pytest
import torch
import torch_geometric.nn as pyg
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import dfnets
from dfnets._native import modules
from tests.support import random_edges

NODES, DEPTH = 600, 300
EDGES = random_edges(NODES, 2500)
close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.fixture
def x():
    return torch.rand(NODES, DEPTH) * (torch.rand(NODES, DEPTH) < 0.03)


@pytest.fixture
def kernels(monkeypatch):
    """The names of the step's kernels that have run."""
    calls = []
    for name in ("skipping_matmul", "activate", "attention"):
        own = getattr(modules["cpu"], name)
        monkeypatch.setattr(
            modules["cpu"], name, lambda *a, name=name, own=own: calls.append(name) or own(*a)
        )
    return calls


class Net(nn.Module):
    def __init__(self, code=None):
        super().__init__()
        self.code, self.lin, self.conv = (
            code,
            nn.Linear(DEPTH, 16),
            pyg.GATConv(16, 4, 4, dropout=0.3),
        )
        self.weights = nn.Parameter(torch.randn(3, DEPTH, 5))

    def forward(self, x, edges=EDGES):
        return self.code(self, x) if self.code else self.encode(x, edges)

    def encode(self, x, edges=EDGES):
        return self.conv(self.lin(functional.dropout(x, 0.5, self.training)), edges)

    def on_batch(self, batch):
        return self.lin(batch.x)


def outcome(model, *inputs, call=None, seed=0):
    torch.manual_seed(seed)
    model.zero_grad()
    y = (call or model)(*inputs)
    y.sin().sum().backward()
    return y, {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}


def with_twin(model):
    return dfnets.accelerate(copy.deepcopy(model)), model


PRODUCTS = {
    "Linear": lambda net, x: net.lin(x),
    "keywords": lambda net, x: functional.linear(input=x, weight=net.lin.weight, bias=net.lin.bias),
    "@": lambda net, x: x @ net.weights[0],
    "mm": lambda net, x: torch.mm(x, net.weights[0]),
    "addmm": lambda net, x: torch.addmm(net.lin.bias, x, net.lin.weight.T, beta=0.5, alpha=2),
    "addmm of all rows": lambda net, x: x[:, :5].addmm(x, net.weights[1]),
    "stacked weights": lambda net, x: x[None] @ net.weights,
    "expanded bmm": lambda net, x: torch.bmm(x.expand(3, -1, -1), net.weights),
    "bmm": lambda net, x: torch.stack([x, x.flip(0), 2 * x]).bmm(net.weights),
    "batch": lambda net, x: net.lin(x.view(4, -1, DEPTH)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_skip_zeros_and_their_results_may_be_edited(name, x, kernels):
    def code(net, x):
        y = PRODUCTS[name](net, x)
        assert (type(y), y.is_contiguous()) == (torch.Tensor, True)
        return y.mul_(2)

    close(*(outcome(each, x) for each in with_twin(Net(code))))
    assert "skipping_matmul" in kernels


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("is_full", [False, True])
def test_a_weights_gradient_is_contiguous_as_torchs_is(name, create_graph, is_full, x):
    fast = dfnets.accelerate(Net(PRODUCTS[name]))
    y = fast(x.repeat(4, 1) + is_full)
    weights = fast.lin.weight, fast.weights
    found = torch.autograd.grad(y.sum(), weights, create_graph=create_graph, allow_unused=True)
    assert [gradient.is_contiguous() for gradient in found if gradient is not None] == [True]


def test_each_copy_of_an_expanded_input_has_its_own_gradient(x):
    found = []
    for model in with_twin(Net(lambda net, x: x.bmm(net.weights))):
        copies = x.repeat(4, 1).expand(3, -1, -1).requires_grad_()
        found.append(torch.autograd.grad(model(copies).sin().sum(), copies))
    close(*found)


def test_a_batchs_product_is_no_view(x):
    code = Net(lambda net, x: (x.view(4, -1, DEPTH) @ net.weights[0]).detach_())
    close(*(model(x) for model in with_twin(code)))


@pytest.mark.parametrize(
    "make",
    [
        partial(pyg.GCNConv, DEPTH, 8),
        partial(pyg.SAGEConv, DEPTH, 8),
        partial(pyg.ARMAConv, DEPTH, 8, 2, 2),
        partial(pyg.MixHopConv, DEPTH, 8),
        partial(pyg.SGConv, DEPTH, 8, 2),
        lambda: pyg.Sequential(
            "x, edges", [(nn.Linear(DEPTH, 8), "x -> x"), (pyg.LGConv(), "x, edges -> x")]
        ),
    ],
)
def test_pygs_own_layers_skip_zeros(make, x, kernels):
    close(*(outcome(each, x, EDGES) for each in with_twin(make())))
    assert "skipping_matmul" in kernels


def test_other_methods_and_mini_batches_are_covered(x, kernels):
    fast, model = with_twin(Net().eval())
    [batch] = DataLoader([Data(part) for part in x.chunk(3)], 3)
    close(fast.on_batch(batch), model.on_batch(batch))
    close(fast.encode(x), model.encode(x))
    assert kernels.count("skipping_matmul") == 2
    assert inspect.signature(fast.on_batch) == inspect.signature(model.on_batch)


@pytest.mark.parametrize("first", [0, -NODES])
def test_rows_that_are_picked_get_their_gradients(first, x, kernel_calls):
    picked = torch.randint(first, NODES, [3000])
    close(*(outcome(each, x) for each in with_twin(Net(lambda net, x: net.lin(x)[picked]))))
    assert kernel_calls == ["unsorted_sum"] * (first == 0)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("where", ["weight", "x", "upstream"])
def test_what_is_not_finite_spreads_as_in_torch(value, where, x):
    scale = torch.ones(NODES, 16)
    model = Net(lambda net, x: net.lin(x) * scale)
    {"weight": model.lin.weight.data, "x": x, "upstream": scale}[where][2, 3] = value
    close(*(outcome(each, x) for each in with_twin(model)))


def test_an_edit_between_dropout_and_the_product_is_seen(x):
    def code(net, x):
        dropped = functional.dropout(x, 0.5)
        dropped.numpy()[:, 7] = 3
        return net.lin(dropped), dropped

    fast, model = with_twin(Net(code))
    y, dropped = fast(x)
    close(y, model.lin(dropped))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_has_torchs_meaning(dtype, inplace, kernels):
    def code(_, x):
        copied = x.clone()
        y = nn.Dropout(0.75, inplace)(copied)
        assert (y is copied) == inplace
        return y.neg_()

    x = (torch.rand(DEPTH, NODES, dtype=dtype).T + 1).requires_grad_()
    y = dfnets.accelerate(Net(code))(x)
    y.sum().backward()
    assert (y.dtype, y.stride()) == (dtype, x.stride())
    assert abs((y == 0).float().mean() - 0.75) < 0.01
    close((y, x.grad), (-4 * x * (y != 0), -4 * (y != 0).to(dtype)))
    assert kernels


def test_masks_follow_the_seed_and_the_report_says_whose_they_are(x, kernels):
    fast, model = with_twin(Net())
    assert "masks" not in str(dfnets.acceleration_report(fast))
    first = outcome(fast, x)
    assert set(kernels) == {"activate", "skipping_matmul", "attention"}
    close(first, outcome(fast, x))
    assert not torch.allclose(first[0], outcome(fast, x, seed=1)[0])
    assert dfnets.acceleration_report(fast) == {"conv": "fused"}
    assert "torch_masks=True" in str(dfnets.acceleration_report(fast))

    dfnets.accelerate(fast, torch_masks=True)
    close(outcome(copy.deepcopy(fast), x), outcome(model, x))
    assert "masks" not in str(dfnets.acceleration_report(fast))


def test_a_layers_masks_do_not_depend_on_its_route(x):
    fast = dfnets.accelerate(Net())
    fused = outcome(fast, x)
    fast.conv.register_message_forward_hook(lambda *_: None)
    close(outcome(fast, x), fused)


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("around", [None, False, True])
@pytest.mark.parametrize("inside", [None, False, True])
@pytest.mark.parametrize("is_method", [False, True])
def test_masks_repeat_under_checkpointing(around, inside, is_method, x):
    def run(function, reentrant, x):
        return (
            function(x) if reentrant is None else checkpoint(function, x, use_reentrant=reentrant)
        )

    def block(net, x):
        y = net.encode(x) if is_method else Net.encode(net, x)
        return y * scale

    def code(net, x):
        return run(partial(block, net), inside, functional.dropout(x, 0.2))

    # The gradient of the scale is the output as it was recomputed.
    fast, scale = dfnets.accelerate(Net(code)), torch.ones(NODES, 16, requires_grad=True)
    y = run(fast, around, x.requires_grad_(True in (around, inside)))
    y.sum().backward()
    close(scale.grad, y)


def test_second_derivatives_and_autocast(x):
    def penalty(net, x):
        loss = functional.dropout(net.lin(x), 0.5, net.training).tanh().sum()
        return torch.autograd.grad(loss, net.lin.weight, create_graph=True)[0]

    close(*(outcome(each, x) for each in with_twin(Net(penalty).eval())), atol=1e-2, rtol=1e-2)
    assert outcome(dfnets.accelerate(Net(penalty)), x)[1]["lin.weight"].any()
    with torch.autocast("cpu"):
        close(*(each(x) for each in with_twin(Net(PRODUCTS["addmm"]))))


@pytest.mark.parametrize(
    "code",
    [
        lambda net, x: x @ net.weights[0, 1:],
        lambda net, x: x @ net.weights[0].double(),
        lambda net, x: torch.mm(x[None], net.weights[0]),
        lambda net, x: torch.bmm(x[None], net.weights),
        lambda net, x: torch.mm(x),
        lambda net, x: x[torch.arange(NODES + 1)],
        lambda net, x: functional.linear(x, net.lin.weight, net.lin.bias[1:]),
        lambda net, x: functional.dropout(x, 1.5),
    ],
)
def test_errors_are_torchs_and_leave_no_mode_behind(code, x):
    said = []
    for model in with_twin(Net(code)):
        with pytest.raises((IndexError, RuntimeError, TypeError, ValueError)) as caught:
            model(x)
        said.append(str(caught.value))
    assert said[0] == said[1]
    assert not torch.overrides.has_torch_function((x,))


def test_ctrl_c_at_the_start_of_any_function_leaves_nothing_behind(x):
    def interrupt(*_):
        if next(started) == place:
            raise KeyboardInterrupt

    def torchs_mask():
        torch.manual_seed(0)
        return functional.dropout(torch.ones(5000))

    fast, mask = dfnets.accelerate(Net()), torchs_mask()
    names, tracer = pyg.GATConv.forward.__globals__, sys.gettrace()
    softmax = names["softmax"]
    x, edges = x[:60], EDGES[:, :50] % 60
    fast(x, edges)
    for place in count():
        started = count()
        try:
            sys.settrace(interrupt)
            fast(x, edges)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        if next(started) <= place:
            break
        assert names["softmax"] is softmax
        assert torch.equal(torchs_mask(), mask)
        fast.on_batch(Data(x[:1]))
        assert not torch.overrides.has_torch_function((x,))
    assert place > 100


def test_other_threads_small_inputs_and_others_modes_are_left_alone(x, kernels):
    def code(net, x):
        thread = threading.Thread(target=lambda: net.lin(functional.dropout(x)))
        thread.start(), thread.join()
        return torch.overrides.has_torch_function((x,))

    class Negating(TorchFunctionMode):
        def __torch_function__(self, function, _, arguments=(), options=None):
            result = function(*arguments, **options or {})
            return -result if function is functional.linear else result

    fast = dfnets.accelerate(Net(code))
    assert (fast(x), fast(x[:20])) == (True, False)
    twins = with_twin(Net(PRODUCTS["Linear"]))
    with Negating():
        close(*(each(x) for each in twins))
    assert not kernels


def test_compiling_and_exporting_the_model_or_a_part(x):
    torch.compiler.reset()
    fast, model = with_twin(Net(PRODUCTS["Linear"]))
    close(torch.compile(fast, fullgraph=True, backend="aot_eager")(x), model(x))
    program = torch.export.export(fast, (x,))
    assert "dfnets" not in str(program.graph)
    fast.lin = torch.compile(fast.lin, fullgraph=True, backend="aot_eager")
    close(fast(x), model(x))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_copies_are_accelerated_models_of_their_own(duplicate, x, kernels):
    fast = dfnets.accelerate(Net())
    expected, twin = fast.eval().encode(x), duplicate(fast)
    fast.training = True
    close(twin.encode(x), expected)
    assert kernels.count("skipping_matmul") == 2
    assert b"dfnets" not in pickle.dumps(dfnets.undo_acceleration(twin))


def test_a_forward_on_the_module_itself_is_kept_and_covered(x, kernels):
    model = Net(PRODUCTS["@"])
    model.forward = MethodType(PRODUCTS["Linear"], model)
    fast = copy.deepcopy(dfnets.accelerate(model))
    close(fast(x), model.lin(x))
    assert kernels == ["skipping_matmul"]
    torch.compiler.reset()
    close(torch.compile(fast, backend="eager")(x), model.lin(x))
    close(dfnets.undo_acceleration(fast)(x), model.lin(x))


def test_a_pickle_of_an_earlier_release_keeps_torchs_masks(x):
    fast, model = with_twin(Net())
    del vars(fast.conv)["_record"].model.torch_masks
    close(outcome(pickle.loads(pickle.dumps(fast)), x), outcome(model, x))


def test_a_models_own_private_names_are_left_alone(x):
    model = Net().eval()
    model._record = notes = []
    close(dfnets.accelerate(model)(x), copy.deepcopy(model)(x))
    assert dfnets.undo_acceleration(model)._record is notes


class Homogeneous(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.SAGEConv(DEPTH, 8)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def test_a_traced_module_can_be_accelerated_and_stored(x):
    kinds = [("a", "to", "a")]
    model = pyg.to_hetero(Homogeneous(), (["a"], kinds))
    given, fast = ({"a": x}, {kinds[0]: EDGES}), dfnets.accelerate(copy.deepcopy(model))
    close(copy.deepcopy(fast)(*given), model(*given))
    close(pickle.loads(pickle.dumps(fast))(*given), model(*given))


def test_a_method_outlives_its_model_and_a_deleted_model_is_freed_at_once(x):
    model = Net().eval()
    close(dfnets.accelerate(copy.deepcopy(model)).encode(x), model.encode(x))
    dfnets.accelerate(model)(x)
    weight = weakref.ref(model.conv.lin.weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()


def test_a_method_looks_like_the_classs_own(x):
    fast, model = with_twin(Net().eval())
    for name in ("__name__", "__qualname__", "__doc__"):
        assert getattr(fast.conv.forward, name) == getattr(model.conv.forward, name)
    close(MethodType(fast.encode.__func__, fast)(x), model.encode(x))
    assert inspect.getfullargspec(fast.encode).args == ["self", "x", "edges"]


@pytest.mark.parametrize("make", [Net, partial(pyg.SAGEConv, DEPTH, 8)])
def test_scripting_is_refused_with_the_remedy(make):
    with pytest.raises(TypeError, match="undo_acceleration"):
        torch.jit.script(copy.deepcopy(dfnets.accelerate(make())))


def test_any_argument_may_be_passed(x):
    class Retailer:
        stores = 3

    fast = dfnets.accelerate(Net(PRODUCTS["Linear"]))
    close(fast(x, [Retailer(), nn.UninitializedParameter()]), fast.lin(x))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_frozen_transformer_pads_as_in_torch_while_the_model_trains(x):
    model, padding = Net(), torch.arange(4) > torch.arange(1, 4)[:, None]
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    model.text = nn.TransformerEncoder(block, 1).eval().requires_grad_(False)
    model.code = lambda net, x: net.text(x[:12, :8].view(3, 4, 8), src_key_padding_mask=padding)
    close(*(each(x) for each in with_twin(model)))


def test_an_own_layer_may_be_named_as_one_of_pygs(x):
    class Scaled(pyg.MessagePassing):
        def forward(self, x, edge_index, edge_type, edge_norm):
            return self.propagate(edge_index, x=x) * edge_norm

    Scaled.forward.__qualname__ = "RGCNConv.forward"
    close(*(each(x, EDGES, None, 2) for each in with_twin(Scaled())))
