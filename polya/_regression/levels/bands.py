"""The errors of predictions and contrasts that have random intercepts. They need no row.

To the coefficients' part they add the variance of the effects given the coefficients, and the terms of Kass and Steffey
(1989) for the errors of the standard deviations and the concentration. All is taken at the restricted posterior's peak.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polya._inference.estimates import Estimate
from polya._information.hyperposterior import Hyperposterior
from polya._numerics.f_law import t_quantile
from polya._numerics.least_squares import dot, squared_length
from polya._numerics.types import Array
from polya._regression.fitting.design import Columns
from polya._regression.inference.bands import Bands, Side
from polya._regression.inference.worth import Worth, at_limit
from polya._regression.levels.effects import LevelEffects, averaged
from polya._regression.levels.equations import Equations, Levels

# This stands in for rho = 0, where a row has its level's proportion, and with it that proportion's error.
_LEAST_THETA = 1e-15
# Far past this, the F law of older versions of SciPy is wrong.
_MOST_DF = 1e7


class LevelErrors(NamedTuple):
    cells: Levels  # with the next two, the `Equations`
    weights: Array
    std: Array
    absorbed: Array  # (P, levels): how far each effect falls when a coefficient rises by 1
    shifts: Array  # (n, P + levels): independent errors that move coefficients and effects together
    df: Array  # (F,): each factor's levels, less the coefficients that vary between them


@dataclass(frozen=True, eq=False)
class LevelBands(Bands):
    effects: LevelEffects
    errors: LevelErrors

    def of_effects(self, place: int) -> Estimate:
        """(1, levels), of the factor at that place."""
        own = np.flatnonzero(self.effects.factor == place)
        codes = self.effects.new_codes(len(own))
        codes[place] = own
        return self._of_known_levels(Columns(np.zeros((self.found.layout.dense, len(own))), random=codes), None)

    def prior(self, x: Columns, offset: Array | None, theta: Array, worth: Worth) -> Hyperposterior:
        """It has a group for each row, from its `theta` within its levels."""
        p = self.found.proportions(x, offset)
        estimate = self._log_odds(x, offset, p)
        std = estimate.margin(0.95)[0] / t_quantile(np.inf, 0.95)
        draws = 1 / (averaged(estimate.value[0], std**2)[1] + _LEAST_THETA) - 1
        draws = np.where(at_limit(p), worth.of_rows(self.found, x, offset), draws)
        prior = worth.prior(draws, p, np.maximum(theta, _LEAST_THETA))
        # The fit has not seen a new level's rows, so their own counts must tell how far it lies from the others.
        new = Levels.of(x, self.effects.factor).are_new.any(axis=0)
        theta = np.where(new, prior.predictive_theta, prior.theta)
        return prior._replace(theta=theta, uncertainty=prior.uncertainty * ~new)

    def _log_odds(self, x: Columns, offset: Array | None, p: Array) -> Estimate:
        """Those of a new level lie about its parent's."""
        parts = self.errors.std[:, None] ** 2 * Levels.of(x, self.effects.factor).are_new
        estimate = _widened(self._of_known_levels(x, offset), parts.sum(axis=0), (1 / self.errors.df) @ parts**2)
        return estimate._replace(value=estimate.value * [[1], [-1]] + 0 * p)

    def _of_known_levels(self, x: Columns, offset: Array | None) -> Estimate:
        """The (1, rows) log odds, without the new levels."""
        rows = Levels.of(x, self.effects.factor)
        of_columns, of_levels = np.split(self.errors.shifts, [len(x.dense)], axis=1)
        shifted = squared_length((of_columns @ x.dense + rows.times(of_levels)).T)
        # The effects follow the coefficients.
        moved = Columns(x.dense - rows.times(self.errors.absorbed))
        value = self.found.ratios(x, offset) + rows.times(self.effects.effects)
        estimate = self.estimate(value, lambda covariance: covariance.of_ratios(moved), moved.dense.T, None)
        return _widened(estimate, self._equations.variance(rows) + shifted)

    def _of_sides(self, value: Array, sides: list[Side], shares: list[Array], slopes: Array) -> Estimate:
        """A new level stands for the average of all, so its own variance is no part of the error."""
        gradient = np.zeros((2, self.errors.shifts.shape[1]))
        for (x, offset, fractions), p, slope in zip(sides, shares, slopes, strict=True):
            between = self.effects.at(self.found.ratios(x, offset)[0], x)[1]
            weights = slope[:, None] * p.prod(axis=0) * (1 - between) * fractions
            gradient += np.hstack([x.sums(weights), Levels.of(x, self.effects.factor).sums(weights)])
        of_columns, of_levels = np.split(gradient, [self.found.layout.dense], axis=1)
        moved = of_columns - of_levels @ self.errors.absorbed.T
        estimate = self.of_gradient(value, np.pad(moved, ((0, 0), (0, self.found.layout.spread))), moved)
        scaled = self._equations.scale * of_levels
        more = dot(self._equations.solve(scaled), scaled) + squared_length(gradient @ self.errors.shifts.T)
        return _widened(estimate, more)

    @cached_property
    def _equations(self) -> Equations:
        return Equations(self.errors.cells, self.errors.weights, self.errors.std)


def _widened(estimate: Estimate, variance: Array, squares: Array | float = 0.0) -> Estimate:
    """By an independent variance (Satterthwaite 1946). `squares` sums its parts' squares over their freedoms."""
    own = estimate.error**2
    df = 1 / ((own**2 / estimate.df + squares) / (own + variance + 1e-100) ** 2 + 1 / _MOST_DF)
    return Estimate(estimate.value, np.sqrt(own + variance), df, np.sqrt(estimate.least_error**2 + variance))
