"""Newton's method for one table or many groups, from a start to the nearest local maximum.

theta moves on the scale v = log(1 + theta · s), with s of the order of the largest total. That is linear at the
multinomial and logarithmic beyond it, and no feature of the profile likelihood is much narrower than 1 in it. Steps
in v stay within a trust radius. The scale and the safeguards are our own: see "The maximum" in
docs/mathematics/fitting.md.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from polya._estimation.likelihood import Likelihood, ProfileDerivatives
from polya._numerics.types import TINY, Array

# Convergence is quadratic: after a step this small, the error is about its square.
TOLERANCE = 5e-6
MAX_ITER = 200
_TRUST_RADIUS = 1.0

# The proportions, theta, and whatever else a solver carries along. Each has the groups on its last axis.
State = Sequence[Array]
# From a state and the iterations so far to the next state, which groups have converged, and the iterations it took.
Update = Callable[[Likelihood, State, int], tuple[State, Array, int]]


class LocalMaximum(NamedTuple):
    proportions: Array  # (K, G)
    theta: Array
    n_iter: Array
    converged: Array


def scale_of(likelihood: Likelihood) -> float:
    """The s of v = log(1 + theta · s)."""
    return 2.0 * likelihood.largest


def derivatives_in_v(profile: ProfileDerivatives, dtheta_dv: Array) -> tuple[Array, Array]:
    """The score and the curvature on the scale v, where `dtheta_dv` = dtheta / dv = theta + 1 / s."""
    score = profile.score * dtheta_dv
    return score, profile.curvature * dtheta_dv * dtheta_dv + score


def relative_size(step: Array, proportions: Array) -> Array:
    return np.maximum.reduce(np.abs(step) / (proportions + TINY))


def is_reliable(profile: ProfileDerivatives, size: Array, score: Array, curvature: Array) -> Array:
    """Whether the proportions are near enough to their best for the profile's score to be trusted.

    They must be within 30%, where the quadratic model holds, and the bound on the score's error must be a tenth of
    the score, or of its change over 0.1 in v. Until then only the proportions move.
    """
    return (size < 0.3) & (10.0 * profile.gain <= np.hypot(score, 0.1 * curvature)) | (size < 1e-10)


def moved(proportions: Array, step: Array) -> Array:
    """Take a step, keeping the sum at 1. No proportion falls below a tenth of its value, so all stay positive."""
    ahead = np.maximum(proportions + step, 0.1 * proportions)
    return ahead / np.add.reduce(ahead, initial=TINY)


def iterate(
    update: Update, likelihood: Likelihood, state: State, max_iter: int, together: bool = False
) -> LocalMaximum:
    """Repeat `update` until every group has converged. Groups leave the batch as they do, unless `together`."""
    active = np.arange(len(state[1]))
    iteration = 0
    result = None
    while True:
        state, done, steps = update(likelihood, state, iteration)
        iteration += steps
        finished = np.count_nonzero(done)
        last = finished == len(done) or iteration >= max_iter
        if last or (finished and not together):
            if result is None:
                result = LocalMaximum(state[0], state[1], np.full(len(done), iteration), done)
            else:
                result.proportions[:, active], result.theta[active] = state[:2]
                result.n_iter[active] = iteration
                result.converged[active] = done
            if last:
                return result
            keep = (~done).nonzero()[0]
            likelihood = likelihood.take(keep)
            active = active[keep]
            state = [part.take(keep, -1) for part in state]


def maximise(
    likelihood: Likelihood,
    proportions: Array,
    theta: Array,
    max_iter: int = MAX_ITER,
    derivatives: Callable[[Likelihood, Array, Array], ProfileDerivatives] = Likelihood.derivatives,
    together: bool = False,
) -> LocalMaximum:
    """Maximise over theta and the proportions. `together` is for `derivatives` that hold a value for each group."""
    scale = scale_of(likelihood)

    def update(likelihood: Likelihood, state: State, _: int) -> tuple[State, Array, int]:
        proportions, theta, v, move, inverse_radius = state
        profile = derivatives(likelihood, proportions, theta)
        dtheta_dv = theta + 1 / scale
        score, curvature = derivatives_in_v(profile, dtheta_dv)
        size = relative_size(profile.step, proportions)
        score *= is_reliable(profile, size, score, curvature)
        # Halving the trust radius whenever the direction reverses makes a bisection of the worst case.
        inverse_radius = np.ldexp(inverse_radius, score * move < 0.0)
        move = np.maximum(score / np.maximum(-curvature, np.abs(score) * inverse_radius + TINY), -v)
        change = move * dtheta_dv
        v = v + move
        done = (size <= TOLERANCE) & (np.abs(change) <= TOLERANCE * theta)
        proportions = moved(proportions, profile.step + profile.dp_dtheta * change)
        return (proportions, np.expm1(v) / scale, v, move, inverse_radius), done, 1

    move = np.zeros(len(theta))
    state = proportions, theta, np.log1p(theta * scale), move, move + 1 / _TRUST_RADIUS
    return iterate(update, likelihood, state, max_iter, together)


def best_proportions(
    likelihood: Likelihood, proportions: Array, theta: Array, max_iter: int = MAX_ITER
) -> LocalMaximum:
    """Maximise over the proportions alone, in which the log-likelihood is concave."""

    def update(likelihood: Likelihood, state: State, _: int) -> tuple[State, Array, int]:
        step = likelihood.step_and_information(*state)[0]
        return (moved(state[0], step), theta), relative_size(step, state[0]) <= TOLERANCE, 1

    return iterate(update, likelihood, (proportions, theta), max_iter, together=True)
