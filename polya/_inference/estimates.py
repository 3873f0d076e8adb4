"""An estimate with its error and degrees of freedom, and the interval that goes with its test."""

from typing import NamedTuple

import numpy as np

from polya._inference.mean_test import FTest
from polya._numerics.f_law import t_quantile, t_statistic
from polya._numerics.types import Array

_RATIOS = ["ratio", "ratio_low", "ratio_high"]
# Below this p-value the inverse of Student's law is not reliable.
_LEAST_INVERTED = 1e-30


class Estimate(NamedTuple):
    """An estimate and its two standard errors, as arrays that broadcast."""

    value: Array
    error: Array  # the sandwich's; NaN where the rows or clusters are too few to give one
    df: Array
    least_error: Array  # the model's, which is taken as known

    def margin(self, confidence_level: float) -> Array:
        robust = t_quantile(self.df, confidence_level) * self.error
        return np.maximum(robust, t_quantile(np.inf, confidence_level) * self.least_error)

    def wald_test(self) -> FTest:
        """Tests that the true value is 0. It rejects exactly when the margin is less than the value."""
        squares = self.value**2
        robust = FTest.of(squares, np.maximum(self.error, 1e-15 * self.least_error) ** 2, 1.0, self.df)
        return robust.or_weaker(FTest.of(squares, self.least_error**2, 1.0, np.inf))

    def interval(self, confidence_level: float, test: FTest | None = None, pairs: float = 1) -> tuple[Array, Array]:
        """The values within a margin of the estimate or, given the `test` of 0, an interval that agrees with it.

        A score test finds its error at the value that it tests, as Wilson's (1927) interval does. That error is known
        here at the estimate and at 0, and is taken as linear between them. So only the end toward 0 is not Wald's.

        An estimate that was picked from several `pairs` of groups has a margin that holds for them all (Bonferroni).
        """
        margin = self.margin(1 - (1 - confidence_level) / pairs)
        if test is None:
            return self.value - margin, self.value + margin
        size = np.abs(self.value)
        reach = _reach(test, confidence_level)
        with np.errstate(divide="ignore", invalid="ignore"):
            near = np.where(reach > 1, size - margin / (1 - 1 / reach + margin / size), (reach - 1) * margin)
            # Wilson's bound for the log ratio of a count to a count of 0.
            near = np.where(np.isinf(size), 2 * np.log(reach), near + 0 * size)
        far = np.where(np.isnan(near), np.nan, np.fmax(size + margin, size))
        return np.where(self.value < 0, -far, near), np.where(self.value < 0, -near, far)


def differences(
    difference: Estimate, confidence_level: float, test: FTest, pairs: float = 1, of_groups: bool = True
) -> dict[str, Array]:
    """The columns of a change in a proportion. That between two groups cannot pass 1, but a slope can."""
    low, high = difference.interval(confidence_level, test, pairs)
    if of_groups:
        low = low.clip(np.minimum(difference.value, -1))
        high = high.clip(None, np.maximum(difference.value, 1))
    return {"effect": difference.value, "conf_low": low, "conf_high": high}


def effects(
    difference: Estimate, log_ratio: Estimate, confidence_level: float, test: FTest, pairs: float = 1
) -> dict[str, Array]:
    """The columns of a frame, for two mean proportions. One test serves both scales, since they have one null."""
    with np.errstate(over="ignore"):
        ratios = np.exp([log_ratio.value, *log_ratio.interval(confidence_level, test, pairs)])
    columns = differences(difference, confidence_level, test, pairs) | dict(zip(_RATIOS, ratios, strict=True))
    log_pvalue = np.broadcast_to(test.log_pvalue, difference.value.shape)
    return columns | {"pvalue": np.exp(log_pvalue), "log_pvalue": log_pvalue}


def _reach(test: FTest, confidence_level: float) -> Array:
    """The t statistic that has the test's p-value, over its critical value. It is 1 where p = 1 − level."""
    pvalue = np.exp(test.log_pvalue)
    statistic = np.where(pvalue > _LEAST_INVERTED, t_statistic(test.df_denominator, pvalue), np.sqrt(test.statistic))
    return statistic / t_quantile(test.df_denominator, confidence_level)
