import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dfnets import Filter, design_filter
from dfnets.filters import LearnableFilter, authors_filter, heat
from dfnets.nn import FeedbackConv
from tests.support import assert_close, random_laplacian


@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
@pytest.mark.parametrize("channels", [None, 3])
def test_starts_as_the_designed_filter(basis, channels):
    designed = design_filter("band_pass", basis=basis)
    operator, x = random_laplacian(), torch.randn(30, 4)
    learned = FeedbackConv(4, 3, filter=LearnableFilter(designed, channels=channels), steps=6)
    fixed = FeedbackConv(4, 3, filter=designed, steps=6)
    fixed.weight, fixed.source_weight = learned.weight, learned.source_weight
    assert_close(learned(x, operator), fixed(x, operator), 1e-4)


@given(
    values=st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=6),
    basis=st.sampled_from(["monomial", "chebyshev"]),
    lambda_max=st.sampled_from([1.4, 2.0]),
)
def test_the_bound_holds_for_every_value_of_the_parameters(values, basis, lambda_max):
    start = Filter([0] * len(values), [1], basis=basis, lambda_max=lambda_max)
    learned = LearnableFilter(start, channels=2, max_contraction=0.8).double()
    learned.unscaled_feedback.data[:, 1] = torch.tensor(values, dtype=torch.float64)
    unscaled = Filter(values, [1], basis=basis, lambda_max=lambda_max).contraction
    assert min(unscaled, 0.8) * (1 - 1e-5) <= learned.to_filter(1).contraction <= 0.8
    assert learned.to_filter(0).contraction == 0


def test_learns_a_response():
    operator, x, learned = (
        random_laplacian(),
        torch.randn(30, 8),
        LearnableFilter(Filter([0, 0], [1, 0])),
    )
    wanted, optimizer = (
        design_filter(heat(2)).apply(operator, x),
        torch.optim.Adam(learned.parameters(), 0.03),
    )
    conv = FeedbackConv(8, 8, filter=learned, steps=10, tie_weights=True, bias=False)
    conv.weight.data = torch.eye(8)
    for _ in range(200):
        optimizer.zero_grad()
        loss = (conv(x, operator) - wanted).square().sum() / wanted.square().sum()
        loss.backward()
        optimizer.step()
    assert loss < 0.01  # from above 1


def test_a_new_layer_keeps_what_its_filter_has_learned():
    learned = LearnableFilter()
    learned.feedforward.data.fill_(0.5)
    conv = FeedbackConv(2, 2, filter=learned)
    assert learned.feedforward.tolist() == [0.5]
    conv.reset_parameters()
    assert learned.feedforward.tolist() == pytest.approx([0.1])


def test_stays_float32_after_half():
    learned = LearnableFilter(design_filter("low_pass"))
    before = learned.coefficients()
    assert all(map(torch.equal, learned.half().coefficients(), before))


def test_what_the_bound_does_not_cover_is_refused():
    with pytest.raises(ValueError, match="above max_contraction"):
        LearnableFilter(authors_filter())
    conv = FeedbackConv(
        2, 2, filter=LearnableFilter(Filter([0.1, 0.1], [1], basis="chebyshev")), steps=2
    )
    with pytest.raises(ValueError, match="could diverge"):
        conv(torch.ones(30, 2), random_laplacian(directed=True))


def test_on_a_directed_graph_no_parameters_make_it_diverge():
    learned, operator = (
        LearnableFilter(Filter([0.1, 0.1, 0.1], [1])),
        random_laplacian(directed=True),
    )
    with torch.no_grad():
        learned.unscaled_feedback.copy_(torch.tensor([-30.0, 0, 40]))  # small only on the real line
    assert learned.coefficients()[0].abs().sum() > 1
    assert learned(operator, 2)[0].abs().sum() <= learned.max_contraction + 1e-6
