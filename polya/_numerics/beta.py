"""The probability that one beta variable exceeds another."""

import numpy as np
from scipy.special import betainc, betaln, expit

from polya._numerics.types import Array

_SPACING = 0.005
_LOG_DECAY = 745.0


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


def _cdf_at_logit(a: float, b: float, logit: Array) -> Array:
    def from_below(a: float, b: float, z: Array) -> Array:
        # Past where the argument underflows, the first term of the series is all there is.
        leading = np.exp(np.minimum(a * z - np.log(a) - betaln(a, b), 0))
        return np.where(z < -700, leading, betainc(a, b, expit(z)))

    return np.where(logit < 0, from_below(a, b, logit), 1 - from_below(b, a, -logit))
