"""The log of the rising factorial (a)_x and its derivatives, where every count has an `a` of its own.

The leading terms of Stirling's series are differenced by hand, so that nothing cancels when a is huge. For the
derivatives, eight steps of the recurrence take any argument into the series' range. `a` must lie from 1e-120 to 1e30.
"""

import numpy as np

from polya._numerics.special import polynomial, stirling_remainder
from polya._numerics.types import Array

_SHIFT = 8
# z (z + 7), (z + 1)(z + 6), (z + 2)(z + 5) and (z + 3)(z + 4) differ by these constants.
_PAIRS = (6.0, 10.0, 12.0)
_DIGAMMA_SERIES = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
_TRIGAMMA_SERIES = (5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)


def log_rising(a: Array, x: Array) -> Array:
    """log[a (a + 1) ... (a + x − 1)]."""
    top = a + x
    return (a - 0.5) * np.log1p(x / a) + x * (np.log(top) - 1) + (stirling_remainder(top) - stirling_remainder(a))


def rising_terms(a: Array, x: Array) -> tuple[Array, Array, Array]:
    """`log_rising`, and its first and second derivatives in log a."""
    shifted = a + _SHIFT
    (digamma_low, trigamma_low), (digamma_high, trigamma_high) = _psi_rest(a), _psi_rest(a + x)
    first = a * (np.log1p(x / shifted) + (digamma_low - digamma_high))
    second = first - a * a * (x / (shifted * (shifted + x)) + (trigamma_low - trigamma_high))
    return log_rising(a, x), first, second


def trigamma(z: Array) -> Array:
    """ψ′(z), ten times as quickly as SciPy's."""
    return _psi_rest(z)[1] + 1 / (z + _SHIFT)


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
