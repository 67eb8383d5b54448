"""Accelerated layers on a second device, where a graph is fused only once it comes back."""

import copy

import pytest
import torch

import dfnets
from tests.pyg.test_accelerate import EDGES, TWO_SIDED, WEIGHTED
from tests.pyg.test_contract import CheckpointsItself, gradients, recomputed
from tests.support import assert_close

LAYERS = [WEIGHTED[0], WEIGHTED[8], WEIGHTED[12], WEIGHTED[15], *TWO_SIDED, CheckpointsItself]


@pytest.mark.filterwarnings("ignore:accelerate has sped up no layer")
@pytest.mark.parametrize("make", LAYERS)
def test_a_checkpointed_call_is_recomputed_on_the_same_route(make, second_device):
    layer, x = make(), torch.randn(13, 4).requires_grad_()
    moved = dfnets.accelerate(copy.deepcopy(layer)).to(second_device.device)
    expected = gradients(layer(x, EDGES), x, *layer.parameters())
    for _ in range(2):
        there = x.detach().to(second_device.device).requires_grad_()
        y = recomputed(moved, there, EDGES.to(second_device.device))
        y, found = gradients(y, there, *moved.parameters())
        for own, theirs in zip([y, *found], [expected[0], *expected[1]], strict=True):
            assert_close(own, theirs, 1e-4)
