"""Groups' mean proportions, and the difference and ratio of two with their errors.

This is a regression on the groups in closed form, so it gives what `_regression/inference/sandwich.py` does.
"""

from typing import NamedTuple

import numpy as np

from polya._inference.estimates import Estimate
from polya._inference.weights import NO_RESIDUAL, WeightedSites, error_at_limit
from polya._numerics.least_squares import Partition
from polya._numerics.types import TINY, Array


class GroupMeans(NamedTuple):
    """Arrays are (sites, K or 1, groups). Where clusters may span groups, the two sums have an axis for each of two."""

    means: Array  # NaN for a group that a site lacks
    working: Array  # the variance that the weights imply, up to a factor
    least_variance: Array
    scores: Array  # over the units, the sum of products of what each adds to the error of a group's mean
    leverages: Array  # and that of their leverages
    known: bool  # whether rho was given

    @classmethod
    def of(cls, rows: WeightedSites, groups: Partition) -> "GroupMeans":
        counts, frequency, clusters = rows.sites
        shares = counts / rows.totals
        working = 1 / np.where((sums := groups.sums(rows.weights * frequency)) > 0, sums, np.nan)
        leverage = np.nan_to_num(rows.weights * groups.of_rows(working))
        means = groups.sums(shares * (leverage * frequency)).clip(0, 1)
        # A sum of leverages can round to just under 1.
        means[groups.sums((shares < 1) * frequency) == 0] = 1

        def products(values: Array) -> Array:
            if clusters is None:
                return groups.sums(frequency * values**2)
            cells = Partition(clusters.codes * groups.size + groups.codes, clusters.size * groups.size)
            by_cluster = cells.sums(frequency * values).reshape(*values.shape[:2], clusters.size, groups.size)
            return by_cluster.swapaxes(2, 3) @ by_cluster

        scores = products(leverage * (shares - groups.of_rows(means)))
        least = rows.least_variance * working * means * (1 - means)
        least += (means * (1 - means) == 0) * error_at_limit(groups.sums(rows.draws * frequency)) ** 2
        return cls(
            means=means + 0 * working,
            working=working,
            least_variance=least,
            scores=scores,
            leverages=products(leverage),
            known=rows.known,
        )

    def pair(self, base: Array, other: Array) -> tuple[Estimate, Estimate]:
        """The difference and the log ratio, from the (sites, K) groups `base` to the groups `other`."""
        pair = np.array([base, other])
        means, working, least = (_pick(values, pair) for values in (self.means, self.working, self.least_variance))
        working /= working.sum(axis=0)
        leverages = _pick(self.leverages, pair, pair)
        # The share of the variance that the residuals keep, and its degrees of freedom.
        freedom = 1 - (working * leverages).sum(axis=0)
        df = np.maximum(freedom / _combined(self.leverages, pair, working), 1)
        freedom = np.where(leverages.max(axis=0) < 1 - NO_RESIDUAL, freedom, np.nan)

        def estimate(value: Array, slopes: Array) -> Estimate:
            least_error = np.sqrt((slopes**2 * least).sum(axis=0))
            if self.known:
                return Estimate(value, least_error, df + np.inf, least_error)
            error = np.sqrt(np.maximum(_combined(self.scores, pair, slopes), 0) / freedom)
            return Estimate(value, error, df, least_error)

        signs = np.array([-1.0, 1.0])[:, None, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_ratio = estimate(np.log(means[1] / means[0]), signs / (means + TINY**0.25))
        return estimate(means[1] - means[0], signs), log_ratio

    def furthest(self, reference: int | None) -> tuple[Array, Array]:
        """The (sites, K) groups that an effect runs from and to.

        It runs from the `reference` to the group furthest from it. Without one, it runs from the first of two groups,
        or from the least of more. A group of one row or cluster is passed over wherever the test passes over it.
        """
        present = ~np.isnan(self.means)
        own = self.leverages if self.leverages.ndim == 3 else self.leverages.diagonal(0, 2, 3)
        replicated = present & ((own < 1 - NO_RESIDUAL) | self.known)
        tested = np.where(replicated.sum(axis=2, keepdims=True) > 1, replicated, present)
        least = np.where(tested, self.means, 2).argmin(axis=2)
        base = np.where(tested.sum(axis=2) > 2, least, tested.argmax(axis=2))
        if reference is not None:
            passed_over = (present & ~tested)[..., reference]
            base = np.where(passed_over, base, reference)
        distance = np.where(tested, np.nan_to_num(np.abs(self.means - _pick(self.means, base)[..., None])), -1)
        np.put_along_axis(distance, base[..., None], -2, 2)
        return base, distance.argmax(axis=2)


def _pick(values: Array, *groups: Array) -> Array:
    """At (..., sites, K) positions on the axes of groups."""
    sites, categories = np.ogrid[: len(values), : values.shape[1]]
    return values[sites, categories, *groups[: values.ndim - 2]]


def _combined(products: Array, pair: Array, factors: Array) -> Array:
    """The sum of squares of a combination of two groups' terms."""
    own = (factors**2 * _pick(products, pair, pair)).sum(axis=0)
    return own if products.ndim == 3 else own + 2 * factors.prod(axis=0) * _pick(products, *pair)
