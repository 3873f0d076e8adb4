"""Minka's fixed point, α_k ← α_k · Σ[ψ(α_k + x) − ψ(α_k)] / Σ[ψ(A + n) − ψ(A)], plain and accelerated.

Minka (2000), "Estimating a Dirichlet distribution", technical report, gives it for the Polya distribution.

The proportions converge quickly under it, but A barely moves. The accelerated form is our own. It repeats the update
at a fixed A, with SQUAREM extrapolation, and moves A by the secant method to where the update would not change it.
"""

import numpy as np

from polya._estimation.likelihood import Likelihood, ProfileDerivatives
from polya._estimation.solvers.newton import (
    MAX_ITER,
    LocalMaximum,
    State,
    iterate,
    moved,
    relative_size,
    scale_of,
)
from polya._numerics.squarem import squarem_terms
from polya._numerics.types import TINY, Array

MAX_PLAIN_ITER = 200_000
# The plain iteration ends this near to the maximum, relatively.
_PLAIN_TOLERANCE = 1e-8
# The secant spans this much of v. It divides the proportions' error, so they are found almost to rounding.
_SECANT = 1e-4
_PROPORTIONS_TOLERANCE = 1e-13
_MOST_SQUARED_LENGTH = 1e3


def update(likelihood: Likelihood, proportions: Array, theta: Array) -> tuple[Array, Array]:
    """One step of the textbook iteration."""
    # Each cell's a · Σ[ψ(a + x) − ψ(a)].
    terms = likelihood.draws(proportions, theta)[0]
    total = terms[:-1].sum(axis=0) + TINY
    return terms[:-1] / total if likelihood.movable.any() else proportions, theta * terms[-1] / total


def best_proportions(
    likelihood: Likelihood, proportions: Array, theta: Array, max_iter: int = MAX_ITER
) -> LocalMaximum:
    """Maximise over the proportions alone, by SQUAREM."""

    def cycle(likelihood: Likelihood, state: State, _: int) -> tuple[State, Array, int]:
        once = update(likelihood, *state)[0]
        twice = update(likelihood, once, theta)[0]
        done = relative_size(twice - once, once) <= _PROPORTIONS_TOLERANCE
        if not done.all():
            linear, quadratic = squarem_terms(state[0], once, twice, 0, _MOST_SQUARED_LENGTH, once + TINY)
            twice = update(likelihood, np.where(done, twice, moved(state[0], linear + quadratic)), theta)[0]
        return (twice, theta), done, 1

    return iterate(cycle, likelihood, (proportions, theta), max_iter, together=True)


def plain(
    likelihood: Likelihood, proportions: Array, theta: Array, max_iter: int = MAX_PLAIN_ITER, hold_theta: bool = False
) -> LocalMaximum:
    """The textbook iteration. Its steps are tiny long before it converges, so Newton's step is the test of that."""

    def run(likelihood: Likelihood, state: State, iteration: int) -> tuple[State, Array, int]:
        # Test less often as the run grows long.
        proportions, theta = state
        steps = min(1 + iteration // 1000, max_iter - iteration)
        for _ in range(steps):
            proportions, ahead = update(likelihood, proportions, theta)
            theta = theta if hold_theta else ahead
        profile = likelihood.derivatives(proportions, theta)
        done = relative_size(profile.step, proportions) <= _PLAIN_TOLERANCE
        if not hold_theta:
            done &= np.abs(profile.score) <= np.maximum(-_PLAIN_TOLERANCE * theta * profile.curvature, 0)
        return (proportions, theta), done, steps

    # Fixed proportions pass through `update` as they are, and the result is written in place.
    return iterate(run, likelihood, (proportions.copy(), theta.copy()), max_iter)


def secant_derivatives(likelihood: Likelihood, proportions: Array, theta: Array) -> ProfileDerivatives:
    """The accelerated form is `newton.maximise` with these, which have secants in place of second derivatives."""
    held = likelihood._replace(movable=0 * likelihood.movable)
    offset = _SECANT * (theta + 1 / scale_of(likelihood))
    here = best_proportions(likelihood, proportions, theta).proportions
    there = best_proportions(likelihood, here, theta + offset).proportions
    profile = held.derivatives(here, theta)
    curvature = (held.derivatives(there, theta + offset).score - profile.score) / offset
    return profile._replace(curvature=curvature, step=here - proportions, dp_dtheta=(there - here) / offset)
