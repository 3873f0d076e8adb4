"""What the levels add to the error of a prediction or a contrast.

It is the variance of their effects given the coefficients, plus the terms of Kass and Steffey (1989) for the errors of
the standard deviations and the concentration. All is taken at the restricted posterior's peak.
"""

from typing import NamedTuple

import numpy as np

from polya._inference.estimates import Estimate
from polya._numerics.least_squares import squared_length
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns
from polya._regression.levels.equations import Equations, Levels


class LevelErrors(NamedTuple):
    cells: Levels  # with the next two, the `Equations`
    weights: Array
    std: Array
    absorbed: Array  # (P, levels): how far each effect falls when a coefficient rises by 1
    shifts: Array  # (n, P + levels): independent errors that move coefficients and effects together
    df: Array  # (F,): each factor's levels, less the coefficients that vary between them

    def of_rows(self, x: Columns) -> tuple[Columns, Array]:
        """The rows' loadings on the coefficients, with the effects following them; and the variance that is left."""
        rows = self.levels(x)
        of_columns, of_levels = np.split(self.shifts, [len(x.dense)], axis=1)
        shifted = squared_length((of_columns @ x.dense + rows.times(of_levels)).T)
        return Columns(x.dense - rows.times(self.absorbed)), self.equations.variance(rows) + shifted

    def of_sum(self, dense: Array, levels: Array) -> tuple[Array, Array]:
        """The same for functions with these (k, P) and (k, levels) gradients."""
        scaled = self.equations.scale * levels
        shifted = squared_length(np.hstack([dense, levels]) @ self.shifts.T)
        return dense - levels @ self.absorbed.T, (self.equations.solve(scaled) * scaled).sum(axis=1) + shifted

    def of_new(self, x: Columns) -> tuple[Array, Array]:
        """The variance of the rows' new levels, and the sum of its parts' squares over their degrees of freedom."""
        parts = self.std[:, None] ** 2 * self.levels(x).are_new
        return parts.sum(axis=0), (1 / self.df) @ parts**2

    @property
    def equations(self) -> Equations:
        return Equations(self.cells, self.weights, self.std)

    def levels(self, x: Columns) -> Levels:
        return Levels.of(x, self.cells.factor)


def widened(estimate: Estimate, variance: Array, squares: Array | float = 0.0) -> Estimate:
    """By an independent variance, with Satterthwaite's (1946) degrees of freedom."""
    own = estimate.error**2
    df = (own + variance + 1e-100) ** 2 / (own**2 / estimate.df + squares + TINY**0.75)
    return Estimate(estimate.value, np.sqrt(own + variance), df, np.sqrt(estimate.least_error**2 + variance))
