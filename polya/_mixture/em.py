"""The EM algorithm for mixtures, with S starts of C components each as one batch of groups.

The model is that of Holmes, Harris and Quince (2012), "Dirichlet multinomial mixtures: generative models for microbial
metagenomics", PLoS ONE 7, e30126, fitted here by maximum likelihood or, if
the patterns have a prior, by the posterior mode. A row's *responsibilities* are the posterior
probabilities of its components. Most M-steps only raise the likelihood (generalised EM), and SQUAREM speeds them up.

A component is a tree of N nodes with up to B branches each. The Dirichlet is the tree of one node.
"""

from typing import NamedTuple

import numpy as np

from polya._estimation.estimators import Estimator, estimate, pooled_proportions, posterior_mode
from polya._estimation.likelihood import Likelihood, categories_first
from polya._estimation.priors import Prior, climb
from polya._estimation.solvers import minka, newton
from polya._mixture.patterns import Patterns
from polya._numerics.squarem import squarem_terms
from polya._numerics.types import TINY, Array
from polya._tallies.tallies import Tallies

# With a responsibility of exactly 0 a component could lose a category, and then never take a row that has it.
LEAST_RESPONSIBILITY = 1e-25
# In the last M-step, a responsibility below this counts as 0, so that a component can reach a boundary.
_NEGLIGIBLE = 1e-12
# This stands in for rho = 1 where theta must be finite.
_LARGEST_THETA = 1e12
_MOST_SQUARED_LENGTH = 1e6


class State(NamedTuple):
    weights: Array  # (S, C)
    proportions: Array  # (S, C, N, B)
    theta: Array  # (S, C, N)
    responsibilities: Array  # (S, C, rows): of each row in each component, under these parameters
    loglik: Array  # (S,): with the log density of the prior, if there is one

    def take(self, starts: Array) -> "State":
        return State(*(part[starts] for part in self))

    def put(self, starts: Array, other: "State") -> None:
        for whole, part in zip(self, other, strict=True):
            whole[starts] = part


def e_step(patterns: Patterns, weights: Array, proportions: Array, theta: Array) -> State:
    """The responsibilities and the log-likelihood under these parameters."""
    terms = patterns.log_terms(np.nan_to_num(np.concatenate(proportions)), np.concatenate(theta))
    # With the rows last, sums over a few components are quick.
    joint = np.ascontiguousarray((patterns.incidence @ terms).T).reshape(*weights.shape, -1)
    with np.errstate(divide="ignore"):
        joint += np.log(weights)[..., None]
    top = joint.max(axis=1, keepdims=True)
    # Subnormal numbers are slow.
    joint = np.exp(np.maximum(joint - top, -700))
    joint[weights == 0] = 0
    total = joint.sum(axis=1, keepdims=True)
    loglik = np.einsum("sr,r->s", (top + np.log(total))[:, 0], patterns.weights)
    if patterns.prior is not None:
        by_node = patterns.priors(theta.size).log_density(proportions.reshape(theta.size, -1).T, theta.ravel())
        loglik += by_node.reshape(len(theta), -1).sum(axis=1)
    return State(weights, proportions, theta, joint / total, loglik)


def step(
    patterns: Patterns, responsibilities: Array, state: State | None = None, floor: float = LEAST_RESPONSIBILITY
) -> State:
    """An M-step and an E-step. From a `state` it is one update of Minka's and one of Newton's; else the maximum."""
    starts, count, rows = responsibilities.shape
    kept = np.maximum(responsibilities, floor) if floor else responsibilities * (responsibilities > _NEGLIGIBLE)
    tallies = patterns.tallies(kept.reshape(-1, rows))
    prior = patterns.prior and patterns.priors(tallies.n_groups)
    if state is not None:
        proportions, theta = _one_update(tallies, prior, state)
    elif prior is None:
        proportions, theta = estimate(tallies, Estimator())[:2]
    else:
        proportions, theta = posterior_mode(tallies, prior)[:2]
    shape = starts, count, patterns.n_nodes
    weights = tallies.occurrences[:, -1].reshape(shape)[..., 0]
    weights = weights / weights.sum(axis=1, keepdims=True)
    return e_step(patterns, weights, proportions.reshape(*shape, -1), theta.reshape(shape))


def _one_update(tallies: Tallies, prior: Prior | None, state: State) -> tuple[Array, Array]:
    """Minka's and then Newton's, of every component."""
    likelihood = Likelihood.of(tallies) if prior is None else prior.likelihood(tallies)
    theta = np.minimum(np.nan_to_num(state.theta.ravel()), _LARGEST_THETA)
    # The update is multiplicative, so a proportion of 0 could never recover.
    least = 1e-6 * pooled_proportions(tallies.sums)
    near = categories_first(np.maximum(np.nan_to_num(state.proportions).reshape(len(theta), -1), least))
    near = minka.update(likelihood, near, theta)[0]
    if prior is None:
        found = newton.maximise(likelihood, near, theta, max_iter=1)
    else:
        found = climb(likelihood, prior.spread, near, np.maximum(theta, _LARGEST_THETA**-2), max_iter=1)
    return found.proportions.T, found.theta


def run(patterns: Patterns, state: State, tolerance: float, cycles: int) -> tuple[State, Array]:
    """Run each start until a cycle gains less than `tolerance` a row. Also says which got there."""
    active = np.arange(len(state.loglik))
    state = state.take(active)
    tolerance = tolerance * patterns.weights.sum() + _rounding_error(patterns)
    for _ in range(cycles):
        before = state.take(active)
        after = _cycle(patterns, before)
        state.put(active, after)
        if not len(active := active[after.loglik - before.loglik > tolerance]):
            break
    return state, ~np.isin(np.arange(len(state.loglik)), active)


def finish(patterns: Patterns, state: State) -> State:
    """A last M-step to the global maximum of each component, which also finds those that lie at a boundary."""
    return step(patterns, state.responsibilities, floor=0)


def _cycle(patterns: Patterns, state: State) -> State:
    """Two steps and a SQUAREM extrapolation, which is kept only where it raises the likelihood further."""
    once = _safe_step(patterns, state)
    twice = _safe_step(patterns, once)
    points = [_coordinates(patterns, each) for each in (state, once, twice)]
    linear, quadratic = squarem_terms(points[0], points[1], points[2], (1, 2), _MOST_SQUARED_LENGTH)
    # No coordinate changes by much more than a factor of 3, so all stay positive.
    point = np.clip(points[0] + linear + quadratic, 0.3 * points[2], 3 * points[2] + 0.1)
    root_weights, spread, root_shares = np.split(point, [1, 1 + patterns.n_nodes], axis=-1)
    squares = root_weights[..., 0] ** 2, root_shares.reshape(state.proportions.shape) ** 2
    weights, proportions = (part / (part.sum(axis=-1, keepdims=True) + TINY) for part in squares)
    ahead = e_step(patterns, weights, proportions, np.expm1(np.minimum(spread * 10, 60)) / patterns.value.max())
    ahead = step(patterns, ahead.responsibilities, ahead)
    higher = np.flatnonzero(ahead.loglik > twice.loglik)
    twice.put(higher, ahead.take(higher))
    return twice


def _safe_step(patterns: Patterns, state: State) -> State:
    """Newton's update can overshoot. The full M-step cannot, and if rounding makes it seem to, nothing moves."""
    after = step(patterns, state.responsibilities, state)
    if len(lower := np.flatnonzero(~(after.loglik >= state.loglik - _rounding_error(patterns)))):
        after.put(lower, step(patterns, state.responsibilities[lower]))
    lower = np.flatnonzero(~(after.loglik >= state.loglik))
    after.put(lower, state.take(lower))
    return after


def _coordinates(patterns: Patterns, state: State) -> Array:
    """(S, C, 1 + N + N B), on scales where a move of the same length matters about as much in each."""
    spread = np.log1p(np.minimum(np.nan_to_num(state.theta), _LARGEST_THETA) * patterns.value.max()) / 10
    shares = np.nan_to_num(state.proportions).reshape(*state.weights.shape, -1)
    return np.dstack([np.sqrt(state.weights), spread, np.sqrt(shares)])


def _rounding_error(patterns: Patterns) -> float:
    """The rounding error of the log-likelihood: about a hundred units in the last place for each draw."""
    return 2e-14 * float(patterns.pooled.sums[:, -1].sum())
