"""Shrinkage, outliers and comparisons."""

from functools import partial

import numpy as np
from scipy import stats

import polya
from polya._data.counts import TallyRequest
from polya._data.read import read_tallies
from polya._data.selection import Selection
from polya._estimation.arguments import FitArguments
from polya._estimation.table_estimate import estimate_table
from tests.benchmarks.harness import Race, best_time, duration, figure
from tests.benchmarks.scale import fit_sites
from tests.generators import sites, table
from tests.tables import known

LOOPED = 5000


def two_sided_by_scipy(x, n, a, b):
    mass = stats.betabinom.pmf(np.arange(n.max() + 1), n[:, None], a, b)
    return np.sum(mass, axis=1, where=mass <= mass[np.arange(len(x)), x, None])


def same_start(ours, theirs):
    np.testing.assert_allclose(np.asarray(ours)[: len(theirs)], theirs, atol=1e-9)


def plug_in(frame):
    """Shrinkage under the maximum-likelihood prior, with no sample of rows kept."""
    tallied = read_tallies(frame, TallyRequest(Selection()))
    return frame.polya.shrink(prior=estimate_table(tallied, FitArguments()).alpha)


def near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def rows():
    wide = table(1_000_000, 5)

    def shrink():
        return wide.polya.shrink(prior=wide.polya.fit())

    yield Race(
        "`shrink` under the Dirichlet, 1,000,000 × 5",
        shrink,
        "`df.div`",
        lambda: wide.div(wide.sum(axis=1), axis=0),
        1 / 3,
        None,
    )
    yield Race("The same", shrink, "A fit, then its closed form", partial(plug_in, wide), 1 / 1.2, near)
    few = table(20, 2)
    yield Race(
        "Intervals for 20 rows", lambda: few.polya.fit().posterior(few).interval(), "`fit`", few.polya.fit, 1 / 10, None
    )
    reads = sites(25_000, 6)
    ours = partial(reads.polya.shrink, by="site", successes="hits", trials="n")
    yield Race("`shrink(by=)`, 25,000 sites of 6 rows", ours, "`fit_by`", partial(fit_sites, reads), 1 / 3, None)
    ours = partial(reads.polya.compare_by, "site", "arm", successes="hits", trials="n")
    yield Race("`compare_by`, 25,000 sites of 6 rows", ours, "`fit_by`", partial(fit_sites, reads), 1 / 4, None)

    taxa = table(26, 1000, lambda rng, size: rng.integers(2000, 9000, size), lambda rng, k: 100 / np.arange(1, k + 1))
    yield figure("`compare`, 26 × 1,000", duration(best_time(partial(taxa.polya.compare, np.arange(26) % 2))[0]))

    rates = table(100_000, 2, lambda rng, size: rng.integers(9, 300, size))
    # The peers take the prior as known, so the races do too.
    fit, x, n = known(rates), rates["c0"].to_numpy(), rates.sum(axis=1).to_numpy()
    a, b = fit.alpha

    def pvalues(alternative):
        return fit.outliers(rates, alternative=alternative)["pvalue"]["c0"]

    peer = partial(stats.betabinom.sf, x - 1, n, a, b)
    yield Race(
        "`outliers`, 100,000 rows, one-sided",
        partial(pvalues, "greater"),
        "scipy.stats, one column",
        peer,
        20,
        same_start,
    )
    peer = partial(two_sided_by_scipy, x[:LOOPED], n[:LOOPED], a, b)
    yield Race(
        "The same, two-sided", partial(pvalues, "two-sided"), "scipy.stats", peer, 20, same_start, LOOPED / len(x)
    )

    def interval():
        return fit.posterior(rates).interval("c0").low

    yield Race(
        "Credible intervals, 100,000 rows",
        interval,
        "scipy.stats",
        lambda: stats.beta.interval(0.95, a + x, b + n - x)[0],
        2,
        same_start,
    )
    peer = partial(
        stats.dirichlet_multinomial.logpmf,
        wide.to_numpy(),
        (prior := polya.fit(wide)).alpha.to_numpy(),
        wide.sum(axis=1).to_numpy(),
    )
    yield Race("`Fit.logpmf`, 1,000,000 × 5", partial(prior.logpmf, wide), "scipy.stats", peer, 2, same_start)
