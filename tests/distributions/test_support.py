import tracemalloc

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from polya._distributions.laws import Laws
from polya._distributions.support import entropy, log_probability, panels
from tests.reference.distributions import error


def laws_of(n, a, b):
    return Laws.flat(n, a, b, np.add(a, b))


def random_laws(size):
    rng = np.random.default_rng(1)
    return laws_of(np.floor(10 ** rng.uniform(0, 9, size)), *10 ** rng.uniform(-8, 15, (2, size)))


def whole(laws):
    return laws, np.zeros(len(laws)), laws.n


def test_mass_sums_to_one():
    laws, mass = random_laws(5000), np.zeros(5000)
    for law, log_mass, span in panels(*whole(laws)):
        np.add.at(mass, law, (span * np.exp(log_mass)).sum(axis=1))
    assert_allclose(mass, 1, rtol=1e-11)


def test_boundaries():
    laws = Laws.flat(10**9, [0.25, 0.25, 0, 1], [0.75, 0.75, 1, 0], [0, np.inf, 3, 3])
    # The binomial's entropy is the normal's, less (p − q)² / (12 n p q) and terms in 1 / n².
    variance = 1e9 * 0.25 * 0.75
    binomial = np.log(2 * np.pi * np.e * variance) / 2 - 0.25 / (12 * variance)
    assert_allclose(entropy(laws), [stats.bernoulli.entropy(0.25), binomial, 0, 0], rtol=1e-13)


def test_ranges_of_a_uniform_law():
    first, last = np.array([0, 5, 123, 9.0]), np.array([1e9, 5, 98765432, 8])
    value = log_probability(laws_of(np.full(4, 1e9), 1, 1), first, last)
    assert error(value, [*np.log((last - first + 1)[:3] / (1e9 + 1)), -np.inf]) < 1e-13


def test_cost_grows_like_the_log_of_n():
    def cost(n, a, b):
        return sum(len(law) for law, _, _ in panels(*whole(laws_of(n, a, b))))

    for a, b in [(2, 3), (0.1, 0.1), (20, 80), (3e14, 7e14)]:
        assert cost(1e9, a, b) <= 4 * cost(1e4, a, b)


def test_memory_is_bounded():
    laws = laws_of(np.full(12_000, 2e4), 2, 3)
    tracemalloc.start()
    entropy(laws)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
