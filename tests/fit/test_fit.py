import dataclasses
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import digamma

import polya
from polya._estimation.likelihood import Likelihood
from polya._estimation.solvers import minka
from polya._information.simulation import tally_tables
from tests import exact
from tests.tables import (
    BY_STATUS,
    SAXONY,
    SMALL,
    SMALL_ALPHA,
    SMALL_LOGLIK,
    TWO_PEAKS,
    count_tables,
    draw,
    small,
)

LIKELIHOOD_METHODS = [{}, {"method": "fixed-point"}, {"method": "fixed-point", "accelerate": False}]
SUCCESSES = np.array([0, 2, 9, 1, 14, 3, 0, 11])


@pytest.mark.parametrize("options", LIKELIHOOD_METHODS)
@pytest.mark.parametrize(
    ("rows", "weights", "alpha", "loglik"),
    [
        (SMALL, None, SMALL_ALPHA, SMALL_LOGLIK),
        (
            np.c_[SUCCESSES, [12, 15, 20, 9, 25, 30, 7, 18] - SUCCESSES],
            None,
            [0.8420354801, 2.4922515],
            -19.4799245623,
        ),
        (
            [(4, 2, 14), (4, 13, 3), (4, 8, 8), (4, 1, 15), (4, 15, 1)],
            None,
            [1.2806520165, 1.631711804, 1.7431941733],
            None,
        ),
        (
            [(k, 4 - k) for k in range(5)],
            np.array([30, 21, 16, 12, 9]),
            [0.7373846991, 1.3357996498],
            -134.099868751,
        ),
        (TWO_PEAKS, None, [0.4794661229, 0.6530387374], -36.5806208686),
    ],
)
def test_known_fits(rows, weights, alpha, loglik, options):
    fit = pd.DataFrame(rows).polya.fit(weights=weights, **options)
    assert (fit.status, fit.converged) == ("interior", True)
    assert_allclose(fit.alpha, alpha, rtol=1e-6 if options else 1e-9)
    assert fit.loglik == pytest.approx(loglik or exact.loglik(rows, alpha), rel=1e-11)


@pytest.mark.parametrize("options", LIKELIHOOD_METHODS)
def test_saxony(options):
    fit = polya.datasets.saxony().polya.fit(**SAXONY, **options)
    assert_allclose(fit.alpha[["success", "failure"]], [34.1028576158, 31.578234155], rtol=1e-7 if options else 1e-10)
    assert fit.loglik == pytest.approx(-12492.87135855, rel=1e-12)
    assert (fit.nobs, fit.aic) == (6115, pytest.approx(4 + 2 * 12492.87135855))
    assert fit.bic == pytest.approx(2 * np.log(6115) + 2 * 12492.87135855)


def test_saxony_by_moments_and_as_a_binomial():
    saxony = polya.datasets.saxony()
    moments = saxony.polya.fit(**SAXONY, method="moments")
    assert_allclose(moments.alpha, [34.135021177, 31.608492051], rtol=1e-10)
    assert moments.tidy()[["std_error", "conf_low", "conf_high"]].isna().all(axis=None)
    assert saxony.polya.fit(**SAXONY, rho=0).loglik == pytest.approx(-12534.1721476, rel=1e-11)


def test_textbook_iteration_is_minkas_update():
    x, alpha = np.array(SMALL), np.array([1.0, 2.0, 3.0])
    likelihood = Likelihood.of(tally_tables(x[None]))
    p, theta = minka.update(likelihood, (alpha / 6)[:, None], np.array([1 / 6]))
    wanted = alpha * (digamma(alpha + x) - digamma(alpha)).sum(axis=0) / (digamma(6 + x.sum(axis=1)) - digamma(6)).sum()
    assert_allclose(p.ravel() / theta, wanted, rtol=1e-13)


def test_moments_match_pearsons_statistic_for_unequal_totals():
    x = np.array(SMALL)
    n, p = x.sum(axis=1), x.sum(axis=0) / x.sum()
    pearson = ((x - np.outer(n, p)) ** 2 / np.outer(n, p)).sum()
    fit = polya.fit(np.c_[x, np.zeros(6)], method="moments")
    assert fit.rho == pytest.approx((pearson / 2 - len(x)) / (n - 1).sum(), rel=1e-12)
    assert_allclose(fit.proportions, [*p, 0])


@pytest.mark.parametrize("method", ["newton", "fixed-point", "moments"])
@pytest.mark.parametrize(
    ("rows", "status", "rho", "proportions", "loglik"),
    [
        ([(k, 10 - k) for k in (5, 4, 5, 6, 5, 5)], "multinomial", 0, [0.5, 0.5], -8.77689942212),
        ([(2, 3, 5)] * 4, "multinomial", 0, [0.2, 0.3, 0.5], -9.85806384056),
        ([(2, 3, 5)], "multinomial", 0, [0.2, 0.3, 0.5], -9.85806384056 / 4),
        ([(8, 0), (0, 5), (0, 11), (6, 0), (0, 9)], "all-or-none", 1, [0.4, 0.6], -3.36505833505),
        ([(0, 40), (0, 50), (0, 60)], "unidentified", np.nan, [0, 1], 0),
        ([(1, 0), (0, 1), (0, 1)], "unidentified", np.nan, [1 / 3, 2 / 3], np.log(4 / 27)),
    ],
)
def test_boundaries(rows, status, rho, proportions, loglik, method):
    fit = polya.fit(rows, method=method)
    assert (fit.status, fit.converged) == (status, True)
    limit = {"multinomial": np.inf, "all-or-none": 0, "unidentified": np.nan}[status]
    assert_allclose([fit.rho, fit.concentration, *fit.alpha], [rho, limit, *[limit] * len(proportions)])
    assert_allclose([*fit.proportions, fit.loglik], [*proportions, loglik], rtol=1e-11)


def test_a_score_of_exactly_zero_is_the_multinomial():
    assert polya.fit([(2, 0), (1, 1), (1, 1), (0, 2)]).status == "multinomial"


def test_a_category_that_never_occurs_keeps_its_label():
    fit, plain = small().assign(elm=0).polya.fit(), small().polya.fit()
    assert_allclose(fit.alpha, [*SMALL_ALPHA, 0], rtol=1e-9)
    assert_allclose(fit.std_error, [*plain.std_error, np.nan])
    assert (fit.alpha.index[-1], fit.aic) == ("elm", pytest.approx(plain.aic))


@pytest.mark.parametrize("options", LIKELIHOOD_METHODS)
@pytest.mark.parametrize(
    ("held", "alpha_of"),
    [
        ({"proportions": "uniform"}, lambda z: np.exp(z[0]) * np.ones(3)),
        (
            {"proportions": {"oak": 0.5, "pine": 0.3, "fir": 0.2}},
            lambda z: np.exp(z[0]) * np.array([0.3, 0.2, 0.5]),
        ),
        ({"rho": 0.1}, lambda z: 9 * np.exp([*z, 0]) / np.exp([*z, 0]).sum()),
    ],
)
def test_parts_held_fixed(held, alpha_of, options):
    def cost(z):
        return -stats.dirichlet_multinomial.logpmf(SMALL, alpha_of(z), np.sum(SMALL, axis=1)).sum()

    best = optimize.minimize(cost, np.zeros(1 + ("rho" in held)), method="Nelder-Mead", tol=1e-11)
    fit = small().polya.fit(**held, **options)
    assert_allclose(fit.alpha, alpha_of(best.x), rtol=1e-6)
    assert fit.aic == pytest.approx(2 * best.fun + 2 * len(best.x), rel=1e-10)


def test_standard_errors_of_the_symmetric_fit():
    fit = small().polya.fit(proportions="uniform")
    information = exact.floats(exact.observed_information(SMALL, fit.alpha)).sum()
    assert_allclose(fit.std_error, information**-0.5, rtol=1e-9)


@pytest.mark.parametrize("start", [[1e-9, 1e-9], [1e9, 3e9], [1e-8, 1e8]])
@pytest.mark.parametrize("method", ["newton", "fixed-point"])
def test_no_start_hides_the_global_maximum(start, method):
    assert polya.fit(TWO_PEAKS, start=start, method=method).loglik == pytest.approx(-36.5806208686)


def test_running_out_of_iterations_warns_at_the_callers_line():
    with pytest.warns(polya.ConvergenceWarning, match="max_iter") as caught:
        fit = small().polya.fit(method="fixed-point", accelerate=False, max_iter=3)
    assert caught[0].filename == __file__
    assert (fit.converged, fit.n_iter) == (False, 3)
    assert "NOT CONVERGED" in fit.summary()


@pytest.mark.parametrize("concentration", [1e-2, 5, 1e4, 1e8, 1e10, 1e14])
@pytest.mark.parametrize("equal", [True, False])
def test_totals_of_a_billion(concentration, equal):
    rng = np.random.default_rng(3)
    totals = np.full(12, 10**9) if equal else rng.integers(10**7, 2 * 10**9, 12)
    rows = draw(rng, concentration * np.array([0.2, 0.3, 0.5]), totals)
    tracemalloc.start()
    fit = polya.fit(rows)
    loglik, peak = fit.loglik, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23
    if fit.status == "multinomial":
        assert loglik == pytest.approx(exact.multinomial_loglik(rows), rel=1e-10)
    else:
        assert loglik == pytest.approx(exact.loglik(rows, exact.mle(rows, fit.alpha)), rel=1e-10)
    weights = rng.random(12)
    weighted = polya.fit(rows, weights=weights, rho=1 / (1 + concentration))
    assert weighted.loglik == pytest.approx(exact.loglik(rows, weighted.alpha, weights), rel=1e-10)


@pytest.mark.parametrize(("concentration", "n"), [(0.05, 10**6), (3, 15), (300, 40), (1e5, 10**5), (40, 2**52)])
def test_estimates_and_standard_errors_against_mpmath(concentration, n):
    rows = draw(1, concentration * np.array([0.1, 0.3, 0.6]), np.full(25, n))
    fit = polya.fit(rows)
    alpha = exact.mle(rows, fit.alpha)
    covariance = exact.floats(exact.observed_information(rows, alpha), inverse=True)
    assert_allclose(fit.alpha, alpha, rtol=1e-8)
    assert_allclose(fit.std_error, np.sqrt(np.diag(covariance)), rtol=1e-7)
    assert_allclose(fit.cov(), covariance, rtol=1e-6)
    in_rho = exact.floats(exact.in_rho(exact.observed_information(rows, alpha), alpha), inverse=True)
    assert_allclose(fit.tidy()["std_error"].iloc[[3, 4, 7]], np.sqrt(np.diag(in_rho)), rtol=1e-7)


@given(count_tables(), st.sampled_from(["newton", "fixed-point", "moments"]), st.randoms())
def test_order_changes_nothing_and_weights_repeat_rows(rows, method, random):
    times = np.array([random.randint(1, 3) for _ in rows])
    order = random.sample(range(rows.shape[1]), rows.shape[1])
    repeated = polya.fit(np.repeat(rows, times, axis=0)[::-1], method=method)
    weighted = polya.fit(rows[:, order], weights=times, method=method)
    assert (weighted.status, weighted.nobs) == (repeated.status, repeated.nobs)
    assert_allclose(weighted.alpha, repeated.alpha[order], rtol=1e-6)
    assert weighted.loglik == pytest.approx(repeated.loglik, rel=1e-10, abs=1e-12)


@pytest.mark.parametrize("scale", [1e-40, 0.37, 1e40])
def test_the_scale_of_the_weights_moves_no_estimate(scale):
    assert_allclose(polya.fit(SMALL, weights=np.full(6, scale)).alpha, SMALL_ALPHA, rtol=1e-9)
    assert polya.fit(BY_STATUS["all-or-none"], weights=scale * np.arange(1, 6) / 7).status == "all-or-none"


@pytest.mark.parametrize("status", BY_STATUS)
def test_logpmf_sums_to_the_loglik_and_keeps_the_index(status):
    table = pd.DataFrame(BY_STATUS[status], columns=["a", "b", "c"]).rename(index=str)
    fit = table.polya.fit()
    values = fit.logpmf(table[["c", "a", "b"]].assign(note="x"))
    assert values.index.equals(table.index)
    assert values.sum() == pytest.approx(fit.loglik, rel=1e-12)


def test_the_fitted_distribution_has_the_labels():
    fit = polya.datasets.saxony().polya.fit(**SAXONY)
    assert fit.distribution(12).marginal("success").pmf(3) == pytest.approx(stats.betabinom.pmf(3, 12, *fit.alpha))
    with pytest.raises(ValueError, match=r"unidentified.*rho="):
        polya.fit(BY_STATUS["unidentified"]).distribution(5)


def test_results_are_immutable_and_can_be_pickled():
    fit = small().polya.fit()
    for values in (fit.alpha, fit.proportions, fit.std_error):
        values.iloc[0] = -1
        values.index.name = "changed"
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.rho = 0
    assert fit.alpha.index.name is None
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).tidy(), small().polya.fit().tidy())


def test_a_pickled_fit_holds_only_its_sample_and_gives_the_same_results():
    rows = draw(0, [2, 3, 4], np.full(200_000, 10))
    fit = polya.fit(pd.DataFrame(rows), weights=np.ones(len(rows)))
    assert len(pickled := pickle.dumps(fit)) < 2**18
    assert str(pickle.loads(pickled)) == str(fit)
    pairs = polya.fit(pd.DataFrame(rows), successes=rows[:, 0], trials=rows.sum(axis=1))
    assert len(pickle.dumps(pairs)) < 2**18


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mle"}, "method must be one of"),
        ({"rho": 1.5}, "rho must be from 0 to 1"),
        ({"rho": "shared"}, "fit_by"),
        ({"rho": 1}, "single category"),
        ({"proportions": [0.5, 0.5]}, "one value for each of the 3"),
        ({"proportions": [0.33, 0.33, 0.33]}, "sum of proportions"),
        ({"proportions": [0, 0.5, 0.5]}, "0 for 'pine', which has counts"),
        ({"proportions": {"pine": 0.5, "fir": 0.2, "elm": 0.3}}, "must have the categories"),
        ({"start": [1, 0, 1]}, "start must be"),
        ({"accelerate": False}, "fixed-point"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        small().polya.fit(**options)


def test_a_run_from_a_start_is_the_run_that_is_reported():
    options = {"method": "fixed-point", "accelerate": False, "start": [1, 1]}
    with pytest.warns(polya.ConvergenceWarning):
        assert polya.datasets.saxony().polya.fit(**SAXONY, **options, max_iter=10).concentration < 10
    assert polya.fit([(5, 5), (4, 6), (5, 5), (6, 4)], **options).status == "multinomial"
