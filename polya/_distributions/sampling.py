"""Random draws. Only the ratios of `proportions` count, and `concentration` may be 0 or inf.

`size` is the shape of the rows drawn.
"""

import numpy as np

from polya._numerics.types import Array

# With one alpha this large, a row's gamma draws all underflow less than once in 1e30.
_PLAIN_GAMMA_FROM = 0.1
# NumPy finds the share still to be drawn by subtraction, which misplaces about n × 1e-16 counts.
_NUMPY_MULTINOMIAL_UP_TO = 2**24
# Its binomial works with 1 − p, whose rounding likewise moves the mean by about n × 1e-16.
_NUMPY_BINOMIAL_UP_TO = 2**32


def dirichlet_multinomial(
    rng: np.random.Generator,
    totals: Array | int,
    proportions: Array,
    concentration: Array | float,
    size: tuple[int, ...],
) -> Array:
    """Counts (*size, K), from `totals` (...), `proportions` (..., K) and `concentration` (...)."""
    shares = dirichlet(rng, proportions, concentration, size)
    if np.max(totals, initial=0) <= _NUMPY_MULTINOMIAL_UP_TO:
        return rng.multinomial(np.asarray(totals, dtype=np.int64), shares)
    return _multinomial_by_binomials(rng, totals, shares)


def dirichlet(
    rng: np.random.Generator,
    proportions: Array,
    concentration: Array | float,
    size: tuple[int, ...] | None = None,
) -> Array:
    """Shares (*size, K), from `proportions` (..., K) and `concentration` (...). Right for tiny alpha.

    The default `size` is the shape of the broadcast parameters.
    """
    proportions = proportions / np.einsum("...k->...", proportions)[..., None]
    # Beyond these the draws are already the limit's, to rounding error.
    alpha = proportions * np.clip(concentration, 1e-200, 1e300)[..., None]
    shape = alpha.shape if size is None else (*size, alpha.shape[-1])
    if np.all(np.isinf(concentration)):
        return np.broadcast_to(proportions, shape).copy()
    # NumPy is slow to reduce a short last axis, so the whole is looked at first.
    if alpha.min(initial=1) < _PLAIN_GAMMA_FROM and np.any(alpha.max(axis=-1) < _PLAIN_GAMMA_FROM):
        gammas = _gammas_over_largest(rng, alpha, shape)
    elif alpha.ndim == 1 and alpha.all():
        return rng.dirichlet(alpha, shape[:-1])
    else:
        gammas = rng.standard_gamma(alpha, shape)
    gammas /= np.einsum("...k->...", gammas)[..., None]
    return gammas


def hypergeometric(rng: np.random.Generator, balls: Array, draws: int, size: tuple[int, ...]) -> Array:
    """Counts (*size, K) of draws without replacement from `balls` (..., K), fewer than 1e9 in all."""
    counts = np.empty((*size, balls.shape[-1]), dtype=np.int64)
    left = np.full(size, draws)
    later = balls.sum(axis=-1, keepdims=True) - balls.cumsum(axis=-1)
    for k in range(balls.shape[-1]):
        counts[..., k] = rng.hypergeometric(balls[..., k], later[..., k], left)
        left -= counts[..., k]
    return counts


def _gammas_over_largest(rng: np.random.Generator, alpha: Array, shape: tuple[int, ...]) -> Array:
    """Gamma(alpha) is Gamma(alpha + 1) × exp(−Exponential / alpha); rescaled, no row underflows."""
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        decay = rng.standard_exponential(shape) / alpha
        return rng.standard_gamma(alpha + 1, shape) * np.exp(decay.min(axis=-1, keepdims=True) - decay)


def _multinomial_by_binomials(rng: np.random.Generator, totals: Array | int, shares: Array) -> Array:
    counts = np.empty(shares.shape, dtype=np.int64)
    left = np.broadcast_to(totals, shares.shape[:-1]).astype(np.int64)
    from_here = np.cumsum(shares[..., ::-1], axis=-1)[..., ::-1]
    for k in range(shares.shape[-1] - 1):
        own, later = shares[..., k], from_here[..., k + 1]
        rarer = _binomial(rng, left, np.minimum(own, later) / np.maximum(from_here[..., k], 1e-300))
        counts[..., k] = np.where(own <= later, rarer, left - rarer)
        left -= counts[..., k]
    counts[..., -1] = left
    return counts


def _binomial(rng: np.random.Generator, n: Array, p: Array) -> Array:
    """The count of n uniforms below p. Their median is a beta draw, which settles half of them at once."""
    below = np.zeros_like(n)
    while (large := n > _NUMPY_BINOMIAL_UP_TO).any():
        rank = n // 2 + 1
        median = rng.beta(rank, np.maximum(n + 1 - rank, 1))
        passed = median < p
        below = below + rank * (large & passed)
        n = np.where(large, np.where(passed, n - rank, rank - 1), n)
        p = np.where(large, (p - median * passed) / np.where(passed, 1 - median, median), p)
    return below + rng.binomial(n, p)
