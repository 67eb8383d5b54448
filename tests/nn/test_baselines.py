"""Each layer against its dense formula."""

import pytest
import torch
import torch.nn.functional as F

from dfnets.nn import FeedbackAttentionConv, ResidualNet, WithOwnFeatures, baselines
from tests.support import assert_close, dense, random_laplacian

OPERATOR = random_laplacian()
S, EYE = -dense(OPERATOR), torch.eye(30, dtype=torch.float64)
X = torch.randn(30, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def check(layer, formula, device="cpu"):
    layer.double().eval()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_()
    expected = formula()
    wanted = torch.autograd.grad(expected.square().sum(), layer.parameters())
    actual = layer.to(device)(X.to_sparse().to(device), OPERATOR.to(device))
    assert_close(actual, expected, 1e-8)
    found = torch.autograd.grad(actual.square().sum(), layer.parameters())
    assert_close(*(torch.cat([g.flatten() for g in group]) for group in (found, wanted)), 1e-8)


def weighted_sum(layer, matrices):
    terms = zip(matrices, layer.linear.weight.split(3, 1), strict=True)
    return sum(matrix @ X @ weight for matrix, weight in terms) + layer.bias


def attend(attention, z, activation):
    heads = []
    for head, own in enumerate(z.chunk(attention.heads, 1)):
        left, right = (own @ attention.vectors[head]).T
        scores = activation(left[:, None] + attention.bias[head] + right)
        heads.append(scores.masked_fill(S == 0, -torch.inf).softmax(1) @ own)
    return torch.cat(heads, 1)


def test_gcn():
    layer = baselines.GCNConv(4, 3)
    check(layer, lambda: S @ X @ layer.weight + layer.bias)


def test_chebyshev():
    layer = baselines.ChebyshevConv(4, 3, order=3)
    check(layer, lambda: weighted_sum(layer, [EYE, -S, 2 * S @ S - EYE, 3 * S - 4 * S @ S @ S]))


def test_lanczos_of_full_rank_gives_exact_powers():
    layer = baselines.LanczosConv(4, 3, order=1, scales=(3, 7), rank=30)
    check(layer, lambda: weighted_sum(layer, [S.matrix_power(k) for k in (0, 1, 3, 7)]))


def test_cayley():
    layer = baselines.CayleyConv(4, 3, iterations=400)

    def formula():
        zoomed = layer.zoom * (EYE - S)
        cayley = torch.linalg.solve(zoomed + 1j * EYE, zoomed - 1j * EYE)
        powers = [cayley, cayley @ cayley]
        return weighted_sum(layer, [EYE, *(m for c in powers for m in (2 * c.real, -2 * c.imag))])

    check(layer, formula)


def test_arma1():
    layer = baselines.ARMA1Conv(4, 3, iterations=2)

    def step(conv, hidden):
        return S @ hidden @ conv.weight + X @ conv.source_weight + conv.bias

    check(layer, lambda: sum(step(b, step(a, X).relu()) for a, b in layer.stacks) / 2)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_gat(backend, device):
    layer = baselines.GATConv(4, 3, heads=2, backend=backend)
    check(layer, lambda: attend(layer.attention, layer.linear(X), torch.nn.LeakyReLU(0.2)), device)


def test_feedback_attention(device):
    layer = FeedbackAttentionConv(4, 3, heads=2, steps=2)
    check(layer, lambda: attend(layer.attention, layer.conv(X, OPERATOR), F.elu), device)


def test_attention_saves_nothing_of_edges_by_channels():
    operator, layer, sizes = random_laplacian(100, 2000), FeedbackAttentionConv(4, 64, heads=2), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda _: _):
        layer(torch.randn(100, 4), operator)
    assert max(sizes) < operator.num_entries * 8


def test_residual_blocks_with_own_features():
    model = ResidualNet(
        4, [5, 5], 3, layer=lambda a, b: WithOwnFeatures(baselines.GCNConv(a, b), a)
    )

    def formula():
        hidden = model.embedding(X)
        for norm, both, mixer in zip(model.norms, model.layers, model.mixers, strict=False):
            z, conv = norm(hidden), both.layer
            hidden = hidden + F.gelu(S @ z @ conv.weight + conv.bias + z @ both.own.weight) @ mixer
        return model.head(model.norms[-1](hidden))

    check(model, formula)


def test_label_propagation_and_its_saved_labels():
    model, twin = (baselines.LabelPropagation(2, steps=300).double() for _ in range(2))
    model.remember(torch.tensor([3, 9]), torch.tensor([1, 0]))
    twin.load_state_dict(model.state_dict())
    spread = torch.linalg.solve(EYE - 0.9 * S, EYE[:, [9, 3]])
    assert_close(twin(None, OPERATOR), F.normalize(spread, p=1) * torch.e, 1e-8)
