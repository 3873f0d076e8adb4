"""What the fitted rows are worth to a prediction, in independent draws, and what they leave open about rho.

The delta method gives a prediction at a limit of 0 or 1 no error at all. Its effective draws stay finite there, so
they give it a bound. They also give a row's prior its uncertainty.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polya._estimation.integration import POINTS, refine, step_per_sd
from polya._estimation.priors import Logistic
from polya._estimation.scales import effective_draws
from polya._information.hyperposterior import NEGLIGIBLE, Hyperposterior, gauss_rule
from polya._numerics.least_squares import Partition
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.inference.freedom import LeastSquares

# With a standard deviation below this, the posterior of log theta is nearly normal, and a short grid will do.
_NEARLY_NORMAL, _FEW_POINTS = 0.3, 11


class Worth(NamedTuple):
    # The first has the rows' effective draws as weights. The rest have those times p (1 − p), for each of `limited`.
    fits: list[LeastSquares]
    limited: Array  # the categories that have a proportion of 0 or 1 in some fitted row
    nodes: Array | None  # (3, J), if one rho was fitted: weights, theta, and the draws there over those of `fits`

    @classmethod
    def of(
        cls, found: Coefficients, model: RegressionModel, clusters: Partition | None, draws: Array, nodes: Array | None
    ) -> "Worth":
        """`nodes` lacks its last row."""
        x = model.mean
        limited = np.flatnonzero(at_limit(found.proportions(x, model.offset)).any(axis=1))
        weights = [draws, *draws * _variance(found, x, model.offset)[limited]]
        if nodes is not None:
            nodes = with_gain(nodes, model, clusters, draws)
        return cls([LeastSquares.of(x, own) for own in weights], limited, nodes)

    def of_rows(self, found: Coefficients, x: Columns, offset: Array | None) -> Array:
        """(K, rows): the draws behind each prediction.

        Toward a limit, a fitted row counts for less if its offset or covariates give it a lower rate than the
        prediction's. The ratio of the two rates is known, though both tend to 0.
        """
        variance = _variance(found, x, offset)
        limits = at_limit(found.proportions(x, offset))
        plain, *others = (fit.whitened(x.dense.T, x.indicators())[2] for fit in self.fits)
        inverse = np.tile(plain, (len(variance), 1))
        for k, own in zip(self.limited, others, strict=True):
            inverse[k] = np.maximum(plain, limits[k] * variance[k] * own)
        return 1 / (inverse + 1e-100)

    def of_mean(self, found: Coefficients, x: Columns, offset: Array | None, fractions: Array) -> Array:
        """(K,): the same for a mean of the rows' predictions, where that is at a limit."""

        def of_sum(fit: LeastSquares, factors: Array) -> float:
            return fit.whitened(*np.split(x.sums(factors[None]), [len(x.dense)], axis=1))[2].item()

        variance = _variance(found, x, offset) * fractions
        inverse = np.full(len(variance), of_sum(self.fits[0], fractions))
        for k, fit in zip(self.limited, self.fits[1:], strict=True):
            inverse[k] = max(inverse[k], of_sum(fit, variance[k]) / (variance[k].sum() + TINY))
        return 1 / (inverse + 1e-100)

    def for_new_rows(self, n_categories: int) -> "Worth":
        """Under the prior of `Fit.predict_interval`, which is the weak prior over what a row is worth at each theta."""
        nodes = self.nodes
        if nodes is not None:
            weights = nodes[0] / nodes[2]
            nodes = np.vstack([weights / weights.sum(), nodes[1:]])
        return self._replace(limited=np.arange(n_categories), nodes=nodes)

    def prior(self, draws: Array, proportions: Array, theta: Array) -> Hyperposterior:
        """With a group for each row, from (K, rows) `of_rows` and predicted proportions, and its theta."""
        weight, gain = np.ones((2, 1, 1))
        if self.nodes is not None:
            weight, theta, gain = self.nodes[..., None]
        # A prediction far outside the fitted rows is still worth a draw, or its law would be no Dirichlet.
        draws = np.maximum(gain * draws.min(axis=0), 1)
        # A category that reaches a limit gets a part of a draw in every row, so that the rows keep their order.
        p = np.tile(proportions, (len(draws), 1, 1))
        p[:, self.limited] += 1 / (len(proportions) * draws[:, None])
        p /= p.sum(axis=1, keepdims=True)
        weight, theta = (np.broadcast_to(part, draws.shape) for part in (weight, theta))
        return Hyperposterior(weight, theta, p, 1 / (1 + draws))


def with_gain(nodes: Array, model: RegressionModel, clusters: Partition | None, draws: Array) -> Array:
    """Adds the last row of `Worth.nodes`."""
    # A cluster counts as one row with all its counts, which errs on the safe side.
    copies, totals = model.frequency, model.totals
    if clusters is not None:
        totals = np.maximum(clusters.sums((copies * totals)[None, None])[0, 0], 1)
        copies = np.ones(len(totals))
    gain = [(copies * effective_draws(totals, theta / (1 + theta))).sum() / draws.sum() for theta in nodes[1]]
    return np.vstack([nodes, gain])


def at_limit(proportions: Array) -> Array:
    return (proportions == 0) | (sum_of_others(proportions, axis=0) == 0)


def _variance(found: Coefficients, x: Columns, offset: Array | None) -> Array:
    """(K, rows): p (1 − p) where the search stopped, which is short of any limit."""
    p = found.short_of_limits(x, offset)
    return p * sum_of_others(p, axis=0)


def theta_nodes(model: RegressionModel, loglik: Callable[[float], float], peak: float, information: float) -> Array:
    """(2, J) weights and values of theta: the Gauss rule of a likelihood of its log, times the weak prior of `fit`."""
    if information > 1 / NEGLIGIBLE:
        return np.array([[1.0], [np.exp(peak)]])
    prior = Logistic(-np.average(np.log(model.totals), weights=model.frequency))
    centre, deviation, points = float(prior.location), 2.1, POINTS
    if information > _NEARLY_NORMAL**-2:
        centre, deviation, points = peak, 1.3 / np.sqrt(information), _FEW_POINTS

    def log_density(grid: Array, _: Array) -> Array:
        return prior.log_density(grid) + np.vectorize(loglik)(grid)

    grid = refine(log_density, np.array([centre]), np.array([deviation * step_per_sd(points)]), points)
    log_theta, weights = gauss_rule(*grid)
    return np.array([weights[:, 0], np.exp(log_theta[:, 0])])
