"""Newton's method for a regression, up to its maximum or, where there is none, its supremum.

Along a direction with no finite maximum, each step gains a constant share of what is left, and the information
dies away with it. Those directions are read from the information at the end.
"""

from typing import NamedTuple

import numpy as np

from polya._estimation.estimators import Estimator, estimate
from polya._numerics.types import Array
from polya._regression.likelihood import Derivatives, Problem
from polya._tallies.block import Block
from polya._tallies.tallies import tally

MAX_ITER = 300
TOLERANCE = 1e-10
# Information below this, for a row of average weight, is none. So is what rounding leaves beside much more.
_NO_INFORMATION = 1e-7
_ROUNDING = 1e-12
_SUBSAMPLE_CELLS = 2**13
_SECOND_START_CELLS = 20_000
_MORE_STARTS_CELLS = 400
_ROUGHLY = 1e-4
_MOST_ROUGH_ITER = 40


class NewtonResult(NamedTuple):
    parameters: Array
    derivatives: Derivatives
    n_iter: int
    converged: bool

    @property
    def value(self) -> float:
        return self.derivatives.value


def maximise(problem: Problem) -> NewtonResult:
    """Start from the fit without covariates. A small table is climbed from other concentrations too."""
    pooled = estimate(tally(Block(len(problem.counts), problem.counts, problem.totals), problem.weights), Estimator())
    ratios, theta = np.log(pooled.proportions[0, :-1] / pooled.proportions[0, -1]), float(pooled.theta[0])
    mean, constant = np.outer(ratios, problem.constant(problem.mean)), problem.constant(problem.concentration)
    quiet, bases = np.log(30.0 * problem.totals.max()), (problem.mean, problem.concentration)
    # Without covariates the multinomial is then the answer. With them, a start so far out could not come back.
    multinomial = quiet + 25 * all(len(basis) == 1 and problem.spans_constant(basis) for basis in bases)
    level = multinomial if theta == 0 else -np.log(theta) if theta < np.inf else 0.0
    optimum = ascend(problem, _after_subsample(problem, np.append(mean, level * constant)), TOLERANCE)

    others = [quiet * constant] if problem.counts.size <= _SECOND_START_CELLS else []
    if problem.counts.size <= _MORE_STARTS_CELLS:
        tilts = np.linalg.svd(constant[None])[2][1:4]
        others += [min(level, quiet - 3) * constant + 3 * tilt for tilt in (*tilts, *-tilts)]
    found = problem.split(optimum.parameters)[0]
    mean = found if np.abs(found @ problem.mean).max(initial=0) < 12 else mean
    for concentration in others:
        other = ascend(problem, np.append(mean, concentration), _ROUGHLY, _MOST_ROUGH_ITER)
        if other.value > optimum.value + 1e-7 * _unit(problem):
            optimum = ascend(problem, other.parameters, TOLERANCE)
    return optimum


def ascend(problem: Problem, parameters: Array, tolerance: float, max_iter: int = MAX_ITER) -> NewtonResult:
    here, noise = problem.derivatives(parameters), _noise(problem)
    for iteration in range(1, max_iter + 1):
        step = _newton_step(problem, here)
        gain, stride = float(step @ here.gradient), np.abs(step).max(initial=0)
        arrived = gain <= tolerance * _unit(problem) + 1e-15 * noise
        if arrived and (tolerance > TOLERANCE or stride < 1e-7):
            return NewtonResult(parameters + step * (stride < 0.1), here, iteration, True)
        length = _longest_step(problem, parameters, step)
        there = problem.derivatives(parameters + length * step)
        while not there.value >= here.value + 0.1 * length * gain - noise:
            if (length := length / 3) < 1e-12:
                return NewtonResult(parameters, here, iteration, arrived)
            there = problem.derivatives(parameters + length * step)
        parameters, here = parameters + length * step, there
        if arrived:
            return NewtonResult(parameters, here, iteration, True)
    return NewtonResult(parameters, here, max_iter, False)


def flat_directions(problem: Problem, optimum: NewtonResult) -> tuple[Array, Array]:
    """A root of the covariance in the directions that have information, and an orthonormal basis of the rest."""
    information = optimum.derivatives.information
    scale = _scale(problem, information, _NO_INFORMATION * _unit(problem), _ROUNDING)
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    vectors *= scale[:, None]
    flat = values < 1
    if flat.any():
        # One extreme covariate also makes the information look small, but further steps do not make it smaller.
        weak, ahead = vectors[:, flat], optimum.parameters + 5 * _newton_step(problem, optimum.derivatives)
        later = ((problem.derivatives(ahead).information @ weak) * weak).sum(axis=0)
        ridge = ((weak / _step_scale(problem, information)[:, None]) ** 2).sum(axis=0)
        flat[flat] = (values[flat] < 30 * ridge) | (np.abs(later / np.maximum(values[flat], ridge) - 1) > 0.1)
    return vectors[:, ~flat] / np.sqrt(values[~flat]), np.linalg.qr(vectors[:, flat])[0]


def _after_subsample(problem: Problem, start: Array) -> Array:
    """Most of the way can be gone on a few of the rows, unless these leave some coefficient unknown."""
    stride = problem.counts.size // max(_SUBSAMPLE_CELLS, 100 * len(start))
    if stride < 8:
        return start
    few = problem.rows(np.arange(0, len(problem.totals), stride))
    rough = ascend(few, start, 0.1, 12)
    known = rough.converged and np.linalg.eigvalsh(rough.derivatives.information).min() > 25 * _unit(few)
    return rough.parameters if known else start


def _noise(problem: Problem) -> float:
    """The rounding error of the log-likelihood."""
    return 1e-13 * float((problem.totals * (1.0 if problem.weights is None else problem.weights)).sum())


def _unit(problem: Problem) -> float:
    return 1.0 if problem.weights is None else float(problem.weights.mean())


def _scale(problem: Problem, information: Array, floor: float, share: float) -> Array:
    """Scaled by this on both sides, the information is 1 at `floor` plus a `share` of its category's largest."""
    mean, concentration = problem.split(np.abs(np.diag(information)))
    largest = np.append(
        mean.max(axis=1, initial=0).repeat(mean.shape[1]), concentration * 0 + concentration.max(initial=0)
    )
    return (floor + share * largest) ** -0.5


def _step_scale(problem: Problem, information: Array) -> Array:
    """A ridge of 1 on this scale keeps rounding errors from making long steps."""
    return _scale(problem, information, 1e-13 * _unit(problem) + 1e-3 * _noise(problem), _ROUNDING / 100)


def _newton_step(problem: Problem, here: Derivatives) -> Array:
    """Where the log-likelihood curves upward, the step goes uphill as if it curved down as much."""
    scale = _step_scale(problem, here.information)
    scaled, gradient = here.information * scale * scale[:, None] + np.eye(len(scale)), here.gradient * scale
    try:
        np.linalg.cholesky(scaled)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(scaled)
        return scale * (vectors @ (gradient @ vectors / (np.abs(values) + 1)))
    return scale * np.linalg.solve(scaled, gradient)


def _longest_step(problem: Problem, parameters: Array, step: Array) -> float:
    """The likelihood is flat far out, so a long step there would never come back. Rows already far may go further."""
    (mean, concentration), (mean_step, concentration_step) = problem.predictors(parameters), problem.predictors(step)
    excess = max(
        (np.abs(mean_step) / (5 + np.abs(mean))).max(initial=0),
        (np.abs(concentration_step) / (2 + np.maximum(np.abs(concentration) - 20, 0))).max(initial=0),
    )
    return 1 / max(float(excess), 1.0)
