"""From tallies to estimates, for any number of groups: the boundary cases, the choice of solver, the global maximum."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from polya._blocks import each
from polya._estimation.integration import integrate
from polya._estimation.likelihood import Likelihood, categories_first
from polya._estimation.loglik import log_likelihood
from polya._estimation.priors import Prior, climb, weak_prior
from polya._estimation.scales import is_interior
from polya._estimation.solvers import minka, newton
from polya._estimation.solvers.moments import moment_theta
from polya._estimation.solvers.newton import LocalMaximum
from polya._estimation.solvers.scan import find_starts
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

T = TypeVar("T")

METHODS = ("newton", "fixed-point", "moments", "map")
STATUSES = ("interior", "multinomial", "all-or-none", "unidentified", "empty")
_INTERIOR, _MULTINOMIAL, _ALL_OR_NONE, _UNIDENTIFIED, _EMPTY = range(len(STATUSES))
_BLOCK_CELLS = 2**16
# Log-likelihoods this close, relatively, differ only by rounding.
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

    @property
    def held_theta(self) -> float | None:
        """The theta that a posterior takes as known. A shared estimate counts, unless it is at a boundary."""
        inside = self.theta is not None and 0 < self.theta < np.inf
        return self.theta if inside or self.shared_error is None else None

    @property
    def maximises_likelihood(self) -> bool:
        """Standard errors and intervals are those of the maximum, so other estimates have none."""
        return self.method in ("newton", "fixed-point")


class Estimates(NamedTuple):
    proportions: Array  # (G, K); NaN for a group without counts
    theta: Array  # (G,): 1 / A, so 0 for the multinomial, inf for all-or-none, and NaN if unidentified
    n_iter: Array
    converged: Array


def status_codes(theta: Array, nobs: Array | float) -> Array:
    """Each group's position in STATUSES."""
    conditions = [nobs == 0, np.isnan(theta), np.isinf(theta), theta == 0]
    return np.select(conditions, [_EMPTY, _UNIDENTIFIED, _ALL_OR_NONE, _MULTINOMIAL], _INTERIOR)


def estimate(tallies: Tallies, estimator: Estimator, advance: Callable[[int], object] | None = None) -> Estimates:
    """Fit each group. `advance` is told how many each block finished."""
    count = tallies.n_groups
    if count == 1 and advance is None:
        return _estimate_block(tallies, estimator)
    result = Estimates(
        proportions=np.empty((count, tallies.n_categories)),
        theta=np.empty(count),
        n_iter=np.empty(count, int),
        converged=np.empty(count, bool),
    )
    for groups, found in by_block(tallies, lambda groups: _estimate_block(tallies.take(groups), estimator)):
        for whole, part in zip(result, found, strict=True):
            whole[groups] = part
        if advance:
            advance(len(groups))
    return result


def by_block(tallies: Tallies, function: Callable[[Array], T]) -> Iterator[tuple[Array, T]]:
    """Each block's groups, with what `function` gives for them."""
    # A cell takes many passes.
    return each(lambda groups: (groups, function(groups)), blocks(tallies), 8 * tallies.sums.size)


def blocks(tallies: Tallies) -> Iterator[Array]:
    """Groups in blocks of bounded size and like totals, so that one deep group does not slow the rest."""
    depth = (np.frexp(np.maximum(tallies.largest[:, -1] - 1, 1))[1] - 1) // 4
    for level in np.flatnonzero(np.bincount(depth)):
        members = np.flatnonzero(depth == level)
        size = max(1, _BLOCK_CELLS // ((tallies.n_categories + 1) * max(int(level), 1)))
        yield from np.array_split(members, -(-len(members) // size))


def pooled_proportions(sums: Array) -> Array:
    """(groups, K + 1) sums by cell to (groups, K) proportions; zeros for a group without counts."""
    return sums[:, :-1] / (sums[:, :-1].sum(axis=1, keepdims=True) + TINY)


def informative(tallies: Tallies, proportions: Array) -> Array:
    """Which groups say anything about theta: those with two draws in one row, and two categories to draw from."""
    return (tallies.sums[:, -1] > tallies.occurrences[:, -1]) & (np.add.reduce(proportions > 0, axis=1) > 1)


def _estimate_block(tallies: Tallies, estimator: Estimator) -> Estimates:
    """Decide the boundary cases, and pass the other groups to the chosen method."""
    empty = tallies.sums[:, -1] == 0
    if estimator.method == "map":
        prior = weak_prior(tallies, estimator.proportions, estimator.held_theta)
        mode = posterior_mode(tallies, prior, estimator.max_iter or newton.MAX_ITER)
        mode.proportions[empty] = mode.theta[empty] = np.nan
        return mode
    count = tallies.n_groups
    fixed = estimator.proportions
    proportions = pooled_proportions(tallies.sums) if fixed is None else np.tile(fixed, (count, 1))
    if estimator.theta is None:
        identified = informative(tallies, proportions)
        inside = identified & (tallies.excess != 0)
        theta = np.where(identified, np.inf, np.nan)
    else:
        theta = np.where(empty, np.nan, estimator.theta)
        inside = is_interior(theta) & (fixed is None)
    n_iter = np.zeros(count, int)
    converged = np.ones(count, bool)

    if fixed is None:
        single_draws = np.isinf(theta) & ~inside
        proportions[single_draws] = pooled_proportions(tallies.occurrences[single_draws])
    if inside.any():
        own = tallies.take(np.flatnonzero(inside))
        if estimator.method != "moments":
            best, theta[inside], n_iter[inside], converged[inside] = _global_maximum(
                own, proportions[inside], estimator
            )
            proportions[inside] = best.T
        elif estimator.theta is None:
            theta[inside] = moment_theta(own, proportions[inside])
    proportions[empty] = np.nan
    return Estimates(proportions, theta, n_iter, converged)


def posterior_mode(tallies: Tallies, prior: Prior, max_iter: int = newton.MAX_ITER) -> Estimates:
    """Newton's method from the highest point of a grid. There are no boundary cases."""
    grid = integrate(tallies, prior)
    likelihood = prior.likelihood(tallies)
    groups = np.arange(tallies.n_groups)
    top = (grid.log_peak + prior.spread.log_density(grid.log_theta)).argmax(axis=0)
    near = categories_first(grid.proportions[top, :, groups])
    theta = np.exp(grid.log_theta[top, groups])
    if prior.theta is None:
        found = climb(likelihood, prior.spread, near, theta, max_iter)
    else:
        found = newton.best_proportions(likelihood, near, theta, max_iter)
        found.theta[:] = prior.theta
    return Estimates(found.proportions.T, *found[1:])


def _global_maximum(tallies: Tallies, proportions: Array, estimator: Estimator) -> LocalMaximum:
    """Run the solver from near each local maximum, and from the caller's start, and keep the highest result."""
    likelihood = Likelihood.of(tallies, free=estimator.proportions is None)
    solver = _solver(estimator)
    given = pooled = categories_first(proportions)
    if estimator.start is not None and estimator.proportions is None:
        given = newton.moved(estimator.start[:, None] * (pooled > 0), np.zeros(1))
    if estimator.theta is not None:
        return solver(likelihood, given, np.full(tallies.n_groups, estimator.theta))

    group, near, theta, at_zero = find_starts(likelihood, pooled)
    if estimator.start is not None:
        # Where the scan found one maximum, the caller's start leads to it; if that is at rho = 0, it never arrives.
        rivals = at_zero[group] | (np.bincount(group)[group] > 1)
        started = np.unique(group)
        group = np.concatenate([started, group[rivals]])
        near = np.concatenate([given[:, started], near[:, rivals]], axis=1)
        theta = np.concatenate([np.full(len(started), 1 / estimator.start.sum()), theta[rivals]])

    zero = np.flatnonzero(at_zero)
    found = LocalMaximum(
        proportions=pooled[:, zero],
        theta=np.zeros(len(zero)),
        n_iter=np.zeros(len(zero), int),
        converged=np.ones(len(zero), bool),
    )
    if len(group):
        interior = solver(likelihood.take(group), near, theta)
        found = LocalMaximum(*(np.concatenate(pair, axis=-1) for pair in zip(found, interior, strict=True)))
    best = _highest(tallies, np.concatenate([zero, group]), found)
    return LocalMaximum(*(values[..., best] for values in found))


def _highest(tallies: Tallies, group: Array, found: LocalMaximum) -> Array:
    """The position of each group's highest local maximum; of equals, the first."""
    loglik = np.zeros(len(group))
    top = np.full(tallies.n_groups, -np.inf)
    rivals = np.flatnonzero(np.bincount(group)[group] > 1)
    if len(rivals):
        proportions = found.proportions[:, rivals].T
        theta = found.theta[rivals]
        loglik[rivals] = log_likelihood(tallies.take(group[rivals]), proportions, theta)
    np.maximum.at(top, group, loglik)
    tied = np.flatnonzero(loglik >= top[group] - _TIE * np.abs(loglik))
    return tied[np.unique(group[tied], return_index=True)[1]]


def _solver(estimator: Estimator) -> Callable[[Likelihood, Array, Array], LocalMaximum]:
    solver: Callable[..., LocalMaximum]
    if not estimator.accelerate:
        solver = partial(minka.plain, hold_theta=estimator.theta is not None)
    elif estimator.theta is not None:
        solver = newton.best_proportions if estimator.method == "newton" else minka.best_proportions
    elif estimator.method == "newton":
        solver = newton.maximise
    else:
        solver = partial(newton.maximise, derivatives=minka.secant_derivatives)
    return solver if estimator.max_iter is None else partial(solver, max_iter=estimator.max_iter)
