"""The posterior mode, and the log probability of rows under each group."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats
from scipy.special import expit

import polya
from tests.simulations.ranking import text
from tests.tables import BY_STATUS, SMALL, TWO_PEAKS, count_tables, draw, reference_folder


@pytest.mark.parametrize("rows", [TWO_PEAKS, [(20, 80)] * 5, [(5, 0), (0, 7), (9, 0)], [(0, 10), (0, 30)], [(3, 4)]])
def test_the_mode_is_the_peak_of_scipys_posterior(rows):
    x, n = np.array(rows)[:, 0], np.sum(rows, axis=1)

    def cost(z):
        p, theta = expit(z[0]), np.exp(z[1])
        prior = np.log(p * (1 - p)) / 2 + stats.logistic.logpdf(z[1], -np.log(n).mean())
        return -prior - stats.betabinom.logpmf(x, n, p / theta, (1 - p) / theta).sum()

    runs = [optimize.minimize(cost, [0, start], method="Nelder-Mead", tol=1e-8) for start in (-9, -3, 1)]
    best, fit = min(runs, key=lambda run: run.fun).x, polya.fit(rows, method="map")
    assert_allclose([fit.proportions[0], fit.rho], expit(best), rtol=1e-4)


@settings(max_examples=30)
@given(count_tables())
def test_the_mode_is_interior_by_every_route(rows):
    fit = polya.fit(rows, method="map")
    assert (fit.status, fit.converged, (fit.alpha > 0).all()) == ("interior", True, True)
    assert "posterior mode" in fit.summary()
    both = polya.fit_by(np.vstack([rows, rows[:, ::-1] * 2]), np.repeat([0, 1], len(rows)), method="map")
    assert_allclose(both.alpha.loc[0], fit.alpha, rtol=1e-6)
    assert_allclose(polya.fit_mixture(rows, 1, method="map").alpha.loc[0], fit.alpha, rtol=1e-6)


def test_parts_can_be_held():
    assert_allclose(polya.fit([(3, 4), (0, 5)], method="map", rho=0).proportions, [3.5 / 13, 9.5 / 13])
    assert polya.fit(BY_STATUS["multinomial"], method="map", proportions=[0.2, 0.3, 0.5]).status == "interior"
    with pytest.raises(ValueError, match="default method"):
        polya.fit(SMALL, method="map").cov()


def test_a_mixture_leaves_no_row_impossible():
    rows = [(9, 0, 0, 0)] * 12 + [(0, 50, 50, 0), (0, 49, 51, 0), (0, 51, 49, 0)] * 3
    mixture = polya.fit_mixture(rows, 2, method="map", rng=0)
    assert list(mixture.status) == ["interior"] * 2
    assert_allclose(mixture.weights, [12 / 21, 9 / 21], atol=1e-3)
    assert np.isfinite(mixture.logpmf([(0, 0, 0, 5), (1, 40, 40, 0)])).all()


def test_logpmf_is_rows_by_groups():
    rows = np.vstack([draw(0, [1, 2, 3], np.full(30, 20)), [[0, 0, 0], [1, 0, 0], [0, 1, 0]]])
    fits, new = polya.fit_by(rows, np.array(["a", "b"] * 15 + ["empty", "single", "single"])), [[3, 0, 2], [1, 0, 0]]
    found = fits.logpmf(sparse.csr_array(new))
    for key in "ab":
        assert_allclose(found[key], stats.dirichlet_multinomial.logpmf(new, fits.alpha.loc[key], [5, 1]))
    assert_allclose(found[["empty", "single"]], [[np.nan, np.nan], [np.nan, np.log(0.5)]])


def test_text_against_naive_bayes():
    (perplexity, accuracy), (plain, plain_accuracy) = text(reference_folder())
    assert (perplexity < 0.8 * plain, accuracy > plain_accuracy - 0.02) == (True, True)
