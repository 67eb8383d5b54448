import json
from pathlib import Path

import numpy as np
import pytest
import torch

import dfnets
from dfnets import Filter, design_filter
from dfnets.filters import authors_filter, filter_from_settings, first_order_filter
from tests.support import assert_close, dense, random_laplacian

SAMPLES = Path(__file__).parents[1] / "samples"


def exact(filter, operator, x, steps=None):
    centred, modes = np.linalg.eig(operator.to_scipy().toarray())
    gains = filter.response(centred.real + filter.lambda_max / 2, steps)
    return torch.from_numpy(((modes * gains) @ np.linalg.solve(modes, x.numpy())).real)


@pytest.mark.parametrize("basis", ["monomial", "chebyshev"])
@pytest.mark.parametrize("options", [{}, {"lambda_max": "estimate"}, {"normalization": "rw"}])
def test_apply_meets_its_tolerance_and_its_response(basis, options):
    operator, x = random_laplacian(**options), torch.randn(30, 4, dtype=torch.float64)
    designed = design_filter("low_pass", lambda_max=operator.lambda_max, basis=basis)
    for tolerance in (1e-2, 1e-8):
        error = designed.apply(operator, x, tolerance=tolerance) - exact(designed, operator, x)
        assert error.norm() <= tolerance * x.norm()
    assert_close(designed.apply(operator, x, steps=3), exact(designed, operator, x, 3), 1e-9)


def test_the_bound_holds_on_a_directed_graph():
    operator, x = random_laplacian(directed=True), torch.randn(30, 4, dtype=torch.float64)
    limit = torch.linalg.solve(torch.eye(30) + 0.9 * dense(operator), 0.1 * x)
    assert (first_order_filter().apply(operator, x) - limit).norm() <= 1e-4 * x.norm()


def test_a_filter_designed_for_some_steps_takes_them():
    operator, x, designed = random_laplacian(), torch.randn(30), design_filter("heat", steps=2)
    assert torch.equal(designed.apply(operator, x), designed.apply(operator, x, steps=2))


def test_a_laplacian_given_as_a_matrix_can_be_filtered():
    operator, x, designed = random_laplacian(), torch.randn(30), design_filter("low_pass")
    again = dfnets.GraphOperator.from_matrix(operator.to_scipy())
    assert_close(designed.apply(again, x), designed.apply(operator, x))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (authors_filter, {}, "its contraction is 35.95"),
        (first_order_filter, {"lambda_max": "estimate"}, "the filter is for lambda_max=2.0"),
        (lambda: first_order_filter(lambda_max=1), {"lambda_max": 1}, "a larger lambda_max"),
        (lambda: design_filter("low_pass"), {"directed": True}, "may be complex"),
    ],
)
def test_what_cannot_be_proven_is_refused(make, options, message):
    with pytest.raises(ValueError, match=message):
        make().apply(random_laplacian(**options), torch.ones(30), steps=2)


def test_contraction_finds_a_peak_between_the_ends():
    assert Filter([1, 0, -1], [1]).contraction == pytest.approx(2 / 27**0.5, rel=1e-14)


def test_a_filter_cannot_be_changed_through_its_arrays():
    made = first_order_filter()
    made.feedback[0] = 5
    assert made.feedback.tolist() == [0.9]


def test_json_keeps_every_bit(tmp_path):
    designed = design_filter("band_stop", steps=4, basis="chebyshev", lambda_max=1.7)
    designed.save(tmp_path / "f.json")
    assert Filter.load(tmp_path / "f.json") == designed


def test_format_1_still_opens():
    expected = Filter([0.5, -0.25], [1, 2], lambda_max=1.5, basis="chebyshev", error=0.1, steps=3)
    assert Filter.load(SAMPLES / "filter-1.json") == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "upgrade"),
        ({"feedback": [float("nan")]}, "finite"),
        ({"feedback": "0.9"}, "list of numbers"),
        ({"gain": 1}, "gain"),
    ],
)
def test_a_bad_file_is_named(change, message, tmp_path):
    (tmp_path / "f.json").write_text(json.dumps(first_order_filter().to_dict() | change))
    with pytest.raises(ValueError, match=rf"f\.json .*{message}"):
        Filter.load(tmp_path / "f.json")


@pytest.mark.parametrize(
    ("settings", "steps"), [({"kind": "authors"}, 1), ({"kind": "first_order"}, None)]
)
def test_a_gain_scales_the_response_and_keeps_its_shape(settings, steps):
    plain, scaled = filter_from_settings(settings), filter_from_settings(settings | {"gain": 3})
    frequencies = np.linspace(0, 2, 9)
    before, after = (each.response(frequencies, steps) for each in (plain, scaled))
    assert after == pytest.approx(3 * before / before[0])
    assert scaled.gain == pytest.approx(3)


@pytest.mark.parametrize("filter", [Filter([0.5], [1], steps=3), Filter([], [0])])
def test_a_gain_that_cannot_be_had_is_refused(filter):
    with pytest.raises(ValueError, match="omit gain"):
        filter.with_gain(2)
