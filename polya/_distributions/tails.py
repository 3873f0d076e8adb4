"""Tails, two-sided p-values and quantiles of the beta-binomial.

Arguments broadcast. Counts are whole numbers, and only the ratio of p to q counts.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from polya._blocks import each, slices
from polya._distributions.laws import Laws
from polya._distributions.support import log_probability
from polya._numerics.special import log_one_minus_exp
from polya._numerics.types import Array

_BLOCK = 2**16
# The recurrence takes a Python step for each term, so it pays only for many short tails.
_RECURRENCE_MOST_TERMS = 1_024
_RECURRENCE_FROM_TAILS = 256
_TABLE_MOST_TERMS = 2**20
_TABLE_TERMS_PER_TAIL = 32
# Log probabilities that agree to this relative difference are equal but for rounding.
_TIE = 2e-12


def log_at_least(k: ArrayLike, n: ArrayLike, p: ArrayLike, q: ArrayLike, concentration: ArrayLike) -> Array:
    """log P(X ≥ k). The count may lie outside the support."""
    counts, laws, case = _distinct_cases(k, n, p, q, concentration)
    if np.broadcast(p, q, concentration).size == 1 and _suits_table(laws.n):
        return _at_least_by_table(counts, laws[:1])[case]
    return _in_blocks(_at_least, counts, laws)[case]


def log_at_most(k: ArrayLike, n: ArrayLike, p: ArrayLike, q: ArrayLike, concentration: ArrayLike) -> Array:
    """log P(X ≤ k). The count may lie outside the support."""
    rest = np.where(np.less(k, 0), np.inf, np.subtract(n, k, dtype=float))
    return log_at_least(rest, n, q, p, concentration)


def log_two_sided(k: ArrayLike, n: ArrayLike, p: ArrayLike, q: ArrayLike, concentration: ArrayLike) -> Array:
    """The log probability of all outcomes no more likely than k, for k from 0 to n."""
    counts, laws, case = _distinct_cases(k, n, p, q, concentration)
    return _in_blocks(_two_sided, counts, laws)[case]


def quantile(
    level: ArrayLike, n: ArrayLike, p: ArrayLike, q: ArrayLike, concentration: ArrayLike, *, upper: bool
) -> Array:
    """The least possible k with P(X ≤ k) ≥ level or, if `upper`, with P(X > k) ≤ level."""
    level, *law = np.broadcast_arrays(level, n, p, q, concentration)
    laws = Laws.flat(*law)
    levels = level.ravel()
    with np.errstate(divide="ignore"):
        log_levels = np.log(levels) * (1 - _TIE if upper else 1 + _TIE)

    def reached(k: Array, which: Array) -> Array:
        own = laws[which]
        if upper:
            tail = _at_least(k + 1, own)
            return (tail <= log_levels[which]) | ((tail > -1) & (np.exp(tail) <= levels[which]))
        tail = _at_least(own.n - k, own.mirrored())
        return (tail >= log_levels[which]) | (np.exp(tail) >= levels[which])

    least, greatest = np.where(laws.q == 0, laws.n, 0), np.where(laws.p == 0, 0, laws.n)
    least = np.where(levels == (0 if upper else 1), greatest, least)
    return _first_where(reached, least, greatest).astype(np.int64).reshape(level.shape)


def mixture_quantile(level: float, weight: Array, n: Array, p: Array, q: Array, concentration: Array) -> Array:
    """The least k with P(X ≤ k) > level, for mixtures along the first axis."""
    parts = np.array(np.broadcast_arrays(weight, n, p, q, concentration))
    flat = parts.reshape(*parts.shape[:2], -1)

    def reached(k: Array, which: Array) -> Array:
        own, *law = flat[..., which]
        return (own * np.exp(log_at_most(k, *law))).sum(axis=0) > level

    return _first_where(reached, 0 * flat[1, 0], flat[1, 0]).reshape(parts.shape[2:])


def _distinct_cases(
    k: ArrayLike, n: ArrayLike, p: ArrayLike, q: ArrayLike, concentration: ArrayLike
) -> tuple[Array, Laws, Array]:
    """Flat counts and laws, and which of them each entry is. Repeats are merged if priors are few."""
    priors = np.broadcast(p, q, concentration)
    prior: Array = np.arange(priors.size).reshape(priors.shape)
    k, n, prior = np.broadcast_arrays(np.asarray(k, dtype=float), np.asarray(n, dtype=float), prior)
    shape, base = k.shape, int(n.max(initial=0)) + 4
    k, n, prior = np.clip(k, -1, n + 2).ravel(), n.ravel(), prior.ravel()
    if len(k) > 16 * priors.size and priors.size * base**2 < 2**63:
        keys = (prior * base + n.astype(np.int64)) * base + (k + 1).astype(np.int64)
        keys, case = np.unique(keys, return_inverse=True)
        k, n, prior = keys % base - 1.0, (keys // base % base).astype(float), keys // base**2
    else:
        case = np.arange(len(k))
    each = Laws.flat(0, p, q, concentration)
    return k, Laws(n, each.p[prior], each.q[prior], each.concentration[prior]), case.reshape(shape)


def _in_blocks(function: Callable[[Array, Laws], Array], k: Array, laws: Laws) -> Array:
    """Laws of like n go together, so that a recurrence does not take its last steps for a few of them."""
    value, order = np.empty(len(k)), np.argsort(-laws.n)
    parts = [order[part] for part in slices(len(k), _BLOCK)]
    value[order] = np.concatenate(list(each(lambda part: function(k[part], laws[part]), parts)))
    return value


def _at_least(k: Array, laws: Laws) -> Array:
    """The smaller tail is summed, and the other is its complement."""
    value = np.where(k <= 0, 0.0, -np.inf)
    inside = np.flatnonzero((k > 0) & (k <= laws.n))
    k, laws = k[inside], laws[inside]
    lower = k - 0.5 < laws.n * laws.p
    tail = _summed_tail(k, laws, lower)
    # In a very skewed law, the side away from the mean can hold nearly everything.
    wrong = np.flatnonzero(tail > math.log(0.9))
    if len(wrong):
        lower[wrong] = ~lower[wrong]
        tail[wrong] = _summed_tail(k[wrong], laws[wrong], lower[wrong])
    value[inside] = np.where(lower, log_one_minus_exp(tail), tail)
    return value


def _summed_tail(k: Array, laws: Laws, lower: Array) -> Array:
    """log P(X < k) where `lower`, and log P(X ≥ k) elsewhere."""
    k, laws = np.where(lower, laws.n - k + 1, k), laws.mirrored(lower)
    tail = np.full(len(k), np.nan)
    short = np.flatnonzero(laws.n - k < _RECURRENCE_MOST_TERMS)
    if len(short) >= _RECURRENCE_FROM_TAILS:
        longest_first = short[np.argsort((k - laws.n)[short].astype(np.int16), kind="stable")]
        # A step costs about as much as summing one tail by panels, so a few long ones are left out.
        longest_first = longest_first[((laws.n - k)[longest_first] + np.arange(len(short))).argmin() :]
        tail[longest_first] = _by_recurrence(k[longest_first], laws[longest_first])
    left = np.flatnonzero(~(tail < np.inf))
    tail[left] = log_probability(laws[left], k[left], laws.n[left])
    return np.minimum(tail, 0.0)


def _by_recurrence(k: Array, laws: Laws) -> Array:
    """log P(X ≥ k) by Horner's rule on the ratios of terms, for tails in order of falling length.

    The result is NaN or inf where a ratio is, as at rho = 1.
    """
    a, b, step = laws.urn()
    sums = np.ones(len(k))
    still_going = np.searchsorted(k - laws.n, -np.arange(laws.n[0] - k[0]), side="left")
    with np.errstate(all="ignore"):
        for done, count in enumerate(still_going.tolist()):
            x, running = laws.n[:count] - (done + 1), sums[:count]
            running *= (a[:count] + x * step[:count]) / ((b[:count] + done * step[:count]) * (x + 1))
            running *= done + 1
            running += 1
        return laws.logpmf(k) + np.log(sums)


def _suits_table(n: Array) -> bool:
    return len(n) > 16 and n.min() == n.max() < min(_TABLE_MOST_TERMS, _TABLE_TERMS_PER_TAIL * len(n))


def _at_least_by_table(k: Array, law: Laws) -> Array:
    """Many tails of one law, from running sums over its whole support."""
    support = np.arange(law.n[0] + 1)
    log_mass = np.concatenate([law.logpmf(support[part]) for part in slices(len(support), _BLOCK)])
    index = np.clip(k, 0, len(support)).astype(np.intp)
    with np.errstate(under="ignore"):
        below = np.logaddexp.accumulate(np.append(-np.inf, log_mass))[index]
        above = np.logaddexp.accumulate(np.append(-np.inf, log_mass[::-1]))[::-1][index]
    return np.where(above < below, above, log_one_minus_exp(np.minimum(below, 0.0)))


def _two_sided(k: Array, laws: Laws) -> Array:
    """The outcomes that count are both tails about a peak, or one stretch about a trough."""
    turn, peaked = laws.turning_point()
    seen = laws.logpmf(k)
    threshold = np.maximum(seen * (1 - _TIE), seen + _TIE)

    def is_central(x: Array, which: Array) -> Array:
        return (laws[which].logpmf(x) > threshold[which]) == peaked[which]

    # About a peak, the central stretch nearly always starts right beside k, which halves the search.
    rising, everyone = k < turn, np.arange(len(k))
    beside = peaked & (k != turn) & is_central(np.where(rising, k + 1, np.maximum(k - 1, 0)), everyone)
    left, right = beside & rising, beside & ~rising
    first = _first_where(is_central, np.where(left, k + 1, 0), np.where(left, k, turn) + 1)
    after = _first_where(
        lambda x, which: ~is_central(x, which), np.where(right, k, turn + 1), np.where(right, k, laws.n + 1)
    )
    value = np.empty(len(k))
    hills, valleys = laws[peaked], laws[~peaked]
    below = _at_least(hills.n - first[peaked] + 1, hills.mirrored())
    value[peaked] = np.logaddexp(below, _at_least(after[peaked], hills))
    value[~peaked] = log_probability(valleys, first[~peaked], after[~peaked] - 1)
    everything = np.where(peaked, first == after, (first == 0) & (after > laws.n))
    return np.where(everything, 0.0, np.minimum(value, 0.0))


def _first_where(holds: Callable[[Array, Array], Array], low: Array, high: Array) -> Array:
    """Bisect for the least whole x below `high` from which `holds(x, which)`, or else `high`."""
    low, high = low.astype(np.int64), high.astype(np.int64)
    while len(which := np.flatnonzero(low < high)):
        middle = (low[which] + high[which]) // 2
        found = holds(middle.astype(float), which)
        high[which[found]], low[which[~found]] = middle[found], middle[~found] + 1
    return low.astype(float)
