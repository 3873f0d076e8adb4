"""Seeded tables of any size, for the tests and the benchmarks."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

import polya
from tests.tables import draw


def table(rows, width, totals=None, alpha=None, seed=0):
    """Totals of 20 to 200, and alpha from 0.5 to 5, unless given."""
    rng = np.random.default_rng(seed)
    totals = rng.integers(20, 201, rows) if totals is None else totals(rng, rows).astype(int) + 1
    counts = draw(rng, rng.uniform(0.5, 5, width) if alpha is None else alpha(rng, width), totals)
    return pd.DataFrame(counts, columns=[f"c{k}" for k in range(width)])


def topics(rows, width=1000):
    rng = np.random.default_rng(0)
    alpha = 100 * rng.dirichlet(np.full(width, 0.3), 4)
    shares = (rng.gamma(alpha[rng.integers(0, 4, 5000)]) for _ in range(rows // 5000))
    return sparse.vstack([sparse.csr_array(rng.multinomial(100, s / s.sum(axis=1, keepdims=True))) for s in shares])


def sites(groups, rows, rho=0.1, seed=0):
    """Beta-binomial groups with totals of 20 to 90, shuffled."""
    rng = np.random.default_rng(seed)
    p, n = np.repeat(rng.beta(4, 4, groups), rows), rng.integers(20, 91, groups * rows)
    hits = rng.binomial(n, rng.beta(p * (1 / rho - 1), (1 - p) * (1 / rho - 1)))
    frame = pd.DataFrame({"site": np.repeat(np.arange(groups), rows), "hits": hits, "n": n})
    return frame.assign(arm=np.arange(len(frame)) % 2).sample(frac=1, random_state=0, ignore_index=True)


def wide(rows, width):
    rng, arm = np.random.default_rng(0), np.arange(rows) % 2
    shares = softmax(rng.normal(0, 1, width) + rng.normal(0, 0.3, (2, width)), axis=1)[arm]
    counts = polya.DirichletMultinomial(20 * width, proportions=shares, concentration=width).rvs(rng=rng)
    return pd.DataFrame(counts).assign(arm=np.array(["a", "b"])[arm])


def subjects(levels, each=4, width=2):
    rng, (subject, place) = np.random.default_rng(0), np.divmod(np.arange(levels * each), each)
    ratios = rng.normal(0, 0.7, (levels, width))[subject] + np.outer(place % 2 * 0.3 - 1, np.arange(width) == 0)
    counts = polya.DirichletMultinomial(30, proportions=softmax(ratios, axis=1), rho=0.05).rvs(rng=rng)
    return pd.DataFrame(counts).assign(arm=np.array(["a", "b"])[place % 2], subject=subject)


OUT_OF = {"successes": "y", "trials": "n"}


def unequal_arms(rows, seed):
    """A rate of 0.10 with rho 0.02, and one of 0.15 with rho 0.3."""
    rng, arm = np.random.default_rng(seed), np.arange(2 * rows) % 2
    p, concentration = np.array([0.1, 0.15])[arm], 1 / np.array([0.02, 0.3])[arm] - 1
    rates = rng.beta(p * concentration, (1 - p) * concentration)
    return pd.DataFrame({"arm": arm, "y": rng.binomial(60, rates), "n": 60})


def uneven_users(seed):
    """10,000 users of one or two visits go from 10% to 13%, and 50 of 2,000 visits from 15% to 5%."""
    rng, (arm, user) = np.random.default_rng(seed), np.divmod(np.arange(20_100), 10_050)
    visits = np.where(user < 50, 2000, 1 + user % 2)
    rates = np.where(user < 50, np.array([0.15, 0.05])[arm], np.array([0.10, 0.13])[arm])
    return pd.DataFrame({"arm": arm, "y": rng.binomial(visits, rates), "n": visits})


# As skewed as a table of gut bacteria: 130 categories, of which a row lacks most.
SPARSE_ALPHA = 6 / np.arange(1, 131) ** 1.5


def alpha_of(proportions, rho):
    return np.multiply(proportions, 1 / max(rho, 1e-12) - 1)
