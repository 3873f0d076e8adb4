"""What the fitted rows are worth to a prediction, in independent draws, and what they leave open about rho.

The delta method gives a prediction at a limit of 0 or 1 no error at all. Its effective draws stay finite there, so
they give it a bound. They also give a row's prior its uncertainty.
"""

from typing import NamedTuple

import numpy as np

from polya._information.hyperposterior import Hyperposterior
from polya._numerics.special import sum_of_others
from polya._numerics.types import TINY, Array
from polya._regression.fitting.coefficients import Coefficients
from polya._regression.fitting.design import Columns
from polya._regression.fitting.likelihood import RegressionModel
from polya._regression.inference.freedom import LeastSquares


class Worth(NamedTuple):
    # The first has the rows' effective draws as weights. The rest have those times p (1 − p), for each of `limited`.
    fits: list[LeastSquares]
    limited: Array  # the categories that have a proportion of 0 or 1 in some fitted row
    nodes: Array | None  # (3, J), if one rho was fitted: weights, theta, and the draws there over those of `fits`

    @classmethod
    def of(cls, found: Coefficients, model: RegressionModel, draws: Array, nodes: Array | None) -> "Worth":
        x = model.mean
        limited = np.flatnonzero(at_limit(found.proportions(x, model.offset)).any(axis=1))
        weights = [draws, *draws * _variance(found, x, model.offset)[limited]]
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


def at_limit(proportions: Array) -> Array:
    return (proportions == 0) | (sum_of_others(proportions, axis=0) == 0)


def _variance(found: Coefficients, x: Columns, offset: Array | None) -> Array:
    """(K, rows): p (1 − p) where the search stopped, which is short of any limit."""
    p = found.short_of_limits(x, offset)
    return p * sum_of_others(p, axis=0)
