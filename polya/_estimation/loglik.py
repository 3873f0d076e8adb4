"""The value of the log-likelihood, from tallies, multinomial coefficient included.

A count x under a parameter a adds log[(a)_x / x!], and a total n under A takes the same away. By Stirling's
formula that is a·log(1 + x/a) + x·log(1 + a/x) plus small terms. For huge counts near rho = 0 those two cancel
between cells to many digits, and are then summed again in double-double arithmetic.
"""

import math

import numpy as np
from scipy.special import xlogy

from polya._blocks import slices
from polya._numerics.double_double import Pair, log1p_ratio
from polya._numerics.special import HALF_LOG_TWO_PI, stirling_remainder
from polya._numerics.types import Array
from polya._tallies.tallies import Tallies

# At this A the law is the multinomial to rounding error, for every total up to 2**53.
_LEAST_THETA = 2.0**-110
# Terms this many times their sum leave it about 12 digits. Beyond that they are summed in double-double.
_CANCELLATION = 2e4
_BLOCK = 2**14


def log_likelihood(tallies: Tallies, proportions: Array, theta: Array) -> Array:
    """For (groups, K) proportions and (groups,) theta, which is NaN where it is unidentified."""
    finite = theta < np.inf
    if finite.all():
        return _between_limits(tallies, proportions, theta)
    # Each row is then a single draw.
    loglik = xlogy(tallies.occurrences[:, :-1], proportions).sum(axis=1)
    loglik[np.isinf(theta) & (tallies.excess > 0)] = -np.inf
    groups = np.flatnonzero(finite)
    loglik[groups] = _between_limits(tallies.take(groups), proportions[groups], theta[groups])
    return loglik


def _between_limits(tallies: Tallies, proportions: Array, theta: Array) -> Array:
    alpha = proportions / np.maximum(theta, _LEAST_THETA)[:, None]
    parameters = np.column_stack([alpha, alpha.sum(axis=1)]).ravel()
    remainders = stirling_remainder(np.where(parameters > 0, parameters, 1))
    large, small = np.empty((2, len(tallies.cell)))
    for part in slices(len(large), _BLOCK):
        a = parameters[tallies.cell[part]]
        x = tallies.value[part].astype(float)
        growth = np.log1p(x / a)
        large[part] = a * growth + x * np.log1p(a / x)
        small[part] = stirling_remainder(a + x) - stirling_remainder(x) - remainders[tallies.cell[part]]
        small[part] -= (growth + np.log(x)) / 2 + HALF_LOG_TWO_PI
    sign = np.append(np.ones(tallies.n_categories), -1)
    large = tallies.by_cell(tallies.weight * large)
    small = tallies.by_cell(tallies.weight * small) @ sign
    loglik = large @ sign + small
    rough = np.flatnonzero(large[:, -1] > _CANCELLATION * np.abs(loglik))
    if len(rough):
        loglik[rough] = _large_terms_exactly(tallies.take(rough), alpha[rough]) + small[rough]
    return loglik


def _large_terms_exactly(tallies: Tallies, alpha: Array) -> Array:
    width = tallies.n_categories + 1
    high = np.column_stack([alpha, alpha.sum(axis=1)])
    # What rounding took from each sum of alpha.
    low = np.zeros(high.shape)
    low[:, -1] = [math.fsum([*row[:-1], -row[-1]]) for row in high.tolist()]
    signed = np.where(tallies.cell % width == width - 1, -tallies.weight, tallies.weight)
    terms = np.empty((2, len(signed)))
    for part in slices(len(signed), _BLOCK):
        a = Pair(high.take(tallies.cell[part]), low.take(tallies.cell[part]))
        x = Pair(tallies.value[part].astype(float))
        term = (a * log1p_ratio(x, a) + x * log1p_ratio(a, x)) * Pair(signed[part])
        terms[:, part] = term.high, term.low
    return np.array([math.fsum(own.flat) for own in np.hsplit(terms, tallies.bounds[width:-1:width])])
