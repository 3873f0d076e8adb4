"""Sums over the support of a beta-binomial, at a cost that grows like log n.

The support is cut into panels on which the mass is nearly a polynomial. Each is summed by the Gauss
rule for that many consecutive integers. Unlike an integral it needs no end corrections, and on a
short panel it is the plain sum. The panels are our own; the rules come from Golub and Welsch (1969).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from polya._blocks import slices
from polya._distributions.laws import Laws
from polya._numerics.least_squares import dot
from polya._numerics.types import Array

_NODES = 16
_LAWS_AT_ONCE = 16_384
_PANELS_AT_ONCE = 2_048
# What one panel can span and still be summed to rounding error.
_MOST_LOG_CHANGE = 18.0
_MOST_STANDARD_DEVIATIONS = 4.0
_MOST_GROWTH = 2.5
_NEGLIGIBLE_LOG_SHARE = 42.0


def log_probability(laws: Laws, first: Array, last: Array) -> Array:
    """log P(first ≤ X ≤ last) for each law, also where the probability underflows."""
    total = np.full(len(laws), -np.inf)
    with np.errstate(divide="ignore", under="ignore"):
        for law, log_mass, span in panels(laws, first, last):
            top = np.maximum(log_mass.max(axis=1), -1e300)
            np.logaddexp.at(total, law, top + np.log(dot(span, np.exp(log_mass - top[:, None]))))
    return np.minimum(total, 0.0)


def entropy(laws: Laws) -> Array:
    total, mass = np.zeros((2, len(laws)))
    with np.errstate(under="ignore"):
        for law, log_mass, span in panels(laws, np.zeros(len(laws)), laws.n):
            weight = span * np.exp(log_mass)
            np.add.at(total, law, dot(weight, np.where(weight > 0, -log_mass, 0)))
            np.add.at(mass, law, weight.sum(axis=1))
    # The mass is 1 but for rounding errors, which the total shares.
    return total / mass


def panels(laws: Laws, first: Array, last: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Panels for the counts from `first` to `last` (laws,), in blocks of bounded size.

    A block has each panel's law (panels,), the log mass at its nodes (panels, nodes), and how many integers each node
    stands for.
    """
    _, offsets, spans = _rules()
    for part in slices(len(laws), _LAWS_AT_ONCE) if len(laws) else ():
        law, runs, start, stop = _downhill_runs(laws[part], first[part], last[part])
        run, corner, rule = _cover(runs, start, stop)
        for block in slices(len(run), _PANELS_AT_ONCE):
            own = runs[run[block, None]]
            x = corner[block, None]
            offset = offsets[rule[block]]
            # In this order n − x is exact also where x is close to a huge n.
            yield part.start + law[run[block]], own.logpmf(x + offset, (own.n - x) - offset), spans[rule[block]]


def _downhill_runs(laws: Laws, first: Array, last: Array) -> tuple[Array, Laws, Array, Array]:
    """Cut each range into at most two runs of falling mass: which law each is of, that law, its start and its stop.

    A run on which the mass rises is mirrored, and so counts n − x.
    """
    turn, peaked = laws.turning_point()
    turn = np.where(last - first < _NODES, last, turn)
    ends_only = (laws.concentration == 0) | (laws.p == 0) | (laws.q == 0)
    left_stop = np.where(ends_only, 0, turn)
    right_start = np.where(ends_only, np.maximum(laws.n, 1), turn + 1)
    # The two sides of the turn are the first axis.
    low = np.array([first, np.maximum(first, right_start)])
    high = np.array([np.minimum(last, left_stop), last])
    # Past a turn at 2**53, adding 1 changes nothing.
    side, law = np.nonzero((low <= high) & [first <= last, left_stop < last])
    rising = peaked[law] == (side == 0)
    ends = np.array([low, high])[:, side, law]
    start, stop = np.where(rising, laws.n[law] - ends[::-1], ends)
    return law, laws[law].mirrored(rising), start, stop


def _cover(laws: Laws, start: Array, stop: Array) -> tuple[Array, ...]:
    """Lay panels along each run until its mass is negligible. Returns each panel's run, first count and rule."""
    lengths = _rules()[0]
    run = np.arange(len(laws))
    state = np.array([start, stop - start + 1, np.zeros(len(laws)), laws.n, *laws.urn()])
    laid = [(run[:0], start[:0], run[:0])]
    with np.errstate(all="ignore"):
        while len(run):
            x, left, fall, *law = state
            wanted = np.minimum(np.fmax(_longest_panel(x, *law), _NODES), left)
            rule = lengths.searchsorted(wanted, side="right") - 1
            length = lengths[rule]
            laid.append((run, x.copy(), rule))
            # The first panel's fall is not counted: a spike at the start may add nothing to the entropy.
            if len(laid) > 2:
                fall -= length * _slope(x + (length - 1) / 2, *law)
            x += length
            left -= length
            going = (left > 0) & (fall < _NEGLIGIBLE_LOG_SHARE + np.log(left))
            run, state = run[going], state[:, going]
    return tuple(map(np.concatenate, zip(*laid, strict=True)))


def _slope(x: Array, n: Array, a: Array, b: Array, step: Array) -> Array:
    """log P(x + 1) − log P(x)."""
    return np.log((n - x) / (x + 1) * (a + x * step) / (b + (n - x - 1) * step))


def _longest_panel(x: Array, n: Array, a: Array, b: Array, step: Array) -> Array:
    """How far from x the mass stays smooth, given its slope, its curvature and the poles past each end."""
    rest = n - x
    of_successes = abs(step / (a + (x + 0.5) * step) - 1 / (x + 1.5))
    curvature = of_successes + abs(step / (b + (rest + 0.5) * step) - 1 / (rest + 1.5))
    by_slope = _MOST_LOG_CHANGE / abs(_slope(x, n, a, b, step))
    by_shape = np.minimum(by_slope, _MOST_STANDARD_DEVIATIONS / np.sqrt(curvature))
    return np.minimum(by_shape, np.minimum(_MOST_GROWTH * x, _MOST_GROWTH / (1 + _MOST_GROWTH) * rest))


@cache
def _rules() -> tuple[Array, Array, Array]:
    """The lengths a panel may have (rules,), with the offsets and spans of their nodes (rules, nodes)."""
    short = np.arange(1.0, _NODES + 1)
    long = np.outer(2.0 ** np.arange(2, 51), [5, 6, 7, 8]).ravel()
    # Golub and Welsch's method, on the recurrence of the discrete Chebyshev polynomials.
    k = np.arange(1, _NODES)
    jacobi = np.zeros((len(long), _NODES, _NODES))
    jacobi[:, k, k - 1] = k * np.sqrt((long[:, None] ** 2 - k**2) / (16 * k**2 - 4))
    roots, vectors = np.linalg.eigh(jacobi)
    roots, weights = (roots - roots[:, ::-1]) / 2, (vectors[:, 0] ** 2 + vectors[:, 0, ::-1] ** 2) / 2
    index = np.arange(_NODES)
    offsets = np.vstack([np.minimum(index, short[:, None] - 1), roots + (long[:, None] - 1) / 2])
    spans = np.vstack([index < short[:, None], weights * long[:, None]])
    return np.concatenate([short, long]), offsets, spans
