"""The log of the rising factorial (a)_x and its derivatives, where every count has an `a` of its own.

Eight steps of the recurrence take any argument into the range of Stirling's series. The series' leading terms are
differenced by hand, so that nothing cancels when a is huge. `a` must lie from 1e-120 to 1e30.
"""

import numpy as np

from polya._numerics.special import STIRLING_SERIES, polynomial
from polya._numerics.types import Array

_SHIFT = 8
# z (z + 7), (z + 1)(z + 6), (z + 2)(z + 5) and (z + 3)(z + 4) differ by these constants.
_PAIRS = (6.0, 10.0, 12.0)
_LOG_GAMMA_SERIES = STIRLING_SERIES[1:]
_DIGAMMA_SERIES = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
_TRIGAMMA_SERIES = (5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)


def log_rising(a: Array, x: Array) -> Array:
    """log[a (a + 1) ... (a + x − 1)]."""
    return _log_rising(a, x, np.log1p(x / (a + _SHIFT)))


def rising_terms(a: Array, x: Array) -> tuple[Array, Array, Array]:
    """`log_rising`, and its first and second derivatives in log a."""
    shifted = a + _SHIFT
    growth = np.log1p(x / shifted)
    (digamma_low, trigamma_low), (digamma_high, trigamma_high) = _psi_rest(a), _psi_rest(a + x)
    first = a * (growth + (digamma_low - digamma_high))
    second = first - a * a * (x / (shifted * (shifted + x)) + (trigamma_low - trigamma_high))
    return _log_rising(a, x, growth), first, second


def trigamma(z: Array) -> Array:
    """ψ′(z), ten times as quickly as SciPy's."""
    return _psi_rest(z)[1] + 1 / (z + _SHIFT)


def _log_rising(a: Array, x: Array, growth: Array) -> Array:
    top = a + x
    return (a + (_SHIFT - 0.5)) * growth + x * (np.log(top + _SHIFT) - 1) + (_log_gamma_rest(top) - _log_gamma_rest(a))


def _log_gamma_rest(z: Array) -> Array:
    """log Γ(z), less the leading terms of Stirling's formula at z + 8."""
    pair, inverse = z * (z + 7), 1 / (z + _SHIFT)
    product = pair.copy()
    for offset in _PAIRS:
        product *= pair + offset
    return polynomial(_LOG_GAMMA_SERIES, inverse * inverse) * inverse - np.log(product)


def _psi_rest(z: Array) -> tuple[Array, Array]:
    """log(z + 8) − ψ(z), and ψ′(z) − 1 / (z + 8)."""
    pair, middle, inverse = z * (z + 7), 2 * z + 7, 1 / (z + _SHIFT)
    first = 1 / pair
    second = first * first
    for offset in _PAIRS:
        term = 1 / (pair + offset)
        first += term
        term *= term
        second += term
    square = inverse * inverse
    digamma = middle * first + 0.5 * inverse + polynomial(_DIGAMMA_SERIES, square) * square
    trigamma = middle * middle * second - 2 * first + square * (0.5 + polynomial(_TRIGAMMA_SERIES, square) * inverse)
    return digamma, trigamma
