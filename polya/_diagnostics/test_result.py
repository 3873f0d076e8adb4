"""What the statistical tests share: their result, and the rules of resampling."""

import math
from dataclasses import dataclass

import numpy as np

from polya._distributions import checks
from polya._numerics.types import Array
from polya._report import Summarised, Summary, number, p_value

# With the data themselves that makes 1,000 draws, so a test at 5% or 1% has just that level.
DEFAULT_RESAMPLES = 999
MOST_RESAMPLES = 10**7


@dataclass(frozen=True, repr=False)
class TestResult(Summarised):
    """The result of a statistical test.

    Attributes
    ----------
    statistic : float
        The test statistic.
    pvalue : float
        The chance of so extreme a statistic under the null hypothesis.
    log_pvalue : float
        Its logarithm, which holds a p-value too small for a float.
    method : str
        How the p-value was found.
    df : int or None
        The number of parameters tested.
    df_numerator, df_denominator : float or None
        For an F statistic, the degrees of freedom of its distribution.

    Examples
    --------
    >>> import polya
    >>> fit = polya.fit(polya.datasets.saxony(), successes="boys", trials=12, weights="families")
    >>> test = fit.test_overdispersion()
    >>> round(test.statistic, 1), test.method
    (82.6, 'adjusted likelihood ratio')
    """

    __test__ = False

    statistic: float
    pvalue: float
    log_pvalue: float
    method: str
    df: int | None = None
    df_numerator: float | None = None
    df_denominator: float | None = None

    def summary(self) -> Summary:
        """The test as text, or as HTML in a notebook."""
        return Summary.of("Test result", describe_test(self), [], [])


def describe_test(test: TestResult) -> dict[str, str]:
    """The lines of a summary that give the statistic and the p-value."""
    if math.isnan(test.statistic):
        return {"p-value": "none"}
    numerator = test.df_numerator
    denominator = test.df_denominator
    if numerator is None or denominator is None:
        statistic = number(test.statistic) + ("" if test.df is None else f" on {test.df:,} degrees of freedom")
    elif math.isinf(denominator):
        statistic = f"chi-square = {number(test.statistic * numerator)} on {numerator:,.0f} degrees of freedom"
    else:
        statistic = f"F = {number(test.statistic)} on {numerator:,.1f} and {denominator:,.1f} degrees of freedom"
    return {"Statistic": statistic, "p-value": f"{p_value(test.log_pvalue)} ({test.method})"}


def resamples(n_resamples: int | None) -> int | None:
    """Check `n_resamples=`. None leaves the choice to the test, and 0 asks for its formula."""
    count = None if n_resamples is None else checks.one_whole("n_resamples", n_resamples)
    if count and count > MOST_RESAMPLES:
        raise ValueError(f"n_resamples is limited to {MOST_RESAMPLES:,}; got {count:,}.")
    return count


def whole_rows(weights: Array) -> Array:
    if (weights != np.floor(weights)).any() or weights.sum() > 2**53:
        raise ValueError("This test counts rows, so the weights must be whole numbers: how often each row occurs.")
    return weights.astype(np.int64)


def are_as_large(statistic: float, resampled: Array) -> Array:
    """Which are as large as the statistic. Those within 1e-9 tie with it, since rounding can break a tie."""
    return resampled >= statistic * (1 - 1e-9) - 1e-9


def resampled_pvalue(statistic: float, resampled: Array) -> float:
    """The data are one of the draws, so the p-value is never 0 (Phipson and Smyth 2010)."""
    return (1 + int(are_as_large(statistic, resampled).sum())) / (1 + len(resampled))
