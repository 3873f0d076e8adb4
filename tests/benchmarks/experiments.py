"""Experiments with real noise and a known truth: real samples, labelled at random, with some features changed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.benchmarks.peers import reference_table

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


def taxa(name, size, change, seed, largest=1.0):
    """`change` is None, or the share of its reads that a changed taxon keeps. A taxon needs three samples.

    Only taxa with at most the `largest` share are changed. Thinning a larger one raises the shares of all the others.
    """
    rng, table = np.random.default_rng(seed), reference_table(name).select_dtypes("number")
    x = table.to_numpy(copy=True)[rng.permutation(len(table))[: 2 * size]].T
    x = x[np.count_nonzero(x, axis=1) >= 3]
    changed = (rng.random(len(x)) < CHANGED) & (change is not None) & (x.sum(axis=1) <= largest * x.sum())
    thinned = changed[:, None] & ((np.arange(2 * size) < size) == (rng.random((len(x), 1)) < 0.5))
    counts = pd.DataFrame(np.where(thinned, rng.binomial(x, change or 1), x)).add_prefix("s")
    return Experiment(counts, _samples(counts.columns, size), "~ arm", {}, changed)
