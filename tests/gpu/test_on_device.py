"""The op on a GPU: its self-check, full grids and capture. A simulated device can run them too."""

import copy
import itertools
from functools import partial

import numpy as np
import pytest
import torch

import dfnets
from dfnets import _dispatch
from dfnets._native import modules
from dfnets.nn import DFNet
from tests.native.test_cuda_on_host import with_hubs
from tests.ops.test_kernel import compare, operands, run
from tests.ops.test_sparse_features import random_features
from tests.support import assert_close, random_edges, random_laplacian

LAYERS = {"FeedbackConv": (4, 3), "APPNP": (3, 0.1), "SGConv": (4, 3), "TAGConv": (4, 3)}
LAYERS["ChebConv"] = 4, 3, 3


@pytest.fixture
def unchecked(second_device, monkeypatch):
    """Forgets the self-check. Gives the kernels' module, and a call with its right result."""
    monkeypatch.setattr(_dispatch, "_faults", {})
    monkeypatch.setattr(_dispatch, "_warned", set())
    operator, (x, _, psi, phi) = random_laplacian(), operands((30, 5))
    expected = dfnets.feedback_filter(operator, x, psi, phi, steps=2)
    moved = [part.to(second_device.device) for part in (operator, x, psi, phi)]
    call = partial(dfnets.feedback_filter, *moved, steps=2)
    return modules.get(second_device.device.type, modules["cpu"]), call, expected


def counted(module, monkeypatch):
    calls, kernel = [], module.feedback_filter
    monkeypatch.setattr(module, "feedback_filter", lambda *a: (calls.append(a), kernel(*a))[1])
    return calls


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_self_check_runs_once_and_draws_nothing(mode, unchecked, monkeypatch, recwarn):
    module, call, expected = unchecked
    calls, before = counted(module, monkeypatch), torch.get_rng_state()
    with mode():
        assert_close(call(), expected)
        assert len(calls) > 2
        calls.clear()
        call()
    assert len(calls) == 1
    assert torch.equal(torch.get_rng_state(), before)
    assert not recwarn


@pytest.mark.parametrize("name", ["feedback_filter", "spmm"])
@pytest.mark.parametrize("fault", ["cannot start", "disagrees"])
def test_a_faulty_kernel_is_never_used(name, fault, unchecked, second_device, monkeypatch):
    pyg = pytest.importorskip("torch_geometric.nn")
    module, call, expected = unchecked
    kernel, calls = getattr(module, name), []

    def faulty(given, *rest):
        calls.append(given)
        if fault == "cannot start":
            raise RuntimeError("the driver is too old")
        if name == "spmm":  # another rate of dropout
            return kernel((*given[:-2], 0.25, given[-1]), *rest)
        return kernel((*given[:5], 2, *given[6:]), *rest)  # other steps

    x, edges, layer = torch.randn(30, 4), random_edges(30, 70), pyg.GCNConv(4, 3)
    moved = dfnets.accelerate(copy.deepcopy(layer)).to(second_device.device)
    given = x.to(second_device.device), edges.to(second_device.device)
    monkeypatch.setattr(module, name, faulty)
    with pytest.warns(UserWarning, match=f"slower reference, since the kernel.* {fault}") as said:
        found = call(), call()
    calls.clear()
    assert len(said) == 1
    assert_close(found[1], expected)
    with pytest.warns(UserWarning, match="sped up no layer"):
        found = [moved(*given) for _ in range(3)]
    assert_close(found[2], layer(x, edges))
    assert not calls
    assert fault in dfnets.ops.fault_of(second_device.device)


@pytest.mark.parametrize("code", [0, 1], ids=["float32", "float64"])
@pytest.mark.parametrize("is_vector", [False, True])
def test_the_self_check_reaches_each_compiled_product(
    code, is_vector, unchecked, second_device, monkeypatch
):
    module = unchecked[0]
    kernel = module.spmm

    def faulty(given, *rest):
        dtype, channels = given[1], given[4]
        is_chosen = dtype == code and (channels % (2 if dtype else 4) == 0) == is_vector
        return kernel((*given[:-2], 0.25, given[-1]) if is_chosen else given, *rest)

    monkeypatch.setattr(module, "spmm", faulty)
    assert "disagrees" in dfnets.ops.fault_of(second_device.device)


def test_the_self_check_reaches_the_filter_in_float64(unchecked, second_device, monkeypatch):
    module = unchecked[0]
    kernel = module.feedback_filter

    def faulty(given, *rest):
        return kernel((*given[:5], 2, *given[6:]) if given[2] == 1 else given, *rest)

    monkeypatch.setattr(module, "feedback_filter", faulty)
    assert "in torch.float64" in dfnets.ops.fault_of(second_device.device)


def test_a_first_call_under_capture_puts_the_check_off(unchecked, second_device, monkeypatch):
    module, call, expected = unchecked
    calls = counted(module, monkeypatch)
    [captured], replay = second_device.capture(lambda: [call()])
    replay()
    assert_close(captured, expected)
    assert not calls
    call()
    assert calls


@pytest.mark.parametrize("fault", [None, "it is broken"])
def test_compiling_checks_while_it_traces(fault, second_device, monkeypatch, recwarn):
    device, checked = second_device.device, []
    monkeypatch.setattr(_dispatch, "_faults", {})
    real = _dispatch._self_check

    def check(device):
        checked.append(device)
        return real(device) or fault

    monkeypatch.setattr(_dispatch, "_self_check", check)
    torch.compiler.reset()
    choose = torch.compile(
        lambda x: x + 1 if _dispatch._is_proven(device) else x - 1, backend="eager", fullgraph=True
    )
    assert choose(torch.zeros(1)).item() == (-1 if fault else 1)
    assert checked == [device]
    assert len([each for each in recwarn if "it is broken" in str(each.message)]) == bool(fault)


@pytest.mark.parametrize("width", [1, 7, 64, 130])
def test_hubs(width, device):
    compare(with_hubs(), operands((600, width)), 3, device)


@pytest.mark.parametrize("width", [4, 64, 130])
def test_a_full_grid_with_hubs(width, device):
    skewed = (50_000 * np.random.default_rng(0).random((2, 600_000)) ** [[8], [1]]).astype("i8")
    operator, inputs = dfnets.laplacian(skewed, num_nodes=50_000), operands((50_000, width))
    compare(operator, inputs, 2, device)
    moved = operator.to(device), [t.to(device) for t in inputs]
    assert all(map(torch.equal, run(*moved, 2, "native"), run(*moved, 2, "native")))


def test_more_tiles_than_blocks(device):
    is_gpu = device.type == "cuda"
    processors = torch.cuda.get_device_properties().multi_processor_count if is_gpu else 2
    width = 32 * (5 * processors + 1)
    compare(random_laplacian(200, 900), operands((200, width), 2, 1), 2, device)


@pytest.mark.parametrize("launch", ["single", "per_hop"])
def test_a_cuda_graph_replays_on_new_values(launch, second_device, monkeypatch):
    monkeypatch.setenv("DFNETS_CUDA_LAUNCH", launch)
    device = second_device.device
    operator = with_hubs().to(device)
    for width, steps, own in itertools.product((3, 64), (1, 4), (False, True)):
        inputs = [t.to(device) for t in operands((600, width), per_channel=(own, own))]
        upstream = torch.randn(600, width).to(device)
        call = partial(run, operator, inputs, steps, "native", upstream)
        call()
        captured, replay = second_device.capture(call)
        inputs[0].normal_()
        replay()
        for pair in zip(captured, run(operator, inputs, steps, "reference", upstream), strict=True):
            assert_close(*pair, 2e-4)


def assert_it_replays(layer, graph, second_device):
    x = torch.randn(30, 4).to(second_device.device)
    for _ in range(2):
        layer(x, graph)
    [captured], replay = second_device.capture(lambda: [layer(x, graph)])
    x.normal_()
    if isinstance(graph, torch.Tensor):
        graph.copy_(random_edges(30, 70, seed=5))
    replay()
    assert_close(captured, layer(x, graph))


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("is_listed", [False, True])
def test_layers_can_be_captured(name, is_listed, second_device):
    layer, edges = getattr(dfnets.nn, name)(*LAYERS[name]), random_edges(30, 70)
    bare = partial(dfnets.laplacian, self_loops=False)
    build = {"FeedbackConv": dfnets.laplacian, "ChebConv": bare}.get(name, dfnets.gcn_operator)
    graph = edges if is_listed else build(edges[:, edges[0] != edges[1]], num_nodes=30)
    assert_it_replays(layer.to(second_device.device), graph.to(second_device.device), second_device)


def test_an_accelerated_layer_can_be_captured(second_device, recwarn):
    layer = dfnets.accelerate(pytest.importorskip("torch_geometric.nn").SAGEConv(4, 3))
    device = second_device.device
    assert_it_replays(layer.to(device), random_edges(30, 70).to(device), second_device)
    assert dfnets.acceleration_report(layer)[""].startswith("fused in")
    assert [str(each.message) for each in recwarn] == []


def test_a_new_list_of_coefficients_is_refused_under_capture(second_device):
    operator, x = (part.to(second_device.device) for part in (random_laplacian(), torch.ones(30)))
    with pytest.raises(RuntimeError, match="once before the capture"):
        second_device.capture(lambda: [dfnets.feedback_filter(operator, x, [0.1234], [1], steps=1)])


def test_a_training_step_never_waits_for_the_host(second_device):
    device = second_device.device
    features, operator = random_features()[1].to(device), random_laplacian(150, 400).to(device)
    model = DFNet(2500, [8, 16], 3, batch_norm=True, input_dropout=0.5).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    nodes = torch.arange(20, device=device)
    for _ in range(2):  # the first copies the coefficients
        with second_device.waits() as waits:
            logits = model(features, operator, nodes=nodes)
            torch.nn.functional.cross_entropy(logits, nodes % 3).backward()
            optimizer.step()
    assert waits == []
    assert all(parameter.isfinite().all() for parameter in model.parameters())
