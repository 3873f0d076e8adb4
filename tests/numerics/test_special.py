import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from polya._numerics.special import deviance, log_one_minus_exp, stirling_remainder, sum_of_others


@mp.workdps(60)
def test_stirling_remainder():
    points = np.append(np.geomspace(1e-8, 1e15, 70), [9.999, 10])
    exact = [mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2 for z in map(mp.mpf, points)]
    assert_allclose(stirling_remainder(points), np.array(exact, dtype=float), rtol=0, atol=1e-14)


@pytest.mark.parametrize("ratio", [1e-12, 0.3, 0.81, 0.82, 1 - 1e-9, 1, 1 + 1e-5, 1.22, 1.23, 1e9])
@mp.workdps(60)
def test_deviance_does_not_cancel(ratio):
    x, mean = np.array([1e9]), np.array([1e9 * ratio])
    exact = 10**9 * mp.log(10**9 / mp.mpf(mean[0])) + mean[0] - 10**9
    assert_allclose(deviance(x, mean, x - mean), float(exact), rtol=1e-14)


def test_log_one_minus_exp_at_both_ends():
    value = log_one_minus_exp(np.array([0, -1e-30, np.log(0.5), -100, -np.inf]))
    assert_allclose(value, [-np.inf, np.log(1e-30), np.log(0.5), -np.exp(-100), 0], rtol=1e-15)


def test_sum_of_others_keeps_small_entries():
    assert sum_of_others(np.array([1e-30, 1, 2e-30]))[1] == 1e-30 + 2e-30
