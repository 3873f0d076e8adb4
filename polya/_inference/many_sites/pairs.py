"""Tests of pairs of groups. A pair's test is that of its own rows, with the weights that they have among all."""

from collections.abc import Sequence

import numpy as np

from polya._blocks import each
from polya._inference.evidence import Evidence, examine
from polya._inference.hypotheses import Hypothesis
from polya._inference.many_sites.batches import CELLS_AT_ONCE, in_order
from polya._inference.many_sites.site_tests import Tested
from polya._inference.mean_test import mean_test
from polya._inference.sites import Sites
from polya._inference.weights import LogOdds, WeightedSites
from polya._numerics.least_squares import Partition
from polya._numerics.types import Array


def pair_tests(batches: Sequence[WeightedSites], groups: Partition, base: Array, other: Array) -> Tested:
    """The (pairs, sites) tests of each `base` group against its `other`. All the sites share their rows."""
    order = np.argsort(groups.codes.ravel(), kind="stable")
    sizes = np.bincount(groups.codes.ravel(), minlength=groups.size)
    starts = sizes.cumsum() - sizes
    lengths = sizes[base] + sizes[other]

    def test(pairs: Array) -> tuple[Array, list[Array]]:
        # Pairs of one length go together, each as a site of its own.
        place = np.arange(lengths[pairs[0]]) - sizes[base[pairs], None]
        rows = order[np.where(place < 0, (starts + sizes)[base[pairs], None], starts[other[pairs], None]) + place]
        tests = [_test(batch, rows, place >= 0) for batch in batches]
        return pairs, [np.hstack(parts) for parts in zip(*tests, strict=True)]

    width = max(len(batch.rho) for batch in batches)
    blocks = []
    for length in np.unique(lengths):
        pairs = np.flatnonzero(lengths == length)
        blocks += np.array_split(pairs, min(len(pairs) * length * width // CELLS_AT_ONCE + 1, len(pairs)))
    evidence = Evidence._make(in_order(each(test, blocks)))
    return Tested(evidence, mean_test(evidence, batches[0].rho[0] if batches[0].known else None))


def _test(batch: WeightedSites, rows: Array, is_other: Array) -> list[Array]:
    """The fields of the `Evidence`, each (pairs, sites), for (pairs, length) `rows`."""
    count = len(batch.rho)

    def taken(values: Array) -> Array:
        values = np.broadcast_to(values, (count, *values.shape[1:]))[..., rows]
        return np.moveaxis(values, 2, 0).reshape(len(rows) * count, -1, rows.shape[1])

    counts, frequency, clusters = batch.sites
    sites = Sites(taken(counts), taken(frequency), clusters and clusters._replace(codes=taken(clusters.codes)))
    pairs = WeightedSites(
        sites=sites,
        totals=taken(batch.totals),
        shares=taken(batch.shares),
        weights=taken(batch.weights),
        draws=taken(batch.draws),
        lone=taken(batch.lone),
        rho=np.tile(batch.rho, len(rows)),
        per=np.tile(batch.per, len(rows)),
        known=batch.known,
        log_odds=batch.log_odds and LogOdds._make(map(taken, batch.log_odds)),
    )
    arms = Partition(is_other.repeat(count, axis=0)[:, None].astype(np.intp), 2)
    return [values.reshape(len(rows), count) for values in examine(pairs, Hypothesis.of_groups(arms).with_columns())]
