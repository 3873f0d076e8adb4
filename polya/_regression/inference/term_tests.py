"""The test of mean proportions, for the hypotheses that a regression's methods name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polya._blocks import each
from polya._inference.batches import each_category, in_order
from polya._inference.evidence import Evidence, examine
from polya._inference.hypotheses import Hypothesis, MeanModel, groups_in, require_room_for_clusters, with_siblings
from polya._inference.mean_test import FTest, mean_test
from polya._inference.pairs import pair_tests
from polya._inference.permutation import permutation_test
from polya._inference.weights import WeightedSites, weigh
from polya._numerics.least_squares import Partition, Projection
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns
from polya._regression.inference.rows import Rows


@dataclass(frozen=True, eq=False)
class TermTests:
    """A `place` is a column's position in the design, and `terms` has those of each term."""

    rows: Rows
    weighted: WeightedSites
    terms: dict[str, list[int]]

    def dropping(self, places: list[int]) -> Hypothesis:
        """These coefficients are 0."""
        x = self._x
        if x.levels is not None and set(range(len(x.dense), x.width)) == set(places) and len(places) > 1:
            null = MeanModel.of(np.vstack([np.ones(x.dense.shape[1]), x.dense]), None, self._model.offset)
            return Hypothesis(null, self._model._replace(columns=null.columns), x.levels)
        if x.levels is not None and max(places) >= len(x.dense):
            x = Columns(x.matrix().T)
        return self._hypothesis(np.delete(x.dense, places, axis=0), x.dense[places], x, places)

    def along(self, direction: Sequence[tuple[int, float]]) -> Hypothesis:
        """This combination of the dense coefficients is 0: each one's place and factor, of which the first is 1."""
        kept = self._x.dense.copy()
        places = [place for place, _ in direction]
        for place, factor in direction[1:]:
            kept[place] -= factor * kept[places[0]]
        return self._hypothesis(np.delete(kept, places[0], axis=0), kept[places[:1]], self._x, places)

    def joint(self, hypothesis: Hypothesis) -> Evidence:
        return examine(self.weighted, hypothesis)

    def each_category(self, hypothesis: Hypothesis) -> Evidence:
        """Of each category against the rest. Two categories have one test, which stands once."""

        def test(batch: tuple[Array, WeightedSites, Array | None]) -> tuple[Array, Evidence]:
            categories, rows, offset = batch
            null, full = (model._replace(offset=offset) for model in hypothesis[:2])
            return categories, examine(rows, Hypothesis(null, full, hypothesis.groups))

        return Evidence._make(in_order(each(test, self._categories)))

    def of_pairs(self, base: Array, other: Array) -> FTest:
        """(pairs, categories), in a design of one factor. Its groups are its columns, and then the baseline."""
        x = self._x
        indicators = np.vstack([x.dense[1:], np.full(x.dense.shape[1], 0.5)])
        groups = x.levels or Partition(indicators.argmax(axis=0)[None, None], x.width)
        return pair_tests([rows for _, rows, _ in self._categories], groups, base, other)

    def of(self, evidence: Evidence) -> FTest:
        return mean_test(evidence, self.rows.known_rho)

    def permute(self, hypothesis: Hypothesis, count: int, rng: np.random.Generator) -> tuple[float, str]:
        """Shuffle the part of the tested columns that the others do not explain (Winkler et al. 2014, "Smith")."""
        null, full, groups = hypothesis.with_columns()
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

    def _hypothesis(self, kept: Array, tested: Array, x: Columns, places: list[int]) -> Hypothesis:
        if self.rows.clusters is not None:
            require_room_for_clusters(len(x.dense), len(tested), x.dense.shape[1])
        groups = groups_in(x.dense[with_siblings(self.terms, places)])
        return Hypothesis.of_columns(kept, tested, self._model._replace(levels=x.levels and self._model.levels), groups)

    @cached_property
    def _x(self) -> Columns:
        return self.rows.mean.terms

    @cached_property
    def _model(self) -> MeanModel:
        offset = self.rows.model.offset
        if offset is not None:
            offset = np.pad(offset, ((0, int(len(offset) > 1)), (0, 0)))[None]
        return MeanModel.of(self._x.dense, self._x.levels, offset)

    @cached_property
    def _categories(self) -> list[tuple[Array, WeightedSites, Array | None]]:
        """Batches of categories, each against the rest with weights of its own, and their offsets."""
        if self.weighted.shares.shape[1] == 1:
            return [(np.zeros(1, np.intp), self.weighted, self._model.offset)]

        def weighted(batch: tuple[Array, Array | None]) -> tuple[Array, WeightedSites, Array | None]:
            (categories, sites), offset = batch
            return categories, weigh(sites, self._model._replace(offset=offset), self.rows.weighting), offset

        return list(each(weighted, self._with_offsets()))

    def _with_offsets(self) -> Iterator[tuple]:
        sites = self.weighted.sites
        odds = self._model.offset
        if odds is not None:
            # What the offsets add to each category's log odds, at the pooled proportions.
            pooled = sites.counts[0] @ sites.frequency[0].T
            logs = odds[0] - odds[0].max(axis=0)
            odds = (logs - np.log(sum_of_others(pooled * np.exp(logs), 0) / sum_of_others(pooled, 0) + TINY))[:, None]
        for batch in each_category(sites):
            yield batch, None if odds is None else odds[batch[0]]
