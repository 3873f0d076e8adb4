"""Robust errors and intervals, against a sandwich built from mpmath's row scores and dense matrices."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import polya
from tests import exact
from tests.simulations.coverage import model_coverage, resampled_coverage
from tests.tables import BY_STATUS, SMALL, count_tables, draw


def misfitted(concentration=20.0, totals=(30, 90, 400)):
    """Two kinds of rows, so that no one Dirichlet-multinomial describes them."""
    totals = np.resize(totals, 12)
    first, second = concentration * np.array([[0.6, 0.1, 0.28, 0.02], [0.15, 0.6, 0.23, 0.02]])
    return np.r_[draw(0, first, totals), draw(1, second, totals)]


def leverages(rows, rho):
    totals = np.sum(rows, axis=1)
    weights = totals / (1 + (totals - 1) * rho)
    return weights / weights.sum()


@mp.workdps(exact.DIGITS)
def scores_in_alpha(rows, alpha):
    alpha = [mp.mpf(a) for a in alpha]

    def rise(a, x):
        return mp.psi(0, a + int(x)) - mp.psi(0, a)

    return np.array(
        [[float(rise(a, x) - rise(sum(alpha), sum(row))) for a, x in zip(alpha, row, strict=True)] for row in rows]
    )


def sandwich_in_alpha(rows, fit):
    bread = exact.floats(exact.observed_information(rows, fit.alpha), inverse=True)
    influence = scores_in_alpha(rows, fit.alpha) @ bread / np.sqrt(1 - leverages(rows, fit.rho))[:, None]
    return influence.T @ influence


def jacobian(alpha):
    """Of all the proportions and rho, in alpha."""
    total = alpha.sum()
    return np.r_[(np.eye(len(alpha)) - alpha[:, None] / total) / total, [np.full(len(alpha), -1 / (1 + total) ** 2)]]


def correlations(matrix):
    return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))


@pytest.mark.parametrize("totals", [(30, 90, 400), (2, 5, 9), (10**6, 2**50)])
def test_the_sandwich_against_mpmath(totals):
    rows = misfitted(totals=totals)[:, :3]
    rows = rows[rows.any(axis=1)]
    fit = polya.fit(rows)
    in_alpha, change = sandwich_in_alpha(rows, fit), jacobian(fit.alpha.to_numpy())
    in_rho = change @ in_alpha @ change.T
    found = fit._uncertainty.sandwich
    assert_allclose(found.alpha[0], np.diag(in_alpha), rtol=1e-7)
    assert_allclose([*found.proportions[0], found.theta[0] * (1 - fit.rho) ** 4], np.diag(in_rho), rtol=1e-7)

    tidy, kept = fit.tidy(), np.ix_([0, 1, 3], [0, 1, 3])
    assert (tidy["robust_std_error"] >= tidy["std_error"]).all()
    for name, wanted, places in (("alpha", in_alpha, [0, 1, 2]), ("rho", in_rho[kept], [3, 4, 7])):
        matrix = fit.cov("robust", parametrization=name).to_numpy()
        assert_allclose(correlations(matrix), correlations(wanted), atol=1e-7)
        assert_allclose(np.diag(matrix), tidy["robust_std_error"][places] ** 2, rtol=1e-12)


def test_a_proportion_gets_students_interval_on_the_logit_scale():
    rows = misfitted(totals=[80])
    fit = polya.fit(rows)
    change, p = jacobian(fit.alpha.to_numpy())[0], fit.proportions[0]
    error = np.sqrt(change @ sandwich_in_alpha(rows, fit) @ change)
    row = fit.tidy(confidence_level=0.9).iloc[4]
    assert row.robust_std_error == pytest.approx(error, rel=1e-8)
    wanted = expit(logit(p) + stats.t.ppf([0.05, 0.95], 23) * error / (p * (1 - p)))
    assert_allclose([row.conf_low, row.conf_high], wanted, rtol=1e-8)


def test_degrees_of_freedom_are_bell_and_mccaffreys():
    fit = polya.fit(rows := misfitted(), rho=0.001)
    h = leverages(rows, 0.001)
    residual = np.eye(len(h)) - np.sqrt(np.outer(h, h))
    form = residual @ np.diag(h / (1 - h)) @ residual
    row = fit.tidy().iloc[4]
    quantile = (logit(row.conf_high) - logit(row.estimate)) * row.estimate * (1 - row.estimate) / row.robust_std_error
    assert quantile == pytest.approx(stats.t.ppf(0.975, np.trace(form) ** 2 / np.sum(form**2)), rel=1e-7)


@pytest.mark.parametrize("rho", [0, 1e-15])
def test_at_a_rho_of_0_it_is_the_ratio_estimators_variance(rho):
    rows = misfitted()
    totals = rows.sum(axis=1)
    residuals = rows - np.outer(totals, rows.sum(axis=0) / totals.sum())
    wanted = np.sqrt(1 / (1 - totals / totals.sum()) @ residuals**2) / totals.sum()
    assert_allclose(polya.fit(rows, rho=rho).tidy()["robust_std_error"][4:8], wanted, rtol=1e-9)


@pytest.mark.parametrize("status", ["all-or-none", "unidentified"])
def test_single_draws_get_the_usual_error_of_a_mean(status):
    occurs = np.array(BY_STATUS[status]) > 0
    assert_allclose(polya.fit(BY_STATUS[status]).tidy()["robust_std_error"][3:6], stats.sem(occurs.astype(float)))


def test_with_known_proportions_the_ratio_widens_the_likelihood_interval():
    rows = np.r_[draw(0, [200] * 3, np.full(25, 60)), draw(1, [0.5] * 3, np.full(4, 60))]
    fit = polya.fit(rows, proportions="uniform")
    scores = scores_in_alpha(rows, fit.alpha).sum(axis=1)
    ratio = scores @ scores * 29 / 28 / exact.floats(exact.observed_information(rows, fit.alpha)).sum()
    assert ratio > 2
    for rho in fit.rho_interval():
        drop = fit.loglik - exact.loglik(rows, [(1 / rho - 1) / 3] * 3)
        assert 2 * drop == pytest.approx(ratio * stats.chi2.ppf(0.95, 1), rel=1e-8)
    assert (fit.tidy()["robust_std_error"][3:6] == 0).all()


def test_rows_that_agree_exactly_keep_the_models_error():
    tidy = polya.fit(BY_STATUS["multinomial"]).tidy()
    assert_allclose(tidy["robust_std_error"][3:6], np.sqrt(np.array([0.16, 0.21, 0.25]) / 40))


def test_one_row_says_little_unless_rho_is_given():
    alone, given = (polya.fit([(300, 700)], rho=rho).tidy().iloc[2] for rho in (None, 0))
    assert alone.conf_low < 0.01 < 0.99 < alone.conf_high
    assert_allclose([given.conf_low, given.conf_high], 0.3 + np.array([-1.96, 1.96]) * np.sqrt(0.21e-3), atol=1e-3)


@given(count_tables())
def test_no_robust_error_is_below_the_models(rows):
    for options in ({}, {"rho": 0.2}, {"proportions": "uniform"}, {"weights": np.linspace(0.1, 1.5, len(rows))}):
        fit = polya.fit(rows, **options)
        tidy = fit.tidy()
        assert tidy["robust_std_error"].isna().equals(tidy["std_error"].isna())
        assert not (tidy["robust_std_error"] < tidy["std_error"] * (1 - 1e-12)).any()
        if fit.status == "interior" and np.count_nonzero(fit.proportions) > 1:
            assert_allclose(np.diag(fit.cov("robust")), tidy["robust_std_error"][: rows.shape[1]] ** 2)


def test_the_default_covariance_is_still_the_observed():
    fit = polya.fit(SMALL)
    assert fit.cov().equals(fit.cov(kind="observed"))
    assert list(fit.tidy())[3:] == ["std_error", "conf_low", "conf_high", "robust_std_error"]
    with pytest.raises(ValueError, match="'observed' or 'robust'"):
        fit.cov("expected")


def test_the_design_effect():
    fit = polya.fit(draw(0, [2, 3], np.full(30, 11)))
    assert fit.design_effect == pytest.approx(1 + 10 * fit.rho)
    assert polya.fit(BY_STATUS["unidentified"]).design_effect == polya.fit(BY_STATUS["multinomial"]).design_effect == 1


def test_coverage_on_resampled_rodents():
    proportions, rho, _ = resampled_coverage(polya.datasets.rodents().select_dtypes("number").to_numpy(), 100)
    assert proportions.min() >= 0.88
    assert rho >= 0.85


def test_coverage_from_five_uneven_rows_whose_fit_is_often_at_a_rho_of_0():
    proportions, rho, _ = model_coverage([0.1, 0.2, 0.3, 0.4], 0.01, np.resize([15, 60, 1500], 5), 150)
    assert proportions.mean() >= 0.9
    assert rho >= 0.9


def test_a_group_allows_for_a_patchy_category():
    """One category is far more overdispersed than the other four."""
    rng = np.random.default_rng(0)
    patchy = rng.beta(1, 3, 1800)[:, None]
    x = rng.multinomial(300, np.hstack([patchy, (1 - patchy) * rng.dirichlet([30] * 4, len(patchy))]))
    truth, fits = polya.fit(x).proportions[0], polya.fit_by(x[:900], np.arange(900) // 6)
    ends = np.array([fit.tidy().loc[5, ["conf_low", "conf_high"]] for fit in fits.values()], float)
    assert np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1])) > 0.9
