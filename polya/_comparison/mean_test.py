"""The one test of whether mean proportions differ, for any design and many sites at once.

It is a quasi-score test with a sandwich variance. Its categories are joined in the ANOVA-type statistic of Brunner,
Dette and Munk (1997), which is referred to an F law.
"""

from typing import NamedTuple

import numpy as np

from polya._comparison.evidence import TEST_STATUSES, Evidence, Sites, gather
from polya._comparison.hypotheses import Hypothesis
from polya._numerics.f_law import log_f_tail, t_quantile, t_statistic
from polya._numerics.types import TINY, Array

# Below this p-value the inverse of Student's law is not reliable.
_LEAST_INVERTED = 1e-30


class MeanTest(NamedTuple):
    """Each has one value a site. `statistic` is F on `df_numerator` and `df_denominator` degrees of freedom."""

    statistic: Array
    df: Array  # the number of proportions that the null hypothesis ties
    df_numerator: Array
    df_denominator: Array
    log_pvalue: Array
    status: Array  # positions in TEST_STATUSES
    rho: Array
    variance: Array  # what `Evidence.explained` was divided by

    @classmethod
    def of(cls, evidence: Evidence, rho: float | None = None) -> "MeanTest":
        """Each site's test by its own evidence alone, or with a known `rho`."""
        df = evidence.contrasts * evidence.dimension
        model = evidence.sampling + (rho or 0) * evidence.slope
        law = [evidence.explained / (model + TINY), np.maximum(df, 1.0), np.full(len(df), np.inf), model]
        log_pvalue = log_f_tail(*law[:3])
        if rho is None:
            # Rows cannot vary less than multinomial counts do, so the test at rho = 0 bounds the p-value.
            robust = evidence.explained / (evidence.sandwich + TINY), evidence.df_numerator, evidence.df_denominator
            log_robust = log_f_tail(*robust)
            binding = (log_robust >= log_pvalue) & (df > 0)
            law = [np.where(binding, *pair) for pair in zip((*robust, evidence.sandwich), law, strict=True)]
            log_pvalue = np.maximum(log_robust, log_pvalue)
        for values in (*law, log_pvalue):
            values[evidence.status >= TEST_STATUSES.index("empty")] = np.nan
        return cls(law[0], df, law[1], law[2], log_pvalue, evidence.status, evidence.rho, law[3])

    @property
    def method(self) -> Array:
        names = np.array(["none", "robust F test", "chi-square"], object)
        return names[np.select([np.isfinite(self.df_denominator), np.isinf(self.df_denominator)], [1, 2])]

    def reach(self, confidence_level: float) -> Array:
        """For one contrast of two categories: its t statistic over the critical value, and so 1 where p = 1 − level."""
        # A moderated p-value is from a mixture of F laws, so its t statistic is the one that has that p-value.
        pvalue, df = np.exp(self.log_pvalue), self.df_denominator
        statistic = np.where(pvalue > _LEAST_INVERTED, t_statistic(df, pvalue), np.sqrt(self.statistic))
        return statistic / t_quantile(df, confidence_level)


def compare_means(sites: Sites, hypothesis: Hypothesis, rho: float | None = None) -> MeanTest:
    return MeanTest.of(gather(sites, hypothesis, rho)[0], rho)
