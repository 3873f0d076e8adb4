"""A job for each call that takes `workers=`.

`JOBS[name](size)` draws the data, and gives a function of `workers`. A size of 1 is a large job.
"""

import numpy as np
import pandas as pd

import polya
from tests.generators import sites, table, topics

OUTCOMES = {"successes": "hits", "trials": "n"}


def fit(size):
    tall = table(int(10_000_000 * size), 5)
    return lambda workers: polya.fit(tall, workers=workers).alpha


def fit_by(size):
    counts = table(int(600_000 * size), 4)
    site = np.arange(len(counts)) // 6
    return lambda workers: polya.fit_by(counts, site, workers=workers).alpha


def shrink(size):
    long = sites(int(150_000 * size), 6)
    return lambda workers: polya.shrink(long, by="site", **OUTCOMES, workers=workers)


def compare(size):
    counts = table(int(600_000 * size), 4)
    arm = np.arange(len(counts)) % 2
    return lambda workers: polya.compare(counts, arm, workers=workers).categories


def compare_by(size):
    long = sites(int(150_000 * size), 6)
    return lambda workers: polya.compare_by(long, "site", "arm", **OUTCOMES, workers=workers)["pvalue"]


def regress(size):
    counts = table(int(400_000 * size), 4)
    dose, age = np.random.default_rng(1).random((2, len(counts)))
    dosed = counts.assign(dose=dose, age=age)
    return lambda workers: polya.regress(dosed, "~ dose + age", list(counts), workers=workers).coef


def regress_features(size):
    rng = np.random.default_rng(0)
    samples = pd.DataFrame({"arm": np.arange(12) % 2})
    trials = rng.integers(10, 60, (int(150_000 * size), 12))
    reads = rng.binomial(trials, rng.beta(5, 5, trials.shape))

    def job(workers):
        return polya.regress_features(reads, samples, "~ arm", trials=trials, workers=workers).test("arm")["pvalue"]

    return job


def fit_mixture(size):
    rows = int(100_000 * size)
    words = topics(max(rows, 5000))[:rows]
    return lambda workers: polya.fit_mixture(words, 4, rng=0, workers=workers).alpha


def sf(size):
    rng = np.random.default_rng(0)
    n = rng.integers(20, 2000, int(500_000 * size))
    law = polya.BetaBinomial(n, rng.uniform(1, 5, len(n)), 6)
    k = rng.binomial(n, 0.4)
    return lambda workers: law.sf(k, workers=workers)


def outliers(size):
    deep = _deep(size)
    fitted = polya.fit(deep)
    return lambda workers: fitted.outliers(deep, workers=workers)


def interval(size):
    deep = _deep(size)
    fitted = polya.fit(deep)
    return lambda workers: fitted.posterior(deep).interval(workers=workers).low


def _deep(size):
    return table(int(100_000 * size), 3, lambda rng, count: rng.lognormal(5, 1, count))


JOBS = {
    "`fit`": fit,
    "`fit_by`": fit_by,
    "`shrink(by=)`": shrink,
    "`compare`": compare,
    "`compare_by`": compare_by,
    "`regress`": regress,
    "`regress_features`": regress_features,
    "`fit_mixture`": fit_mixture,
    "`sf`": sf,
    "`outliers`": outliers,
    "`Posterior.interval`": interval,
}
