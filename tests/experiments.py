"""Experiments with real noise and a known truth: real samples, labelled at random, with some features changed."""

import json
import os
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

import polya
from tests.tables import reference_table

CHANGED = 0.1


class Experiment(NamedTuple):
    """The arguments of `regress_features`, and which sites were changed."""

    counts: pd.DataFrame
    samples: pd.DataFrame
    formula: str
    options: dict
    changed: np.ndarray


def _samples(labels, size):
    return pd.DataFrame({"arm": np.repeat([0, 1], size), "pair": np.tile(range(size), 2)}, labels)


def _of_arms(x, arm, changed=True, **options):
    counts = pd.DataFrame(x).add_prefix("s")
    samples = pd.DataFrame({"arm": np.asarray(arm, int)}, counts.columns)
    return Experiment(counts, samples, "~ arm", options, np.broadcast_to(changed, len(x)))


def _common(x):
    """The features that occur in a quarter of the samples."""
    return x[(x > 0).mean(axis=1) >= 0.25]


@cache
def features_of(name):
    """Features by samples."""
    table = reference_table(name)
    if name in ("mite", "spider", "haber", "bci"):
        table = table[
            json.loads((Path(os.environ["POLYA_REFERENCE_DATA"]) / f"{name}.json").read_text())["counts"]["columns"]
        ]
    return table.select_dtypes("number").to_numpy().T


def random_labels(name, sizes, depths, seed):
    """`depths` is "as they are", "one arm thinned" or "one deep sample an arm". None if the table is too small."""
    rng = np.random.default_rng([seed, *sizes])
    arm = np.repeat([0, 1], sizes)
    kept = {
        "as they are": 1,
        "one arm thinned": np.where(arm == seed % 2, 1 / 7, 1),
        "one deep sample an arm": np.where(np.diff(arm, prepend=-1), 1, 1 / 7),
    }[depths]
    x = features_of("features/rrbs_methylated" if name == "rrbs" else name)
    if name in ("rrbs", "features/transcripts"):
        x = x.T
    if len(arm) > x.shape[1]:
        return None
    chosen = rng.permutation(x.shape[1])[: len(arm)]
    thinned = rng.binomial(np.rint(x[:, chosen]).astype(int), kept)
    if name == "rrbs":
        misses = rng.binomial((features_of("features/rrbs_coverage").T - x)[:, chosen], kept)
        return _of_arms(thinned, arm, False, trials=thinned + misses)
    if name == "features/transcripts":
        return _of_arms(thinned, arm, False, by=reference_table(name)["gene"].to_numpy())
    return _of_arms(_common(thinned), arm, False)


def habitats():
    """Each pair of habitats that have three samples or more."""
    habitat = reference_table("features/global_patterns")["habitat"]
    for pair in combinations(habitat.value_counts().loc[lambda sizes: sizes >= 3].index.sort_values(), 2):
        chosen = habitat.isin(pair).to_numpy()
        yield pair, _of_arms(_common(features_of("features/global_patterns")[:, chosen]), habitat[chosen] == pair[1])


def diets():
    return _of_arms(_common(features_of("features/mouse")), reference_table("features/mouse")["diet"] == "Western")


def cell_kinds():
    """The real contrast of the RRBS samples."""
    hits, depth = (features_of(f"features/rrbs_{part}").T for part in ("methylated", "coverage"))
    return _of_arms(hits, reference_table("features/rrbs_samples")["cell"] == "rN", trials=depth)


def cell_types(seed):
    """Eight, of which the first grows fourfold."""
    rng = np.random.default_rng(seed)
    cells = rng.gamma(np.array([[46, 60, 30, 20, 16, 12, 10, 6]]).T, size=(8, 10))
    cells[0, 5:] *= 4
    return _of_arms(rng.multinomial(3000, (cells / cells.sum(axis=0)).T).T, np.arange(10) >= 5, np.arange(8) == 0)


def methylation(size, change, seed, paired=False):
    """`change` is None, "turn" (a share of the reads turns to the other side) or "odds" (they are multiplied)."""
    rng = np.random.default_rng(seed)
    hits, depth = (reference_table(f"features/rrbs_{part}").set_index("site") for part in ("methylated", "coverage"))
    chosen = rng.permutation(hits.columns)[: 2 * size]
    if paired:
        kinds = reference_table("features/rrbs_samples").groupby(["case", "cell"])["sample"]
        chosen = np.transpose([rng.permutation(own.to_numpy())[:2] for _, own in kinds]).ravel()
    x, n = hits[chosen].to_numpy(copy=True), depth[chosen].to_numpy()
    changed = (rng.random(len(x)) < CHANGED) & (change is not None)
    high = (x.sum(axis=1) > n.sum(axis=1) / 2)[:, None]
    most = np.where(high, x, n - x)[:, size:]
    share = (np.where(high, x, n - x).sum(axis=1, keepdims=True) + 0.5) / (n.sum(axis=1, keepdims=True) + 1)
    turned = rng.binomial(most, 0.5 if change == "turn" else 1 - 1 / (share + 8 * (1 - share)))
    x[:, size:] += np.where(high, -turned, turned) * changed[:, None]
    formula = "~ C(pair) + arm" if paired else "~ arm"
    counts = pd.DataFrame(x, hits.index, chosen)
    return Experiment(counts, _samples(chosen, size), formula, {"trials": depth[chosen]}, changed)


def transcripts(size, change, seed):
    """With a `change`, the two real arms. Without, random labels within each, or across both if they are too small."""
    rng, table = np.random.default_rng(seed), reference_table("features/transcripts").set_index(["gene", "transcript"])
    arms = [rng.permutation([f"s{k}_{arm}" for k in range(1, 7)]) for arm in (1, 2)]
    chosen = np.append(arms[0][:size], arms[1][:size]) if change else arms[seed % 2][: 2 * size]
    if len(chosen) < 2 * size:
        chosen = rng.permutation(np.ravel(arms))[: 2 * size]
    changed = table["changed"].groupby("gene").any().to_numpy() & bool(change)
    return Experiment(table[chosen], _samples(chosen, size), "~ arm", {"by": "gene"}, changed)


def taxa(name, size, change, seed):
    """`change` is the share of its reads that a changed taxon keeps in the second arm, or "bloom".

    In a bloom, a few large taxa with a fifth of the reads keep theirs, and all the others keep a fifth.
    """
    rng = np.random.default_rng(seed)
    arm = np.repeat([0, 1], size)
    x = _common(features_of(name)[:, rng.permutation(features_of(name).shape[1])[: 2 * size]])
    changed = rng.random(len(x)) < CHANGED
    if change == "bloom":
        shares = x.sum(axis=1) / x.sum()
        large = rng.permutation(np.flatnonzero((shares > np.quantile(shares, 0.7)) & (shares < 0.15)))
        changed = np.isin(range(len(x)), large[shares[large].cumsum() < 0.25][: len(x) // 10])
        kept = np.where(changed, 1, 0.2)
    else:
        kept = np.where(changed, change, 1)
    return _of_arms(rng.binomial(x, np.where(arm, kept[:, None], 1)), arm, changed)


def pvalues(experiment):
    fits = polya.regress_features(*experiment[:3], **experiment.options)
    return fits.test("arm")["pvalue"].to_numpy()


def qvalues(p):
    q = np.ones(len(p))
    q[p >= 0] = false_discovery_control(p[p >= 0])
    return q
