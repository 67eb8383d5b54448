"""Storage as bfloat16 between hops."""

import pytest
import torch

import dfnets
from dfnets.ops import available_instruction_sets, use_instruction_set
from tests.ops.test_kernel import operands, run
from tests.support import awkward_operator, random_laplacian


def distance(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def compare_halved(operator, inputs, steps, **options):
    actual = run(operator, inputs, steps, "bfloat16", **options)
    expected = run(operator, [part.double() for part in inputs], steps, "reference", **options)
    errors = [distance(*pair) for pair in zip(actual, expected, strict=True)]
    assert 1e-4 < max(errors[:3]) < 0.01
    assert max(errors[3:]) < 0.1  # the coefficients' gradients are sums that cancel


def smooth(x, backend):
    operator = random_laplacian(len(x), 5 * len(x))
    return dfnets.feedback_filter(operator, x, [0.9], [0.1], steps=50, backend=backend)


@pytest.mark.parametrize("instruction_set", available_instruction_sets())
@pytest.mark.parametrize("width", [9, 16, 35, 64, 136, 260])
def test_values_and_gradients_are_near_the_reference(instruction_set, width, cache_bytes):
    operator = random_laplacian(700, 2000)
    with use_instruction_set(instruction_set):
        compare_halved(awkward_operator(), operands((40, width), 2, 2, (True, True)), 2)
        compare_halved(operator, operands((2, 700, width), 2, 2), 3, nodes=torch.tensor([5, 600]))
        cache_bytes(1024)
        compare_halved(operator, operands((700, width), 2, 2), 3, basis="chebyshev")


@pytest.mark.parametrize("scale", [1e-18, 1, 1e15])
def test_the_error_stays_below_a_hundredth_at_any_scale(scale):
    x = scale * torch.randn(500, 32)
    assert 1e-4 < distance(smooth(x, "bfloat16"), smooth(x, "native")) < 0.01


def test_every_nan_stays_one():
    x = torch.zeros(50, 16)
    x.view(torch.int32)[3, [0, 15]] = torch.tensor([2**31 - 1, -1], dtype=torch.int32)
    assert smooth(x, "bfloat16")[3].isnan().nonzero()[:, 0].tolist() == [0, 15]


@pytest.mark.parametrize(("width", "dtype"), [(8, torch.float32), (32, torch.float64)])
def test_few_channels_and_float64_stay_exact(width, dtype):
    x = torch.randn(50, width, dtype=dtype)
    assert torch.equal(smooth(x, "bfloat16"), smooth(x, "native"))
