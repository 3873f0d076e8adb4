import numpy as np
import pytest
from numpy.testing import assert_allclose

from polya._estimation.integration import moments, refine


@pytest.mark.parametrize("points", [11, 33])
def test_each_grid_finds_its_own_density(points):
    means = np.array([-3.0, 0.4, 9.0])
    deviations = np.array([1e-3, 1.0, 0.2])

    def log_density(log_theta, groups):
        return -(((log_theta - means[groups]) / deviations[groups]) ** 2) / 2

    log_theta, weights = refine(log_density, np.zeros(3), np.ones(3), points)
    mean, variance = moments(weights, log_theta)
    assert_allclose((mean - means) / deviations, 0, atol=0.02)
    assert_allclose(np.sqrt(variance), deviations, rtol=0.03)
