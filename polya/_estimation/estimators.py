"""From tallies to estimates, for any number of groups: the boundaries, the moments and the global maximum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from polya._estimation import minka, newton
from polya._estimation.likelihood import Likelihood, by_group, by_set
from polya._estimation.loglik import log_likelihood
from polya._estimation.newton import LocalMaximum
from polya._estimation.scan import find_starts
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

METHODS = ("newton", "fixed-point", "moments")
STATUSES = ("interior", "multinomial", "all-or-none", "unidentified", "empty")
_BLOCK_CELLS = 2**14
# Peaks this close, relatively, are equally high.
_TIE = 1e-12


@dataclass(frozen=True, eq=False)
class Estimator:
    method: str = "newton"
    proportions: Array | None = None  # (K,), held fixed
    theta: float | None = None  # held fixed
    start: Array | None = None  # (K,) alpha
    accelerate: bool = True
    max_iter: int | None = None
    shared_error: float | None = None  # the standard error of `theta`, if it was estimated from many groups


class Estimates(NamedTuple):
    proportions: Array  # (G · J, K); NaN for a set without counts
    theta: Array  # (G,): 1 / A, so 0 for the multinomial, inf for all-or-none, and NaN if unidentified
    n_iter: Array
    converged: Array


def status_codes(theta: Array, nobs: Array) -> Array:
    """Positions in STATUSES."""
    return np.where(nobs > 0, (theta == 0) + 2 * np.isinf(theta) + 3 * np.isnan(theta), 4)


def estimate(
    tallies: Tallies, options: Estimator, sets: int = 1, advance: Callable[[int], object] | None = None
) -> Estimates:
    """Fit each run of `sets` groups, with one theta. `advance` is told how many each block finished."""
    problems = tallies.n_groups // sets
    if problems == 1 and advance is None:
        return _estimate_block(tallies, options, sets)
    result = Estimates(
        np.empty((tallies.n_groups, tallies.n_categories)),
        np.empty(problems),
        np.empty(problems, int),
        np.empty(problems, bool),
    )
    for members in blocks(tallies, sets):
        groups = _groups_of(members, sets)
        part = _estimate_block(tallies.take(groups), options, sets)
        (
            result.proportions[groups],
            result.theta[members],
            result.n_iter[members],
            result.converged[members],
        ) = part
        if advance:
            advance(len(members))
    return result


def blocks(tallies: Tallies, sets: int = 1) -> Iterator[Array]:
    """Problems in blocks of bounded size and like totals, so that one deep group does not slow the rest."""
    largest = tallies.largest[:, -1].reshape(-1, sets).max(axis=1)
    depth = (np.frexp(np.maximum(largest - 1, 1))[1] - 1) // 4
    size = max(1, _BLOCK_CELLS // (sets * (tallies.n_categories + 1)))
    for level in np.flatnonzero(np.bincount(depth)):
        members = np.flatnonzero(depth == level)
        yield from np.array_split(members, -(-len(members) // size))


def shares(sums: Array) -> Array:
    """(groups, K + 1) sums by cell to (groups, K) proportions; zeros for a group without counts."""
    return sums[:, :-1] / (sums[:, :-1].sum(axis=1, keepdims=True) + TINY)


def informative(tallies: Tallies, proportions: Array) -> Array:
    """Which groups say anything about theta: those with two draws in one row, and two categories to draw from."""
    return (tallies.sums[:, -1] > tallies.occurrences[:, -1]) & (np.add.reduce(proportions > 0, axis=1) > 1)


def _groups_of(problems: Array, sets: int) -> Array:
    return (problems[:, None] * sets + np.arange(sets)).ravel()


def _estimate_block(tallies: Tallies, options: Estimator, sets: int) -> Estimates:
    problems, free = tallies.n_groups // sets, options.proportions is None
    proportions = (
        shares(tallies.sums) if options.proportions is None else np.tile(options.proportions, (tallies.n_groups, 1))
    )
    empty = tallies.sums[:, -1] == 0
    if options.theta is None:
        identified = informative(tallies, proportions).reshape(-1, sets).any(axis=1)
        inside = identified & tallies.excess.reshape(-1, sets).any(axis=1)
        theta = np.where(identified, np.inf, np.nan)
    else:
        theta = np.where(empty.reshape(-1, sets).all(axis=1), np.nan, options.theta)
        inside = (theta > 0) & (theta < np.inf) & free
    n_iter, converged = np.zeros(problems, int), np.ones(problems, bool)

    solve = _moments if options.method == "moments" else _maximise
    if inside.all():
        proportions, theta, n_iter, converged = solve(tallies, proportions, options, sets)
    else:
        if free:
            single_draws = np.repeat(np.isinf(theta) & ~inside, sets)
            proportions[single_draws] = shares(tallies.occurrences[single_draws])
        if inside.any():
            groups = _groups_of(np.flatnonzero(inside), sets)
            solved = solve(tallies.take(groups), proportions[groups], options, sets)
            proportions[groups], theta[inside], n_iter[inside], converged[inside] = solved
    proportions[empty] = np.nan
    return Estimates(proportions, theta, n_iter, converged)


def _moments(tallies: Tallies, proportions: Array, options: Estimator, sets: int) -> Estimates:
    """Match Pearson's statistic to (K − 1) Σ [1 + (n − 1) rho]."""
    count = tallies.n_groups // sets
    if options.theta is not None:
        return Estimates(proportions, np.full(count, options.theta), np.zeros(count, int), np.ones(count, bool))
    assert tallies.squares is not None
    draws, rows = tallies.sums[:, -1], tallies.occurrences[:, -1]
    freedom, spare = (proportions > 0).sum(axis=1) - 1, tallies.by_cell(tallies.weight * (tallies.value - 1))[:, -1]
    pearson = (tallies.squares / (proportions + TINY)).sum(axis=1) - draws
    surplus, room, size = (
        terms.reshape(-1, sets).sum(axis=1) for terms in (pearson - freedom * rows, freedom * spare, draws)
    )
    rho = np.where(surplus > 1e-15 * size, surplus / room, 0)
    theta = np.divide(rho, 1 - rho, out=np.full(count, np.inf), where=rho < 1)
    return Estimates(proportions, theta, np.zeros(count, int), np.ones(count, bool))


def _maximise(tallies: Tallies, proportions: Array, options: Estimator, sets: int) -> Estimates:
    """Climb from near each peak, and from the caller's start, and keep the highest."""
    likelihood = Likelihood.of(tallies, sets, free=options.proportions is None)
    pooled, count = by_set(proportions, sets), tallies.n_groups // sets
    solver = _solver(options)
    given = pooled
    if options.start is not None and options.proportions is None:
        given = newton.moved(options.start[:, None, None] * (pooled > 0), np.zeros(1))
    if options.theta is not None:
        peak = solver(likelihood, given, np.full(count, options.theta))
        return Estimates(by_group(peak.proportions), *peak[1:])

    problem, near, theta, at_zero = find_starts(likelihood, pooled)
    if options.start is not None:
        # Where the scan found one peak, the caller's start leads to it; if that is at rho = 0, it never arrives.
        rivals = at_zero[problem] | (np.bincount(problem)[problem] > 1)
        started = np.unique(problem)
        problem = np.concatenate([started, problem[rivals]])
        near = np.concatenate([given[..., started], near[..., rivals]], axis=2)
        theta = np.concatenate([np.full(len(started), 1 / options.start.sum()), theta[rivals]])
    elif len(problem) == count and not at_zero.any():
        peak = solver(likelihood, near, theta)
        return Estimates(by_group(peak.proportions), *peak[1:])

    flat = np.flatnonzero(at_zero)
    peak = LocalMaximum(pooled[..., flat], np.zeros(len(flat)), np.zeros(len(flat), int), np.ones(len(flat), bool))
    if len(problem):
        climbed = solver(likelihood.take(problem), near, theta)
        peak = LocalMaximum(*(np.concatenate(pair, axis=-1) for pair in zip(peak, climbed, strict=True)))
    best = _highest(tallies, sets, np.concatenate([flat, problem]), peak)
    return Estimates(by_group(peak.proportions[..., best]), *(values[best] for values in peak[1:]))


def _highest(tallies: Tallies, sets: int, problem: Array, peak: LocalMaximum) -> Array:
    """Each problem's highest peak; of equals, the first."""
    count = tallies.n_groups // sets
    height = np.zeros(len(problem))
    rivals = np.flatnonzero(np.bincount(problem)[problem] > 1)
    if len(rivals):
        theta = np.repeat(peak.theta[rivals], sets)
        loglik = log_likelihood(
            tallies.take(_groups_of(problem[rivals], sets)), by_group(peak.proportions[..., rivals]), theta
        )
        height[rivals] = loglik.reshape(-1, sets).sum(axis=1)
    top = np.full(count, -np.inf)
    np.maximum.at(top, problem, height)
    level = np.flatnonzero(height >= top[problem] - _TIE * np.abs(height))
    return level[np.unique(problem[level], return_index=True)[1]]


def _solver(options: Estimator) -> Callable[[Likelihood, Array, Array], LocalMaximum]:
    hold_theta = options.theta is not None
    solver: Callable[..., LocalMaximum]
    if options.method == "newton":
        solver = newton.best_proportions if hold_theta else newton.climb
    elif options.accelerate:
        solver = minka.settle if hold_theta else minka.accelerated
    else:
        solver = partial(minka.plain, hold_theta=hold_theta)
    return solver if options.max_iter is None else partial(solver, max_iter=options.max_iter)
