"""A mixture's evidence by Laplace's approximation, after Holmes, Harris and Quince (2012).

Each alpha has a Gamma(0.1, 0.1) prior. The approximation is about the posterior mode in log alpha, and takes its
Hessian with the responsibilities held fixed, which leaves one block for each component. See `em` for the reference.
"""

import math

import numpy as np

from polya._estimation.likelihood import Likelihood, categories_first
from polya._mixture import em
from polya._mixture.patterns import Patterns
from polya._numerics.types import Array

_SHAPE = _RATE = 0.1
_MAX_ITER = 500
# The search for the mode stops at this gain in log posterior, once no log alpha moves by 0.01.
_TOLERANCE = 1e-4


def negative_log_evidence(patterns: Patterns, state: em.State) -> float:
    """From one start's maximum-likelihood state. It is infinite if a component is or becomes empty."""
    rows = patterns.weights.sum()
    # The mode is interior, so start away from the boundaries.
    concentration = 1 / np.clip(np.nan_to_num(state.theta[0], nan=1.0), 1e-3, 1e3)
    alpha, log_posterior = np.nan_to_num(state.proportions[0]) * concentration[:, None] + 1e-6, -np.inf
    for _ in range(_MAX_ITER):
        tallies = patterns.tallies(np.maximum(state.responsibilities[0], em.LEAST_RESPONSIBILITY))
        weights = tallies.occurrences[:, -1] / rows
        alpha, log_determinant, moved = _newton_step(Likelihood.of(tallies), alpha)
        concentration = alpha.sum(axis=1)
        state = em.e_step(patterns, weights[None], (alpha / concentration[:, None])[None], 1 / concentration[None])
        prior = (_SHAPE * np.log(_RATE * alpha) - _RATE * alpha - math.lgamma(_SHAPE)).sum()
        before, log_posterior = log_posterior, state.loglik[0] + prior
        if log_posterior - before < _TOLERANCE and moved < 0.01:
            break
    if weights.min() * rows < 1e-6 * patterns.weights.min():
        return np.inf
    log_determinant += (len(weights) - 1) * np.log(rows) - np.log(weights).sum()
    return float(-log_posterior + log_determinant / 2 - (alpha.size + len(weights) - 1) * np.log(2 * np.pi) / 2)


def _newton_step(likelihood: Likelihood, alpha: Array) -> tuple[Array, float, float]:
    """A fixed-point update and a Newton step of (C, K) alpha; the Hessian's log determinant, and the step's length."""
    first, _ = _derivatives(likelihood, alpha)
    alpha = (first[:, :-1] + _SHAPE) / (first[:, -1:] / alpha.sum(axis=1, keepdims=True) + _RATE)
    first, second = _derivatives(likelihood, alpha)
    p = alpha / alpha.sum(axis=1, keepdims=True)
    gradient = first[:, :-1] - p * first[:, -1:] + _SHAPE - _RATE * alpha
    # At the mode, minus the Hessian is diag(diagonal) − total·p·pᵀ.
    diagonal, total = second[:, :-1] + _SHAPE, second[:, -1:]
    remainder = np.maximum(1 - total * (p * p / diagonal).sum(axis=1, keepdims=True), 1e-14)
    step = (gradient + p * total * (p * gradient / diagonal).sum(axis=1, keepdims=True) / remainder) / diagonal
    longest = np.abs(step).max(axis=1, keepdims=True)
    log_determinant = np.log(diagonal).sum() + np.log(remainder).sum()
    return alpha * np.exp(step / np.maximum(2 * longest, 1)), float(log_determinant), float(longest.max())


def _derivatives(likelihood: Likelihood, alpha: Array) -> tuple[Array, Array]:
    """Σ a / (a + j) and Σ a² / (a + j)² for each cell, as (C, K + 1)."""
    theta = 1 / alpha.sum(axis=1)
    p, (diagonal, cross, _) = likelihood.sums(categories_first(alpha * theta[:, None]), theta)
    return (p * (p * diagonal + theta * cross)).T, (p * p * diagonal).T
