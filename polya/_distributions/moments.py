"""Moments of the beta-binomial, written in rho so that they hold at both boundaries."""

import numpy as np

from polya._blocks import slices
from polya._distributions.laws import Laws, rho_and_complement
from polya._numerics.types import Array

_BLOCK_CELLS = 65_536


def variance_scale(n: Array, concentration: Array) -> Array:
    """A count's variance over p q."""
    return n * (1 + (n - 1) / (1 + concentration))


def skewness(laws: Laws) -> Array:
    rho, _ = rho_and_complement(laws.concentration)
    return (laws.q - laws.p) * (1 + (2 * laws.n - 1) * rho) / (1 + rho) / np.sqrt(_variance_or_nan(laws))


def excess_kurtosis(laws: Laws) -> Array:
    """The 3 is taken off in the algebra: near the binomial, doing so afterwards would cancel."""
    n, (rho, rest) = laws.n, rho_and_complement(laws.concentration)
    constant = rest**2 + (6 * n - 1) * rest * rho + 6 * (n * rho) ** 2
    mixed = rest**3 + (5 * n + 1) * rest**2 * rho + n * (5 * n + 6) * rest * rho**2 + 6 * n**2 * rho**3
    return (constant - 6 * laws.p * laws.q * mixed) / ((1 + rho) * (1 + 2 * rho) * _variance_or_nan(laws))


def raw_moment(laws: Laws, order: int) -> Array:
    """E[X^order], as a sum of positive terms: Stirling numbers times factorial moments."""
    a, b, step = laws.urn()
    drawn = np.arange(min(order, laws.n.max(initial=0)))[:, None]
    with np.errstate(all="ignore"):
        chance = np.where(drawn == 0, laws.p, (a + drawn * step) / (a + b + drawn * step))
        growth = (laws.n - drawn) * chance
        terms = np.zeros((len(drawn) + 1, len(laws)))
        terms[0] = 1
        for _ in range(order):
            terms[1:] = (drawn + 1) * terms[1:] + np.where(growth > 0, growth * terms[:-1], 0)
            terms[0] = 0
        return terms.sum(axis=0)


def exponential_moment(laws: Laws, law: Array, t: Array) -> Array:
    """E[exp(t X)] for real or complex t (points,), each under the law at its index `law` (points,)."""
    total = np.zeros_like(t)
    with np.errstate(over="ignore", under="ignore"):
        for part in slices(int(laws.n.max(initial=0)) + 1, _BLOCK_CELLS // max(len(t), 1) + 1):
            x = np.arange(part.start, part.stop, dtype=float)[:, None]
            log_mass = np.where(x <= laws.n, laws.logpmf(np.minimum(x, laws.n)), -np.inf)
            total += np.exp(log_mass[:, law] + x * t).sum(axis=0)
    return np.where(t == 0, 1, total)


def _variance_or_nan(laws: Laws) -> Array:
    variance = laws.p * laws.q * variance_scale(laws.n, laws.concentration)
    return np.where(variance > 0, variance, np.nan)
