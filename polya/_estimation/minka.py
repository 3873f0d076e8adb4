"""Minka's fixed point, α_k ← α_k · Σ[ψ(α_k + x) − ψ(α_k)] / Σ[ψ(A + n) − ψ(A)], plain and accelerated.

The update soon settles the proportions but barely moves A. So the accelerated form repeats it at a fixed A, with
SQUAREM extrapolation, and moves A to where a secant says that the update would leave it alone.
"""

import numpy as np

from polya._estimation.likelihood import Likelihood, ProfileDerivatives
from polya._estimation.newton import MAX_ITER, LocalMaximum, climb, moved, relative_size, scale_of
from polya._numerics.types import TINY, Array

MAX_PLAIN_ITER = 200_000
_PLAIN_TOLERANCE = 1e-8
_SETTLED = 1e-13
_SECANT = 1e-4


def update(likelihood: Likelihood, proportions: Array, theta: Array) -> tuple[Array, Array]:
    """One step of the textbook iteration."""
    p, (flat, linear, _) = likelihood.sums(proportions, theta)
    shares = p * (p * flat + theta * linear)
    total = shares[:-1].sum(axis=0)
    if likelihood.movable.any():
        proportions = shares[:-1] / (total + TINY)
    return proportions, theta * shares[-1].sum(axis=0) / (total.sum(axis=0) + TINY)


def accelerated(likelihood: Likelihood, proportions: Array, theta: Array, max_iter: int = MAX_ITER) -> LocalMaximum:
    return climb(likelihood, proportions, theta, max_iter, _secant_slope)


def settle(likelihood: Likelihood, proportions: Array, theta: Array, max_iter: int = MAX_ITER) -> LocalMaximum:
    """The proportions at a fixed theta."""
    for iteration in range(1, max_iter + 1):  # noqa: B007
        once = update(likelihood, proportions, theta)[0]
        twice = update(likelihood, once, theta)[0]
        done = relative_size(twice - once, once) <= _SETTLED
        if done.all():
            proportions = twice
            break
        first, second = once - proportions, twice - 2 * once + proportions
        squares = [(change**2 / (once + TINY)).sum(axis=0) for change in (first, second)]
        length = np.sqrt(np.clip(squares[0] / (squares[1] + TINY), 1, 1e3))
        leap = np.where(done, twice, moved(proportions, 2 * length * first + length**2 * second))
        proportions = update(likelihood, leap, theta)[0]
    return LocalMaximum(proportions, theta, np.full(len(theta), iteration), done)


def plain(
    likelihood: Likelihood,
    proportions: Array,
    theta: Array,
    max_iter: int = MAX_PLAIN_ITER,
    hold_theta: bool = False,
) -> LocalMaximum:
    """The textbook iteration. Its steps are tiny long before it arrives, so Newton's step says when it has."""
    count = len(theta)
    peak = LocalMaximum(proportions.copy(), theta.copy(), np.zeros(count, int), np.zeros(count, bool))
    active, iteration = np.arange(count), 0
    while len(active) and iteration < max_iter:
        # Look less often as the run grows long.
        steps = min(1 + iteration // 1000, max_iter - iteration)
        for _ in range(steps):
            proportions, ahead = update(likelihood, proportions, theta)
            theta = theta if hold_theta else ahead
        iteration += steps
        slope = likelihood.slope(proportions, theta)
        done = relative_size(slope.step, proportions) <= _PLAIN_TOLERANCE
        if not hold_theta:
            done &= np.abs(slope.score) <= np.maximum(-_PLAIN_TOLERANCE * theta * slope.curvature, 0)
        peak.proportions[..., active], peak.theta[active] = proportions, theta
        peak.n_iter[active], peak.converged[active] = iteration, done
        if done.any():
            keep = np.flatnonzero(~done)
            likelihood, proportions, theta, active = (
                likelihood.take(keep),
                proportions[..., keep],
                theta[keep],
                active[keep],
            )
    return peak


def _secant_slope(likelihood: Likelihood, proportions: Array, theta: Array) -> ProfileDerivatives:
    held = likelihood._replace(movable=0 * likelihood.movable)
    offset = _SECANT * (theta + 1 / scale_of(likelihood))
    here = settle(likelihood, proportions, theta).proportions
    there = settle(likelihood, here, theta + offset).proportions
    slope = held.slope(here, theta)
    curvature = (held.slope(there, theta + offset).score - slope.score) / offset
    return slope._replace(curvature=curvature, step=here - proportions, dp_dtheta=(there - here) / offset)
