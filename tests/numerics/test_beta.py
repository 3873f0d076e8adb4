import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from polya._numerics.beta import interval


def test_a_shape_at_which_scipys_inverse_fails():
    ends = interval(np.ones((1, 1)), np.array([[1000.0]]), np.array([[9092.0]]), 0.025)
    assert_allclose(np.ravel(ends), [0.093335171096, 0.10499210093], rtol=1e-10)


@pytest.mark.parametrize(("a", "b"), [(0.01, 50), (0.5, 0.5), (3, 1e6), (200, 7)])
def test_the_ends_against_mpmath(a, b):
    low, high = np.ravel(interval(np.ones((1, 1)), np.array([[a]], float), np.array([[b]], float), 1e-3))
    tails = [float(mp.betainc(a, b, *ends, regularized=True)) for ends in ((0, low), (high, 1))]
    assert_allclose(tails, 1e-3, rtol=1e-8)


@given(st.lists(st.tuples(st.floats(0.01, 1), st.floats(0.5, 1e7), st.floats(0.5, 1e7)), min_size=1, max_size=4))
def test_a_mixture_leaves_the_tail_on_each_side(parts):
    weight, a, b = np.array(parts).T
    weight /= weight.sum()
    low, high = np.ravel(interval(weight[:, None], a[:, None], b[:, None], 0.05))
    assert_allclose([weight @ stats.beta.cdf(low, a, b), weight @ stats.beta.sf(high, a, b)], 0.05, rtol=1e-4)
