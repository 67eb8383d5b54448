"""What only a GPU can show. Collected only where there is one."""

import itertools

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import dfnets
from dfnets.nn import DFNet
from tests.native.test_cuda_on_host import with_hubs
from tests.ops.test_kernel import compare, operands, run
from tests.ops.test_sparse_features import random_features
from tests.support import assert_close, random_laplacian


def kernels_launched(call):
    call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        call()
        torch.cuda.synchronize()
    return [e.name for e in recorded.events() if e.device_type == torch.autograd.DeviceType.CUDA]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_forward_and_backward_are_one_launch_each(dtype):
    operator = random_laplacian(3000, 9000).to("cuda")
    x, state, psi, phi = (t.cuda() for t in operands((3000, 64)))
    x, state = x.to(dtype).requires_grad_(), state.to(dtype)

    def forward():
        return dfnets.feedback_filter(operator, x, psi, phi, steps=10, state=state)

    for call, count in ((forward, 1), (lambda: torch.autograd.grad(forward(), x, state), 2)):
        assert ["filter_kernel" in name for name in kernels_launched(call)] == [True] * count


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
    processors = torch.cuda.get_device_properties().multi_processor_count
    width = 32 * (5 * processors + 1)
    compare(random_laplacian(200, 900), operands((200, width), 2, 1), 2, device)


@pytest.mark.parametrize("launch", ["single", "per_hop"])
def test_a_cuda_graph_replays_on_new_values(launch, monkeypatch):
    monkeypatch.setenv("DFNETS_CUDA_LAUNCH", launch)
    operator = with_hubs().to("cuda")
    for width, steps, own in itertools.product((3, 64), (1, 4), (False, True)):
        inputs = [t.cuda() for t in operands((600, width), per_channel=(own, own))]
        upstream = torch.randn(600, width, device="cuda")
        run(operator, inputs, steps, "native", upstream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = run(operator, inputs, steps, "native", upstream)
        inputs[0].normal_()
        graph.replay()
        for pair in zip(captured, run(operator, inputs, steps, "reference", upstream), strict=True):
            assert_close(*pair, 2e-4)


@pytest.mark.parametrize("name", ["FeedbackConv", "APPNP", "SGConv", "TAGConv", "ChebConv"])
def test_layers_can_be_captured(name):
    arguments = {"APPNP": (3, 0.1), "ChebConv": (4, 3, 3)}.get(name, (4, 3))
    layer, operator = getattr(dfnets.nn, name)(*arguments).cuda(), random_laplacian().to("cuda")
    x, graph = torch.randn(30, 4, device="cuda"), torch.cuda.CUDAGraph()
    layer(x, operator)
    with torch.cuda.graph(graph):
        captured = layer(x, operator)
    x.normal_()
    graph.replay()
    assert_close(captured, layer(x, operator))


def test_a_training_step_never_waits_for_the_host():
    features, operator = random_features()[1].to("cuda"), random_laplacian(150, 400).to("cuda")
    model = DFNet(2500, [8, 16], 3, batch_norm=True, input_dropout=0.5).cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    nodes = torch.arange(20, device="cuda")
    try:
        for mode in ("default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            logits = model(features, operator, nodes=nodes)
            torch.nn.functional.cross_entropy(logits, nodes % 3).backward()
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.isfinite().all() for parameter in model.parameters())
