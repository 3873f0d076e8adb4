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

_EM_CYCLES = 3
_MOST_ROUNDS = 100
_MOST_EVALUATIONS = 200
_MEMORY = 30
# Within these, every alpha is in the range of `log_rising`.
_LOG_THETA_RANGE = (-57.0, 27.0)


def converge(patterns: Patterns, state: em.State, tolerance: float) -> tuple[em.State, bool]:
    """From one start, until a cycle of EM gains less than `tolerance` a row; and whether it got there."""
    for _ in range(_MOST_ROUNDS):
        state, converged = em.run(patterns, state, tolerance, _EM_CYCLES)
        if converged[0]:
            return state, True
        state = _climb(patterns, state, tolerance)
    return state, False


def _climb(patterns: Patterns, state: em.State, tolerance: float) -> em.State:
    """One round of L-BFGS-B. Its vector has the logs of the weights, the proportions and theta, in that order."""
    from scipy.optimize import minimize

    unit = patterns.weights.mean()
    start = np.log(np.maximum(np.nan_to_num(np.concatenate(state[:3], axis=None)), LEAST_PROPORTION))
    start[-state.theta.size :] = start[-state.theta.size :].clip(*_LOG_THETA_RANGE)

    def at(logs: Array) -> em.State:
        of_weights, of_shares, log_theta = np.split(logs, [state.weights.size, -state.theta.size])
        parts = of_weights[None], of_shares.reshape(state.proportions.shape)
        weights, proportions = (np.maximum(softmax(part, axis=-1), LEAST_PROPORTION) for part in parts)
        theta = np.exp(log_theta.clip(*_LOG_THETA_RANGE)).reshape(state.theta.shape)
        return em.e_step(patterns, weights, proportions, theta)

    scale = np.sqrt(np.maximum(_derivatives(patterns, at(start))[1] / unit, 1))

    def loss(move: Array) -> tuple[float, Array]:
        here = at(start + move / scale)
        return (state.loglik[0] - here.loglik[0]) / unit, -_derivatives(patterns, here)[0] / scale / unit

    # On a flat ridge the gain of one step falls well short of what is left.
    least_gain = 0.01 * tolerance * len(patterns.weights)
    options = {"ftol": least_gain, "gtol": 0, "maxfun": _MOST_EVALUATIONS, "maxcor": _MEMORY}
    move = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options).x
    top = at(start + move / scale)
    return top if top.loglik[0] > state.loglik[0] else state


def _derivatives(patterns: Patterns, state: em.State) -> tuple[Array, Array]:
    """The gradient in those logs, and the diagonal of the complete data's information."""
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
    gradient = rows - rows.sum() * state.weights, own.T - proportions * own.sum(axis=0)[:, None], of_theta
    diagonal = rows, information[:-1].T, information[:-1].sum(axis=0) - information[-1]
    return np.concatenate(gradient, axis=None), np.concatenate(diagonal, axis=None)
