import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from polya._distributions.tails import log_at_least, log_at_most, log_two_sided
from tests.reference.distributions import error, load


def columns(cases, *names):
    """k, n, a, b, a + b, and then the named values, one entry for each count."""
    n, a, b = np.repeat([case["law"] for case in cases], [np.size(case["k"]) for case in cases], axis=0).T
    k, *values = (np.hstack([case[name] for case in cases]) for name in ("k", *names))
    return k, n, a, b, a + b, *values


@pytest.mark.parametrize("pieces", [1, 20])
def test_tails_against_mpmath(pieces):
    """Many tails at once go by recurrence, and a few by quadrature."""
    for k, *law, logcdf, logsf in np.array_split(columns(load()["summed"], "logcdf", "logsf"), pieces, axis=1):
        assert error(log_at_most(k, *law), logcdf) < 1e-12
        assert error(log_at_least(k + 1, *law), logsf) < 1e-12


def test_all_tails_of_one_law_against_mpmath():
    for case in load()["summed"][:60]:
        (n, a, b), k = case["law"], np.array(case["k"])
        assert error(log_at_most(np.arange(n + 1), n, a, b, a + b)[k], case["logcdf"]) < 1e-12
        assert error(log_at_least(np.arange(n + 1), n, a, b, a + b)[k + 1], case["logsf"]) < 1e-12


def test_a_billion_trials_against_mpmath():
    k, *law, logcdf, logsf = columns(load()["huge"], "logcdf", "logsf")
    assert error(log_at_most(k, *law), logcdf) < 1e-10
    assert error(log_at_least(k + 1, *law), logsf) < 1e-10


def test_the_log_of_a_tail_near_one_keeps_its_digits():
    assert_allclose(log_at_most(179, 200, 50, 50, 100), -3.60237264812e-14, rtol=1e-11)


def test_rows_by_categories_under_one_prior():
    rng = np.random.default_rng(0)
    n, p = rng.integers(0, 40, (400, 1)), np.array([0.1, 0.3, 0.6])
    k = rng.integers(-2, n + 3, (400, 3))
    exact = (stats.betabinom.pmf(np.arange(40)[:, None, None], n, 5 * p, 5 - 5 * p)).T.swapaxes(0, 1)
    at_least = (exact * (np.arange(40) >= k[..., None])).sum(axis=-1)
    assert_allclose(np.exp(log_at_least(k, n, p, 1 - p, 5)), at_least, rtol=1e-12)


@pytest.mark.parametrize("size", [8, 600])
def test_boundaries(size):
    n = np.arange(size) + 5
    k, ones = n // 2, np.ones(size)
    assert_allclose(log_at_least(k, n, 0.3, 0.7, 0 * ones), np.log(0.3), rtol=1e-14)
    assert error(log_at_least(k, n, 0.3, 0.7, np.inf), stats.binom.logsf(k - 1, n, 0.3)) < 1e-12
    for concentration in [0, 1, 9, np.inf]:
        assert (log_at_least(k, n, 0, 1, concentration) == -np.inf).all()
        assert (log_at_least(k, n, 1, 0, concentration) == 0).all()


def test_published_p_values():
    assert np.exp(log_at_least(15, 20, 10, 10, 20)) == pytest.approx(0.0740332, abs=5e-8)
    assert np.exp(log_two_sided(8, 30, 12, 8, 20)) == pytest.approx(0.0169967, abs=5e-8)


def test_two_sided_against_mpmath():
    k, *law, exact = columns(load()["summed"], "two_sided")
    assert error(log_two_sided(k, *law), exact) < 1e-12


@pytest.mark.parametrize(("a", "b"), [(1, 1), (3, 3), (0.4, 0.4), (0.2, 0.7), (0.5, 1.5), (1, 4), (1, 0.5), (2, 3)])
@pytest.mark.parametrize("n", [0, 1, 2, 9, 40])
def test_two_sided_counts_ties(n, a, b):
    mass = stats.betabinom.pmf(np.arange(n + 1), n, a, b)
    exact = [mass[mass <= seen * (1 + 1e-9)].sum() for seen in mass]
    assert_allclose(np.exp(log_two_sided(np.arange(n + 1), n, a, b, a + b)), exact, rtol=1e-12)


def test_two_sided_at_the_boundaries():
    k = np.arange(6)
    assert_allclose(np.exp(log_two_sided(k, 5, 0.3, 0.7, 0)), [1, 0, 0, 0, 0, 0.3])
    binomial = [stats.binomtest(x, 5, 0.3).pvalue for x in k]
    assert_allclose(np.exp(log_two_sided(k, 5, 0.3, 0.7, np.inf)), binomial)
    for concentration in [0, 0.5, 1, 2, 7, np.inf]:
        assert_allclose(np.exp(log_two_sided(k, 5, 0, 1, concentration)), k == 0)
        assert_allclose(np.exp(log_two_sided(k, 5, 1, 0, concentration)), k == 5)
