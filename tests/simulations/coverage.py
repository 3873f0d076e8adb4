"""How often a fit's 95% intervals hold the truth."""

import numpy as np

import polya
from tests.tables import draw

TABLES = 2000


def coverage(tables, proportions, rho):
    """Of the three largest proportions, of rho, and of the largest alpha where its estimate is finite."""
    largest = np.argsort(-np.asarray(proportions), kind="stable")[:3]
    places = [*(len(proportions) + largest), -1, largest[0]]
    truth = np.array([*np.take(proportions, largest), rho, proportions[largest[0]] * (1 / rho - 1)])
    low, high = np.stack([polya.fit(x).tidy()[["conf_low", "conf_high"]].to_numpy()[places].T for x in tables], 1)
    held = (low <= truth) & (truth <= high)
    return held[:, :-2].mean(axis=0), held[:, -2].mean(), held[~np.isnan(low[:, -1]), -1].mean()


def resampled_coverage(table, tables=TABLES, rows=40):
    """The whole table is the population, and its fit the truth."""
    rng, truth = np.random.default_rng(0), polya.fit(table)
    samples = (table[rng.integers(len(table), size=rows)] for _ in range(tables))
    return coverage(samples, truth.proportions.to_numpy(), truth.rho)


def model_coverage(proportions, rho, totals, tables=TABLES):
    rng, alpha = np.random.default_rng(0), np.multiply(proportions, 1 / rho - 1)
    return coverage((draw(rng, alpha, totals) for _ in range(tables)), proportions, rho)
