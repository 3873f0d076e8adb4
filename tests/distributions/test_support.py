import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import polygamma

from polya._distributions.laws import Laws
from polya._distributions.support import expectation, log_probability, nodes
from tests.reference.distributions import error, load


@pytest.fixture
def at(monkeypatch):
    """The nodes of the latest block: `x`, and `rest` = n − x."""
    latest, logpmf = SimpleNamespace(), Laws.logpmf

    def record(laws, x, rest):
        latest.x, latest.rest = x, rest
        return logpmf(laws, x, rest)

    monkeypatch.setattr(Laws, "logpmf", record)
    return latest


def laws_of(n, a, b):
    return Laws.flat(n, a, b, np.add(a, b))


def random_laws(size):
    rng = np.random.default_rng(1)
    return laws_of(np.floor(10 ** rng.uniform(0, 9, size)), *10 ** rng.uniform(-8, 15, (2, size)))


def test_moments_of_long_supports(at):
    laws = random_laws(5000)
    n, p, q = laws.n, laws.p, laws.q
    assert_allclose(expectation(laws, lambda block: at.x), n * p, rtol=1e-13)
    assert_allclose(expectation(laws, lambda block: at.rest), n * q, rtol=1e-13)
    product = n * (n - 1) * p * q * laws.concentration / (1 + laws.concentration)
    assert_allclose(expectation(laws, lambda block: at.x * at.rest), product, rtol=1e-13)


def test_mass_sums_to_one():
    laws = random_laws(2000)
    mass = sum(np.bincount(block.law, block.weight.sum(axis=1), len(laws)) for block in nodes(laws))
    assert_allclose(mass, 1, rtol=1e-11)


def test_a_function_with_a_pole(at):
    n, a, b = np.array([[1e9], [5e6], [700]]), np.array([1.001, 1.5, 30, 1e5]), 0.4
    shift = np.broadcast_to(a - 1, (3, 4)).ravel()
    value = expectation(laws_of(n, a, b), lambda block: 1 / (at.x + shift[block.law, None]))
    assert_allclose(value, ((a - 1 + b) / ((a - 1) * (a - 1 + b + n))).ravel(), rtol=1e-13)


def test_information_against_mpmath(at):
    # Where a is large the difference of trigammas itself cancels.
    cases = [case for case in load()["summed"] if sum(case["law"][1:]) < 10 * case["law"][0]]
    n, a, b = np.array([case["law"] for case in cases]).T

    def difference(block):
        own = a[block.law, None]
        return polygamma(1, own) - polygamma(1, own + at.x)

    assert_allclose(expectation(laws_of(n, a, b), difference), [c["information"] for c in cases], rtol=1e-13)


def test_boundaries(at):
    laws = Laws.flat(10**9, [0.25, 0.25, 0, 1], [0.75, 0.75, 1, 0], [0, np.inf, 3, 3])
    assert_allclose(expectation(laws, lambda block: at.x), [2.5e8, 2.5e8, 0, 1e9], rtol=1e-14)


def test_ranges_of_a_uniform_law():
    first, last = np.array([0, 5, 123, 9.0]), np.array([1e9, 5, 98765432, 8])
    value = log_probability(laws_of(np.full(4, 1e9), 1, 1), first, last)
    assert error(value, [*np.log((last - first + 1)[:3] / (1e9 + 1)), -np.inf]) < 1e-13


def test_cost_grows_like_the_log_of_n():
    def panels(n, a, b):
        return sum(len(block.law) for block in nodes(laws_of(n, a, b)))

    for a, b in [(2, 3), (0.1, 0.1), (20, 80), (3e14, 7e14)]:
        assert panels(1e9, a, b) <= 4 * panels(1e4, a, b)


def test_memory_is_bounded(at):
    laws = laws_of(np.full(12_000, 2e4), 2, 3)
    tracemalloc.start()
    expectation(laws, lambda block: at.x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
