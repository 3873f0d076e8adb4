"""Randomised quantile residuals: Dunn and Smyth (1996), Journal of Computational and Graphical Statistics 5."""

import numpy as np
from scipy.special import ndtri_exp

from polya._distributions import tails
from polya._distributions.laws import Laws
from polya._numerics.types import Array


def quantile_residuals(counts: Array, laws: Laws, rng: np.random.Generator) -> Array:
    """The normal quantile of a point drawn evenly between P(X < x) and P(X ≤ x), from whichever tail is smaller."""
    law, uniform = (laws.n, laws.p, laws.q, laws.concentration), rng.random(len(counts))
    with np.errstate(divide="ignore"):
        log_mass = laws.logpmf(counts.astype(float))
        lower = np.logaddexp(tails.log_at_most(counts - 1.0, *law), log_mass + np.log(uniform))
        residuals, high = ndtri_exp(np.minimum(lower, 0)), np.flatnonzero(lower > np.log(0.999))
        beyond = tails.log_at_least(counts[high] + 1.0, *(part[high] for part in law)) if len(high) else 0
        residuals[high] = -ndtri_exp(np.logaddexp(beyond, log_mass[high] + np.log1p(-uniform[high])))
    return residuals
