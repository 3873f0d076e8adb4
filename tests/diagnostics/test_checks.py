"""Outliers, the test of overdispersion and the test of fit."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import polya
from polya._diagnostics.overdispersion import log_variance_ratio_pvalue
from tests.simulations.calibration import goodness_rate, overdispersion_rate
from tests.tables import BY_STATUS, SAXONY, SMALL, draw, known, small


def fixed_fit(table, n, a, b):
    return table.polya.fit(successes="x", trials=n, proportions=a / (a + b), rho=1 / (1 + a + b))


def test_known_p_values():
    table = pd.DataFrame({"x": [15, 8]})
    greater = fixed_fit(table, 20, 10, 10).outliers(table, alternative="greater")
    assert greater["pvalue"].loc[0, "success"] == pytest.approx(0.0740332, abs=1e-7)
    assert_allclose(fixed_fit(table, 30, 12, 8).outliers(table)["pvalue"].loc[1], 0.0169967, atol=1e-7)
    far = pd.DataFrame({"x": [3000]})
    logs = fixed_fit(far, 3000, 1500, 1500).outliers(far, alternative="greater")["log_pvalue"]
    assert logs.loc[0, "success"] == pytest.approx(-1294.77208174)


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_outliers_against_scipy(alternative):
    table = small().set_axis(list("aabcde"))
    fit = known(table)
    wanted = np.empty((6, 3))
    for (row, k), x in np.ndenumerate(SMALL):
        n, a = sum(SMALL[row]), fit.alpha.iloc[k]
        mass = stats.betabinom.pmf(np.arange(n + 1), n, a, fit.concentration - a)
        wanted[row, k] = {"two-sided": mass[mass <= mass[x]], "greater": mass[x:], "less": mass[: x + 1]}[
            alternative
        ].sum()
    table.loc["blank"] = 0
    result = fit.outliers(table, alternative=alternative)
    assert result.index.equals(table.index)
    assert_allclose(result.pvalue[["pine", "fir", "oak"]], [*wanted, [1, 1, 1]], rtol=1e-10)
    assert_allclose(result.qvalue[:6], stats.false_discovery_control(np.minimum(wanted, 1), axis=None).reshape(6, 3))


def test_saxony_is_overdispersed_and_fits():
    saxony = polya.datasets.saxony()
    fit = saxony.polya.fit(**SAXONY)
    test, check = fit.test_overdispersion(), fit.goodness_of_fit(saxony)
    assert test.statistic == pytest.approx(2 * (12534.1721476 - 12492.87135855))
    assert np.log(test.pvalue) == pytest.approx(np.log(stats.chi2.sf(test.statistic, 1) / 2), abs=0.2)
    assert (check.statistic, check.pvalue, check.df) == pytest.approx((14.4692, 0.1526, 10), abs=1e-4)
    assert list(check.frequencies["observed"]) == list(saxony["families"])
    assert_allclose(check.frequencies["expected"], 6115 * stats.betabinom.pmf(np.arange(13), 12, *fit.alpha))
    assert saxony.polya.fit(**SAXONY, rho=0).goodness_of_fit(saxony).pvalue < 1e-15
    assert "no clear sign" in repr(check)


@pytest.mark.parametrize("proportions", [[0.3, 0.7], [0.1, 0.2, 0.3, 0.4]])
def test_the_overdispersion_test_is_calibrated_for_uneven_totals(proportions):
    assert 0.02 <= overdispersion_rate(proportions, np.resize([5, 200], 20), 400) <= 0.07


@pytest.mark.parametrize("rows", [1e10, 1e13, 1e16, 1e20])
def test_slight_overdispersion_in_very_many_rows(rows):
    x, a = np.arange(11), 1.3 * rows**0.5
    with mpmath.workdps(50):
        mass = [
            mpmath.binomial(10, k) * mpmath.rf(a, k) * mpmath.rf(a, 10 - k) / mpmath.rf(2 * a, 10) for k in range(11)
        ]
    test = polya.fit(np.c_[x, 10 - x], weights=rows * np.array(mass, float)).test_overdispersion()
    # Each of a row's 45 pairs of draws has an information of 1 about rho.
    z = np.sqrt(45 * rows) / (1 + 2 * a)
    assert (test.statistic, test.pvalue) == pytest.approx((z**2, stats.norm.sf(z)), rel=1e-3)


@pytest.mark.parametrize("freedom", [1, 2.5, 40, 1e4, 1e7, 1e10, 1e12, 2e12, 1e20, 1e40])
@pytest.mark.parametrize("ratio", [1e-9, 0.01, 6.66, 100, 1200])
def test_the_p_value_of_a_variance_ratio_against_mpmath(ratio, freedom):
    with mpmath.workdps(70):
        shape = mpmath.mpf(freedom) / 2
        edge = -shape * mpmath.lambertw(-mpmath.exp(-1 - ratio / (2 * shape)), -1).real
        log_density = (shape - 1) * mpmath.log(edge) - edge - mpmath.loggamma(shape)
        scale = mpmath.sqrt(shape) / (1 + mpmath.sqrt(ratio)) + 1

        def relative_density(t):
            with mpmath.workdps(70):
                return mpmath.exp((shape - 1) * mpmath.log1p(t * scale / edge) - t * scale)

        with mpmath.workdps(15):
            area = mpmath.quad(relative_density, [0, 1, 10, mpmath.inf])
        wanted = float(mpmath.exp(log_density) * scale * area)
    assert np.exp(log_variance_ratio_pvalue(ratio, freedom)) == pytest.approx(wanted, rel=1e-8, abs=0)


def test_the_bootstrap_agrees_with_the_formula():
    fit = polya.fit(draw(3, [80, 160], np.resize([5, 200], 20)))
    assert fit.test_overdispersion(n_resamples=9999, rng=0).pvalue == pytest.approx(
        fit.test_overdispersion().pvalue, abs=0.015
    )


def test_the_overdispersion_test_at_the_boundaries():
    quiet = polya.fit(BY_STATUS["multinomial"]).test_overdispersion()
    assert (quiet.statistic, quiet.pvalue) == (0, 1)
    assert polya.fit(BY_STATUS["all-or-none"]).test_overdispersion().pvalue < 1e-8
    assert polya.fit(SMALL, method="moments").test_overdispersion() == polya.fit(SMALL).test_overdispersion()
    with pytest.raises(ValueError, match="nothing to test"):
        polya.fit(BY_STATUS["unidentified"]).test_overdispersion()


def test_the_fit_check_is_calibrated():
    assert 0.02 <= goodness_rate([2, 5], np.resize([8, 40, 150], 40), 200) <= 0.09


def test_tables_from_a_pool_of_rows_have_the_law_of_fresh_ones():
    for seed in range(4):
        x = draw(seed, [1, 2, 4], np.resize([8, 40, 150], 400))
        fit = polya.fit(x)
        # A pool is used from 328 tables of this length on.
        pooled = fit.goodness_of_fit(x, n_resamples=1999, rng=0).pvalue
        fresh = np.mean([fit.goodness_of_fit(x, n_resamples=299, rng=rng).pvalue for rng in range(7)])
        # The difference has a standard error of about 0.016.
        assert pooled == pytest.approx(fresh, abs=0.05)


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize("width", [2, 5])
def test_the_fit_check_rejects_clusters_and_inflated_zeros(rows, width):
    rng, alpha = np.random.default_rng(0), np.linspace(4, 20, width)
    totals = rng.integers(30, 200, rows // 2)
    plain = np.concatenate([draw(rng, alpha, totals), draw(rng, alpha, totals)])
    clustered, inflated = np.concatenate([plain[: rows // 2], draw(rng, alpha[::-1], totals)]), plain[:, ::-1].copy()
    inflated[::4, 0] = 0
    pvalues = [polya.fit(x).goodness_of_fit(x, n_resamples=199, rng=0).pvalue for x in (plain, clustered, inflated)]
    assert pvalues[0] > 0.02
    assert max(pvalues[1:]) <= 0.01


def test_the_fit_check_on_other_rows_and_with_weights():
    table = pd.DataFrame(draw(0, [2, 5], np.full(2000, 8)), columns=["a", "b"])
    fit = table.polya.fit()
    known = table.polya.fit(proportions=fit.proportions, rho=fit.rho)
    assert (fit.goodness_of_fit(table).df, known.goodness_of_fit(table[:1500]).df) == (6, 8)
    assert table.assign(c=0).polya.fit().goodness_of_fit(table.assign(c=1)).pvalue == 0
    with pytest.raises(ValueError, match="whole numbers"):
        fit.goodness_of_fit(table, weights=np.full(2000, 0.5))


@pytest.mark.parametrize(("fitted", "new"), [(10, 40), (30, 300)])
def test_new_rows_are_not_blamed_for_the_error_of_the_fit(fitted, new):
    """With the fit taken as known, over half of these are rejected."""
    tables = (draw(seed, [4, 6, 3], np.full(fitted + new, 12)) for seed in range(60))
    pvalues = [polya.fit(x[:fitted]).goodness_of_fit(x[fitted:], n_resamples=99, rng=0).pvalue for x in tables]
    assert np.mean(np.less_equal(pvalues, 0.05)) < 0.15
    fit = polya.fit(draw(0, [4, 6, 3], np.full(fitted, 12)))
    assert fit.goodness_of_fit(draw(1, [0.4, 0.6, 1], np.full(new, 12)), rng=0).pvalue < 0.05


def test_too_few_rows_are_not_passed_as_a_good_fit():
    with pytest.raises(ValueError, match="no frequencies to test"):
        polya.fit(SMALL).goodness_of_fit([(0, 0, 500)] * 2)
    assert polya.fit(SMALL, weights=np.full(6, 0.01)).test_overdispersion().pvalue == 1


def test_weights_count_as_rows_in_q_values():
    saxony = polya.datasets.saxony()
    fit, repeated = saxony.polya.fit(**SAXONY), saxony.loc[saxony.index.repeat(saxony["families"]), ["boys"]]
    assert_allclose(fit.outliers(saxony).qvalue, fit.outliers(repeated).qvalue.groupby(level=0).first())
    with pytest.raises(polya.CountsError, match="had weights"):
        fit.goodness_of_fit(saxony[["boys"]])
