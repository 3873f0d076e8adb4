import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from polya import BetaBinomial, DirichletMultinomial, urn
from polya._distributions.sampling import dirichlet

ROWS = np.array([row for row in itertools.product(range(5), repeat=3) if sum(row) == 4])
RUNS = 40_000


def assert_follows(draws, outcomes, mass):
    """Each outcome's frequency passes an exact binomial test."""
    seen = np.array([(draws == outcome).all(axis=1).sum() for outcome in outcomes])
    assert seen.sum() == len(draws)
    low, high = stats.binom.interval(1 - 1e-5, len(draws), mass)
    assert ((low <= seen) & (seen <= high)).all()


@pytest.mark.parametrize("concentration", [0, 1e-8, 3e-4, 0.15, 0.3, 5, 1e15, np.inf])
@pytest.mark.parametrize("proportions", [[0.2, 0.3, 0.5], [0.4, 0.6, 0]])
def test_draws_follow_the_mass(concentration, proportions):
    law = DirichletMultinomial(4, proportions=proportions, concentration=concentration)
    assert_follows(law.rvs(RUNS, rng=1), ROWS, law.pmf(ROWS))


def test_rows_have_their_own_parameters():
    rho, n = [0, 0.4, 1], [4, 4, 4]
    draws = DirichletMultinomial(n, proportions=[0.2, 0.3, 0.5], rho=rho).rvs((RUNS, 3), rng=2)
    for i in range(3):
        law = DirichletMultinomial(4, proportions=[0.2, 0.3, 0.5], rho=rho[i])
        assert_follows(draws[:, i], ROWS, law.pmf(ROWS))


def test_tiny_alpha():
    draws = DirichletMultinomial(10, [1e-4] * 3).rvs(400_000, rng=3)
    assert (draws.max(axis=1) == 10).mean() == pytest.approx(0.9994, abs=1.5e-4)
    shares = dirichlet(np.random.default_rng(0), np.array([0.25, 0.75]), 1e-8, (RUNS,))
    assert_allclose(shares.sum(axis=1), 1)
    assert shares[:, 0].mean() == pytest.approx(0.25, abs=0.01)


def test_each_row_has_its_own_shares():
    assert BetaBinomial(20, 2, 3).rvs(100_000, rng=4).var() == pytest.approx(20, rel=0.015)


def test_a_total_for_each_row():
    n = np.array([0, 1, 7, 10**9, 2**53])
    draws = DirichletMultinomial(n, [0.1, 0.2, 0.7, 0]).rvs((500, 5), rng=5)
    assert (draws.sum(axis=-1) == n).all()
    assert not draws[..., -1].any()


@pytest.mark.parametrize("concentration", [3, 1e9, 1e15])
def test_huge_totals_follow_the_tails(concentration):
    law = DirichletMultinomial(10**9, proportions=[0.6, 0.1, 0.3], concentration=concentration)
    draws = law.rvs(600, rng=6)
    for k in (0, 2):
        assert stats.kstest(law.marginal(k).cdf(draws[:, k]), "uniform").pvalue > 1e-3


def test_shapes_and_seeds():
    law = BetaBinomial(50, 2, 3)
    assert np.isscalar(law.rvs(rng=0))
    assert law.rvs(0).shape == (0,)
    assert_array_equal(law.rvs((2, 3), rng=7), law.rvs((2, 3), rng=np.random.default_rng(7)))
    assert urn([1, 2], 5).shape == (5,)
    assert urn([[1, 2], [3, 0]], 0, reinforcement=-1, size=(4, 2)).shape == (4, 2, 0)


@pytest.mark.parametrize("reinforcement", [2.5, 1, 0, -1, -2])
def test_urn_sequences_follow_the_rules_of_the_urn(reinforcement):
    def chance(sequence):
        balls, product = np.array([2.0, 4, 6]), 1
        for colour in sequence:
            product *= max(balls[colour], 0) / balls.sum()
            balls[colour] += reinforcement
        return product

    sequences = list(itertools.product(range(3), repeat=3))
    draws = urn([2, 4, 6], 3, reinforcement=reinforcement, size=RUNS, rng=8)
    assert_follows(draws, sequences, [chance(sequence) for sequence in sequences])


@pytest.mark.parametrize(
    ("reinforcement", "law"),
    [
        (1, stats.dirichlet_multinomial([2, 1, 5], 4)),
        (0, stats.multinomial(4, [0.25, 0.125, 0.625])),
        (-1, stats.multivariate_hypergeom([2, 1, 5], 4)),
    ],
)
def test_urn_counts_follow_the_classical_laws(reinforcement, law):
    colours = urn([2, 1, 5], 4, reinforcement=reinforcement, size=RUNS, rng=9)
    assert_follows((colours[..., None] == np.arange(3)).sum(axis=1), ROWS, law.pmf(ROWS))


def test_urn_names_its_colours():
    colours = urn({"red": 2, "green": 0, "blue": 1, "grey": 0}, 3, reinforcement=-1, rng=0)
    assert sorted(colours) == ["blue", "red", "red"]


@pytest.mark.parametrize(
    ("balls", "draws", "reinforcement", "message"),
    [
        ([1, -1], 2, 1, "balls must"),
        ([0, 0], 2, 1, "sum of balls"),
        ([1, 2], 2.5, 1, "draws must"),
        ([1, 2], 4, -1, "draws must be at most 3"),
        ([3, 2], 1, -2, "balls must be multiples of 2"),
        ([1, 2], 2, np.nan, "reinforcement must"),
    ],
)
def test_bad_urns_are_refused(balls, draws, reinforcement, message):
    with pytest.raises(ValueError, match=message):
        urn(balls, draws, reinforcement=reinforcement)


@pytest.mark.parametrize("n", [2**33, 10**15, 2**53])
@pytest.mark.parametrize("mean", [0.7, 1000, None])
def test_binomial_draws_at_huge_totals(n, mean):
    p = 0.3 if mean is None else mean / n
    draws = BetaBinomial(n, p=p, rho=0).rvs(100_000, rng=0)
    scores = (draws - n * p) / np.sqrt(n * p * (1 - p))
    assert scores.mean() == pytest.approx(0, abs=0.012)
    assert scores.var() == pytest.approx(1, abs=0.02)
