"""Dirichlet trees, and the default posterior: how well they describe real tables, and how fast they are.

`python -m tests.benchmarks trees` runs it all. `python -m tests.benchmarks.trees` leaves out the races.
"""

import itertools
import os
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import polya
from tests.benchmarks.harness import Race, figure
from tests.benchmarks.peers import rscript_with, run_r
from tests.simulations.ranking import draw
from tests.tables import real_table

# The least wanted gain in held-out log-likelihood, a row.
GAINS = {"bci": 11.8, "mite": 5.7, "twins": 5.3, "mouse": 11.0, "goodbooks": 1.4, "pollen": 0}
STARS = np.arange(1, 6)


def counts_of(name):
    if name == "mouse":
        return pd.read_csv(Path(os.environ["POLYA_REFERENCE_DATA"], "features/mouse.csv")).iloc[:, 4:].to_numpy()
    table, reference = real_table(name)
    return table[reference["counts"]["columns"]].to_numpy()


def held_out_gain(x, repeats=3):
    """Of the learned tree over the Dirichlet, in tenfold cross-validation with both fitted by "map"."""
    gain = 0
    for seed, held in itertools.product(range(repeats), range(10)):
        test = np.random.default_rng(seed).permutation(len(x)) % 10 == held
        gain += polya.fit_tree(x[~test], method="map").logpmf(x[test]).sum()
        gain -= polya.fit(x[~test], method="map").logpmf(x[test]).sum()
    return gain / (repeats * len(x))


def thinned(x, repeats, seed=0):
    """With each row's shares as the truth, and 20 to 60 draws as the data.

    Gives the worst coverage among the three largest categories, by default and under the Dirichlet, each of all rows
    and of those whose true share is above 0; and the ratio of the two squared errors.
    """
    rng = np.random.default_rng(seed)
    truth = x / x.sum(axis=1, keepdims=True)
    largest = np.argsort(-truth.mean(axis=0))[:3]
    covered, errors = np.zeros((2, 3, 2)), np.zeros(2)
    for _ in range(repeats):
        draws = rng.multinomial(rng.integers(20, 61, len(x)), truth)
        for law, posterior in enumerate([polya.posterior(draws), polya.fit(draws).posterior(draws)]):
            errors[law] += ((posterior.mean.to_numpy() - truth) ** 2).sum()
            for place, k in enumerate(largest):
                low, high = posterior.interval(k)
                inside = (low <= truth[:, k]) & (truth[:, k] <= high)
                covered[law, place] += inside.mean(), inside[truth[:, k] > 0].mean()
    return *covered.min(axis=1) / repeats, errors[0] / errors[1]


def mean_stars(x, ratings, seed=0):
    """The coverage of a book's mean, and its squared error over that of the best line through the raw means."""
    shares = x / x.sum(axis=1, keepdims=True)
    draws = np.random.default_rng(seed).multinomial(ratings, shares)
    truth, raw = shares @ STARS, draws @ STARS / ratings
    score = polya.posterior(draws).score(STARS)
    best = np.polyval(np.polyfit(raw, truth, 1), raw)
    coverage = np.mean((score["conf_low"] <= truth) & (truth <= score["conf_high"]))
    return coverage, np.mean((score["mean"] - truth) ** 2) / np.mean((best - truth) ** 2)


def by_group(x, groups, low, high, seed=0):
    """With `low` to `high` draws from each row's shares, for the true groups and for the same labels shuffled.

    Gives the squared error over that without groups, and the coverage of the largest category.
    """
    rng = np.random.default_rng(seed)
    truth = x / x.sum(axis=1, keepdims=True)
    largest = truth.mean(axis=0).argmax()
    draws = rng.multinomial(rng.integers(low, high + 1, len(x)), truth)
    plain = ((polya.shrink(draws).to_numpy() - truth) ** 2).sum()
    for labels in (groups, rng.permutation(groups)):
        posterior = polya.posterior(draws, by=labels)
        ends = posterior.interval(largest)
        coverage = np.mean((ends.low <= truth[:, largest]) & (truth[:, largest] <= ends.high))
        yield ((posterior.mean.to_numpy() - truth) ** 2).sum() / plain, coverage


def careers_by_group(players, seed=0):
    """The gain in the log-likelihood of half of each career, from grouping the other half by decade, or at random."""
    rng = np.random.default_rng(seed)
    careers = np.c_[players["H"], players["AB"] - players["H"]]
    tries = (careers.sum(axis=1) + 1) // 2
    hits = rng.hypergeometric(*careers.T, tries)
    seen = np.c_[hits, tries - hits]
    decade = players["year"].to_numpy() // 10
    for labels in (decade, rng.permutation(decade)):
        yield ((careers - seen) * np.log(polya.shrink(seen, by=labels) / polya.shrink(seen))).to_numpy().sum()


def real_groups():
    gains = careers_by_group(real_table("lahman_career")[0])
    yield figure("Lahman by decade, and at random", "{:.1f} and {:.1f}".format(*gains))
    books = counts_of("goodbooks")
    mean = books @ STARS / books.sum(axis=1)
    tenth = pd.qcut(np.random.default_rng(1).normal(mean, mean.std()), 10).codes
    mice = pd.read_csv(Path(os.environ["POLYA_REFERENCE_DATA"], "features/mouse.csv"))
    for name, *setting in (("goodbooks", tenth, 100, 100), ("mouse", mice["diet"].to_numpy(), 20, 60)):
        found = (f"{error:.3f} ({coverage:.1%})" for error, coverage in by_group(counts_of(name), *setting))
        yield figure(f"{name} by group, and at random", " and ".join(found))


def under_the_dirichlet(nobs, tables, seed=0):
    """The coverage by default and under the Dirichlet, and the ratio of their squared errors."""
    rng = np.random.default_rng(seed)
    covered, errors = np.zeros((2, 2))
    settings = list(itertools.product((2, 5), (0.003, 0.02, 0.1))) * tables
    for width, rho in settings:
        truth, x = draw(rng, width, rho, rng.integers(20, 200, nobs))
        for law, posterior in enumerate([polya.posterior(x), polya.fit(x).posterior(x)]):
            low, high = posterior.interval(0)
            covered[law] += np.mean((low <= truth[:, 0]) & (truth[:, 0] <= high))
            errors[law] += ((posterior.mean.to_numpy() - truth) ** 2).sum()
    return *covered / len(settings), errors[0] / errors[1]


def real_tables():
    tables = {name: counts_of(name) for name in GAINS}
    chain = polya.fit_tree(tables["pollen"], "chain").loglik
    yield figure("The chain on pollen", f"{chain:.9f}", "MGLM's -497.0239248")
    gap = max(abs(polya.fit_tree(x, tuple(range(x.shape[1]))).loglik - polya.fit(x).loglik) for x in tables.values())
    yield figure("One node against `fit`", f"{gap:.1g}", "1e-8")
    for name, x in tables.items():
        coverage, plain, error = thinned(x, max(1, 1000 // len(x)))
        yield figure(f"{name}: coverage", f"{coverage[0]:.1%} against {plain[0]:.1%}", "88%")
        yield figure(f"{name}: the same, of shares above 0", f"{coverage[1]:.1%} against {plain[1]:.1%}")
        yield figure(f"{name}: squared error over the Dirichlet's", f"{error:.3f}", "1.05, and 0.9 on average")
    for ratings in (5, 20, 100):
        coverage, error = mean_stars(tables["goodbooks"], ratings)
        yield figure(f"Mean stars from {ratings} ratings", f"{coverage:.1%}, with error {error:.3f}", "91%, 1.03")
    players, reference = real_table("lahman_career")
    few = players["AB"] <= 20
    shrunk = polya.shrink(players, **reference["counts"])["success"][few].mean()
    own = players["H"][few].sum() / players["AB"][few].sum()
    yield figure("Players with 20 at-bats or fewer", f"{shrunk:.3f} against {own:.3f}", "within 0.02")
    for name, x in tables.items():
        yield figure(f"{name}: held-out gain a row", f"{held_out_gain(x):.2f}", GAINS[name])


def accuracy():
    if os.environ.get("POLYA_REFERENCE_DATA"):
        yield from real_tables()
        yield from real_groups()
    for nobs, tables in ((5, 10), (30, 20), (100, 10), (1000, 3), (10_000, 1)):
        coverage, plain, error = under_the_dirichlet(nobs, tables)
        yield figure(f"{nobs:,} Dirichlet rows", f"{coverage:.1%} against {plain:.1%}, with error {error:.3f}", "equal")


def races():
    rng = np.random.default_rng(0)
    x = draw(rng, 5, 0.05, rng.integers(20, 200, 10**6))[1]
    some = x[:50_000]
    yield Race(
        "A chain, 50,000 × 5", lambda: polya.fit_tree(some, "chain"), "`fit`", lambda: polya.fit(some), 1 / 5, None
    )
    if rscript_with("MGLM"):
        peer = partial(run_r, "MGLM", 'MGLMfit(x, dist = "GDM")', "fit@logL", pd.DataFrame(some))

        def agree(ours, theirs):
            assert_allclose(ours, theirs[0], rtol=1e-8)

        yield Race(
            "The same", lambda: polya.fit_tree(some, "chain").loglik, "MGLM", peer, 50, agree, peer_times_itself=True
        )
    wide = polya.DirichletMultinomial(2000, 20 / np.arange(1, 1001)).rvs(500, rng=0)
    tree = polya.fit_tree(wide).tree
    yield Race(
        "A given tree, 500 × 1,000", lambda: polya.fit_tree(wide, tree), "`fit`", lambda: polya.fit(wide), 1 / 5, None
    )
    yield Race(
        "A learned tree, 500 × 1,000", lambda: polya.fit_tree(wide), "`fit`", lambda: polya.fit(wide), 1 / 100, None
    )
    mixed = np.where(np.arange(len(x))[:, None] % 3, x, x[:, ::-1])
    for name, table, goal in (("the Dirichlet", x, 1 / 10), ("a mixture", mixed, 1 / 40)):
        yield Race(
            f"`shrink`, 1,000,000 × 5, where {name} wins",
            lambda table=table: polya.shrink(table),
            "`fit`, and `shrink` under it",
            lambda table=table: polya.shrink(table, prior=polya.fit(table)),
            goal,
            None,
        )
    fit = polya.fit(x)
    frame = pd.DataFrame(x)
    yield Race(
        "`shrink(prior=fit)`, 1,000,000 × 5",
        lambda: polya.shrink(x, prior=fit),
        "`df.div`",
        lambda: frame.div(frame.sum(axis=1), axis=0),
        1 / 3,
        None,
    )


def rows():
    yield from accuracy()
    yield from races()


if __name__ == "__main__":
    for row in accuracy():
        print(row, flush=True)
