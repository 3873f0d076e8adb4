"""What the statistical tests share: their result, and the rules of resampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polya._distributions import checks
from polya._numerics.types import Array

DEFAULT_RESAMPLES = 999


@dataclass(frozen=True)
class TestResult:
    """A test's `statistic` and `pvalue`, and the `method` that gave the p-value.

    `log_pvalue` holds a p-value that is too small for a float. `df` is the number of parameters tested. An F statistic
    also has the degrees of freedom of its law, `df_numerator` and `df_denominator`.
    """

    __test__ = False

    statistic: float
    pvalue: float
    log_pvalue: float
    method: str
    df: int | None = None
    df_numerator: float | None = None
    df_denominator: float | None = None


def resamples(n_resamples: Any) -> int | None:
    """None leaves the choice to the test, and 0 asks for its formula."""
    return None if n_resamples is None else checks.one_whole("n_resamples", n_resamples)


def whole_rows(weights: Array) -> Array:
    if (weights != np.floor(weights)).any() or weights.sum() > 2**53:
        raise ValueError("This test counts rows, so the weights must be whole numbers: how often each row occurs.")
    return weights.astype(np.int64)


def are_as_large(statistic: float, resampled: Array) -> Array:
    """Ties count, also those that rounding has broken."""
    return resampled >= statistic * (1 - 1e-9) - 1e-9


def resampled_pvalue(statistic: float, resampled: Array) -> float:
    """The data are one of the draws, so the p-value is never 0."""
    return (1 + int(are_as_large(statistic, resampled).sum())) / (1 + len(resampled))
