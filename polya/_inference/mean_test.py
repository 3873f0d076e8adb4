"""The one test of whether mean proportions differ, for any design and many sites at once.

Its categories and contrasts are joined in the ANOVA-type statistic of Brunner, Dette and Munk (1997), which is referred
to an F law.
"""

from typing import Any, NamedTuple

import numpy as np

from polya._inference.evidence import TEST_STATUSES, Evidence, examine
from polya._inference.hypotheses import Hypothesis, MeanModel
from polya._inference.log_odds import log_odds
from polya._inference.sites import Sites
from polya._inference.weights import WeightedSites, Weighting, weigh
from polya._numerics.f_law import log_f_tail
from polya._numerics.types import TINY, Array


class FTest(NamedTuple):
    """A batch of F tests, with NaN where there is none. An infinite `df_denominator` makes one a chi-square."""

    statistic: Array
    df_numerator: Array
    df_denominator: Array
    log_pvalue: Array
    variance: Array  # what the sum of squares was divided by

    @classmethod
    def of(cls, squares: Array, variance: Array, df_numerator: Array | float, df_denominator: Array | float) -> "FTest":
        statistic = np.minimum(squares, 1e100 * variance) / (variance + TINY)
        statistic, numerator, denominator, variance = np.broadcast_arrays(
            statistic, df_numerator, df_denominator, variance
        )
        return cls(
            statistic=statistic,
            df_numerator=numerator,
            df_denominator=denominator,
            log_pvalue=log_f_tail(statistic, numerator, denominator),
            variance=variance,
        )

    def or_weaker(self, other: "FTest") -> "FTest":
        """Whichever has the larger p-value. If this one has none, there is none."""
        return FTest._make(np.where(other.log_pvalue > self.log_pvalue, other, self))

    def take(self, tests: Any) -> "FTest":
        return FTest._make(values[tests] for values in self)

    @property
    def method(self) -> Array:
        names = np.array(["none", "robust F test", "chi-square"], object)
        return names[np.select([np.isfinite(self.df_denominator), np.isinf(self.df_denominator)], [1, 2])]


def mean_test(evidence: Evidence, rho: float | None = None) -> FTest:
    """Each site's test by its own evidence alone, or with a known `rho`."""
    df = np.maximum(evidence.contrasts * evidence.dimension, 1.0)
    test = FTest.of(evidence.explained, evidence.sampling + (rho or 0) * evidence.slope, df, np.inf)
    if rho is None:
        # Rows cannot vary less than multinomial counts do, so the test at rho = 0 bounds the p-value.
        own = FTest.of(evidence.explained, evidence.sandwich, evidence.df_numerator, evidence.df_denominator)
        # Where the residuals are only rounding errors, that test stands by itself.
        test = FTest._make(np.where(evidence.sandwich > 1e-20 * evidence.sampling, test.or_weaker(own), test))
    return FTest._make(np.where(evidence.status >= TEST_STATUSES.index("empty"), np.nan, test))


def weighted(sites: Sites, model: MeanModel, weighting: Weighting) -> WeightedSites:
    """The response and its weights, on either scale."""
    return log_odds(sites, model) if weighting.scale == "log odds" else weigh(sites, model, weighting)


def gather(sites: Sites, hypothesis: Hypothesis, weighting: Weighting) -> Evidence:
    """Weigh the rows and examine the hypothesis, where no other hypothesis needs those weights."""
    return examine(weighted(sites, hypothesis.full, weighting), hypothesis)


def joined(whole: FTest, categories: FTest, site: Array, tested: Array) -> FTest:
    """Each site's test from those of its `tested` categories, by the rule of Simes (1986).

    It has the statistic of the category that decides it. A site with no category to test keeps its `whole` test.
    """
    order = np.flatnonzero(tested)[np.lexsort([categories.log_pvalue[tested], site[tested]])]
    site = site[order]
    rank = np.arange(1, len(site) + 1) - site.searchsorted(site)
    adjusted = categories.take(order)
    adjusted.log_pvalue[:] += np.log(np.bincount(site)[site] / rank)
    deciding = np.lexsort([adjusted.log_pvalue, site])[rank == 1]
    tests = np.array(whole)
    tests[:, site[deciding]] = adjusted.take(deciding)
    return FTest._make(tests)
