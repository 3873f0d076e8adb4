"""Planned studies, against `compare_by` on tables that NumPy draws, and against the textbook."""

import numpy as np
import pytest
from scipy.stats import norm

import polya
from tests.simulations.power import HEAVY, simulated


@pytest.mark.parametrize(
    ("rates", "plan"),
    [
        ((0.1, 0.25), {"n": [40], "rho": 0.1, "allocation": 3}),
        ((0.8, 0.8), {"n": [20], "rho": 0.05, "margin": 0.1}),
        ((0.9, 0.9), {"n": [2, 5], "rho": 0.2, "margin": 0.05, "allocation": 2}),
        ((0.1, 0.125), {"n": HEAVY, "rho": 0.002}),
    ],
)
def test_a_planned_study_has_its_power(rates, plan):
    nobs = polya.sample_size(*rates, **plan)
    promised = polya.power(*rates, nobs=nobs, **plan)
    assert promised >= 0.8 > polya.power(*rates, nobs=nobs - 1, **plan)
    assert simulated(*rates, nobs, **plan) == pytest.approx(promised, abs=0.03)


@pytest.mark.parametrize("allocation", [1, 0.25, 3])
def test_single_draws_follow_the_textbook(allocation):
    # Fleiss, Levin and Paik's formula, without the correction for continuity.
    p = np.array([0.1, 0.12])
    pooled = np.average(p, weights=[1, allocation])
    null = np.sqrt(pooled * (1 - pooled) * (1 + 1 / allocation))
    own = np.sqrt(p * (1 - p) @ [1, 1 / allocation])
    expected = ((norm.isf(0.005) * null + norm.ppf(0.9) * own) / 0.02) ** 2
    found = polya.sample_size(*p, n=1, rho=0, power=0.9, level=0.01, allocation=allocation)
    assert found == pytest.approx(expected, rel=1e-3)


def test_non_inferiority():
    expected = (norm.isf(0.025) + norm.ppf(0.8)) ** 2 * 0.5 / 0.02**2
    assert polya.sample_size(0.5, 0.5, n=1, rho=0, margin=0.02) == pytest.approx(expected, abs=1)
    assert polya.power(0.5, 0.48, n=1, nobs=10**5, rho=0, margin=0.02) == pytest.approx(0.025, abs=1e-3)
    # Where no row can have an event, only the width of the interval decides.
    assert [polya.power(0, 0, n=1, nobs=nobs, rho=0, margin=0.1) for nobs in (10, 90)] == [0, 1]


@pytest.mark.parametrize(
    ("other", "more", "message"),
    [
        (0.3, {}, "No number of rows"),
        (0.2, {"margin": 0.05}, "No number of rows"),
        (0.4, {"power": 1}, "power must be"),
        (0.4, {"power": 0.01}, "power must be"),
        (0.4, {"margin": -0.1}, "margin"),
        (0.4, {"allocation": 0}, "allocation"),
    ],
)
def test_impossible_plans(other, more, message):
    with pytest.raises(ValueError, match=message):
        polya.sample_size(0.3, other, n=10, rho=0.1, **more)


def test_a_margin_needs_two_categories_and_each_group_two_rows():
    with pytest.raises(ValueError, match="one rate"):
        polya.sample_size([0.2, 0.3, 0.5], [0.2, 0.3, 0.5], n=10, rho=0.1, margin=0.1)
    with pytest.raises(ValueError, match="each group"):
        polya.power(0.3, 0.4, n=10, nobs=4, rho=0.1, allocation=0.25)
