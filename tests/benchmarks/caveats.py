"""How much each of the manual's caveats matters on real tables. It needs those tables."""

import os

import numpy as np
import pandas as pd

import polya
from tests.benchmarks.coverage import merged, real_tables
from tests.benchmarks.harness import figure
from tests.experiments import features_of, habitats
from tests.simulations.comparisons import random_labels
from tests.tables import real_table

TABLES = 200


def span(values, style=".1%"):
    return f"{min(values):{style}} to {max(values):{style}}"


def rejected(pvalues):
    return np.mean(np.asarray(pvalues) < 0.05)


def one_rho(x, covariates, formula, rng):
    """The worst coverage of the three largest categories by a regression's posterior, from 20 to 60 draws a row."""
    truth = x / x.sum(axis=1, keepdims=True)
    largest = np.argsort(-truth.mean(axis=0))[:3]
    covered = []
    for _ in range(5):
        draws = pd.DataFrame(rng.multinomial(rng.integers(20, 61, len(x)), truth))
        table = pd.concat([draws, covariates], axis=1)
        low, high = polya.regress(table, formula, list(draws)).posterior(table).interval()
        covered.append(((low <= truth) & (truth <= high)).to_numpy()[:, largest].mean(axis=0))
    return np.mean(covered, axis=0).min()


def known_rho(x, rng):
    """One row against one, at the whole table's rho."""
    rho = polya.fit(x).rho
    pairs = np.concatenate([rng.choice(x, 2, replace=False) for _ in range(5 * TABLES)])
    rows = np.arange(len(pairs))
    return rejected(polya.compare_by(pairs, rows // 2, rows % 2, rho=rho)["pvalue"])


def extreme_covariate(x, rng):
    """The level of a slope's test in 20 rows, where one value of the covariate is ten deviations out."""
    table = pd.DataFrame(rng.choice(merged(x, 2), 20 * 5 * TABLES))
    table["dose"] = np.resize(np.append(rng.normal(size=19), 10), len(table))
    return rejected(polya.regress_by(table, table.index // 20, "~ dose", [0, 1], rho="own").test("dose")["pvalue"])


def planned_error(x, rng):
    """The largest proportion's error over the planned one, at the number of rows that `required_nobs` gives."""
    x = merged(x, min(x.shape[1], 5))
    fit = polya.fit(x)
    planned = np.sqrt(fit.crlb(parametrization="rho").iloc[0, 0] * len(x) / 40)
    nobs = polya.required_nobs(fit.alpha, x.sum(axis=1), parameter="proportion", category=0, std_error=planned)
    fits = polya.fit_by(rng.choice(x, nobs * TABLES), np.arange(nobs * TABLES) // nobs)
    return fits.proportions[0].std() / planned


def hidden_outliers(x, copies, rng):
    """How often a row far above 20 others has a p-value under 0.01, if there are so many `copies` of it."""
    x = merged(x, 2)
    shares = x[:, 0] / x.sum(axis=1)
    odd = np.rint(np.median(x.sum(axis=1)) * np.array([shares.max() + 1, 1 - shares.max()]) / 2)
    tables = (np.vstack([*[odd] * copies, rng.choice(x, 20)]) for _ in range(TABLES // 4))
    return np.mean([polya.fit(table).outliers(table)["pvalue"].iloc[0, 0] < 0.01 for table in tables])


def sparse_trees(x, rng):
    """The held-out gain a row over the Dirichlet, of the learned tree and the chosen law, from 40 rows of 5 draws."""
    gains = []
    for _ in range(5):
        draws = rng.multinomial(5, rng.permutation(x / x.sum(axis=1, keepdims=True)))
        seen, held = draws[:40], draws[40:]
        laws = polya.fit_tree(seen, method="map"), polya.select_model(seen).best
        gains.append([(law.logpmf(held) - polya.fit(seen, method="map").logpmf(held)).mean() for law in laws])
    return np.mean(gains, axis=0)


def expected_shares(rng):
    """Four of RRBS's samples, drawn with replacement, against the mean share of all 16."""
    hits, depth = (features_of(f"features/rrbs_{part}").T for part in ("methylated", "coverage"))
    deep = (depth >= 10).all(axis=1) & (hits.sum(axis=1) > 0) & (hits < depth).any(axis=1)
    hits, depth = hits[deep].repeat(5, axis=0), depth[deep].repeat(5, axis=0)
    expected = pd.Series((hits / depth).mean(axis=1))
    chosen = rng.integers(16, size=(len(hits), 4))
    hits, depth = (pd.DataFrame(np.take_along_axis(values, chosen, 1)) for values in (hits, depth))
    for rho in ("moderated", "own"):
        fits = polya.regress_features(
            hits, pd.DataFrame(index=range(4)), "~ 1", trials=depth, expected=expected, rho=rho
        )
        pvalues = fits.test("Intercept")["pvalue"]
        extreme = (expected - 0.5).abs() > 0.45
        yield f"{rejected(pvalues[~extreme]):.1%} and {rejected(pvalues[extreme]):.1%}"


def folds_from_zeros():
    """Of genera that one habitat lacks: how often the fold, and its near end, pass that of the furthest two samples."""
    beyond = []
    for _, each in habitats():
        found = polya.regress_features(each.counts, each.samples, "~ arm", against="rest").test("arm")
        logits = np.log2((each.counts + 0.14) / (each.counts.sum() - each.counts))
        lacking = found["status"] == "separated"
        near = found["log2_fold_low"].where(found["log2_fold"] > 0, -found["log2_fold_high"])
        most = logits.max(axis=1) - logits.min(axis=1)
        beyond.append(np.c_[found["log2_fold"].abs() > most, near > most][lacking])
    return np.vstack(beyond).mean(axis=0)


def rows():
    if not os.environ.get("POLYA_REFERENCE_DATA"):
        return
    rng = np.random.default_rng(0)
    tables = {name: x for name, x in real_tables() if len(x) > 40}
    wide = {name: x for name, x in tables.items() if x.shape[1] > 30}
    mite = one_rho(tables["mite"], real_table("mite")[0][["WatrCont"]], "~ WatrCont", rng)
    yield figure("A regression's posterior on mite", f"{mite:.1%}")
    unequal = [rejected(random_labels(x, (8, 32), tables=10 * TABLES)) for x in tables.values()]
    yield figure(f"Random labels, 8 v 32, {len(tables)} tables", span(unequal))
    yield figure("One row a group, with a known rho", span([known_rho(x, rng) for x in tables.values()]))
    yield figure("A covariate with an extreme value", span([extreme_covariate(x, rng) for x in tables.values()]))
    errors = [planned_error(x, rng) for x in tables.values()]
    yield figure("The error at `required_nobs`, over the planned one", span(errors, ".2f"))
    for copies, name in ((1, "One outlier"), (2, "One of two alike")):
        found = [hidden_outliers(x, copies, rng) for x in tables.values()]
        yield figure(f"{name} is found", f"{np.mean(found):.0%}")
    learned, chosen = np.transpose([sparse_trees(x, rng) for x in wide.values()])
    yield figure("Sparse tables: the learned tree; the chosen law", f"{span(learned, '.2f')}; {span(chosen, '.2f')}")
    yield figure("Expected shares within 0.05 to 0.95, and beyond: moderated; own", "; ".join(expected_shares(rng)))
    yield figure("Folds from zeros, and their near ends", "{:.1%} and {:.1%}".format(*folds_from_zeros()))
