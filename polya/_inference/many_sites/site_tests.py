"""One hypothesis at many sites, in the stages of limma (Smyth 2004).

response      `weights` for shares, or `log_odds`
least squares `evidence`, for each category against the rest
moderation    `moderation`
contrast      the effect, with the interval that goes with its test
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from polya._inference.estimates import Estimate
from polya._inference.evidence import Evidence
from polya._inference.hypotheses import Hypothesis
from polya._inference.many_sites.batches import Batch, each_category
from polya._inference.many_sites.moderation import Rho, known, moderated
from polya._inference.mean_test import FTest, gather, joined, mean_test
from polya._inference.weights import Scale, Weighting
from polya._numerics.types import Array


class Tested(NamedTuple):
    evidence: Evidence
    test: FTest

    @property
    def has_test(self) -> Array:
        return (self.evidence.dimension > 0) & ~np.isnan(self.test.log_pvalue)

    @property
    def estimate(self) -> Estimate:
        """For two categories and one tested column: the change in the first's mean response."""
        evidence = self.evidence
        # Log odds that have no effect have no error either.
        unit = evidence.effect_unit + 0 * evidence.effect
        # Where the chi-square gave the larger p-value, the sandwich's t may still give the wider interval.
        floored = np.isinf(self.test.df_denominator)
        error = unit * np.sqrt(np.where(floored, evidence.sandwich, self.test.variance))
        df = np.where(floored, evidence.df_denominator, self.test.df_denominator)
        least = np.hypot(unit * np.sqrt(evidence.sampling * evidence.within), evidence.limit_error)
        return Estimate(evidence.effect, error, df, least)


@dataclass(frozen=True, eq=False)
class SiteTests:
    """Each part is worked out on first use. Two categories have one test, which stands once."""

    find: Callable[[bool, Scale], Evidence]  # of each site or, if told to, of each of its categories against the rest
    site: Array | None  # of each category; None if every site has two
    rho: Rho
    scale: Scale
    clustered: bool
    tests_level: bool = False  # as in `Hypothesis`

    @cached_property
    def whole(self) -> Evidence:
        """Of each site's shares, with all its categories together."""
        return self.find(False, "proportion")

    @property
    def shares(self) -> Tested:
        """The test of each category against the rest, on the scale of proportions."""
        return self._of_shares[0]

    @cached_property
    def categories(self) -> Tested:
        """The test of each category against the rest, on the scale that was asked for."""
        if self.scale == "proportion":
            return self.shares
        evidence = self.find(self.site is not None, self.scale)
        # Zeros of unequal totals have unequal log odds, but they show no change.
        occurs = self.shares.evidence.dimension > 0
        evidence = evidence._replace(
            explained=evidence.explained * occurs,
            dimension=evidence.dimension * occurs,
            effect=np.where(occurs, evidence.effect, np.nan),
        )
        test = moderated(evidence, self.rho)[0]
        if self.tests_level:
            # What is expected is a share, so the share must differ from it too.
            test = test._replace(log_pvalue=np.maximum(test.log_pvalue, self.shares.test.log_pvalue))
        return Tested(evidence, test)

    @cached_property
    def sites(self) -> Tested:
        """Each site's test. Its evidence is that of the shares, so that it has one status on either scale."""
        if self.site is None:
            return Tested(self.whole, self.categories.test)
        test = mean_test(self.whole, known(self.rho))
        if self.is_joined:
            test = joined(test, self.categories.test, self.site, self.categories.has_test)
        return Tested(self.whole, test)

    @property
    def is_joined(self) -> bool:
        """Whether a site's test joins those of its categories. Only unmoderated shares have a joint statistic."""
        return self.site is not None and (self.rho == "moderated" or self.scale == "log odds")

    def rhos(self, by_site: bool) -> Array:
        """The rho of each site or category. Once moderated, that of a site is the mean of its categories'."""
        # With clusters the dispersion holds their design effect too, so it gives no rho.
        if self.clustered or self.rho != "moderated":
            return (self.whole if by_site else self.shares.evidence).rho
        found = self._of_shares[1]
        if not by_site or self.site is None:
            return found
        counts = np.bincount(self.site, ~np.isnan(found))
        sums = np.bincount(self.site, np.nan_to_num(found))
        return np.divide(sums, counts, out=self.whole.rho.copy(), where=counts > 0)

    @cached_property
    def _of_shares(self) -> tuple[Tested, Array]:
        evidence = self.whole if self.site is None else self.find(True, "proportion")
        test, rho = moderated(evidence, self.rho, self.tests_level)
        return Tested(evidence, test), rho


def evidence_of(
    hypothesis: Hypothesis, weighting: Weighting, by_category: bool, reference: Array | None, batch: Batch
) -> Iterator[tuple[Array, Evidence]]:
    """The work on one batch, which runs on Dask's workers too. `reference` takes the place of the rest of each row."""
    expected = batch.expected
    if expected is None and hypothesis.tests_level:
        expected = np.full((1, 1, 1), 1 / batch.data.counts.shape[1])
    if expected is not None and weighting.scale == "log odds":
        expected = logit(expected.clip(1e-16, 1 - 1e-16))
    data = batch.data
    if reference is not None:
        data = data._replace(counts=np.stack(np.broadcast_arrays(data.counts[:, 0], reference), axis=1))
    for part, sites in each_category(data) if by_category else [(None, data)]:
        rows = batch.rows if part is None or len(batch.rows) == 1 else batch.rows.repeat(len(part), axis=0)
        positions = batch.sites if part is None else batch.cells[:, part].ravel()
        yield positions, gather(sites, hypothesis.take(rows).with_offset(expected), weighting)
