import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import polygamma

import polya
from tests import exact
from tests.tables import BY_STATUS, SAXONY, SMALL, small


def test_known_values():
    wanted = [[0.258709744042, -0.0929576445561], [-0.0929576445561, 0.0390982087147]]
    assert_allclose(polya.fisher_information([2, 5], 10), wanted, rtol=1e-11)
    assert_allclose(np.diag(polya.crlb([2, 5], 10, nobs=20)), [1.3262946617, 8.77598651532], rtol=1e-10)
    assert_allclose(np.diag(polya.crlb([4, 4], 20, nobs=400)), 0.16195761008, rtol=1e-10)
    assert polya.crlb([2e5, 3e5, 5e5], 10)[0, 0] == pytest.approx(4.4445407413e20, rel=1e-10)
    saxony = polya.datasets.saxony().polya.fit(**SAXONY)
    assert_allclose(np.sqrt(np.diag(saxony.crlb())), [4.169076541, 3.860133239], rtol=1e-9)


@pytest.mark.parametrize("concentration", [1e-3, 0.3, 7, 400, 1e5, 1e8])
@pytest.mark.parametrize("n", [2, 13, 700])
@pytest.mark.parametrize("shares", [(0.3, 0.7), (1e-5, 0.1, 0.3, 0.59999)])
def test_against_mpmath(concentration, n, shares):
    alpha = concentration * np.array(shares)
    in_alpha = exact.expected_information(alpha, n)
    for name, wanted in (("alpha", in_alpha), ("rho", exact.in_rho(in_alpha, alpha))):
        assert_allclose(polya.fisher_information(alpha, n, parametrization=name), exact.floats(wanted), rtol=1e-9)
        bound = exact.floats(wanted, inverse=True)
        scale = np.sqrt(np.outer(np.diag(bound), np.diag(bound)))
        assert_allclose(polya.crlb(alpha, n, parametrization=name) / scale, bound / scale, rtol=1e-7, atol=1e-11)


def test_huge_totals_meet_the_dirichlet():
    assert_allclose(polya.fisher_information([2, 5], 10**9), np.diag(polygamma(1, [2, 5])) - polygamma(1, 7), rtol=1e-6)


@pytest.mark.parametrize("alpha", [[0.01, 0.02], [2, 5, 1], [3e4, 1e3]])
def test_unequal_totals_add(alpha):
    totals = np.r_[0, 1, 1, 5, 5, np.arange(17, 64), np.arange(300, 1000, 23)]
    wanted = sum(polya.fisher_information(alpha, n, parametrization="rho") for n in totals if n)
    assert_allclose(polya.fisher_information(alpha, totals, 3, parametrization="rho"), 3 * wanted, rtol=1e-11)


def test_the_multinomial_limit():
    law = {"proportions": [0.2, 0.3, 0.5], "n": 10, "parametrization": "rho"}
    wanted = [[10 / 0.2 + 20, 20, 0], [20, 10 / 0.3 + 20, 0], [0, 0, 90]]
    assert_allclose(polya.fisher_information(rho=0, **law), wanted, rtol=1e-13)
    assert_allclose(polya.fisher_information(rho=1e-13, **law), wanted, rtol=1e-10, atol=1e-9)
    assert_allclose(polya.crlb(rho=0, **law), np.linalg.inv(wanted), rtol=1e-12, atol=1e-18)
    assert np.isinf(polya.crlb(proportions=[0.2, 0.8], rho=0, n=10)).all()


def test_single_draws_say_nothing_about_rho():
    assert np.isinf(polya.crlb([2, 5], 1)).all()
    assert_allclose(polya.crlb([2, 6], 1, nobs=3, parametrization="rho"), [[1 / 16, 0], [0, np.inf]])


def test_a_category_that_cannot_occur_is_known_exactly():
    assert_allclose(polya.crlb([2, 0, 5], 10), np.insert(np.insert(polya.crlb([2, 5], 10), 1, 0, 0), 1, 0, 1))
    assert polya.fisher_information([2, 0, 5], 10)[1, 1] == np.inf


def test_a_fits_matrices_are_labelled_and_use_its_totals():
    fit = small().polya.fit()
    observed = exact.observed_information(SMALL, fit.alpha)
    assert_allclose(fit.fisher_information("observed"), exact.floats(observed), rtol=1e-11)
    in_rho = exact.in_rho(observed, fit.alpha)
    assert_allclose(fit.fisher_information("observed", parametrization="rho"), exact.floats(in_rho), rtol=1e-9)
    assert_allclose(fit.cov(parametrization="rho"), exact.floats(in_rho, inverse=True), rtol=1e-9)
    expected = sum(exact.floats(exact.expected_information(fit.alpha, sum(row))) for row in SMALL)
    assert_allclose(fit.fisher_information(), expected, rtol=1e-11)
    assert_allclose(fit.crlb(), np.linalg.inv(expected), rtol=1e-10)
    assert list(fit.crlb(parametrization="rho")) == ["pine", "fir", "rho"]


def test_observed_information_away_from_the_maximum():
    fit, step = small().polya.fit(rho=0.1), 1e-4
    heights = [small().polya.fit(rho=0.1 + k * step, proportions=fit.proportions).loglik for k in (-1, 0, 1)]
    corner = fit.fisher_information("observed", parametrization="rho").loc["rho", "rho"]
    assert corner == pytest.approx(-np.diff(heights, 2)[0] / step**2, rel=1e-5)


def test_boundaries_give_a_limit_or_a_reason():
    assert polya.fit(BY_STATUS["multinomial"]).crlb(parametrization="rho").loc["rho", "rho"] == pytest.approx(1 / 360)
    for status, call in (
        ("multinomial", "cov"),
        ("all-or-none", "crlb"),
        ("unidentified", "fisher_information"),
    ):
        with pytest.raises(ValueError, match=f"{status}.*rho="):
            getattr(polya.fit(BY_STATUS[status]), call)()
    for call in ("cov", "rho_interval"):
        with pytest.raises(ValueError, match="moments"):
            getattr(polya.fit(SMALL, method="moments"), call)()


def test_a_matrix_too_large_is_refused():
    fit = polya.fit(sparse.hstack([sparse.csr_array(SMALL), sparse.csr_array((6, 50_000))]))
    for call in (fit.cov, fit.crlb, fit.fisher_information, lambda: polya.crlb(np.ones(50_000), 5)):
        with pytest.raises(ValueError, match="std_error"):
            call()


def test_required_nobs_is_the_fewest_that_will_do():
    rows = polya.required_nobs([2, 5], 10, std_error=0.02)
    assert polya.crlb([2, 5], 10, rows, parametrization="rho")[1, 1] <= 0.02**2
    assert polya.crlb([2, 5], 10, rows - 1, parametrization="rho")[1, 1] > 0.02**2
    assert polya.required_nobs([2, 5], 10, parameter="alpha", std_error=1) == np.ceil(20 * 8.77598651532)
    assert polya.required_nobs({"a": 2, "b": 5}, [10, 10], parameter="alpha", std_error=1, category="a") == 27
    assert polya.required_nobs(proportions=[0.5, 0.5], rho=0, n=25, parameter="proportion") == 100
    with pytest.raises(ValueError, match="No number of rows"):
        polya.required_nobs([2, 5], 1)


@pytest.mark.parametrize("alpha", [[1e8, 1], [1e8, 1e-8], [1, 1e-12]])
def test_a_dominant_category(alpha):
    assert_allclose(polya.fisher_information(alpha, 10), exact.floats(exact.expected_information(alpha, 10)), rtol=1e-9)


def test_required_nobs_draws_totals_like_the_pilots():
    # At rho = 0 a proportion's variance is p q / (rows × mean total): 0.25 / (125 × 20) = 0.01².
    pilot = [10, 30] * 2000
    assert polya.required_nobs(proportions=[0.5, 0.5], rho=0, n=pilot, parameter="proportion") == 125
    assert polya.required_nobs([2, 5], [10] * 4000, std_error=0.02) == polya.required_nobs([2, 5], 10, std_error=0.02)
