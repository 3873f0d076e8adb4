"""Beta laws: intervals of their mixtures, and the probability that one variable exceeds another."""

import numpy as np
from scipy.special import betainc, betaincinv, betaln, expit, log_expit, ndtr

from polya._blocks import each, slices
from polya._numerics.types import TINY, Array

_SPACING = 0.005
_LOG_DECAY = 745.0
# A quantile's last Newton step starts from a tail this near, relatively, and ends at about the square of that.
_TOLERANCE = 1e-6
_MAX_ITER = 100
_VALUES_AT_ONCE = 2**13
# Beyond these shapes the logit is normal to 1e-6, and SciPy's distribution function can give NaN.
_NORMAL_FROM = 1e12


def interval(weight: Array, a: Array, b: Array, tail: float) -> tuple[Array, Array]:
    """The ends that leave `tail` outside on each side, for mixtures along the first axis. An a or a b may be 0."""
    shape = a.shape[1:]
    weight, a, b = (np.broadcast_to(part, a.shape).reshape(len(a), -1) for part in (weight, a, b))
    # Quantiles are slow, and most rows of a long table repeat an earlier one.
    first, law = _distinct_columns(np.vstack([weight, a, b]))
    weight, a, b = weight[:, first], a[:, first], b[:, first]
    ends, inside = np.tile(a.any(axis=0) * 1.0, (2, 1)), a.all(axis=0) & b.all(axis=0)
    weight, a, b = weight[:, inside], a[:, inside], b[:, inside]
    weight, a, b = np.hstack([weight, weight]), np.hstack([a, b]), np.hstack([b, a])
    parts = slices(a.shape[1], _VALUES_AT_ONCE // len(a))
    logits = np.concatenate(list(each(lambda own: _lower_logit(weight[:, own], a[:, own], b[:, own], tail), parts)))
    ends[:, inside] = expit(logits.reshape(2, -1) * [[1], [-1]])
    return ends[0, law].reshape(shape), ends[1, law].reshape(shape)


def interval_to_ends(weight: Array, a: Array, b: Array, tail: float, possible: Array) -> tuple[Array, Array]:
    """`interval`, stretched to 0 or 1 where most of the weight is on laws whose density is greatest there.

    Brown, Cai and DasGupta (2001) mend Jeffreys's interval in this way. `possible` says, for 0 and for 1, whether the
    counts allow it, which a law that was matched by its moments does not know.
    """
    low, high = interval(weight, a, b, tail)
    peaked = possible & ((weight * (np.array([a, b]) <= 1 + _TOLERANCE)).sum(axis=1) > 0.5)
    return np.where(peaked[0], 0, low), np.where(peaked[1], 1, high)


def _distinct_columns(values: Array) -> tuple[Array, Array]:
    """One of each, and which of those every column is, by a hash of 64 bits."""
    hashes = np.zeros(values.shape[1], np.uint64)
    for row in np.ascontiguousarray(values, float).view(np.uint64):
        hashes = (hashes ^ row) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return np.unique(hashes, return_index=True, return_inverse=True)[1:]


def _lower_logit(weight: Array, a: Array, b: Array, tail: float) -> Array:
    """The logit of each mixture's quantile, by Newton's method on the log of the tail, within a bracket.

    SciPy's inverse gives only the start, since for some shapes, such as (1000, 9092), it is far off.
    """
    own, other = a / (a + b), b / (a + b)
    mean, rest = (weight * own).sum(axis=0), (weight * other).sum(axis=0)
    variance = (weight * (own * other / (a + b + 1) + (own - mean) ** 2)).sum(axis=0)
    strength, log_beta = np.maximum(mean * rest / (variance + TINY) - 1, TINY), betaln(a, b)
    low, high, active = np.full(len(mean), -_LOG_DECAY), np.full(len(mean), _LOG_DECAY), np.arange(len(mean))
    with np.errstate(all="ignore"):
        start = betaincinv(mean * strength, rest * strength, tail)
        z = result = np.clip(np.nan_to_num(np.log(start / (1 - start))), low, high)
        for iteration in range(_MAX_ITER):
            below = (weight * _cdf_at_logit(a, b, z)).sum(axis=0)
            density = (weight * np.exp(a * log_expit(z) + b * log_expit(-z) - log_beta)).sum(axis=0)
            error = np.log(below / tail)
            low, high = np.where(error < 0, z, low), np.where(error < 0, high, z)
            ahead, near = z - error * below / density, np.abs(error) < _TOLERANCE
            # Huge shapes leave the density no digits, so a slow search turns to bisection.
            safe = (low <= ahead) & (ahead <= high) & (iteration < 12 or iteration % 4 == 0)
            result[active] = z = np.where(safe, ahead, np.where(near, z, (low + high) / 2))
            if not len(going := np.flatnonzero(~near & (high - low > 1e-14 * np.abs(z)))):
                break
            active, z, low, high = active[going], z[going], low[going], high[going]
            weight, a, b, log_beta = (part[:, going] for part in (weight, a, b, log_beta))
    return result


def prob_greater(first: tuple[float, float], second: tuple[float, float]) -> float:
    """P(X > Y), for independent X and Y with the given (a, b), of which one may be 0."""
    ends = [0 if a == 0 else 1 if b == 0 else 0.5 for a, b in (first, second)]
    if ends != [0.5, 0.5]:
        return float(ends[0] > ends[1])
    # Average the wider one's distribution function over the narrower one, and P(X > Y) = P(1 − Y > 1 − X).
    if 1 / first[0] + 1 / first[1] > 1 / second[0] + 1 / second[1]:
        first, second = second[::-1], first[::-1]
    logit, weight = _logit_nodes(*first)
    return float(weight @ _cdf_at_logit(*second, logit) / weight.sum())


def _logit_nodes(a: float, b: float) -> tuple[Array, Array]:
    """The logit's density is smooth and log-concave. A sinh map covers both its peak and its long tails."""
    scale = min(1.0, np.sqrt(1 / a + 1 / b))
    reach = np.arcsinh(40 + _LOG_DECAY / min(a, b) / scale)
    grid = np.arange(-reach, reach, _SPACING)
    offset, p, q = scale * np.sinh(grid), a / (a + b), b / (a + b)
    near = np.clip(offset, -1, 1)
    # −log density from its peak is (a + b) log(q·exp(−p·offset) + p·exp(q·offset)).
    close = np.log1p(q * np.expm1(-p * near) + p * np.expm1(q * near))
    fall = np.where(offset == near, close, np.logaddexp(np.log(q) - p * offset, np.log(p) + q * offset))
    return np.log(a / b) + offset, np.exp(-(a + b) * fall) * np.cosh(grid)


def _cdf_at_logit(a: Array | float, b: Array | float, logit: Array) -> Array:
    """From the nearer end of the range."""
    lower, z = logit < 0, -np.abs(logit)
    near, far = np.where(lower, a, b), np.where(lower, b, a)
    tail = betainc(near, far, expit(z))
    if (z < -700).any():
        # Past where the argument underflows, the first term of the series is all there is.
        tail = np.where(z < -700, np.exp(np.minimum(near * z - np.log(near) - betaln(near, far), 0)), tail)
    below = np.where(lower, tail, 1 - tail)
    if np.any(huge := np.minimum(a, b) > _NORMAL_FROM):
        below = np.where(huge, ndtr((logit - np.log(a / b)) / np.sqrt(1 / a + 1 / b)), below)
    return below
