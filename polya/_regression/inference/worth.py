"""What the fitted rows are worth to a prediction, in independent draws, and what they leave open about rho.

The delta method gives a prediction at a limit of 0 or 1 no error at all. Its effective draws stay finite there, so
they give it a bound. They also give a row's prior its uncertainty. Both uses are our own: see "Bands and contrasts"
in docs/mathematics.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polya._estimation.integration import POINTS
from polya._estimation.priors import Logistic
from polya._estimation.scales import effective_draws
from polya._information.hyperposterior import NEGLIGIBLE, Hyperposterior, gauss_rule
from polya._numerics.least_squares import dot
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.inference.rows import Rows

# A posterior of log theta is followed until its log density has fallen so far.
_FALL = 12.0
# With a standard deviation below this it is nearly normal, and a short grid about its peak will do.
_NEARLY_NORMAL, _FEW_POINTS = 0.3, 11
_LARGEST_LOG_THETA = 8.0
# Beside the largest. The root of a smaller one would be lost in rounding.
_LEAST_WEIGHT = 1e-26


class LeastSquares(NamedTuple):
    """The inverse information of a design, under each of M sets of weights."""

    whiten: Array  # (M, P, P), of the dense columns
    centres: Array  # (M, L, P): their weighted means in each absorbed level
    level_variance: Array  # (M, L)

    @classmethod
    def of(cls, x: Columns, weights: Array) -> "LeastSquares":
        """For (M, rows) weights, which may differ by many orders of magnitude."""
        weights, size = np.maximum(weights, _LEAST_WEIGHT * weights.max(axis=1, keepdims=True) + 1e-100), len(x.dense)
        whiten, centres = np.empty((len(weights), size, size)), np.empty((len(weights), x.n_levels, size))
        sums = x.level_sums(weights) if x.n_levels else weights[:, :0]
        for m, own in enumerate(weights):
            dense = x.dense.T
            if x.codes is not None:
                centres[m] = (x.level_sums(x.dense * own) / sums[m]).T
                dense = dense - np.pad(centres[m], ((0, 1), (0, 0)))[x.codes]
            whiten[m] = np.linalg.inv(np.linalg.qr(dense * np.sqrt(own)[:, None], mode="r"))
        return cls(whiten, centres, 1 / sums)

    def of_rows(self, m: int, x: Columns) -> Array:
        """The variance of each row's predictor."""
        dense, own = x.dense.T, np.zeros(1)
        if x.codes is not None:
            dense = dense - np.pad(self.centres[m], ((0, 1), (0, 0)))[x.codes]
            own = np.append(self.level_variance[m], 0)[x.codes]
        y = dense @ self.whiten[m]
        return dot(y, y) + own

    def of_sum(self, m: int, x: Columns, factors: Array) -> float:
        """The variance of the sum of the rows' predictors, each times its factor."""
        dense, levels = np.split(x.sums(factors[None])[0], [len(x.dense)])
        y = (dense - levels @ self.centres[m]) @ self.whiten[m]
        return float(y @ y + levels**2 @ self.level_variance[m])


class Worth(NamedTuple):
    # The first weights are the rows' effective draws. The rest are those times p (1 − p), for each of `limited`.
    fits: LeastSquares
    limited: Array  # the categories that have a proportion of 0 or 1 in some fitted row
    nodes: Array | None  # (3, J), if one rho was fitted: weights, theta, and the draws there over those at the peak

    @classmethod
    def of(cls, found: Coefficients, x: Columns, offset: Array | None, draws: Array, nodes: Array | None) -> "Worth":
        limited = np.flatnonzero(at_limit(found.proportions(x, offset)).any(axis=1))
        return cls(LeastSquares.of(x, np.vstack([draws, draws * _variance(found, x, offset)[limited]])), limited, nodes)

    def of_rows(self, found: Coefficients, x: Columns, offset: Array | None) -> Array:
        """(K, rows): the draws behind each prediction.

        Toward a limit, a fitted row counts for less if its offset or covariates give it a lower rate than the
        prediction's. The ratio of the two rates is known, though both tend to 0.
        """
        variance, limits = _variance(found, x, offset), at_limit(found.proportions(x, offset))
        inverse = np.tile(self.fits.of_rows(0, x), (len(variance), 1))
        for m, k in enumerate(self.limited, 1):
            inverse[k] = np.maximum(inverse[k], limits[k] * variance[k] * self.fits.of_rows(m, x))
        return 1 / (inverse + 1e-100)

    def of_mean(self, found: Coefficients, x: Columns, offset: Array | None) -> Array:
        """(K,): the same for the mean of the rows' predictions."""
        variance, limits = _variance(found, x, offset), at_limit(found.proportions(x, offset))
        rows = variance.shape[1]
        inverse = np.full(len(variance), self.fits.of_sum(0, x, np.full(rows, 1 / rows)))
        for m, k in enumerate(self.limited, 1):
            if limits[k].all():
                inverse[k] = max(inverse[k], self.fits.of_sum(m, x, variance[k] / rows) / (variance[k].mean() + TINY))
        return 1 / (inverse + 1e-100)

    def prior(self, draws: Array, proportions: Array, theta: Array) -> Hyperposterior:
        """With a group for each row, from (K, rows) `of_rows` and predicted proportions, and its theta."""
        weight, gain = np.ones((2, 1, 1))
        if self.nodes is not None:
            weight, theta, gain = self.nodes[..., None]
        # A prediction far outside the fitted rows is still worth a draw, or its law would be no Dirichlet.
        draws = np.maximum(gain * draws.min(axis=0), 1)
        # A category that reaches a limit gets a part of a draw in every row, so that the rows keep their order.
        p = proportions.copy()
        p[self.limited] += 1 / (len(p) * (weight * draws).sum(axis=0))
        p = np.broadcast_to(p / p.sum(axis=0), (len(draws), *p.shape))
        weight, theta = (np.broadcast_to(part, draws.shape) for part in (weight, theta))
        return Hyperposterior(weight, theta, p, 1 / (1 + draws))


def at_limit(proportions: Array) -> Array:
    return (proportions == 0) | (sum_of_others(proportions, axis=0) == 0)


def _variance(found: Coefficients, x: Columns, offset: Array | None) -> Array:
    """(K, rows): p (1 − p) where the search stopped, which is short of any limit."""
    p = found.short_of_limits(x, offset)
    return p * sum_of_others(p, axis=0)


def row_draws(rows: Rows, rho: Array | float) -> Array:
    """Each row's effective draws, with all its copies. A cluster counts as one row, which errs on the safe side."""
    draws = rows.model.frequency * rows.model.totals
    unit = (
        rows.model.totals
        if rows.clusters is None
        else rows.clusters.of_rows(rows.clusters.sums(draws[None, None]))[0, 0]
    )
    return draws * effective_draws(np.maximum(unit, 1), rho) / np.maximum(unit, 1)


def theta_nodes(rows: Rows, loglik: Callable[[float], float], peak: float, information: float) -> Array:
    """`Worth.nodes`: the Gauss rule of a likelihood of log theta, times the weak prior of `fit`."""
    if information > 1 / NEGLIGIBLE:
        return np.array([[1.0], [np.exp(peak)], [1.0]])
    prior = Logistic(-np.average(np.log(rows.model.totals), weights=rows.model.frequency))
    low, high, points = float(prior.location - _FALL), _LARGEST_LOG_THETA, POINTS
    if information > _NEARLY_NORMAL**-2:
        low, high, points = peak - 5 / np.sqrt(information), peak + 5 / np.sqrt(information), _FEW_POINTS
    while True:
        grid = np.linspace(low, high, points)
        values = prior.log_density(grid) + np.array([loglik(point) for point in grid])
        held = np.flatnonzero(values > values.max() - _FALL)
        if held[-1] - held[0] > points // 3 or high - low < 1e-3:
            break
        low, high = grid[max(held[0] - 1, 0)], grid[min(held[-1] + 1, points - 1)]
    weights = np.exp(values - values.max())
    log_theta, weights = (part[:, 0] for part in gauss_rule(grid[:, None], weights[:, None] / weights.sum()))
    draws = np.array([row_draws(rows, 1 / (1 + np.exp(-point))).sum() for point in (*log_theta, peak)])
    return np.array([weights, np.exp(log_theta), draws[:-1] / draws[-1]])
