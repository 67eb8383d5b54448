"""What only a GPU can show. Collected only where there is one."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import dfnets
from tests.ops.test_kernel import operands
from tests.support import random_laplacian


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
