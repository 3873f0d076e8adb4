"""The power of a planned study, by `compare_by` on tables that NumPy draws."""

import math

import numpy as np

import polya

# Most users come once or twice, and a few come thousands of times.
HEAVY = np.ceil(np.random.default_rng(0).lognormal(1, 2, 1000)).astype(int)


def simulated(first, second, nobs, n, rho, margin=0, allocation=1, tables=2500):
    rng = np.random.default_rng(1)
    arm = np.tile(np.repeat([0, 1], [nobs, math.ceil(allocation * nobs)]), tables)
    rate = np.where(arm, second, first)
    n = rng.choice(n, len(arm))
    y = rng.binomial(n, rng.beta(rate * (1 / rho - 1), (1 - rate) * (1 / rho - 1)))
    site = np.arange(tables).repeat(len(arm) // tables)
    tests = polya.compare_by(np.column_stack([y, n - y]), site, arm, rho="own")
    return (tests["conf_low_0"] > -margin if margin else tests["pvalue"] < 0.05).mean()
