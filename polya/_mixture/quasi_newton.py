"""Quasi-Newton steps on a mixture's likelihood, for where EM creeps because the components overlap.

The gradient is the expected score of the complete data, so it costs one E-step. The parameters are logs, each scaled by
the root of its information in the complete data. See docs/mathematics/mixtures.md.
"""

import numpy as np
from scipy.special import softmax

from polya._estimation.likelihood import Likelihood
from polya._mixture import em
from polya._mixture.patterns import LEAST_PROPORTION, Patterns
from polya._numerics.types import Array

_EM_STEPS = 6
_MOST_ROUNDS = 100
_MOST_EVALUATIONS = 200
_MEMORY = 30
# Within these, every alpha is in the range of `log_rising`.
_LOG_THETA_RANGE = (-57.0, 27.0)


def converge(patterns: Patterns, state: em.State, tolerance: float) -> tuple[em.State, bool]:
    """From one start, until a step of EM gains less than `tolerance` a row; and whether it got there."""
    for _ in range(_MOST_ROUNDS):
        state, converged = em.run(patterns, state, tolerance, _EM_STEPS)
        if converged:
            return state, True
        state = climb(patterns, state, tolerance)
    return state, False


def climb(patterns: Patterns, state: em.State, tolerance: float) -> em.State:
    from scipy.optimize import minimize

    unit = patterns.weights.mean()
    parts = state.weights[0], state.theta[0], state.proportions[0].reshape(len(state.weights[0]), -1)
    start = np.log(np.maximum(np.nan_to_num(np.column_stack(parts)), LEAST_PROPORTION))
    log_theta = start[:, 1 : 1 + patterns.n_nodes]
    log_theta[:] = log_theta.clip(*_LOG_THETA_RANGE)
    scale = np.sqrt(np.maximum(_derivatives(patterns, _at(patterns, start))[1] / unit, 1))

    def at(move: Array) -> em.State:
        return _at(patterns, start + move.reshape(start.shape) / scale)

    def loss(move: Array) -> tuple[float, Array]:
        here = at(move)
        return (state.loglik[0] - here.loglik[0]) / unit, -(_derivatives(patterns, here)[0] / scale).ravel() / unit

    # On a flat ridge the gain of one step falls well short of what is left.
    least_gain = 0.01 * tolerance * len(patterns.weights)
    options = {"ftol": least_gain, "gtol": 0, "maxfun": _MOST_EVALUATIONS, "maxcor": _MEMORY}
    top = at(minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x)
    return top if top.loglik[0] > state.loglik[0] else state


def _at(patterns: Patterns, logs: Array) -> em.State:
    """From (C, 1 + N + N B) logs: of the weight, theta and the proportions."""
    of_weights, log_theta, of_shares = np.split(logs, [1, 1 + patterns.n_nodes], axis=1)
    parts = of_weights[:, 0], of_shares.reshape(*log_theta.shape, -1)
    weights, proportions = (np.maximum(softmax(part, axis=-1), LEAST_PROPORTION) for part in parts)
    return em.e_step(patterns, weights[None], proportions[None], np.exp(log_theta[None].clip(*_LOG_THETA_RANGE)))


def _derivatives(patterns: Patterns, state: em.State) -> tuple[Array, Array]:
    """The gradient in those logs, and the diagonal of the complete data's information."""
    weights = state.weights[0]
    proportions = np.concatenate(state.proportions[0])
    theta = state.theta.ravel()
    tallies = patterns.tallies(state.responsibilities[0])
    score, information = Likelihood.of(tallies).draws(proportions.T, theta)
    own = score[:-1]
    of_theta = score[-1] - own.sum(axis=0)
    if patterns.prior is not None:
        prior = patterns.priors(len(theta))
        own += prior.pseudocounts
        of_theta += prior.spread.slopes(np.log(theta))[0]
    rows = tallies.occurrences[:: patterns.n_nodes, -1]
    gradient = [rows - rows.sum() * weights, of_theta, own - proportions.T * own.sum(axis=0)]
    diagonal = [rows, information[:-1].sum(axis=0) - information[-1], information[:-1]]
    return _by_component(gradient, len(weights)), _by_component(diagonal, len(weights))


def _by_component(parts: list[Array], count: int) -> Array:
    """From arrays with the groups on their last axis, to the layout of `_at`."""
    return np.hstack([part.T.reshape(count, -1) for part in parts])
