"""The chance that a row's share is above an edge, for many totals under one beta-binomial law.

These are only ever added up, so each needs a small absolute error, and not the small relative one that `tails` pays
for. The walk and the series are our own: see "Goodness of fit" in docs/mathematics/checks.md.
"""

import numpy as np
from scipy.special import betainc, betaln

from polya._distributions import tails
from polya._distributions.laws import Laws
from polya._numerics.types import Array

_LONGEST_WALK = 2**14
# A step of the walk costs about this much less than a tail.
_STEPS_PER_TAIL = 64
_TERMS = 24
# The series is tried where a share's standard deviation is at most this, beside the lengths over which the law changes.
_NARROW = 0.15
_ERROR = 1e-15


def least_counts(edges: Array, totals: Array) -> Array:
    """(edges, ...): the least count whose share of each total is above each edge."""
    return np.floor(np.multiply.outer(edges, totals)) + 1


def exceedance(edges: Array, totals: Array, p: float, q: float, concentration: float) -> Array:
    """(edges, totals), for distinct totals in rising order. Each method does what it can, and leaves NaN elsewhere."""
    k = least_counts(edges, totals)
    law = Laws.flat(0, p, q, concentration)
    chance = np.full(k.shape, np.nan)
    inner = np.flatnonzero((edges > 0) & (edges < 1 - 1e-9))
    if len(totals) > 1 and len(inner) and min(p, q, concentration) > 0:
        reach = np.minimum(_STEPS_PER_TAIL * np.arange(1, len(totals) + 1), _LONGEST_WALK)
        near = np.flatnonzero(totals <= reach).max(initial=-1) + 1
        chance[inner, :near] = _by_walk(edges[inner], totals[:near], law)
        if near < len(totals):
            chance[inner, near:] = _at_large_totals(edges[inner, None], k[inner, near:], totals[near:], law)
    edge, total = np.nonzero(np.isnan(chance))
    chance[edge, total] = np.exp(tails.log_at_least(k[edge, total], totals[total], p, q, concentration))
    return chance


def _by_walk(edges: Array, totals: Array, law: Laws) -> Array:
    """Follow the urn a draw at a time. Only the mass at the highest count below an edge can cross it."""
    a, b, step = law.urn()
    n = np.arange(totals.max(initial=0), dtype=float)
    below = least_counts(edges, np.arange(len(n) + 1.0)) - 1
    rises = below[:, 1:] > below[:, :-1]
    m = below[:, :-1]
    hit = (a + m * step) / (a + b + n * step)
    miss = (b + (n - m) * step) / (a + b + n * step)
    with np.errstate(under="ignore"):
        after = np.cumprod((n + 1) * np.where(rises, hit / (m + 1), miss / (n + 1 - m)), axis=1)
        before = np.hstack([np.ones((len(edges), 1)), after[:, :-1]])
        crossing = np.where(rises, after * (m - n) / (n + 1), before * hit)
    return crossing.cumsum(axis=1)[:, totals.astype(np.intp) - 1]


def _at_large_totals(edges: Array, k: Array, n: Array, law: Laws) -> Array:
    # A share is sub-Gaussian with at most this variance (Hoeffding 1963; Marchal and Arbel 2017).
    spread = (1 / n + 1 / (1 + law.concentration)) / 4
    far = (edges - law.p) ** 2 > -2 * np.log(_ERROR) * spread
    series = np.nan if law.concentration[0] > 1e6 else _by_series(edges, k, n, law)
    return np.where(far, edges < law.p, series)


def _by_series(edges: Array, k: Array, n: Array, law: Laws) -> Array:
    """P(X ≥ k) is the chance that the row's proportion exceeds U, the k-th of n uniforms, which lies close to the edge.

    So it is the mean over U of the Taylor series of the beta law's survival function. Pearson's equation gives both
    the coefficients and the moments of U by recurrences. Both are in units of edge × (1 − edge).
    """
    a = law.p * law.concentration
    b = law.q * law.concentration
    unit = edges * (1 - edges)
    tilt = 1 - 2 * edges
    slope = (a - 1) * (1 - edges) - (b - 1) * edges
    narrow = (1 + np.abs(slope) / 4 + np.sqrt(law.concentration * unit) / 4) ** 2 < _NARROW**2 * n * unit
    offset = k - (n + 1) * edges
    chance = np.ones(k.shape) - betainc(a, b, edges)
    with np.errstate(all="ignore"):
        coefficients = 0 * edges, np.exp(a * np.log(edges) + b * np.log1p(-edges) - betaln(a, b))
        moments = np.zeros(k.shape), np.ones(k.shape)
        term = np.zeros(k.shape)
        for j in range(_TERMS):
            moments = moments[1], ((offset + j * tilt) * moments[1] + j * moments[0]) / (unit * (n + 1 + j))
            last = term
            term = coefficients[1] * moments[1] / (j + 1)
            chance -= term
            ahead = (slope - j * tilt) * coefficients[1] - (a + b - 1 - j) * unit * coefficients[0]
            coefficients = coefficients[1], ahead / (j + 1)
        return np.where(narrow & (np.abs(last) + np.abs(term) < _ERROR), chance, np.nan)
