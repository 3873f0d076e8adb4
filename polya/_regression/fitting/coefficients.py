"""The fit of a regression, and its coefficients and predictions, with their limits where they are unbounded."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array
from polya._regression.fitting.design import Columns, Design, Scaling
from polya._regression.fitting.information import Covariance, Layout
from polya._regression.fitting.likelihood import RegressionModel, predictions
from polya._regression.fitting.newton import TOLERANCE, Flat, NewtonResult, flat_directions, maximise, newton_raphson
from polya._regression.fitting.separation import Separation
from polya._regression.levels.effects import LevelEffects

# A row is fitted with certainty if its other categories have less than this proportion.
_CERTAIN = 1e-6
# Such a row is scaled down if a covariate of it is this many times the largest of the other rows.
_FAR_OUT = 1e3


class Solution(NamedTuple):
    """A maximum, with the model and the design of its means, in whose basis it is given."""

    model: RegressionModel
    mean: Design
    optimum: NewtonResult


class Coefficients(NamedTuple):
    """Plain arrays, of which none has an entry for each row."""

    parameters: Array  # in the bases of the designs, and finite
    mean: Scaling
    spread: Scaling
    covariance: Covariance  # the inverse of the observed information
    separation: Separation
    estimate: Array  # of the terms: ±inf where unbounded, and NaN where the data do not determine even the sign
    std_error: Array
    levels: LevelEffects | None = None  # of random intercepts

    @classmethod
    def of(cls, solution: Solution, spread: Scaling) -> "Coefficients":
        model, design, optimum = solution
        mean = design.scaling
        covariance, flat = flat_directions(model, optimum)
        separation, x, z = Separation.of(model, optimum.parameters, flat), mean.terms, spread.to_terms.T
        reference = np.full(x.width, model.layout.free)
        limit = np.append(-separation.of_leads(x, reference)[:-1], separation.of_spread(z))
        variance = np.append(covariance.of_ratios(x), np.diag(covariance.of_spread(z)))
        std_error = np.where(limit == 0, np.sqrt(np.abs(variance)), np.nan)
        if not optimum.converged:
            # Short of convergence, little information is no proof of a limit.
            limit, separation = (
                0 * variance,
                Separation.of(model, optimum.parameters, Flat(0 * flat.own, flat.shared[:0])),
            )
        found = cls(optimum.parameters, mean, spread, covariance, separation, limit, std_error)
        return found._replace(estimate=found.to_terms(optimum.parameters) + limit)

    @property
    def layout(self) -> Layout:
        return self.covariance.layout

    def to_terms(self, parameters: Array) -> Array:
        """For (..., parameters)."""
        mean, spread = self.layout.split(parameters)
        mean = self.mean.terms.times(mean).reshape(*spread.shape[:-1], self.layout.size - self.layout.spread)
        return np.concatenate([mean, spread @ self.spread.to_terms.T], axis=-1)

    def proportions(self, x: Columns, offset: Array | None) -> Array:
        """(K, rows), for covariates in the basis. A row is NaN where the fitted data do not determine its limit."""
        p = self.short_of_limits(x, offset)
        if not self.separation.exists:
            return p
        limit = self.separation.of_leads(x, p.argmax(axis=0))
        p = np.where(limit == 0, p, np.where(limit == np.inf, 0, np.nan))
        return p / p.sum(axis=0)

    def short_of_limits(self, x: Columns, offset: Array | None) -> Array:
        """The proportions at the finite parameters."""
        if self.levels is not None:
            return self.levels.at(self.ratios(x, offset)[0], x)[0]
        return predictions(self.ratios(x, offset), np.zeros(1))[0]

    def ratios(self, x: Columns, offset: Array | None) -> Array:
        """The (K − 1, rows) log ratios there, without random intercepts."""
        ratios = x.times(self.layout.split(self.parameters)[0])
        return ratios if offset is None else ratios + offset

    def theta(self, z: Array) -> Array:
        """(rows,), for (Q, rows) covariates in the basis."""
        with np.errstate(over="ignore"):
            return np.exp(-(self.layout.split(self.parameters)[1] @ z + self.separation.of_spread(z)))


def best_fit(model: RegressionModel, mean: Design, spread: Design) -> Solution:
    """The maximum.

    A row far out on a covariate sets that covariate's scale. If it is then fitted with certainty, the slope rests on
    the other rows, and rounding hides their information. So they are fitted alone, in a basis that suits them, and
    the search goes on from there if that is no worse for the whole table.
    """
    optimum = maximise(model, mean, spread)
    found = Solution(model, mean, optimum)
    ratios = model.predictors(optimum.parameters)[0]
    certain = predictions(ratios, np.zeros(1))[0].max(axis=0) > 1 - _CERTAIN
    if not certain.any():
        return found
    sizes = np.abs(mean.terms.dense)
    usual = sizes[:, ~certain].max(axis=1, initial=0)
    # A column that is 0 in the other rows, to rounding, has no scale to go by.
    scaled = usual > 1e-14 * sizes.max(axis=1)
    excess = (sizes[scaled] / usual[scaled, None]).max(axis=0, initial=1)
    if excess.max() < _FAR_OUT:
        return found
    design = Design.of(mean.terms, mean.fractions / excess**2)
    rescaled = replace(model, mean=design.columns)
    start = np.append(np.zeros(model.layout.size - model.layout.spread), model.layout.split(optimum.parameters)[1])
    start = newton_raphson(rescaled.rows(np.flatnonzero(excess < _FAR_OUT)), start, TOLERANCE).parameters
    if not rescaled.derivatives(start).value > optimum.value - 1e-6:
        return found
    further = newton_raphson(rescaled, start, TOLERANCE)
    return Solution(rescaled, design, further._replace(n_iter=optimum.n_iter + further.n_iter))
