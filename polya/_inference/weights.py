"""Each row's weight, which says what a mean proportion is. The weights depend on the model, and on no hypothesis.

By default a row of total n has the weight n / (1 + (n − 1) rho) of Williams (1982), which is the most efficient. It
estimates the mean of the rows' shares, and the pooled share, so long as a row's share does not depend on its total.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import chdtri

from polya._estimation.scales import effective_draws
from polya._inference.hypotheses import MeanModel
from polya._inference.sites import Sites, occurring, weighted_mean
from polya._numerics.f_law import t_quantile, wilson_bound
from polya._numerics.least_squares import Partition, Projection, dot, squared_length
from polya._numerics.types import TINY, Array

Per = Literal["auto", "row", "draw"]
PERS = ("auto", "row", "draw")
Scale = Literal["proportion", "log odds"]

# A row or cluster whose leverage is this near to 1 has no residual.
NO_RESIDUAL = 1e-7
# Shares that do not depend on the totals are taken to in about this part of tables, or fewer.
_FALSE_ALARMS = 0.01


class Weighting(NamedTuple):
    """What the caller asked for."""

    per: Per = "auto"
    rho: float | None = None  # if it is known; the model is then taken as true
    scale: Scale = "proportion"


class LogOdds(NamedTuple):
    values: Array
    variance: Array  # from sampling alone


class WeightedSites(NamedTuple):
    """Arrays are (sites, 1, rows) unless they say otherwise."""

    sites: Sites
    totals: Array
    shares: Array  # (sites, k, rows); of two categories, only the first
    weights: Array  # of one copy of a row
    draws: Array  # the independent draws that it is worth, which are its efficient weight
    lone: Array  # whether the model fits the row exactly, whatever its counts, as it does a group of one
    rho: Array  # (sites,): the moment estimate about the model's means; NaN where the rows say nothing of it
    per: Array  # (sites,): positions in PERS. "auto" becomes "row" where the shares depend on the totals
    known: bool  # whether rho was given and the rows are independent, so that the model is taken as true
    log_odds: LogOdds | None = None  # the response, if it is not the shares

    @property
    def least_variance(self) -> Array:
        """(sites, 1, 1): no row's share has a variance below this, times p (1 − p) over its weight."""
        least = self.weights / (self.draws if self.known else self.totals)
        return np.where(self.sites.frequency > 0, least, 1).min(axis=2, keepdims=True)


class _Residuals(NamedTuple):
    """The residuals of a first fit, whose weights take the rho that doubles a typical row's variance."""

    values: Array  # (sites, k, rows)
    variance: Array  # (sites, k, rows): p (1 − p) at the fitted means
    weights: Array  # of a row with all its copies
    leverage: Array  # likewise
    importance: Array  # (sites, k): what makes a sum over the categories Pearson's chi-square
    projection: Projection


def weigh(
    sites: Sites, model: MeanModel, weighting: Weighting, fit: Callable[[Array, Array], Array] | None = None
) -> WeightedSites:
    """Find rho and each row's weight.

    `fit` gives the means for some shares and weights, if the caller has a quicker way than the `model`'s own.
    """
    totals = sites.totals
    frequency = sites.frequency
    shares = sites.counts[:, : 1 if sites.counts.shape[1] == 2 else None] / totals
    per = np.full(len(totals), PERS.index(weighting.per), np.int8)
    if weighting.rho is not None:
        weights = effective_draws(totals, weighting.rho)
        rho = np.full(len(totals), weighting.rho)
        lone = np.zeros(totals.shape, bool)
        return WeightedSites(
            sites=sites,
            totals=totals,
            shares=shares,
            weights=weights,
            draws=weights,
            lone=lone,
            rho=rho,
            per=per,
            known=sites.clusters is None,
        )

    # Estimated counts can sum to less than one draw.
    n = np.maximum(totals, 1)
    typical = _harmonic_mean(n, frequency)
    first = effective_draws(n, 1 / (1 + typical))
    residuals = _first_fit(shares, first * frequency, model, fit or model.means)
    freedom = np.maximum(frequency - residuals.leverage, 0)
    observed = dot(residuals.values**2, residuals.weights)
    rho = _correlation(observed, residuals.variance * (freedom * first / n), n, residuals.importance)
    draws = discounted(n, rho, freedom.sum(axis=2, keepdims=True), typical)
    if sites.clusters is not None:
        inflation = first / effective_draws(n, np.nan_to_num(rho)[:, None, None])
        draws *= _cluster_discount(sites.clusters, frequency, residuals, inflation)
    if weighting.per == "auto":
        per[_depends_on_totals(n, frequency, sites.clusters, residuals)] = PERS.index("row")
    weights = totals if weighting.per == "draw" else np.where(per[:, None, None] == PERS.index("row"), 1.0, draws)
    lone = fitted_exactly(residuals.leverage, frequency)
    return WeightedSites(
        sites=sites,
        totals=totals,
        shares=shares,
        weights=weights,
        draws=draws,
        lone=lone,
        rho=rho,
        per=per,
        known=False,
    )


def error_at_limit(draws: Array | float) -> Array:
    """A proportion of 0 or 1 has no residuals. This is the error whose 95% margin reaches Wilson's bound."""
    return wilson_bound(draws, 0.95) / t_quantile(np.inf, 0.95)


def fitted_exactly(leverage: Array, frequency: Array) -> Array:
    return (frequency > 0) & (frequency - leverage <= NO_RESIDUAL * frequency)


def _first_fit(shares: Array, weights: Array, model: MeanModel, fit: Callable[[Array, Array], Array]) -> _Residuals:
    means = fit(shares, weights)
    pooled = weighted_mean(shares, weights)[..., 0]
    occurs = occurring(shares, weights)
    projection = model.projection(np.sqrt(weights))
    return _Residuals(
        values=(shares - means) * occurs[..., None],
        variance=means * (1 - means),
        weights=weights,
        leverage=projection.leverage(),
        importance=occurs / np.where(occurs, pooled, 1),
        projection=projection,
    )


def _correlation(observed: Array, independent: Array, draws: Array, importance: Array) -> Array:
    """The rho at which a sum of squares has its expectation, Σ `independent` × (1 + (draws − 1) rho)."""
    excess = dot(observed - independent.sum(axis=2), importance)
    slope = dot(dot(independent, draws - 1), importance)
    return np.divide(excess, slope, out=np.full(len(slope), np.nan), where=slope > 1e-8).clip(0, 1)


def discounted(draws: Array, rho: Array, df: Array, typical: Array) -> Array:
    """Williams's weights. rho is raised by its standard error at 0, lest a low estimate let the deepest row rule."""
    addition = np.sqrt(2 / np.maximum(df, 2)) / typical
    return effective_draws(draws, np.minimum(np.nan_to_num(rho)[:, None, None] + addition, 1))


def _cluster_discount(clusters: Partition, frequency: Array, residuals: _Residuals, inflation: Array) -> Array:
    """The factor by which a row's weight falls because the rows of its cluster are correlated.

    It is Williams's weight again, with a cluster's rows as its draws. Each row has the `inflation` of its own draws.
    """
    weights = residuals.weights
    sums = clusters.sums(weights) + TINY
    # Kish's effective number, for rows of unequal weight.
    rows = np.maximum(sums**2 / (clusters.sums(weights**2 / (frequency + (frequency == 0))) + TINY), 1)
    present = clusters.sums(frequency) > 0
    typical = _harmonic_mean(rows, present)
    freedom = present * np.maximum(1 - clusters.sums(residuals.leverage), 0)
    first = effective_draws(rows, 1 / (1 + typical)) / rows / sums
    observed = dot(clusters.sums(weights * residuals.values) ** 2, first)
    independent = clusters.sums(weights * inflation * residuals.variance) * (freedom * first)
    rho = _correlation(observed, independent, rows, residuals.importance)
    return clusters.of_rows(discounted(rows, rho, freedom.sum(axis=2, keepdims=True), typical) / rows)


def _depends_on_totals(totals: Array, frequency: Array, clusters: Partition | None, residuals: _Residuals) -> Array:
    """Would other weights change the estimates by more than chance? This is DuMouchel and Duncan's (1983) test.

    The two covariates are those that turn the first weights into the weights per draw, and per row.
    """
    found = np.zeros(len(totals), bool)
    # Bonferroni's level. A weighted mean of chi-squares has no longer a tail than one (Székely and Bakirov 2003).
    critical = chdtri(1, _FALSE_ALARMS / 2 / np.maximum(np.count_nonzero(residuals.importance, axis=1), 1))[:, None]
    # The statistic is at most the number of rows.
    if frequency.sum(axis=2).max() < critical.min():
        return found
    root = np.sqrt(residuals.weights)
    for covariate in (root * totals, root / totals):
        unexplained = covariate - residuals.projection.fit(covariate)
        scores = residuals.values * (unexplained * (np.abs(unexplained) > 1e-9 * covariate))
        if clusters is None:
            variance = dot(scores**2, residuals.leverage / (frequency + (frequency == 0)))
        else:
            variance = squared_length(clusters.sums(scores * np.sqrt(residuals.leverage)))
        # Residuals are no smaller than rounding leaves them.
        variance += 1e-16 * dot(unexplained**2, residuals.leverage)
        found |= (squared_length(residuals.projection.fit(scores)) > critical * variance).any(axis=1)
    return found


def _harmonic_mean(values: Array, weights: Array) -> Array:
    return 1 / np.maximum(weighted_mean(1 / values, weights), 1e-100)
