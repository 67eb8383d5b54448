import pytest
import torch

from dfnets import SparseFeatures
from dfnets.training._consistency import consistency_loss, drop_nodes
from tests.support import assert_close


@pytest.mark.parametrize("confidence", [0.0, 0.5])
def test_the_loss_and_its_gradient_follow_the_formula(confidence):
    logits = torch.randn(3, 20, 4, requires_grad=True)
    average = logits.softmax(2).mean(0).detach()
    target = average**2 / (average**2).sum(1, keepdim=True)
    expected = (logits.softmax(2) - target).square().sum(2)[:, average.amax(1) >= confidence].mean()
    actual = consistency_loss(logits, 0.5, confidence)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (actual, expected)))


def test_no_confident_node_gives_no_loss():
    assert consistency_loss(torch.zeros(2, 5, 4), 0.5, 0.9) == 0


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: SparseFeatures(x.to_sparse())])
def test_each_pass_drops_whole_nodes_of_its_own(wrap):
    dropped = drop_nodes(wrap(torch.ones(2000, 3)), 0.25, 2) @ torch.eye(3)
    assert dropped.sum(2).unique().tolist() == pytest.approx([0, 4])
    assert (dropped == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert not torch.equal(*dropped)
