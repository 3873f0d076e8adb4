"""Tables whose rows come in levels, with the truth beside the counts."""

import numpy as np
import pandas as pd
from scipy.special import expit

COUNTS = {"successes": "y", "trials": "n"}


def with_counts(table, log_odds, rho, rng):
    """Adds each row's `mean`, its `own` proportion, and its count `y` of `n`."""
    mean = expit(np.asarray(log_odds))
    own = rng.beta(mean * (1 / rho - 1), (1 - mean) * (1 / rho - 1)) if rho else mean
    return table.assign(mean=mean, own=own, y=rng.binomial(table["n"], own))


def stores(rng, regions=20, each=100, months=10, std=(0.4, 0.5), rho=0.02):
    """Months in stores in regions. The stores' sizes vary a hundredfold."""
    store = np.arange(regions * each).repeat(months)
    size = np.exp(rng.uniform(np.log(5), np.log(500), regions * each))
    table = pd.DataFrame({"region": store // each, "store": store, "x": rng.normal(size=len(store))})
    table["n"] = 1 + (size[store] * rng.uniform(0.5, 1.5, len(store))).astype(int)
    table["of_region"] = rng.normal(0, std[0], regions)[table["region"]]
    table["of_store"] = rng.normal(0, std[1], regions * each)[store]
    return with_counts(table, -1.5 + 0.2 * table["x"] + table["of_region"] + table["of_store"], rho, rng)


def crossed(rng, rows=600, sizes=(40, 12), std=(0.7, 0.4), rho=0.05):
    table = pd.DataFrame({"a": rng.integers(0, sizes[0], rows), "b": rng.integers(0, sizes[1], rows)})
    table = table.assign(x=rng.normal(size=rows), n=rng.integers(1, 40, rows))
    effects = rng.normal(0, std[0], sizes[0])[table["a"]] + rng.normal(0, std[1], sizes[1])[table["b"]]
    return with_counts(table, -0.5 + 0.3 * table["x"] + effects, rho, rng)


def litters(rng, arms=(5, 5), each=4, std=(0.6, 0.6), rho=0.03, totals=(10, 60), effect=0.0):
    """The arm varies between levels. `std` is by arm."""
    arm = np.repeat(range(len(arms)), arms)
    level = np.arange(len(arm)).repeat(each)
    table = pd.DataFrame({"g": level, "arm": arm[level], "n": rng.integers(*totals, len(level))})
    table["of_g"] = rng.normal(0, np.take(std, arm))[level]
    return with_counts(table, -1 + effect * table["arm"] + table["of_g"], rho, rng)
