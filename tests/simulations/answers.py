"""Coverage under unequal spread, and the level of A/B tests whose rates depend on their totals."""

import numpy as np
import pandas as pd
from scipy.special import logit

import polya
from tests.generators import OUT_OF, unequal_arms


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
