"""Coverage under unequal spread, and the level of A/B tests whose rates depend on their totals."""

import numpy as np
import pandas as pd
from scipy.special import logit

import polya
from tests.benchmarks.calibration import percents
from tests.benchmarks.harness import figure

OUT_OF = {"successes": "y", "trials": "n"}


def unequal_arms(rows, seed):
    """A rate of 0.10 with rho 0.02, and one of 0.15 with rho 0.3."""
    rng, arm = np.random.default_rng(seed), np.arange(2 * rows) % 2
    p, concentration = np.array([0.1, 0.15])[arm], 1 / np.array([0.02, 0.3])[arm] - 1
    rates = rng.beta(p * concentration, (1 - p) * concentration)
    return pd.DataFrame({"arm": arm, "y": rng.binomial(60, rates), "n": 60})


def slope_coverage(rows, tables=1000):
    slopes = pd.DataFrame(
        unequal_arms(rows, seed).polya.regress("~ arm", **OUT_OF).tidy().iloc[1] for seed in range(tables)
    )
    truth = logit(0.15) - logit(0.1)
    return np.mean((slopes["conf_low"] <= truth) & (truth <= slopes["conf_high"]))


def ab_rate(users, tables=1000):
    """Half convert at 5% and half at 25%. In one arm the first half come four times; all others come twice."""
    rng, arm = np.random.default_rng(0), np.arange(2 * users) // users
    keen = np.arange(2 * users) % 2 == 1
    visits = np.where((arm == 1) & ~keen, 4, 2)
    rejected = 0
    for _ in range(tables):
        # Each user is of either kind by chance.
        rows = rng.integers(users, size=2 * users) + users * arm
        orders = rng.binomial(visits[rows], np.where(keen[rows], 0.25, 0.05))
        rejected += polya.compare(np.c_[orders, visits[rows] - orders], arm).pvalue < 0.05
    return rejected / tables


def uneven_users(seed):
    """10,000 users of one or two visits go from 10% to 13%, and 50 of 2,000 visits from 15% to 5%."""
    rng, (arm, user) = np.random.default_rng(seed), np.divmod(np.arange(20_100), 10_050)
    visits = np.where(user < 50, 2000, 1 + user % 2)
    rates = np.where(user < 50, np.array([0.15, 0.05])[arm], np.array([0.10, 0.13])[arm])
    return pd.DataFrame({"arm": arm, "y": rng.binomial(visits, rates), "n": visits})


def rows():
    found = percents(map(slope_coverage, (30, 300, 3000)))
    yield figure("A slope's coverage under unequal spread; 30, 300 and 3,000 rows an arm", found, "92 to 98%")
    found = percents(map(ab_rate, (200, 2000, 20_000)))
    yield figure("An A/B test in which only the visits change; 200, 2,000 and 20,000 users an arm", found, "7%")
