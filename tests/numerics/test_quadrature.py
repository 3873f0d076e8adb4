import mpmath as mp
import numpy as np
import pytest

from polya._numerics.quadrature import node_powers, step_weights


@pytest.mark.parametrize("x", [1, 16, 17, 40, 41, 256, 257, 4096, 4097, 70_000, 10**9, 2**53])
@pytest.mark.parametrize("headroom", [1, 1000])
@mp.workdps(80)
def test_sums_over_steps_match_their_closed_forms(x, headroom):
    largest = min(x * headroom, 2**53)
    t, weights = node_powers(largest)[1], step_weights(np.array([0]), np.array([x]), np.ones(1), 1, largest)[0]
    for a in (1e-3, 1.0, 30.0, 1e4, 1e10, 1e17):
        big = mp.mpf(a)
        first, second = mp.psi(0, big + x) - mp.psi(0, big), mp.psi(1, big) - mp.psi(1, big + x)
        got = [weights @ terms for terms in (1 / (a + t), (a + t) ** -2.0, (t / (a + t)) ** 2)]
        wanted = [float(value) for value in (first, second, x - 2 * big * first + big**2 * second)]
        np.testing.assert_allclose(got, wanted, rtol=3e-14, atol=1e-50)
