"""Special functions, in forms that do not cancel."""

import numpy as np
from scipy.special import gammaln

from polya._numerics.types import Array

HALF_LOG_TWO_PI = 0.9189385332046728
STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_SERIES_FROM = 10.0
_DEVIANCE_SERIES = (2 / 15, 2 / 13, 2 / 11, 2 / 9, 2 / 7, 2 / 5, 2 / 3)


def stirling_remainder(z: Array) -> Array:
    """log Γ(z) − (z − ½) log z + z − ½ log 2π, for z > 0."""
    inverse = 1 / np.maximum(z, _SERIES_FROM)
    remainder = polynomial(STIRLING_SERIES, inverse * inverse) * inverse
    small = z < _SERIES_FROM
    low = z[small]
    remainder[small] = gammaln(low) - (low - 0.5) * np.log(low) + low - HALF_LOG_TWO_PI
    return remainder


def sum_of_others(values: Array, axis: int = -1) -> Array:
    """For each entry, the sum of the rest along `axis`. Subtracting it from the total would cancel."""
    values = np.moveaxis(values, axis, 0)
    others = np.zeros(values.shape)
    np.cumsum(values[:-1], axis=0, out=others[1:])
    others[:-1] += np.cumsum(values[:0:-1], axis=0)[::-1]
    return np.moveaxis(others, 0, axis)


def deviance(x: Array, mean: Array, excess: Array) -> Array:
    """x log(x / mean) − excess, where the caller has found excess = x − mean without cancelling."""
    relative = excess / (x + mean)
    square = relative * relative
    series = relative * (excess + x * square * polynomial(_DEVIANCE_SERIES, square))
    return np.where(square < 0.01, series, x * np.log(x / mean) - excess)


def log_one_minus_exp(log_p: Array) -> Array:
    """log(1 − p) from log p, exact for p near 0 and near 1."""
    with np.errstate(divide="ignore", under="ignore"):
        return np.where(log_p > -0.7, np.log(-np.expm1(log_p)), np.log1p(-np.exp(log_p))) + 0.0


def polynomial(coefficients: tuple[float, ...], z: Array) -> Array:
    """`numpy.polyval`, without an allocation for each coefficient."""
    value = coefficients[0] * z
    for coefficient in coefficients[1:-1]:
        value += coefficient
        value *= z
    return value + coefficients[-1]
