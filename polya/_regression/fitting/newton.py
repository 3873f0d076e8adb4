"""Newton's method for a regression, up to its maximum or, where there is none, its supremum.

Along a direction with no finite maximum, each step gains a constant fraction of what is left, and the information
dies away with it. Those directions are read from the information at the end.

Steps are shortened by backtracking until they meet Armijo's condition. The starts and the test for flat directions
are our own: see docs/mathematics/regression.md.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from polya._estimation.estimators import Estimator, estimate
from polya._numerics.types import Array
from polya._regression.fitting.design import Design
from polya._regression.fitting.information import Covariance, Information
from polya._regression.fitting.likelihood import Derivatives, RegressionModel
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
# One level or category moves no further by itself, so that it cannot make the line search hold back all the others.
_LONGEST_OWN_STEP = 2.0
_SAME_STEP = 0.02
_MOST_STEPS_AT_ONCE = 10.0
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


class Flat(NamedTuple):
    """The directions without information."""

    own: Array  # (B, b, b): the projection on those that lie within one block
    shared: Array  # (F, parameters): an orthonormal basis of the others


def maximise(model: RegressionModel, mean_design: Design, spread_design: Design) -> NewtonResult:
    """Start from the fit without covariates. A small table is started from other concentrations too."""
    pooled = estimate(tally(Block(len(model.counts), model.counts, model.totals), model.weights), Estimator())
    # A category that never occurs starts level with the one that does.
    shares = pooled.proportions[0] + (pooled.proportions[0] == 0)
    ratios, theta = np.log(shares[:-1] / shares[-1]), float(pooled.theta[0])
    mean, constant = np.outer(ratios, mean_design.constant), spread_design.constant
    if model.offset is not None:
        mean -= mean_design.nearest(model.offset)
    # At A = 30 n a row's variance is within about 3% of the multinomial's.
    near_multinomial = np.log(30.0 * model.totals.max())
    # Without covariates the multinomial is then the answer. With them, a start so far out could not come back.
    multinomial = near_multinomial + 25 * (mean_design.is_constant & spread_design.is_constant & (model.offset is None))
    level = multinomial if theta == 0 else -np.log(theta) if theta < np.inf else 0.0
    optimum = newton_raphson(model, _after_subsample(model, np.append(mean, level * constant)), TOLERANCE)
    if not len(constant):
        return optimum

    others = [near_multinomial * constant] if model.counts.size <= _SECOND_START_CELLS else []
    if model.counts.size <= _MORE_STARTS_CELLS:
        tilts = np.linalg.svd(constant[None])[2][1:4]
        others += [min(level, near_multinomial - 3) * constant + 3 * tilt for tilt in (*tilts, *-tilts)]
    found = model.layout.split(optimum.parameters)[0]
    for concentration in others:
        # Log ratios beyond 12 suggest separation, and a start out there could not come back.
        start = found if np.abs(model.mean.times(found)).max(initial=0) < 12 else mean
        other = newton_raphson(model, np.append(start, concentration), _ROUGH_TOLERANCE, _MOST_ROUGH_ITER)
        if other.value > optimum.value + 1e-7 * model.mean_weight:
            optimum = newton_raphson(model, other.parameters, TOLERANCE)
    return optimum


def newton_raphson(
    model: RegressionModel, parameters: Array, tolerance: float, max_iter: int = MAX_ITER
) -> NewtonResult:
    here = model.derivatives(parameters)
    last = 0 * parameters
    for iteration in range(1, max_iter + 1):
        scale = _step_scale(model, here.information)
        step = _newton_step(here, scale)
        gain, stride = float(step @ here.gradient), np.abs(step).max(initial=0)
        # What is left along a direction with less information than the ridge cannot be told from rounding.
        unresolved = 2 * float(np.minimum(step * step, 1) @ scale**-2)
        enough = tolerance * model.mean_weight + 1e-15 * model.noise + unresolved
        converged = gain <= enough
        if converged and (tolerance > TOLERANCE or stride < 1e-7):
            return NewtonResult(parameters + step * (stride < 0.1), here, iteration, True)
        # Toward a supremum the steps repeat, and each divides the gain by e. So several are taken at once.
        repeats = not converged and gain < model.mean_weight and np.abs(step - last).max() < _SAME_STEP * stride
        times = min(1 + np.log(gain / enough), _MOST_STEPS_AT_ONCE) if repeats else 1.0
        last = step * (not repeats)
        length = times * _longest_step(model, parameters, times * step)
        while True:
            there = model.derivatives(parameters + length * step)
            # Armijo's condition, which a step that led to NaN fails too.
            if there.value >= here.value + _ARMIJO * min(length, 1) * gain - model.noise:
                break
            if (length := length / 3) < 1e-12:
                return NewtonResult(parameters, here, iteration, converged)
        parameters, here = parameters + length * step, there
        if converged:
            return NewtonResult(parameters, here, iteration, True)
    return NewtonResult(parameters, here, max_iter, False)


def flat_directions(model: RegressionModel, optimum: NewtonResult) -> tuple[Covariance, Flat]:
    """The covariance in the directions that have information, and the rest."""
    information = optimum.derivatives.information
    scale = _scale(information, _NO_INFORMATION * model.mean_weight + model.noise / 10, _ROUNDING)
    scaled = information.scaled(scale)
    step_scale = _step_scale(model, information)
    inner = model.layout.places()[0]
    ridges = (scale / step_scale) ** 2

    @cache
    def later() -> Information:
        ahead = optimum.parameters + 5 * _newton_step(optimum.derivatives, step_scale)
        return model.derivatives(ahead).information.scaled(scale)

    def is_flat(values: Array, ridge: Array, afterwards: Array) -> Array:
        # One extreme covariate also makes the information look small, but further steps do not make it smaller.
        # So a direction is flat if the ridge is much of its information, or if five more steps change that by 10%.
        return (values < 30 * ridge) | (np.abs(afterwards / np.maximum(values, ridge) - 1) > 0.1)

    sizes, own = np.linalg.eigh(scaled.blocks)
    own_flat = np.abs(sizes) < 1
    if own_flat.any():
        afterwards = np.einsum("bij,bij->bj", own, later().blocks @ own)
        own_flat &= is_flat(np.abs(sizes), np.einsum("bij,bi->bj", own**2, ridges[inner]), afterwards)
    roots = own * (~own_flat / np.sqrt(np.abs(sizes) + own_flat))[:, None]
    reduced = scaled.reduced(roots, sizes < 0)
    values, vectors = reduced.eigen()
    if (flat := values < 1).any():
        flat[flat] = is_flat(values[flat], vectors[flat] ** 2 @ ridges, later().along(vectors[flat]))

    roots = roots * scale[inner][:, :, None]
    factor = np.vstack([reduced.counted, vectors[~flat] / np.sqrt(values[~flat, None])]) * scale
    signs = np.where(np.arange(len(factor)) < len(reduced.counted), -1.0, 1.0)
    # The eigenvalues rise, so the flat directions come first, and QR keeps their span.
    own = np.linalg.qr(own * scale[inner][:, :, None])[0]
    projection, shared = (own * own_flat[:, None]) @ own.swapaxes(1, 2), vectors[flat] * scale
    shared[:, inner] -= np.einsum("fbi,bij->fbj", shared[:, inner], projection)
    covariance = Covariance(model.layout, roots @ roots.swapaxes(1, 2), factor, signs)
    return covariance, Flat(projection, np.linalg.qr(shared.T)[0].T)


def _after_subsample(model: RegressionModel, start: Array) -> Array:
    """Most of the way can be gone on a few of the rows, unless these leave some coefficient unknown."""
    stride = model.counts.size // max(_SUBSAMPLE_CELLS, 100 * len(start))
    if stride < 8 or not len(start):
        return start
    few = model.rows(np.arange(0, len(model.totals), stride))
    if few.layout.levels or few.layout.by_category:
        return start
    rough = newton_raphson(few, start, 0.1, 12)
    least = np.linalg.eigvalsh(rough.derivatives.information.corner).min()
    return rough.parameters if rough.converged and least > 25 * few.mean_weight else start


def _scale(information: Information, floor: float, fraction: float) -> Array:
    """Scaled by this on both sides, the information is 1 at `floor` plus a `fraction` of its category's largest."""
    mean, concentration = information.layout.split(np.abs(information.diagonal()))
    dense = mean[:, : information.layout.dense]
    dense[:], concentration[:] = dense.max(axis=1, keepdims=True, initial=0), concentration.max(initial=0)
    return (floor + fraction * np.append(mean, concentration)) ** -0.5


def _step_scale(model: RegressionModel, information: Information) -> Array:
    """A ridge of 1 on this scale keeps rounding errors from making long steps."""
    return _scale(information, 1e-13 * model.mean_weight + 1e-3 * model.noise, _ROUNDING / 100)


def _newton_step(here: Derivatives, scale: Array) -> Array:
    """Where the log-likelihood curves upward, the step goes uphill as if it curved down as much."""
    scaled, gradient, step = here.information.scaled(scale, 1.0), here.gradient * scale, np.zeros(len(scale))
    roots = scaled.blocks
    if len(roots):
        values, vectors = np.linalg.eigh(scaled.blocks)
        inner = scaled.layout.places()[0]
        slopes = np.einsum("bij,bi->bj", vectors, gradient[inner])
        lengths = np.sqrt(np.einsum("bij,bi->bj", vectors**2, scale[inner] ** 2))
        values = np.maximum(np.maximum(np.abs(values), 1), np.abs(slopes) * lengths / _LONGEST_OWN_STEP)
        roots, step[inner] = vectors / np.sqrt(values)[:, None], np.einsum("bij,bj->bi", vectors, slopes / values)
    directions, matrix, counted = reduced = scaled.reduced(roots)
    step -= counted @ gradient @ counted
    try:
        np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        values, vectors = reduced.eigen()
        return scale * (step + vectors @ gradient / (np.abs(values) + 1) @ vectors)
    return scale * (step + np.linalg.solve(matrix, directions @ gradient) @ directions)


def _longest_step(model: RegressionModel, parameters: Array, step: Array) -> float:
    """The likelihood is flat far out, so a long step there would never come back. Rows already far may go further."""
    mean, concentration = model.predictors(parameters)
    mean_step, concentration_step = model.changes(step)
    of_mean = np.abs(mean_step) / (5 + np.abs(mean))
    of_concentration = np.abs(concentration_step) / (2 + np.maximum(np.abs(concentration) - 20, 0))
    return 1 / max(of_mean.max(initial=1), of_concentration.max())
