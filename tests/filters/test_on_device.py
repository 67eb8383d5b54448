"""Filters and solvers give the CPU's results on a second device."""

import pytest
import torch

from dfnets import Filter, feedback_filter
from dfnets.filters import StreamingFilter, first_order_filter
from tests.support import PHI, PSI, assert_close, random_laplacian, value_and_gradients


@pytest.mark.parametrize("method", ["recursion", "cg", "chebyshev"])
def test_solvers(method, second_device):
    def solved(operator, x):
        solve = first_order_filter().solve
        return value_and_gradients(lambda x: solve(operator, x, 1e-5, method=method).signal, [x])

    given = random_laplacian(), torch.randn(30, 3)
    found = solved(*(part.to(second_device.device) for part in given))
    for pair in zip(found, solved(*given), strict=True):
        assert_close(*pair, 1e-4)


def test_a_stream(second_device):
    operator, signals = random_laplacian(), torch.randn(3, 30)
    here, there = (
        StreamingFilter(first_order_filter(), o)
        for o in (operator, operator.to(second_device.device))
    )
    for x in signals:
        assert_close(there.step(x.to(second_device.device), 2), here.step(x, 2))


def test_numbers_are_copied_to_the_device_once(second_device):
    operator, x = random_laplacian(), torch.randn(30, 3)
    moved, design = [part.to(second_device.device) for part in (operator, x)], Filter(PSI, PHI)
    with torch.inference_mode():
        assert_close(design.apply(*moved, 3), design.apply(operator, x, 3))
    with second_device.waits() as waits:
        design.apply(moved[0], moved[1].requires_grad_(), 3).sum().backward()
    assert waits == []
    other = feedback_filter(*moved, PSI, PHI[::-1], steps=3)
    assert_close(other, feedback_filter(operator, x, PSI, PHI[::-1], steps=3))
