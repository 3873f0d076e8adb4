"""Newton's method for a regression, up to its maximum or, where there is none, its supremum.

Along a direction with no finite maximum, each step gains a constant fraction of what is left, and the information
dies away with it. Those directions are read from the information at the end.

Steps are shortened by backtracking until they meet Armijo's condition. The starts and the test for flat directions
are our own: see "Regression" in docs/mathematics.md.
"""

from typing import NamedTuple

import numpy as np

from polya._estimation.estimators import Estimator, estimate
from polya._numerics.types import Array
from polya._regression.likelihood import Derivatives, RegressionModel
from polya._tallies.block import Block
from polya._tallies.tallies import tally

MAX_ITER = 300
# On the squared Newton decrement, which is twice the gain that a full step predicts.
TOLERANCE = 1e-10
# Armijo's condition: a step must gain this fraction of what the gradient predicts for it.
_ARMIJO = 0.1
# Information below this, for a row of average weight, is none. So is what rounding leaves beside much more.
_NO_INFORMATION = 1e-7
_ROUNDING = 1e-12
_SUBSAMPLE_CELLS = 2**13
# Small tables can have several maxima. Up to these sizes they get a second start, and then up to six more.
_SECOND_START_CELLS = 20_000
_MORE_STARTS_CELLS = 400
_ROUGH_TOLERANCE = 1e-4
_MOST_ROUGH_ITER = 40


class NewtonResult(NamedTuple):
    parameters: Array
    derivatives: Derivatives
    n_iter: int
    converged: bool

    @property
    def value(self) -> float:
        return self.derivatives.value


def maximise(model: RegressionModel) -> NewtonResult:
    """Start from the fit without covariates. A small table is started from other concentrations too."""
    pooled = estimate(tally(Block(len(model.counts), model.counts, model.totals), model.weights), Estimator())
    ratios, theta = np.log(pooled.proportions[0, :-1] / pooled.proportions[0, -1]), float(pooled.theta[0])
    mean, constant = np.outer(ratios, model.constant(model.mean)), model.constant(model.concentration)
    # At A = 30 n a row's variance is within about 3% of the multinomial's.
    near_multinomial, bases = np.log(30.0 * model.totals.max()), (model.mean, model.concentration)
    # Without covariates the multinomial is then the answer. With them, a start so far out could not come back.
    multinomial = near_multinomial + 25 * all(len(basis) == 1 and model.spans_constant(basis) for basis in bases)
    level = multinomial if theta == 0 else -np.log(theta) if theta < np.inf else 0.0
    optimum = newton_raphson(model, _after_subsample(model, np.append(mean, level * constant)), TOLERANCE)

    others = [near_multinomial * constant] if model.counts.size <= _SECOND_START_CELLS else []
    if model.counts.size <= _MORE_STARTS_CELLS:
        tilts = np.linalg.svd(constant[None])[2][1:4]
        others += [min(level, near_multinomial - 3) * constant + 3 * tilt for tilt in (*tilts, *-tilts)]
    found = model.split(optimum.parameters)[0]
    # Log ratios beyond 12 suggest separation, and a start out there could not come back.
    mean = found if np.abs(found @ model.mean).max(initial=0) < 12 else mean
    for concentration in others:
        other = newton_raphson(model, np.append(mean, concentration), _ROUGH_TOLERANCE, _MOST_ROUGH_ITER)
        if other.value > optimum.value + 1e-7 * _mean_weight(model):
            optimum = newton_raphson(model, other.parameters, TOLERANCE)
    return optimum


def newton_raphson(
    model: RegressionModel, parameters: Array, tolerance: float, max_iter: int = MAX_ITER
) -> NewtonResult:
    here, noise = model.derivatives(parameters), _rounding_error(model)
    for iteration in range(1, max_iter + 1):
        step = _newton_step(model, here)
        gain, stride = float(step @ here.gradient), np.abs(step).max(initial=0)
        converged = gain <= tolerance * _mean_weight(model) + 1e-15 * noise
        if converged and (tolerance > TOLERANCE or stride < 1e-7):
            return NewtonResult(parameters + step * (stride < 0.1), here, iteration, True)
        length = _longest_step(model, parameters, step)
        there = model.derivatives(parameters + length * step)
        while not _meets_armijo(here, there, length * gain, noise):
            if (length := length / 3) < 1e-12:
                return NewtonResult(parameters, here, iteration, converged)
            there = model.derivatives(parameters + length * step)
        parameters, here = parameters + length * step, there
        if converged:
            return NewtonResult(parameters, here, iteration, True)
    return NewtonResult(parameters, here, max_iter, False)


def flat_directions(model: RegressionModel, optimum: NewtonResult) -> tuple[Array, Array]:
    """A root of the covariance in the directions that have information, and an orthonormal basis of the rest."""
    information = optimum.derivatives.information
    scale = _scale(model, information, _NO_INFORMATION * _mean_weight(model), _ROUNDING)
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    vectors *= scale[:, None]
    flat = values < 1
    if flat.any():
        # One extreme covariate also makes the information look small, but further steps do not make it smaller.
        weak, ahead = vectors[:, flat], optimum.parameters + 5 * _newton_step(model, optimum.derivatives)
        later = ((model.derivatives(ahead).information @ weak) * weak).sum(axis=0)
        ridge = ((weak / _step_scale(model, information)[:, None]) ** 2).sum(axis=0)
        # So a direction is flat if the ridge is much of its information, or if five more steps change that by 10%.
        flat[flat] = (values[flat] < 30 * ridge) | (np.abs(later / np.maximum(values[flat], ridge) - 1) > 0.1)
    return vectors[:, ~flat] / np.sqrt(values[~flat]), np.linalg.qr(vectors[:, flat])[0]


def _meets_armijo(here: Derivatives, there: Derivatives, predicted: float, noise: float) -> bool:
    """False, too, if the step led to NaN."""
    return there.value >= here.value + _ARMIJO * predicted - noise


def _after_subsample(model: RegressionModel, start: Array) -> Array:
    """Most of the way can be gone on a few of the rows, unless these leave some coefficient unknown."""
    stride = model.counts.size // max(_SUBSAMPLE_CELLS, 100 * len(start))
    if stride < 8:
        return start
    few = model.rows(np.arange(0, len(model.totals), stride))
    rough = newton_raphson(few, start, 0.1, 12)
    known = rough.converged and np.linalg.eigvalsh(rough.derivatives.information).min() > 25 * _mean_weight(few)
    return rough.parameters if known else start


def _rounding_error(model: RegressionModel) -> float:
    """The rounding error of the log-likelihood."""
    return 1e-13 * float((model.totals * (1.0 if model.weights is None else model.weights)).sum())


def _mean_weight(model: RegressionModel) -> float:
    return 1.0 if model.weights is None else float(model.weights.mean())


def _scale(model: RegressionModel, information: Array, floor: float, fraction: float) -> Array:
    """Scaled by this on both sides, the information is 1 at `floor` plus a `fraction` of its category's largest."""
    mean, concentration = model.split(np.abs(np.diag(information)))
    mean[:], concentration[:] = mean.max(axis=1, keepdims=True, initial=0), concentration.max(initial=0)
    return (floor + fraction * np.append(mean, concentration)) ** -0.5


def _step_scale(model: RegressionModel, information: Array) -> Array:
    """A ridge of 1 on this scale keeps rounding errors from making long steps."""
    return _scale(model, information, 1e-13 * _mean_weight(model) + 1e-3 * _rounding_error(model), _ROUNDING / 100)


def _newton_step(model: RegressionModel, here: Derivatives) -> Array:
    """Where the log-likelihood curves upward, the step goes uphill as if it curved down as much."""
    scale = _step_scale(model, here.information)
    scaled, gradient = here.information * scale * scale[:, None] + np.eye(len(scale)), here.gradient * scale
    try:
        np.linalg.cholesky(scaled)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        return scale * (vectors @ (gradient @ vectors / (np.abs(values) + 1)))
    return scale * np.linalg.solve(scaled, gradient)


def _longest_step(model: RegressionModel, parameters: Array, step: Array) -> float:
    """The likelihood is flat far out, so a long step there would never come back. Rows already far may go further."""
    (mean, concentration), (mean_step, concentration_step) = model.predictors(parameters), model.predictors(step)
    of_mean = np.abs(mean_step) / (5 + np.abs(mean))
    of_concentration = np.abs(concentration_step) / (2 + np.maximum(np.abs(concentration) - 20, 0))
    return 1 / float(max(of_mean.max(initial=1), of_concentration.max(initial=1)))
