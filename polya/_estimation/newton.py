"""Safeguarded Newton iteration, from a start to the nearest peak.

theta moves on the scale v = log(1 + theta · s), with s of the order of the largest total. That is linear at the
multinomial and logarithmic beyond it, and no feature of the profile likelihood is much narrower than 1 in it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polya._estimation.likelihood import Likelihood, ProfileDerivatives
from polya._numerics.types import TINY, Array

# Convergence is quadratic: after a step this small, the error is about its square.
TOLERANCE = 5e-6
MAX_ITER = 200
_LONGEST_MOVE = 1.0


class LocalMaximum(NamedTuple):
    proportions: Array  # (K, J, G)
    theta: Array
    n_iter: Array
    converged: Array


def scale_of(likelihood: Likelihood) -> float:
    """The s of v = log(1 + theta · s)."""
    return 2.0 * likelihood.largest


def derivatives_in_v(slope: ProfileDerivatives, stretch: Array) -> tuple[Array, Array]:
    """The score and the curvature on the scale v, where `stretch` = dtheta / dv = theta + 1 / s."""
    score = slope.score * stretch
    return score, slope.curvature * stretch * stretch + score


def relative_size(step: Array, proportions: Array) -> Array:
    return np.maximum.reduce(np.abs(step) / (proportions + TINY), (0, 1))


def is_reliable(slope: ProfileDerivatives, size: Array, score: Array, curvature: Array) -> Array:
    """Whether the proportions are near enough to their best for the profile's score to be trusted."""
    return (size < 0.3) & (10.0 * slope.gain <= np.hypot(score, 0.1 * curvature)) | (size < 1e-10)


def moved(proportions: Array, step: Array) -> Array:
    """Take a step, keeping the proportions positive and their sum at 1."""
    ahead = np.maximum(proportions + step, 0.1 * proportions)
    return ahead / np.add.reduce(ahead, initial=TINY)


def climb(
    likelihood: Likelihood,
    proportions: Array,
    theta: Array,
    max_iter: int = MAX_ITER,
    slope_at: Callable[[Likelihood, Array, Array], ProfileDerivatives] = Likelihood.slope,
) -> LocalMaximum:
    """Maximise over theta and the proportions. Problems leave the batch as they converge."""
    count, scale = len(theta), scale_of(likelihood)
    peak = LocalMaximum(np.empty(proportions.shape), np.empty(count), np.empty(count, int), np.empty(count, bool))
    active, v, move = np.arange(count), np.log1p(theta * scale), np.zeros(count)
    # The longest move allowed is 1 / caution. Halving it at each turn makes a bisection of the worst case.
    caution = move + 1 / _LONGEST_MOVE
    for iteration in range(1, max_iter + 1):
        slope = slope_at(likelihood, proportions, theta)
        stretch = theta + 1 / scale
        score, curvature = derivatives_in_v(slope, stretch)
        size = relative_size(slope.step, proportions)
        score *= is_reliable(slope, size, score, curvature)
        caution = np.ldexp(caution, score * move < 0.0)
        move = np.maximum(score / np.maximum(-curvature, np.abs(score) * caution + TINY), -v)

        change = move * stretch
        done = (size <= TOLERANCE) & (np.abs(change) <= TOLERANCE * theta)
        v = v + move
        theta, proportions = np.expm1(v) / scale, moved(proportions, slope.step + slope.dp_dtheta * change)
        if (finished := np.count_nonzero(done)) or iteration == max_iter:
            peak.proportions[..., active], peak.theta[active] = proportions, theta
            peak.n_iter[active], peak.converged[active] = iteration, done
            if finished == len(done):
                break
            keep = (~done).nonzero()[0]
            likelihood, proportions = likelihood.take(keep), proportions.take(keep, 2)
            active, caution, move, v, theta = active[keep], caution[keep], move[keep], v[keep], theta[keep]
    return peak


def best_proportions(
    likelihood: Likelihood, proportions: Array, theta: Array, max_iter: int = MAX_ITER
) -> LocalMaximum:
    """Maximise over the proportions alone, in which the log-likelihood is concave."""
    for iteration in range(1, max_iter + 1):  # noqa: B007
        step = likelihood.step(proportions, theta)
        done = relative_size(step, proportions) <= TOLERANCE
        proportions = moved(proportions, step)
        if done.all():
            break
    return LocalMaximum(proportions, theta, np.full(len(theta), iteration), done)
