"""EM for mixtures, with S starts of C components each as one batch of groups."""

from typing import NamedTuple

import numpy as np

from polya._estimation import minka, newton
from polya._estimation.estimators import Estimator, estimate, shares
from polya._estimation.likelihood import Likelihood, by_group, by_set
from polya._mixture.patterns import Patterns
from polya._numerics.types import TINY, Array

MAX_CYCLES = 2000
# With a share of exactly 0 a component could lose a category, and then never take a row that has it.
_LEAST_SHARE = 1e-25
# In the end, a share of a row below this is none.
_NEGLIGIBLE_SHARE = 1e-12


class State(NamedTuple):
    weights: Array  # (S, C)
    proportions: Array  # (S, C, K)
    theta: Array  # (S, C)
    shares: Array  # (S, rows, C): of each row in each component, under these parameters
    loglik: Array  # (S,)

    def take(self, starts: Array) -> "State":
        return State(*(part[starts] for part in self))

    def put(self, starts: Array, other: "State") -> None:
        for whole, part in zip(self, other, strict=True):
            whole[starts] = part


def expect(patterns: Patterns, weights: Array, proportions: Array, theta: Array) -> State:
    """The E-step."""
    densities = patterns.log_densities(np.nan_to_num(proportions).reshape(theta.size, -1), theta.ravel())
    with np.errstate(divide="ignore"):
        # With the rows last, sums over a few components are quick.
        joint = np.ascontiguousarray(densities.T).reshape(*theta.shape, -1) + np.log(weights)[..., None]
    top = joint.max(axis=1, keepdims=True)
    joint = np.exp(np.maximum(joint - top, -700)) * (weights > 0)[..., None]
    total = joint.sum(axis=1, keepdims=True)
    loglik = (top + np.log(total))[:, 0] @ patterns.weights
    return State(weights, proportions, theta, (joint / total).transpose(0, 2, 1), loglik)


def step(patterns: Patterns, row_shares: Array, state: State | None = None, floor: float = _LEAST_SHARE) -> State:
    """An M-step and an E-step. From a `state` it is one update of Minka's and one of Newton's; else the maximum."""
    starts, rows, count = row_shares.shape
    row_shares = np.maximum(row_shares, floor) if floor else row_shares * (row_shares > _NEGLIGIBLE_SHARE)
    tallies = patterns.tallies(row_shares.transpose(1, 0, 2).reshape(rows, -1))
    if state is None:
        proportions, theta = estimate(tallies, Estimator())[:2]
    else:
        likelihood, theta = Likelihood.of(tallies), np.minimum(np.nan_to_num(state.theta.ravel()), 1e12)
        near = np.maximum(np.nan_to_num(state.proportions).reshape(len(theta), -1), 1e-6 * shares(tallies.sums))
        near = minka.update(likelihood, by_set(near), theta)[0]
        near, theta = newton.climb(likelihood, near, theta, max_iter=1)[:2]
        proportions = by_group(near)
    weights = tallies.occurrences[:, -1].reshape(starts, count)
    weights = weights / weights.sum(axis=1, keepdims=True)
    return expect(patterns, weights, proportions.reshape(starts, count, -1), theta.reshape(starts, count))


def ascend(patterns: Patterns, state: State, tolerance: float, cycles: int = MAX_CYCLES) -> tuple[State, Array]:
    """Run each start until a cycle gains less than `tolerance` a row. Gives the cycles that each took, too."""
    state, active = state.take(np.arange(len(state.loglik))), np.arange(len(state.loglik))
    taken, tolerance = np.zeros(len(active), int), tolerance * patterns.weights.sum() + _noise(patterns)
    for _ in range(cycles):
        before = state.take(active)
        after = _cycle(patterns, before)
        state.put(active, after)
        taken[active] += 1
        if not len(active := active[after.loglik - before.loglik > tolerance]):
            break
    return state, taken


def finish(patterns: Patterns, state: State) -> State:
    """A last M-step to the global maximum of each component, which also finds those that lie at a boundary."""
    return step(patterns, state.shares, floor=0)


def _cycle(patterns: Patterns, state: State) -> State:
    """Two steps and a leap along them (SQUAREM), which is kept only where it ends higher."""
    once = _safe_step(patterns, state)
    twice = _safe_step(patterns, once)
    points = [_coordinates(patterns, point) for point in (state, once, twice)]
    first, second = points[1] - points[0], points[2] - 2 * points[1] + points[0]
    length = np.sqrt(np.clip((first**2).sum(axis=(1, 2)) / ((second**2).sum(axis=(1, 2)) + TINY), 1, 1e6))[
        :, None, None
    ]
    leap = np.clip(points[0] + 2 * length * first + length**2 * second, 0.3 * points[2], 3 * points[2] + 0.1)
    weights, proportions = (
        part**2 / ((part**2).sum(axis=-1, keepdims=True) + TINY) for part in (leap[..., 0], leap[..., 2:])
    )
    landed = expect(patterns, weights, proportions, np.expm1(np.minimum(leap[..., 1] * 10, 60)) / patterns.value.max())
    landed = step(patterns, landed.shares, landed)
    higher = np.flatnonzero(landed.loglik > twice.loglik)
    twice.put(higher, landed.take(higher))
    return twice


def _safe_step(patterns: Patterns, state: State) -> State:
    """Newton's update can overshoot. The full M-step cannot, and if rounding makes it seem to, nothing moves."""
    after = step(patterns, state.shares, state)
    if len(lower := np.flatnonzero(~(after.loglik >= state.loglik - _noise(patterns)))):
        after.put(lower, step(patterns, state.shares[lower]))
    lower = np.flatnonzero(~(after.loglik >= state.loglik))
    after.put(lower, state.take(lower))
    return after


def _coordinates(patterns: Patterns, state: State) -> Array:
    """(S, C, K + 2), on scales where a move of the same length matters about as much in each."""
    spread = np.log1p(np.minimum(np.nan_to_num(state.theta), 1e12) * patterns.value.max()) / 10
    return np.dstack([np.sqrt(state.weights), spread, np.sqrt(np.nan_to_num(state.proportions))])


def _noise(patterns: Patterns) -> float:
    return 2e-14 * float(patterns.weights @ patterns.block.totals)
