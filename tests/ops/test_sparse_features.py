import numpy as np
import pytest
import scipy.sparse
import torch

from dfnets import SparseFeatures
from dfnets.ops import available_instruction_sets, use_instruction_set
from tests.support import assert_close, value_and_gradients


def random_features(rows=150, columns=2500):
    """With empty rows, and a row longer than the kernel's chunk."""
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((rows, columns)) * (rng.random((rows, columns)) < 0.02)
    matrix[::9] = 0
    matrix[4] = rng.standard_normal(columns)
    return torch.from_numpy(matrix), SparseFeatures(scipy.sparse.csr_array(matrix))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("width", [1, 3, 7, 16, 33, 70, 200])
def test_product_and_gradient_match_dense_ones(dtype, width, device):
    matrix, features = random_features()
    weight = torch.randn(2500, width, dtype=dtype)
    expected = value_and_gradients(matrix.matmul, [weight.double()])
    for name in available_instruction_sets():
        with use_instruction_set(name):
            actual = value_and_gradients(features.to(device).matmul, [weight.to(device)])
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(got, wanted)


@pytest.mark.parametrize("width", [5, 64])
def test_dropout_draws_the_mask_of_the_reference_both_ways(width, device):
    compare_dropout(random_features()[1].to(device), width)


def compare_dropout(features, width):
    dropped = features.dropout(0.4)
    weight = torch.randn(features.shape[1], width, device=features.device)
    found = [
        value_and_gradients(lambda w, b=backend: dropped.matmul(w, backend=b), [weight])
        for backend in ("native", "reference")
    ]
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_is_unbiased_and_uncorrelated(probability):
    ones = SparseFeatures(scipy.sparse.csr_array(np.ones((300, 300))))
    first, second = (ones.dropout(probability) @ torch.eye(300) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    assert (first == 0).float().mean().item() == pytest.approx(probability, abs=0.01)
    for other in (second, first.T, first.roll(1, 0), first.roll(1, 1)):
        correlation = torch.corrcoef(torch.stack([first.flatten(), other.flatten()]))[0, 1]
        assert abs(correlation) < 0.02  # six deviations


def test_product_passes_gradgradcheck():
    features = random_features(10, 30)[1]
    weight = torch.randn(30, 2, dtype=torch.float64, requires_grad=True)
    dropped = features.dropout(0.3)
    assert torch.autograd.gradgradcheck(lambda w: (dropped @ w).square(), [weight])


def test_a_weight_of_the_wrong_height_is_refused():
    with pytest.raises(ValueError, match="2500 columns"):
        random_features()[1] @ torch.ones(2499, 2)
