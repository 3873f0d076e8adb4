"""The likelihood when the proportions' log ratios and log A are linear in covariates, with exact derivatives.

The last category is the reference. The parameters are each other category's coefficients in turn, then log A's.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polya._distributions import mass
from polya._numerics.rising import rising_terms
from polya._numerics.types import Array

_CELLS_AT_ONCE = 2**14
_FEWEST_ROWS = 256
# Beyond these the law is at its limit to rounding error, and within them no term overflows.
_LEAST_LOG_RATIO = -200.0
_LOG_CONCENTRATION_LIMIT = 65.0


class Derivatives(NamedTuple):
    value: float  # without the multinomial coefficient
    gradient: Array
    information: Array


def predictions(mean: Array, log_concentration: Array) -> tuple[Array, Array]:
    """(K, rows) proportions and (rows,) A, from (K − 1, rows) log ratios and log A."""
    ratios = np.zeros((len(mean) + 1, mean.shape[1]))
    ratios[:-1] = mean
    ratios -= ratios.max(axis=0)
    proportions = np.exp(np.maximum(ratios, _LEAST_LOG_RATIO))
    proportions /= proportions.sum(axis=0)
    return proportions, np.exp(np.clip(log_concentration, -_LOG_CONCENTRATION_LIMIT, _LOG_CONCENTRATION_LIMIT))


@dataclass(frozen=True, eq=False)
class RegressionModel:
    counts: Array  # (K, rows)
    totals: Array
    weights: Array | None
    mean: Array  # (P, rows)
    concentration: Array  # (Q, rows)

    def split(self, parameters: Array) -> tuple[Array, Array]:
        """(K − 1, P) and (Q,)."""
        size = (len(self.counts) - 1) * len(self.mean)
        return parameters[:size].reshape(len(self.counts) - 1, len(self.mean)), parameters[size:]

    def rows(self, rows: slice | Array) -> "RegressionModel":
        weights = None if self.weights is None else self.weights[rows]
        mean, concentration = self.mean[:, rows], self.concentration[:, rows]
        return RegressionModel(self.counts[:, rows], self.totals[rows], weights, mean, concentration)

    def blocks(self) -> list["RegressionModel"]:
        step = max(_CELLS_AT_ONCE // len(self.counts), _FEWEST_ROWS)
        return [self.rows(slice(start, start + step)) for start in range(0, len(self.totals), step)]

    def constant(self, basis: Array) -> Array:
        """The coefficients of an orthonormal basis that come nearest to a predictor of 1 in every row."""
        return basis.mean(axis=1) if self.weights is None else basis @ self.weights / self.weights.sum()

    def spans_constant(self, basis: Array) -> bool:
        return bool(abs((self.constant(basis) ** 2).sum() - 1) < 1e-9)

    def predictors(self, parameters: Array) -> tuple[Array, Array]:
        mean, concentration = self.split(parameters)
        return mean.dot(self.mean), concentration.dot(self.concentration)

    def loglik(self, parameters: Array) -> float:
        """Multinomial coefficient included, and exact for any totals."""
        total = 0.0
        for block in self.blocks():
            proportions, concentration = predictions(*block.predictors(parameters))
            total += block._sum(mass.logpmf(block.counts.T, block.totals, proportions.T, concentration))
        return total

    def derivatives(self, parameters: Array) -> Derivatives:
        free, terms = len(self.counts) - 1, len(self.mean)
        size = free * terms
        value, gradient, hessian = 0.0, np.zeros(len(parameters)), np.zeros((len(parameters), len(parameters)))
        within = np.zeros((free, terms, terms))
        for block in self.blocks():
            p, concentration = predictions(*block.predictors(parameters))
            cells = rising_terms(p * concentration, block.counts.astype(float))
            own = rising_terms(concentration, block.totals.astype(float))
            value += block._sum(cells[0].sum(axis=0) - own[0])
            scale = 1.0 if block.weights is None else block.weights
            first, second, own_first, own_second = (part * scale for part in (*cells[1:], *own[1:]))
            firsts, seconds, p, x, z = first.sum(axis=0), second.sum(axis=0), p[:-1], block.mean, block.concentration

            gradient[:size] += (first[:-1] - p * firsts).dot(x.T).ravel()
            gradient[size:] += z.dot(firsts - own_first)
            # In the log ratios a row's Hessian is a diagonal plus p·vᵀ + v·pᵀ.
            v = p * ((seconds + firsts) / 2) - second[:-1]
            hessian[:size, :size] += by_parameter(p, x).dot(by_parameter(v, x).T)
            within += by_parameter(second[:-1] - p * firsts, x).dot(x.T).reshape(within.shape)
            hessian[:size, size:] += by_parameter(second[:-1] - p * seconds, x).dot(z.T)
            hessian[size:, size:] += (z * ((seconds - own_second) / 2)).dot(z.T)
        hessian += hessian.T
        places = np.arange(size).reshape(free, terms)
        hessian[places[:, :, None], places[:, None, :]] += within
        return Derivatives(value, gradient, -hessian)

    def row_scores(self, parameters: Array) -> tuple[Array, Array]:
        """The derivatives of one copy of each row in its (K − 1, rows) log ratios, and in its log A."""
        p, concentration = predictions(*self.predictors(parameters))
        first = rising_terms(p * concentration, self.counts.astype(float))[1]
        firsts = first.sum(axis=0)
        return (first - p * firsts)[:-1], firsts - rising_terms(concentration, self.totals.astype(float))[1]

    def _sum(self, values: Array) -> float:
        return float(values.sum() if self.weights is None else values.dot(self.weights))


def by_parameter(by_category: Array, by_term: Array) -> Array:
    """Every product of a row of each, in the order of the parameters."""
    return (by_category[:, None] * by_term).reshape(-1, by_term.shape[1])
