import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial import Polynomial
from numpy.polynomial.polynomial import polyval

from dfnets import design_filter, filters
from dfnets.filters import PoorFitWarning, authors_filter, filter_from_settings

GRID = np.linspace(0, 2, 20_001)


def rms(values):
    return math.sqrt(np.mean(values**2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["low_pass", "high_pass", "band_pass", "band_stop", "heat"])
def test_each_named_response_beats_the_best_cubic(name):
    wanted, designed = getattr(filters, name)()(GRID), design_filter(name)
    error = rms(designed.response(GRID) - wanted)
    assert error < 0.9 * rms(Polynomial.fit(GRID, wanted, 3)(GRID) - wanted)
    assert designed.error == pytest.approx(error, rel=0.02)
    assert (len(designed.feedback), len(designed.feedforward)) == (5, 4)


@pytest.mark.filterwarnings("ignore::dfnets.filters.PoorFitWarning")
@settings(max_examples=12)
@given(
    cutoff=st.floats(0.1, 0.9),
    p=st.integers(1, 7),
    q=st.integers(0, 4),
    bound=st.floats(0.1, 0.99),
    lambda_max=st.sampled_from([1.3, 2.0]),
    method=st.sampled_from(["refined", "linearized"]),
)
def test_the_contraction_bound_holds_everywhere(cutoff, p, q, bound, lambda_max, method):
    orders = {"feedback_order": p, "feedforward_order": q, "method": method}
    designed = design_filter(
        filters.low_pass(cutoff), max_contraction=bound, lambda_max=lambda_max, **orders
    )
    sampled = abs(polyval((GRID - 1) * lambda_max / 2, [0, *designed.feedback])).max()
    assert sampled - 1e-12 <= designed.contraction <= min(bound, sampled + 1e-6)


def test_plain_equation_12_warns_of_a_useless_band_pass():
    with pytest.warns(PoorFitWarning, match="all zeros"):
        plain = design_filter(filters.band_pass(0.7, 1.3), method="linearized")
    assert plain.error == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("constraint", "objective", "psi", "phi"),
    [
        ("paper", 0.1607, [-4.452, 7.524, -5.365, 2.004, -0.295], [0.017, -0.287, 0.758, -0.071]),
        ("code", 1.1341, [0.783, -9.108, 15.567, -8.826, 1.667], [0.015, -0.622, 2.519, -0.768]),
    ],
)
def test_the_authors_fit(constraint, objective, psi, phi):
    fitted, grid = authors_filter(constraint=constraint), np.linspace(0, 2, 200)
    linearised = (grid >= 0.5) * polyval(grid, [1, *fitted.feedback])
    linearised -= polyval(grid, fitted.feedforward)
    assert np.linalg.norm(linearised) == pytest.approx(objective, abs=1e-4)
    assert fitted.feedback == pytest.approx(psi, abs=2e-3)
    assert fitted.feedforward == pytest.approx(phi, abs=2e-3)


@pytest.mark.parametrize("exp", [np.exp, math.exp, torch.exp])
def test_a_response_may_use_any_library(exp):
    designed = design_filter(lambda f: exp(-f), feedback_order=0, feedforward_order=6)
    assert designed.response(GRID) == pytest.approx(np.exp(-GRID), abs=1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_rational_response_is_found_exactly(scale):
    designed = design_filter(lambda f: scale / (1 + 3 * f), feedback_order=1, feedforward_order=0)
    assert (*designed.feedback, *designed.feedforward) == pytest.approx((0.75, scale / 4), rel=1e-6)


def test_a_transition_band_buys_a_closer_fit_outside_it():
    outside = GRID[abs(GRID - 0.5) > 0.15]
    sharp, relaxed = (design_filter(filters.low_pass(0.5, transition=t)) for t in (0, 0.3))
    errors = [rms(f.response(outside) - (outside < 0.5)) for f in (sharp, relaxed)]
    assert errors[1] < errors[0] / 2


def test_a_weight_moves_the_error_away():
    passed = GRID[GRID < 0.4]
    even, weighted = (
        design_filter("low_pass", weight=w) for w in (None, lambda f: 1 + 99 * (f < 0.4))
    )
    assert rms(weighted.response(passed) - 1) < rms(even.response(passed) - 1) / 2


def test_a_design_for_few_steps_is_better_at_those_steps():
    limit, finite = design_filter("low_pass"), design_filter("low_pass", steps=3)
    errors = [rms(f.response(GRID, steps=3) - (GRID < 0.5)) for f in (limit, finite)]
    assert finite.error == pytest.approx(errors[1], rel=0.02)
    assert errors[1] < errors[0] / 2


def test_high_orders_point_to_the_chebyshev_basis():
    orders = {"feedback_order": 0, "feedforward_order": 50}
    with pytest.warns(PoorFitWarning, match="basis='chebyshev'"):
        design_filter("low_pass", **orders)
    assert design_filter("low_pass", basis="chebyshev", **orders).error < 0.06


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("notch", {}, "'low_pass'"),
        ("heat", {"max_contraction": 1.0}, "max_contraction must be at least 0 and below 1"),
        ("heat", {"feedback_order": -1}, "feedback_order must be at least 0"),
        ("heat", {"weight": lambda f: -f}, "weight must be at least 0"),
        ("heat", {"steps": 2, "method": "linearized"}, "fits only the limit"),
        (lambda f: np.where(f > 1, np.nan, 0), {}, "response must be finite"),
        (lambda f: np.ones(3), {}, "one number for each frequency"),
    ],
)
def test_bad_requests_are_refused(response, options, message):
    with pytest.raises(ValueError, match=message):
        design_filter(response, **options)


def test_settings_reach_the_response_and_the_design():
    made = filter_from_settings({"kind": "heat", "time": 2, "feedback_order": 1})
    assert made == design_filter(filters.heat(2), feedback_order=1)
    with pytest.raises(ValueError, match=r"setting of a heat filter .* 'cutoff'"):
        filter_from_settings({"kind": "heat", "cutoff": 1})
