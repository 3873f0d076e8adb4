"""The search for a mixture's global maximum: starts from k-means, then split-and-merge moves on the best.

The schedule of the search is our own: see docs/mathematics/mixtures.md. Its constants trade time against the
chance of missing the highest maximum.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from polya._blocks import each, slices
from polya._mixture import em
from polya._mixture.k_means import draw, k_means, unit_rows
from polya._mixture.patterns import Patterns
from polya._mixture.quasi_newton import converge
from polya._numerics.types import Array

# k-means sees the counts through each of these powers in turn. A low one gives rare categories more say.
_POWERS = (0.5, 0.7, 1.0, 0.3)
# Early steps keep some of every row in every component, so that rows can still move.
_EARLY_FLOORS = (0.01,) * 7 + (1e-3,) * 2
# So many starts are run to convergence in each round.
_FINALISTS = 3
# Rounds of split-and-merge moves, and how many in a row may fail to gain 0.01 a row.
_SPLIT_MERGE_ROUNDS = 4
_MOST_FAILURES = 3
STAGES = _SPLIT_MERGE_ROUNDS + 2
_FEW_ENTRIES = 1000
# A larger table is searched on a sample of this size.
_SEARCH_ROWS = 4000
# The gain in log-likelihood a row at which a run stops: in the search, and at the end.
_SEARCH_TOLERANCE = 1e-5
_TOLERANCE = 1e-10
# Enough to compare sizes by their BIC.
_ROUGH_TOLERANCE = 1e-3
_MOST_CYCLES = 50
_CELLS_AT_ONCE = 2**23


def best_mixture(
    patterns: Patterns,
    components: int,
    starts: int,
    rng: np.random.Generator,
    advance: Callable[[int], object],
    smaller: em.State | None = None,
) -> tuple[em.State, bool]:
    """One start's state, and whether it converged. `advance` is called for each of `STAGES`.

    Splits of the `smaller` mixture, of one component fewer, are tried as well.
    """
    if components == 1:
        advance(STAGES)
        return em.step(patterns, np.ones((1, 1, len(patterns.weights))), floor=0), True
    sample = _sample(patterns, max(_SEARCH_ROWS, 100 * components), rng)
    views = [unit_rows(sample.block, power) for power in _POWERS]
    # Few rows make many peaks, and cheap steps.
    effort = 4 if len(sample.block.counts) + len(sample.weights) <= _FEW_ENTRIES else 1

    def best_of(labels: Array, best: em.State | None = None) -> em.State:
        finalists = _short_runs(sample, labels, components, _FINALISTS * effort)
        rival = _highest(em.run(sample, finalists, _SEARCH_TOLERANCE, _MOST_CYCLES)[0], 1)
        return rival if best is None or rival.loglik[0] > best.loglik[0] else best

    best = best_of(k_means(views, np.tile(sample.weights, (starts * effort, 1)), components, rng))
    advance(1)
    # More components have more peaks, so the search goes on longer without a gain.
    patience = failures = min((components - 1) // 2, _MOST_FAILURES) * effort
    for _ in range(_SPLIT_MERGE_ROUNDS):
        if failures:
            before = best.loglik[0]
            best = best_of(_split_and_merge(best, starts * effort, views[:3], sample.weights, rng), best)
            failures = patience if best.loglik[0] - before > 0.01 * sample.weights.sum() else failures - 1
        advance(1)
    if smaller is not None:
        labels = em.e_step(sample, *smaller[:3]).responsibilities[0].argmax(axis=0)
        best = best_of(_split(labels, np.unique(labels)[:, None], components - 1, views[:1], sample.weights, rng), best)
    if sample is not patterns:
        best = em.step(patterns, em.e_step(patterns, *best[:3]).responsibilities, floor=_EARLY_FLOORS[-1] ** 2)
    best, converged = converge(patterns, best, _TOLERANCE)
    # The last M-step looks at every peak of each component, and may find a higher one to go on from.
    while (last := em.finish(patterns, best)).loglik[0] > best.loglik[0] + _SEARCH_TOLERANCE * patterns.weights.sum():
        best, converged = converge(patterns, last, _TOLERANCE)
    advance(1)
    return last, converged


def grown_mixture(patterns: Patterns, smaller: em.State, rng: np.random.Generator) -> tuple[em.State, Array]:
    """A quick search for one component more: the better split of the two heaviest, and whether it roughly converged."""
    components = smaller.weights.shape[1]
    labels = np.unique(smaller.responsibilities[0].argmax(axis=0), return_inverse=True)[1]
    views = [unit_rows(patterns.block, _POWERS[0])]
    splits = _split(labels, np.argsort(-np.bincount(labels))[:2, None], components, views, patterns.weights, rng)
    return em.run(patterns, _short_runs(patterns, splits, components + 1, 1), _ROUGH_TOLERANCE, _MOST_CYCLES)


def _short_runs(patterns: Patterns, labels: Array, components: int, finalists: int) -> em.State:
    """A few steps tell which starts are worth finishing."""

    def early(labels: Array) -> em.State:
        responsibilities, state = labels[:, None] == np.c_[:components], None
        for floor in _EARLY_FLOORS:
            state = em.step(patterns, responsibilities, state, floor * min(1, 4 / components))
            responsibilities = state.responsibilities
        assert state is not None
        return _highest(state, finalists)

    labels, cells = _distinct_partitions(labels, components), len(patterns.block.counts) + len(patterns.weights)
    batches = (labels[part] for part in slices(len(labels), _CELLS_AT_ONCE // (components * cells)))
    leaders = em.State(*map(np.concatenate, zip(*each(early, batches), strict=True)))
    return _highest(leaders, finalists)


def _highest(state: em.State, count: int) -> em.State:
    return state.take(np.argsort(-state.loglik)[:count])


def _distinct_partitions(labels: Array, components: int) -> Array:
    """Of a few rows, many starts make the same clusters under other numbers."""
    first_rows = (labels[:, None] == np.c_[:components]).argmax(axis=2)
    named = np.take_along_axis(first_rows, labels, 1)
    return labels[list({partition.tobytes(): start for start, partition in enumerate(named)}.values())]


def _split_and_merge(state: em.State, starts: int, views: list[Any], weights: Array, rng: np.random.Generator) -> Array:
    """(starts, rows) labels, each with one component dissolved into the others, and another split in two."""
    freed = draw(1 / (state.weights + 0.01), starts, rng).T
    second, first = np.argsort(state.responsibilities[0], axis=0)[-2:]
    labels = np.where(first == freed, second, first)
    return _split(labels, np.take_along_axis(labels, draw(weights[None], starts, rng).T, 1), freed, views, weights, rng)


def _split(
    labels: Array, old: Array, new: Array | int, views: list[Any], weights: Array, rng: np.random.Generator
) -> Array:
    """Each start has its own component, in the (starts, 1) `old`."""
    members = labels == old
    return np.where(members & (k_means(views, members * weights, 2, rng) == 1), new, labels)


def _sample(patterns: Patterns, size: int, rng: np.random.Generator) -> Patterns:
    if len(patterns.weights) <= size:
        return patterns
    times = rng.multinomial(size, patterns.weights / patterns.weights.sum())
    return patterns.take(np.flatnonzero(times), times[times > 0].astype(float))
