"""The test's p-value from relabelling the rows, for callers who ask for it."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations, islice

import numpy as np
from scipy.special import gammaln

from polya._blocks import each
from polya._diagnostics.test_result import are_as_large, resampled_pvalue, whole_rows
from polya._inference.hypotheses import Hypothesis
from polya._inference.mean_test import gather, mean_test
from polya._inference.sites import Sites
from polya._inference.weights import Weighting
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array

MOST_PERMUTED_CELLS = 10**7
_CELLS_AT_ONCE = 2**18


def permutation_test(
    site: Sites,
    labels: Array,
    hypothesis: Callable[[Array, Array], Hypothesis],
    weighting: Weighting,
    count: int,
    rng: np.random.Generator,
) -> tuple[float, str]:
    """The p-value, and how it was found. `hypothesis(rows, labels)` is for those rows under (tables, rows) labels.

    Clusters with one label each are relabelled whole, and otherwise rows are shuffled within them. The statistic is the
    test's own p-value, which allows for unequal spread (Janssen 1997). Every relabelling is tried if `count` allows.
    """
    times = whole_rows(site.frequency[0, 0])
    counts = site.counts[0]
    counts = counts[:2] if len(counts) == 2 else counts[counts.any(axis=1)]
    require_room_to_permute(float(times.sum()), len(counts))
    # In an order of their own, so that a seed gives one answer however the table is sorted.
    keys = [np.sqrt(counts).sum(axis=0).round(6), counts.sum(axis=0), labels]
    order = np.lexsort(keys if site.clusters is None else [*keys, site.clusters.codes.ravel()])
    rows = np.repeat(order, times[order])
    unit = np.arange(len(rows)) if site.clusters is None else site.clusters.codes.ravel()[rows]
    clusters = None if site.clusters is None else Partition(unit[None, None], site.clusters.size)

    def strength(labellings: Array) -> Array:
        tables = np.broadcast_to(counts[:, rows], (len(labellings), len(counts), len(rows)))
        sites = Sites(tables, np.ones((len(labellings), 1, len(rows))), clusters)
        evidence = gather(sites, hypothesis(rows, labellings), weighting)
        return np.nan_to_num(-mean_test(evidence, weighting.rho).log_pvalue)

    units_of_labels = np.unique([labels[rows], unit], axis=1)[0]
    groups = hypothesis(rows, labels[None, rows])
    if weighting.rho is None and groups.groups is not None and 1 in np.bincount(units_of_labels):
        # The formula leaves out a group of one row or cluster. Any fixed rho gives a statistic that keeps it in.
        weighting = Weighting(rho=1 / (1 + float(counts.sum(axis=0).mean())))
    labellings, exhaustive = _labellings(labels[rows], unit, count, rng)
    step = max(_CELLS_AT_ONCE // (len(rows) * len(counts) * max(groups.full.columns.shape[1], 1)), 1)
    seen = strength(labels[None, rows])[0]
    batches = iter(lambda: list(islice(labellings, step)), [])
    others = np.concatenate(list(each(strength, map(np.array, batches))))
    if exhaustive:
        return float(are_as_large(seen, others).mean()), f"all {len(others):,} permutations"
    return resampled_pvalue(seen, others), f"{count:,} random permutations"


def require_room_to_permute(rows: float, categories: int) -> None:
    if rows * categories > MOST_PERMUTED_CELLS:
        raise ValueError(f"Permutations are limited to {MOST_PERMUTED_CELLS:,} rows × categories. Drop n_resamples=.")


def _labellings(labels: Array, unit: Array, count: int, rng: np.random.Generator) -> tuple[Iterator[Array], bool]:
    """Other labellings of the rows, whose `unit` is sorted; and whether these are all that there are."""
    _, first, unit = np.unique(unit, return_index=True, return_inverse=True)
    if (labels != labels[first][unit]).any():
        return (labels[np.argsort(unit + rng.random(len(unit)))] for _ in range(count)), False
    names, sizes = np.unique(labels[first], return_counts=True)
    if gammaln(len(first) + 1) - gammaln(sizes + 1).sum() > math.log(count + 1.5):
        return (rng.permutation(labels[first])[unit] for _ in range(count)), False
    return (names[own[unit]] for own in _every_labelling(sizes)), True


def _every_labelling(sizes: Array) -> Iterator[Array]:
    if len(sizes) == 1:
        yield np.zeros(sizes[0], np.intp)
        return
    for rest in _every_labelling(sizes[:-1]):
        for chosen in combinations(range(sizes.sum()), sizes[-1]):
            yield np.insert(rest, np.subtract(chosen, np.arange(sizes[-1])), len(sizes) - 1)
