"""The test of mean proportions, for the hypotheses that a regression's methods name."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polya._blocks import each
from polya._inference.evidence import Evidence, examine
from polya._inference.hypotheses import Hypothesis
from polya._inference.many_sites.batches import each_category, in_order
from polya._inference.many_sites.pairs import pair_tests
from polya._inference.mean_test import FTest, mean_test
from polya._inference.permutation import permutation_test
from polya._inference.sites import Sites
from polya._inference.weights import WeightedSites, weigh
from polya._numerics.least_squares import Partition, Projection
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.design_terms import DesignTerms
from polya._regression.inference.rows import Rows


class _Batch(NamedTuple):
    """Some categories, each against the rest with weights of its own."""

    categories: Array
    rows: WeightedSites
    offset: Array | None


@dataclass(frozen=True, eq=False)
class TermTests:
    rows: Rows
    weighted: WeightedSites
    design: DesignTerms

    def each_category(self, hypothesis: Hypothesis) -> Evidence:
        """Of each category against the rest. Two categories have one test, which stands once."""

        def test(batch: _Batch) -> tuple[Array, Evidence]:
            return batch.categories, examine(batch.rows, hypothesis.with_offset(batch.offset))

        return Evidence._make(in_order(each(test, self._batches)))

    def of_pairs(self, base: Array, other: Array) -> FTest:
        """(pairs, categories), in a design of one factor. Its groups are its columns, and then the baseline."""
        x = self.design.x
        indicators = np.vstack([x.dense[1:], np.full(x.dense.shape[1], 0.5)])
        groups = x.levels or Partition(indicators.argmax(axis=0)[None, None], x.width)
        return pair_tests([batch.rows for batch in self._batches], groups, base, other).test

    def of(self, evidence: Evidence) -> FTest:
        return mean_test(evidence, self.rows.known_rho)

    def permute(self, hypothesis: Hypothesis, count: int, rng: np.random.Generator) -> tuple[float, str]:
        """Shuffle the part of the tested columns that the others do not explain (Winkler et al. 2014, "Smith")."""
        null, full, groups, _ = hypothesis.with_columns()
        ones = np.ones((1, 1, full.columns.shape[2]))
        tested = Projection.of(full.columns, full.levels, ones).basis[0, 0, null.columns.shape[1] :]
        _, first, labels = np.unique(tested.round(9) + 0.0, return_index=True, return_inverse=True, axis=1)

        def relabelled(rows: Array, labels: Array) -> Hypothesis:
            own = null.take(rows[None, None])
            fixed = np.broadcast_to(own.columns, (len(labels), *own.columns.shape[1:]))
            columns = np.concatenate([fixed, tested[:, first[labels]].swapaxes(0, 1)], axis=1)
            # Only where the groups are all that is fitted are they shuffled whole.
            whole = full.saturated and own.columns.shape[1] == 1 and own.levels is None
            moved = groups._replace(codes=groups.codes[0, 0, first[labels]][:, None]) if groups and whole else None
            return Hypothesis(own, own._replace(columns=columns, saturated=whole), moved)

        return permutation_test(self.weighted.sites, labels.ravel(), relabelled, self.rows.weighting, count, rng)

    @cached_property
    def _batches(self) -> list[_Batch]:
        sites, model = self.weighted.sites, self.design.model
        odds = model.offset
        if self.weighted.shares.shape[1] == 1:
            return [_Batch(np.zeros(1, np.intp), self.weighted, odds)]
        if odds is not None:
            # What the offsets add to each category's log odds, at the pooled proportions.
            pooled = sites.counts[0] @ sites.frequency[0].T
            logs = odds[0] - odds[0].max(axis=0)
            odds = logs - np.log(sum_of_others(pooled * np.exp(logs), 0) / sum_of_others(pooled, 0) + TINY)

        def weighted(batch: tuple[Array, Sites]) -> _Batch:
            categories, pairs = batch
            offset = None if odds is None else odds[categories, None]
            return _Batch(categories, weigh(pairs, model._replace(offset=offset), self.rows.weighting), offset)

        return list(each(weighted, each_category(sites)))
