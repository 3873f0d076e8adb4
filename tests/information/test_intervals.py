import numpy as np
import pytest
from hypothesis import given
from scipy import stats

import polya
from polya._estimation.cox_reid import Profile
from polya._information.simulation import tally_tables
from tests import exact
from tests.tables import BY_STATUS, SAXONY, SMALL, TWO_PEAKS, count_tables, draw


def test_with_known_proportions_the_interval_is_the_plain_likelihood_ratios():
    fit = polya.fit(SMALL, proportions="uniform")
    for rho in fit.rho_interval(confidence_level=0.9):
        drop = fit.loglik - exact.loglik(SMALL, [(1 / rho - 1) / 3] * 3)
        assert 2 * drop == pytest.approx(stats.chi2.ppf(0.9, 1), rel=1e-8)


def test_with_many_rows_the_interval_is_nearly_walds():
    fit = polya.datasets.saxony().polya.fit(**SAXONY)
    row = fit.tidy().iloc[-1]
    assert fit.rho_interval() == (row.conf_low, row.conf_high) == fit.rho_interval()
    assert fit.rho_interval() == pytest.approx(fit.rho + np.array([-1.96, 1.96]) * row.std_error, rel=0.01)


@pytest.mark.parametrize("v", [0.3, 2.2, 5.1])
def test_the_adjusted_score_is_the_derivative_of_the_height(v):
    profile = Profile(tally_tables(np.array([SMALL])))
    assert profile.score(v) == pytest.approx((profile.loglik(v + 1e-5) - profile.loglik(v - 1e-5)) / 2e-5, rel=1e-6)


def test_boundaries():
    intervals = {status: polya.fit(rows).rho_interval() for status, rows in BY_STATUS.items()}
    assert intervals["multinomial"][0] == 0 < intervals["multinomial"][1] < 1
    assert 0 < intervals["all-or-none"][0] < 1 == intervals["all-or-none"][1]
    assert intervals["unidentified"] == polya.fit([(2, 3, 5)]).rho_interval() == (0, 1)
    assert polya.fit(SMALL, rho=0.25).rho_interval() == pytest.approx((0.25, 0.25))
    assert polya.fit(TWO_PEAKS).rho_interval()[0] > 0.1


@given(count_tables())
def test_intervals_hold_their_estimates_and_stay_in_range(rows):
    tidy = polya.fit(rows).tidy().dropna(subset=["estimate", "conf_low"])
    assert (tidy["conf_low"] >= 0).all()
    assert tidy["estimate"].between(tidy["conf_low"], tidy["conf_high"]).all()
    assert (tidy.query("parameter in ('rho', 'proportion')")["conf_high"] <= 1).all()


def test_the_adjustment_removes_the_bias_of_many_categories():
    rng = np.random.default_rng(0)
    tables = [draw(rng, np.full(130, 99 / 130), rng.integers(10, 61, 40)) for _ in range(100)]
    low, high = np.transpose([polya.fit(table).rho_interval() for table in tables])
    assert np.mean((low <= 0.01) & (high >= 0.01)) >= 0.9
    assert np.mean((low + high) / 2) == pytest.approx(0.01, rel=0.04)
