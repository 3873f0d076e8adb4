"""Groups' mean proportions, and their differences and ratios with intervals."""

from typing import NamedTuple

import numpy as np

from polya._comparison.evidence import Sites
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import Labels
from polya._numerics.types import TINY, Array

EFFECTS = ["effect", "conf_low", "conf_high", "ratio", "ratio_low", "ratio_high"]
# A group with fewer degrees of freedom is a single row or cluster.
_NO_FREEDOM = 1e-7


def group_means(sites: Sites, weights: Array, groups: Labels) -> Array:
    """(sites, K, groups): the weighted mean shares, and NaN for a group that a site lacks."""
    weights = weights * sites.frequency
    totals = groups.sums(weights)
    return (groups.sums(sites.counts * (weights / sites.totals)) / np.where(totals > 0, totals, np.nan)).clip(0, 1)


def compared_groups(means: Array, reference: int | None) -> tuple[Array, Array]:
    """The (sites, K) groups that an effect runs from and to.

    It runs from the `reference` to the group furthest from it. Without one, it runs from the first of two groups, or
    from the least of more.
    """
    present = ~np.isnan(means)
    if reference is None:
        base = present.argmax(axis=2)
        if means.shape[2] > 2:
            base = np.where(present.sum(axis=2) > 2, np.where(present, means, 2).argmin(axis=2), base)
    else:
        base = np.full(means.shape[:2], reference)
    distance = np.nan_to_num(np.abs(means - np.take_along_axis(means, base[..., None], 2)), nan=-1)
    np.put_along_axis(distance, base[..., None], -2, 2)
    return base, distance.argmax(axis=2)


def agreeing_interval(estimate: Array, margin: Array, reach: Array) -> tuple[Array, Array]:
    """estimate ± margin, with the end toward 0 moved so that the interval holds 0 exactly if a test accepts it.

    `reach` is the test's signed t statistic over its critical value. As in a score interval, the margin changes
    linearly from its value at the estimate to the one that the test implies at 0. The rule is our own.
    """
    sign = np.where(estimate < 0, -1, 1)
    size, reach = estimate * sign, reach * sign
    with np.errstate(divide="ignore", invalid="ignore"):
        near = np.where(reach > 1, size - margin / (1 - 1 / reach + margin / size), (reach - 1) * margin)
        # This is Wilson's bound for the log ratio of a count to a count of 0.
        near = np.where(np.isinf(size), 2 * np.log(np.abs(reach)), np.nan_to_num(near, nan=0.0) + 0 * margin)
    ends = sign * near, sign * (size + margin)
    return np.minimum(*ends), np.maximum(*ends)


class GroupMeans(NamedTuple):
    """One site's mean proportions and their variances, each (K, groups)."""

    means: Array
    sandwich: Array
    multinomial: Array  # the variance at rho = 0, below which none can be
    smoothed: Array  # the means, kept off 0 and 1 as by Agresti and Caffo (2000)
    working: Array  # (groups,): the variance that the weights imply, up to a factor
    df: Array  # (groups,)
    covariance: Array | None  # (K, groups, groups), where clusters span groups

    @classmethod
    def of(cls, site: Sites, weights: Array, groups: Labels, known: bool) -> "GroupMeans":
        """`known` says that the weights are those of a known rho."""
        means, totals = group_means(site, weights, groups), groups.sums(weights * site.frequency)
        hat = weights / groups.of_rows(totals)
        residuals, covariance = hat * (site.counts / site.totals - groups.of_rows(means)), None
        if site.clusters is None:
            squares = groups.sums(site.frequency * hat**2)
            sandwich = groups.sums(site.frequency * residuals**2 / np.maximum(1 - hat, _NO_FREEDOM))[0]
        else:
            shape = (-1, site.clusters.size, groups.size)
            cells = Labels(site.clusters.codes * groups.size + groups.codes, site.clusters.size * groups.size)
            leverage, scores = (cells.sums(site.frequency * part).reshape(shape) for part in (hat, residuals))
            scores /= np.sqrt(np.maximum(1 - leverage, _NO_FREEDOM))
            squares, sandwich = (leverage**2).sum(axis=1), (scores**2).sum(axis=1)
            if np.count_nonzero(leverage, axis=2).max() > 1:
                covariance = scores.swapaxes(1, 2) @ scores

        draws = 1 / groups.sums(site.frequency * hat**2 / site.totals)[0]
        smoothed = (draws * means[0] + 1) / (draws + 2)
        df, working, variance = 1 / squares.ravel() - 1, 1 / totals.ravel(), smoothed * (1 - smoothed)
        lone = (df < _NO_FREEDOM) | known
        # A group without a variance of its own takes the others'.
        df = np.where(lone, np.inf if known else df[~lone].sum() or np.nan, np.maximum(df, 1))
        sandwich = np.where(lone, variance * working, sandwich)
        return cls(means[0], sandwich, variance / draws, smoothed, working, df, covariance)

    def effects(self, base: Array, other: Array, level: float, reach: Array | None = None) -> dict[str, Array]:
        """From the (K,) groups `base` to `other`. The intervals agree with tests of this `reach`, if given."""
        before, after = self._of(self.means, base), self._of(self.means, other)
        effect, margin = after - before, self._margin(base, other, level, False)
        reach = effect / margin if reach is None else reach
        low, high = np.clip(agreeing_interval(effect, margin, reach), -1, 1)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            ratio = after / before
            ratios = np.exp(agreeing_interval(np.log(ratio), self._margin(base, other, level, True), reach))
        return dict(zip(EFFECTS, (effect, low, high, ratio, *ratios), strict=True))

    def _margin(self, base: Array, other: Array, level: float, of_logs: bool) -> Array:
        pair = np.array([base, other])
        slope, floor = ((1 / (self._of(part, pair) + 1e-100)) ** of_logs for part in (self.means, self.smoothed))
        variance, working = (slope**2 * self._of(self.sandwich, pair)).sum(axis=0), self.working[pair]
        df = working.sum(axis=0) ** 2 / ((working**2 / self.df[pair]).sum(axis=0) + TINY)
        if self.covariance is not None:
            variance -= 2 * slope.prod(axis=0) * self.covariance[np.arange(len(base)), base, other]
            df = self.df[pair].min(axis=0)
        least = t_quantile(np.inf, level) * np.sqrt((floor**2 * self._of(self.multinomial, pair)).sum(axis=0))
        return np.maximum(t_quantile(df, level) * np.sqrt(np.maximum(variance, 0)), least)

    def _of(self, values: Array, groups: Array) -> Array:
        return values[np.arange(len(values)), groups]
