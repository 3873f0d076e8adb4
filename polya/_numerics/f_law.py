"""The F and t laws, with degrees of freedom that may be infinite."""

import threading

import numpy as np
from numpy.polynomial.laguerre import laggauss
from scipy.special import betaln, chdtrc, erfc, fdtrc, stdtrit

from polya._blocks import each, slices
from polya._numerics.types import Array

_UNDERFLOW = 1e-290
_NODES = 24
_TAILS_AT_ONCE = 2**14
# In SciPy 1.12, two threads that invert Student's law at once can both hang.
_INVERTING = threading.Lock()


def log_f_tail(statistic: Array, numerator: Array, denominator: Array) -> Array:
    """log P(F > statistic), for arrays of one shape. The denominator's degrees of freedom may be infinite."""
    if statistic.size > _TAILS_AT_ONCE:
        law = np.array([statistic, numerator, denominator]).reshape(3, -1)
        parts = each(lambda part: log_f_tail(*law[:, part]), slices(statistic.size, _TAILS_AT_ONCE))
        return np.concatenate(list(parts)).reshape(statistic.shape)
    known = np.isinf(denominator)
    several = known & (numerator != 1)
    # This is the tail on one degree of freedom, thirty times as quickly.
    tail = np.array(erfc(np.sqrt(statistic / 2)))
    tail[several] = chdtrc(numerator[several], (statistic * numerator)[several])
    tail[~known] = fdtrc(numerator[~known], denominator[~known], statistic[~known])
    far = tail < _UNDERFLOW
    tail = np.log(np.where(far, 1, tail))
    if far.any():
        tail[far] = _far_tail(statistic[far], numerator[far] / 2, np.minimum(denominator[far], 1e30) / 2)
    return tail


def log_chi_square_tail(statistic: float, df: float) -> float:
    return float(log_f_tail(*np.array([[statistic / df], [df], [np.inf]]))[0])


def t_quantile(df: Array | float, confidence_level: float) -> Array:
    """The critical value of a two-sided interval."""
    return t_statistic(df, 1 - confidence_level)


def t_statistic(df: Array | float, pvalue: Array | float) -> Array:
    """The one that has this two-sided p-value."""
    with _INVERTING:
        return -stdtrit(np.minimum(df, 1e15), pvalue / 2)


def _far_tail(statistic: Array, a: Array, b: Array) -> Array:
    """So far out, the density of log F falls almost exponentially, which suits a Gauss-Laguerre rule."""
    odds = np.minimum(statistic, 1e280) * a / b
    beta = odds / (1 + odds)
    slope, (nodes, weights) = (a + b) * beta - a, laggauss(_NODES)
    ahead = nodes[:, None] / slope
    bend = a * ahead - (a + b) * np.log1p(beta * np.expm1(ahead)) + nodes[:, None]
    return a * np.log(odds) - (a + b) * np.log1p(odds) - betaln(a, b) + np.log(weights @ np.exp(bend) / slope)


def wilson_bound(draws: Array | float, confidence_level: float) -> Array:
    """The greatest proportion that a count of 0 in so many independent draws allows (Wilson 1927)."""
    square = t_quantile(np.inf, confidence_level) ** 2
    return square / (square + draws)
