"""A response, regressed on the null and the full model of a hypothesis by weighted least squares.

There are three: the shares, their working residuals under a logit model, and the log odds.
"""

from typing import NamedTuple

import numpy as np

from polya._inference.hypotheses import Hypothesis
from polya._inference.sites import weighted_mean
from polya._inference.units import NEGLIGIBLE_SHARE
from polya._inference.weights import WeightedSites
from polya._numerics.least_squares import Projection
from polya._numerics.types import TINY, Array

# A row with this share of the mean variance is separated. The null's fit stops about a hundred times below it.
SEPARATED = 1e-3


class Regressed(NamedTuple):
    """Arrays broadcast to (sites, k, rows), and are scaled by the `root` of each row's weight."""

    root: Array
    null: Projection
    full: Projection
    change: Array  # what the tested contrasts add to the fit
    residual: Array  # of the full model
    share: Array  # the part of a row's leverage that is due to the tested contrasts
    contrasts: Array  # (sites,): their number
    unit: Array | float = 1.0  # what the response was divided by
    noise: Array | float = 1.0  # a row's variance at rho = 0
    level: Array | float = 1.0  # its variance at the full model's mean, over that at the null's

    @classmethod
    def of(cls, response: Array, root: Array, hypothesis: Hypothesis) -> "Regressed":
        null, full = hypothesis.projections(root)
        fitted = full.fit(response)
        share = full.leverage() - null.leverage()
        share *= share > NEGLIGIBLE_SHARE
        change = fitted - null.fit(response)
        return cls(
            root=root,
            null=null,
            full=full,
            change=change,
            residual=response - fitted,
            share=share,
            contrasts=share.sum(axis=2).max(axis=1),
        )


def of_shares(shares: Array, pooled: Array, rows: WeightedSites, hypothesis: Hypothesis) -> Regressed:
    """A linear model of the shares. It serves for groups too, where the link makes no difference."""
    root = np.sqrt(rows.weights * rows.sites.frequency)
    unit = np.sqrt(_variance(pooled))
    offset = pooled if hypothesis.null.offset is None else hypothesis.null.offset
    fit = Regressed.of((shares - offset) * (root / unit), root, hypothesis)
    unscaled = unit / (root + (root == 0))
    mean = typical = pooled
    if not hypothesis.null.is_constant:
        mean = shares - (fit.change + fit.residual) * unscaled
        typical = weighted_mean(mean, fit.share)
    return fit._replace(
        unit=unit,
        noise=rows.weights / rows.totals * (_variance(mean) / unit**2),
        level=_variance(typical + fit.change * unscaled) / _variance(typical),
    )


def of_logits(shares: Array, mean: Array, rows: WeightedSites, hypothesis: Hypothesis) -> Regressed:
    """One step of Fisher scoring from the null model's `mean`, as a score test takes."""
    weights = rows.weights * rows.sites.frequency
    variance = _variance(mean)
    working = _working_variance(variance, weights)
    average = weighted_mean(working, weights) + TINY
    scale = np.sqrt(weights / working)
    fit = Regressed.of((shares - mean) * scale, np.sqrt(weights * working / average), hypothesis)
    step = shares - mean - fit.residual / (scale + (scale == 0))
    # Rows that the null model fits at 0 or 1, such as a pair that lacks the category, say nothing of the spread.
    spread = variance + np.abs(shares - mean)
    return fit._replace(
        share=fit.share * (spread > SEPARATED * weighted_mean(spread, fit.share)),
        unit=np.sqrt(average),
        noise=rows.weights / rows.totals * variance / working,
        level=_variance(mean + (step if hypothesis.full.saturated else step * variance / working)) / variance,
    )


def of_log_odds(rows: WeightedSites, hypothesis: Hypothesis) -> Regressed:
    """A linear model of the response that `log_odds` gives."""
    assert rows.log_odds is not None
    values, variance = rows.log_odds
    root = np.sqrt(rows.weights * rows.sites.frequency)
    offset = 0 if hypothesis.null.offset is None else hypothesis.null.offset
    return Regressed.of((values - offset) * root, root, hypothesis)._replace(noise=rows.weights * variance)


def _variance(mean: Array) -> Array:
    return np.maximum(mean * (1 - mean), 1e-30)


def _working_variance(variance: Array, weights: Array) -> Array:
    """Halfway from each row's p (1 − p) to their mean, in logs. Any choice gives the same score.

    With p (1 − p) itself, one odd sample would give its pair nearly all the leverage, and leave no residual.
    """
    mean = weighted_mean(variance, weights)
    return np.where(variance > SEPARATED * mean, np.sqrt(variance * np.maximum(mean, TINY**0.5)), variance)
