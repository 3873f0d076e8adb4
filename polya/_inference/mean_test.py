"""The one test of whether mean proportions differ, for any design and many sites at once.

Its categories and contrasts are joined in the ANOVA-type statistic of Brunner, Dette and Munk (1997), which is referred
to an F law.
"""

from typing import Any, NamedTuple

import numpy as np

from polya._inference.evidence import TEST_STATUSES, Evidence, examine
from polya._inference.hypotheses import Hypothesis
from polya._inference.sites import Sites
from polya._inference.weights import Weighting, weigh
from polya._numerics.f_law import log_f_tail
from polya._numerics.types import TINY, Array


class FTest(NamedTuple):
    """Each has one value a test, and NaN where there is none. An infinite `df_denominator` makes it a chi-square."""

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
        return cls(statistic, numerator, denominator, log_f_tail(statistic, numerator, denominator), variance)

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
        sandwich = np.maximum(evidence.sandwich, 1e-30 * evidence.sampling)
        test = test.or_weaker(FTest.of(evidence.explained, sandwich, evidence.df_numerator, evidence.df_denominator))
    return FTest._make(np.where(evidence.status >= TEST_STATUSES.index("empty"), np.nan, test))


def gather(sites: Sites, hypothesis: Hypothesis, weighting: Weighting, at_full: bool = False) -> Evidence:
    """Both steps, where the weights are wanted for one hypothesis only."""
    return examine(weigh(sites, hypothesis.full, weighting), hypothesis, at_full)
