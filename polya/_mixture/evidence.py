"""A mixture's evidence by Laplace's approximation, after Holmes, Harris and Quince (2012).

The approximation is about the posterior mode in log alpha. It takes the Hessian with the responsibilities held fixed,
which leaves one block for each component. See `em` for the reference, and docs/mathematics/mixtures.md.
"""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from polya._estimation.estimators import posterior_mode
from polya._estimation.integration import log_volume
from polya._estimation.likelihood import categories_first
from polya._estimation.priors import GammaConcentration, Prior, weak_prior
from polya._mixture import em
from polya._mixture.patterns import Patterns
from polya._mixture.quasi_newton import converge
from polya._numerics.special import HALF_LOG_TWO_PI
from polya._numerics.types import TINY

# Of the gamma prior that Holmes, Harris and Quince put on each alpha.
_SHAPE = _RATE = 0.1
# The search for the mode stops when a cycle gains this much in log posterior.
_TOLERANCE = 1e-5


def negative_log_evidence(patterns: Patterns, state: em.State, *, holmes: bool) -> float:
    """Under `_unit_prior`, or that of `holmes`, from one start's state. It is infinite if a component empties."""
    rows, count = patterns.weights.sum(), state.weights.shape[1]
    patterns = replace(patterns, prior=_gamma_prior(patterns) if holmes else _unit_prior(patterns))
    state = converge(patterns, em.step(patterns, state.responsibilities), _TOLERANCE / rows)[0]
    weights = state.weights[0]
    p = categories_first(np.concatenate(state.proportions[0]))
    theta = state.theta.ravel()
    if weights.min() * rows < 1e-6 * patterns.weights.min():
        return np.inf

    prior = patterns.priors(len(theta))
    likelihood = prior.likelihood(patterns.tallies(np.maximum(state.responsibilities[0], em.LEAST_RESPONSIBILITY)))
    profile, (first, second) = likelihood.derivatives(p, theta), prior.spread.slopes(np.log(theta))
    bend = np.maximum(first - second - theta**2 * profile.curvature, TINY)
    volume = log_volume(p, p**2 / profile.inverse_information, stirling=not holmes) + HALF_LOG_TWO_PI - np.log(bend) / 2
    if holmes:
        of_weights = (count - 1) * (HALF_LOG_TWO_PI - np.log(rows) / 2) + np.log(weights).sum() / 2
    else:
        # The exact integral under a uniform prior, over its peak.
        sizes = rows * weights
        of_weights = gammaln(count) + gammaln(sizes + 1).sum() - gammaln(rows + count) - sizes @ np.log(weights)
    return float(-state.loglik[0] - volume.sum() - of_weights)


def _gamma_prior(patterns: Patterns) -> Prior:
    """Independent gammas make Dirichlet proportions and a gamma sum."""
    shapes = np.full((patterns.pooled.n_categories, patterns.n_nodes), _SHAPE)
    return Prior(shapes, GammaConcentration(len(shapes) * shapes[0], _RATE))


def _unit_prior(patterns: Patterns) -> Prior:
    """Our own: the weak prior on rho, and proportions that vary between components as they do between all rows."""
    weak = weak_prior(patterns.pooled)
    mode = posterior_mode(patterns.pooled, weak)
    return weak._replace(pseudocounts=mode.proportions.T / mode.theta)
