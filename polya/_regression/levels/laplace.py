"""The likelihood of random intercepts, with the levels' effects integrated out by Laplace's approximation.

It is glmmTMB's (Kristensen et al. 2016): the curvature is the observed one, at the effects' mode.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from polya._estimation.priors import Logistic
from polya._numerics.least_squares import dot
from polya._numerics.products import thin_product
from polya._numerics.types import TINY, Array
from polya._regression.fitting.design import Columns
from polya._regression.fitting.information import Information
from polya._regression.fitting.likelihood import Derivatives, RegressionModel, RowTerms
from polya._regression.fitting.newton import TOLERANCE, NewtonResult, newton_raphson
from polya._regression.levels.equations import Equations, Levels

# Of the differences that give the rows' third derivatives, and the likelihood's second.
STEP = 1e-3
# In a row's log odds. A difference needs the mode less exactly, and so takes one step fewer.
_AT_THE_MODE = 1e-8
_NEAR_THE_MODE = 1e-5
# After a shorter step in every parameter, the last differences still serve the search.
_SAME_CURVATURE = 0.001
_MOST_NEAR_STEPS = 12
_LONGEST_STEP = 3.0
_MOST_STEPS = 100
# A coefficient that is integrated out has a normal prior of this precision, which keeps it finite under separation.
_PRECISION = 1e-4
# The rate of the gamma prior of a standard deviation, whose shape is 2 (Chung et al. 2013).
_RATE = 0.5


class Joint(NamedTuple):
    """The equations of P coefficients and the levels together, with the levels eliminated first."""

    equations: Equations
    absorbed: Array  # (P, levels): each column's regression on the standardised levels
    rest: Array  # (P, rows): what that leaves of it
    information: Array  # (P, P)

    def solve(self, of_rows: Array, penalty: Array, rows: Levels) -> tuple[Array, Array]:
        """For a gradient in the rows' log odds, less that of the `penalty`: the step, and the gain in its direction."""
        size = len(self.rest)
        of_levels = self.equations.scale * rows.sums(of_rows[None])[0] - penalty[size:]
        of_columns = dot(self.rest, of_rows) - penalty[:size] + dot(self.absorbed, penalty[size:])
        own = self.equations.solve(of_levels[None])[0]
        step = np.linalg.solve(self.information, of_columns)
        return np.append(step, own - step @ self.absorbed), dot(own, of_levels) + step @ of_columns


class Mode(NamedTuple):
    effects: Array  # the coefficients that are integrated out, and then the standardised levels'
    log_odds: Array
    terms: RowTerms
    joint: Joint


@dataclass(frozen=True, eq=False)
class Laplace(RegressionModel):
    """The last F rows of `concentration` are 0, and their parameters are the factors' standard deviations.

    The likelihood is even in each, so that a maximum at 0 is an ordinary one.
    """

    levels: Levels
    cells: tuple[Levels, Array]
    inner: Array  # (P, rows): columns whose coefficients are integrated out too
    last: list[Array] = field(repr=False)  # the latest mode's effects, from which the next search starts
    exact: bool = False  # if not, the coefficients' information leaves out the determinant's part
    differenced: list[Array] = field(default_factory=list, init=False)  # the latest parameters, and what that gave

    def std(self, parameters: Array) -> Array:
        return np.abs(parameters[-len(self.levels.codes) :])

    def derivatives(self, parameters: Array) -> Derivatives:
        value, gradient, mode = self.gradient(parameters)
        size = self.layout.dense
        near = self.joint(self.mean.dense, mode.terms.information, mode.joint.equations, 0).information
        if not self.differenced or np.abs(parameters - self.differenced[0]).max() > _SAME_CURVATURE:
            # Along these axes, a direction with no information takes no error from the others.
            z = self.concentration[: -len(self.levels.codes)]
            blocks = near, (z * np.abs(mode.terms.spread_second)) @ z.T, np.eye(len(self.levels.codes))
            axes = block_diag(*(np.linalg.eigh(block)[1].T for block in blocks))
            axes = axes if self.exact else axes[size:]
            self.differenced[:] = parameters, axes.T @ self._differences(parameters, gradient, axes)
        matrix = self.differenced[1].copy()
        if not self.exact:
            matrix[:size] = np.hstack([near, matrix[size:, :size].T])
        # No standard deviation is sent far in one step. At a maximum this changes nothing.
        own = np.arange(-len(self.levels.codes), 0)
        matrix[own, own] = np.maximum(matrix[own, own], np.abs(gradient[own]))
        return Derivatives(value, gradient, Information.dense(self.layout, (matrix + matrix.T) / 2))

    def maximum(self, start: Array) -> NewtonResult:
        """With the exact information, which takes a gradient for each coefficient, and so only ends the search."""
        near = newton_raphson(self, start, TOLERANCE, _MOST_NEAR_STEPS)
        found = newton_raphson(replace(self, exact=True), near.parameters, TOLERANCE)
        return found._replace(n_iter=near.n_iter + found.n_iter)

    def gradient(self, parameters: Array, tolerance: float = _AT_THE_MODE) -> tuple[float, Array, Mode]:
        """The value, without the binomial coefficients; its gradient; and the mode."""
        effects, log_odds, terms, joint = mode = self.mode(parameters, tolerance)
        equations, size = joint.equations, len(self.inner)
        score, penalty = terms.score[0], self._precision * effects
        above, below = (self.at(log_odds + step, parameters) for step in (STEP, -STEP))
        inverse = np.linalg.inv(joint.information)
        variance = equations.variance(self.cells[0])[self.cells[1]] + _squares(joint.rest, inverse)
        # The determinant depends on each row's log odds and log A through its information.
        bend = variance * (above.information - below.information) / (4 * STEP)
        of_spread = terms.spread_score + variance * (above.mixed - below.mixed)[0] / (4 * STEP)
        # The mode moves with the parameters. One solve finds what all of that adds to the gradient.
        moved = joint.solve(score - bend, penalty, self.levels)[0]
        change = self._times(moved, equations)
        of_mean = score - bend - terms.information * change
        of_spread += terms.mixed[0] * change
        gradient = np.append(dot(self.mean.dense, of_mean), dot(self.concentration, of_spread))

        sums = self.levels.sums(np.array([of_mean, score]))
        learned = 1 - equations.shrinkage - _squares(joint.absorbed, inverse)
        of_levels = sums[0] * effects[size:] + sums[1] * moved[size:] - learned / (equations.scale + TINY)
        gradient[-len(equations.std) :] = np.bincount(self.levels.factor, of_levels) * self._std_slopes(parameters)
        value = terms.value.sum() - dot(penalty, effects) / 2
        # The search's last step was not taken. It changes the determinant to the first order.
        value -= dot(bend, self._times(self.last[0] - effects, equations))
        return value - (equations.factorise() + np.linalg.slogdet(joint.information)[1]) / 2, gradient, mode

    def mode(self, parameters: Array, tolerance: float = _AT_THE_MODE) -> Mode:
        """By Newton's method, with steps halved until they gain."""
        equations = Equations(self.cells[0], np.zeros(0), self.std(parameters))
        fixed = self.predictors(parameters)[0][0]
        effects = self.last[0]
        log_odds = fixed + self._times(effects, equations)
        terms = self.at(log_odds, parameters)
        for _ in range(_MOST_STEPS):
            try:
                joint = self.joint_at(terms.information, equations)
            except np.linalg.LinAlgError:
                # The likelihood curves upward in a row that is far out. The step then goes uphill all the same.
                joint = self.joint_at(np.abs(terms.information), equations)
            step, gain = joint.solve(terms.score[0], self._precision * effects, self.levels)
            change = self._times(step, equations)
            longest = np.abs(change).max()
            if longest < tolerance and gain < _NEAR_THE_MODE:
                break
            length = _LONGEST_STEP / max(longest, _LONGEST_STEP)
            while True:
                ahead = self.at(log_odds + length * change, parameters)
                cost = length * dot(self._precision * step, effects + length * step / 2)
                if (ahead.value - terms.value).sum() - cost > 0.1 * length * gain or length * longest < 0.01:
                    break
                length /= 2
            effects, log_odds, terms = effects + length * step, log_odds + length * change, ahead
        self.last[0] = effects + step * (longest < tolerance)
        return Mode(effects, log_odds, terms, joint)

    def at(self, log_odds: Array, parameters: Array) -> RowTerms:
        """The rows' derivatives, given the effects."""
        return self.given(log_odds).row_terms(parameters[self.layout.dense :])

    def given(self, log_odds: Array) -> RegressionModel:
        no_columns = Columns(self.inner[:0])
        return RegressionModel(
            self.counts, self.totals, self.weights, no_columns, self.concentration, log_odds[None], self.fixed
        )

    def joint(self, x: Array, weights: Array, equations: Equations, precision: float) -> Joint:
        """For these (P, rows) columns, and `equations` that have these weights."""
        if not len(x):
            return Joint(equations, np.zeros((0, self.levels.size)), x, np.zeros((0, 0)))
        cells, cell = self.cells
        sums = np.array([np.bincount(cell, column * weights) for column in x])
        absorbed = equations.solve(equations.scale * cells.sums(sums))
        rest = x - cells.times(equations.scale * absorbed).take(cell, axis=1)
        information = thin_product(rest * weights, rest.T) + thin_product(absorbed, absorbed.T)
        return Joint(equations, absorbed, rest, information + precision * np.eye(len(x)))

    def joint_at(self, weights: Array, equations: Equations) -> Joint:
        """Raises `LinAlgError` unless the matrix is positive definite."""
        equations = replace(equations, weights=np.bincount(self.cells[1], weights))
        equations.factorise()
        joint = self.joint(self.inner, weights, equations, _PRECISION)
        np.linalg.cholesky(joint.information)
        return joint

    def _times(self, effects: Array, equations: Equations) -> Array:
        """What they add to each row's log odds."""
        size = len(self.inner)
        of_cells = self.cells[0].times(equations.scale * effects[size:])
        return of_cells[self.cells[1]] + thin_product(effects[None, :size], self.inner)[0]

    def _differences(self, parameters: Array, gradient: Array, directions: Array) -> Array:
        """The information times each direction."""
        start, changes = self.last[0], []
        for direction in directions:
            changes.append(gradient - self.gradient(parameters + STEP * direction, _NEAR_THE_MODE)[1])
            self.last[0] = start
        return np.reshape(changes, directions.shape) / STEP

    def _std_slopes(self, parameters: Array) -> Array:
        return np.sign(parameters[-len(self.levels.codes) :])

    @cached_property
    def _precision(self) -> Array:
        return np.append(np.full(len(self.inner), _PRECISION), np.ones(self.levels.size))


class Restricted(Laplace):
    """The posterior of log A's coefficients and of the logs of the standard deviations, under weak priors.

    The mean's coefficients are integrated out, as in REML. The prior of a concentration is that of `fit`.
    """

    def std(self, parameters: Array) -> Array:
        return np.exp(parameters[-len(self.levels.codes) :].clip(-20, 5))

    def gradient(self, parameters: Array, tolerance: float = _AT_THE_MODE) -> tuple[float, Array, Mode]:
        value, gradient, mode = super().gradient(parameters, tolerance)
        std = self.std(parameters)
        gradient[-len(std) :] += 1 - _RATE * std
        prior = Logistic(-np.average(np.log(self.totals), weights=self.frequency))
        log_theta = -self.changes(parameters)[1]
        shares = self.frequency / self.frequency.sum()
        gradient -= dot(self.concentration, shares * prior.slopes(log_theta)[0])
        value += float(np.sum(np.log(std) - _RATE * std) + dot(shares, prior.log_density(log_theta)))
        return value, gradient, mode

    def _std_slopes(self, parameters: Array) -> Array:
        return self.std(parameters)


def _squares(columns: Array, matrix: Array) -> Array:
    """The quadratic form of each of (P, n) columns."""
    return (thin_product(matrix, columns) * columns).sum(axis=0)
