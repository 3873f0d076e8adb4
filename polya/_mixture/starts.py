"""The search for a mixture's global maximum: starts from k-means, then split-and-merge moves on the best.

k-means is seeded as in Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding". The schedule
of the search is our own: see "Mixtures" in docs/mathematics.md. Its constants trade time against the chance of
missing the highest maximum.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from polya._mixture import em
from polya._mixture.patterns import Patterns
from polya._numerics.types import Array

# k-means sees the counts through each of these powers in turn. A low one gives rare categories more say.
_POWERS = (0.5, 0.7, 1.0, 0.3)
_LLOYD_STEPS = 8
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
_CELLS_AT_ONCE = 2**22


def best_mixture(
    patterns: Patterns,
    components: int,
    starts: int,
    rng: np.random.Generator,
    advance: Callable[[int], object],
    smaller: em.State | None = None,
) -> tuple[em.State, int]:
    """One start's state, and the cycles of its last run. `advance` is called for each of `STAGES`.

    Splits of the `smaller` mixture, of one component fewer, are tried as well.
    """
    if components == 1:
        advance(STAGES)
        return em.step(patterns, np.ones((1, len(patterns.weights), 1)), floor=0), 0
    sample = _sample(patterns, max(_SEARCH_ROWS, 100 * components), rng)
    views = [_unit_rows(sample, power) for power in _POWERS]
    # Few rows make many peaks, and cheap steps.
    effort = 4 if sample.incidence.nnz <= _FEW_ENTRIES else 1

    def best_of(labels: list[Array], best: em.State | None = None) -> em.State:
        rival = _short_runs(sample, labels, components, _FINALISTS * effort)
        return rival if best is None or rival.loglik[0] > best.loglik[0] else best

    best = best_of([_k_means(views[start % 4], sample.weights, components, rng) for start in range(starts * effort)])
    advance(1)
    # More components have more peaks, so the search goes on longer without a gain.
    patience = failures = min((components - 1) // 2, _MOST_FAILURES) * effort
    for _ in range(_SPLIT_MERGE_ROUNDS):
        if failures:
            count, before = starts * effort, best.loglik[0]
            best = best_of(
                [_split_and_merge(best, views[start % 3], sample.weights, rng) for start in range(count)], best
            )
            failures = patience if best.loglik[0] - before > 0.01 * sample.weights.sum() else failures - 1
        advance(1)
    if smaller is not None:
        labels = em.e_step(sample, *smaller[:3]).responsibilities[0].argmax(axis=1)
        splits = [_split(labels, old, components - 1, views[0], sample.weights, rng) for old in np.unique(labels)]
        best = best_of(splits, best)
    if sample is not patterns:
        best = em.step(patterns, em.e_step(patterns, *best[:3]).responsibilities, floor=_EARLY_FLOORS[-1] ** 2)
    best, cycles = em.run(patterns, best, _TOLERANCE)
    # The last M-step looks at every peak of each component, and may find a higher one to go on from.
    while (last := em.finish(patterns, best)).loglik[0] > best.loglik[0] + _SEARCH_TOLERANCE * patterns.weights.sum():
        best, cycles = em.run(patterns, last, _TOLERANCE)
    advance(1)
    return last, int(cycles[0])


def _short_runs(patterns: Patterns, labels: list[Array], components: int, finalists: int) -> em.State:
    """A few steps tell which starts are worth finishing."""
    size = max(_CELLS_AT_ONCE // (components * (len(patterns.cell) + len(patterns.weights))), 1)
    winners = []
    for first in range(0, len(labels), size):
        responsibilities, state = (
            (np.array(labels[first : first + size])[..., None] == np.arange(components)) * 1.0,
            None,
        )
        for floor in _EARLY_FLOORS:
            state = em.step(patterns, responsibilities, state, floor * min(1, 4 / components))
            responsibilities = state.responsibilities
        assert state is not None
        state = em.run(patterns, state.take(np.argsort(-state.loglik)[:finalists]), _SEARCH_TOLERANCE, 50)[0]
        winners.append(state.take(np.argsort(-state.loglik)[:1]))
    return max(winners, key=lambda winner: winner.loglik[0])


def _split_and_merge(state: em.State, rows: Any, weights: Array, rng: np.random.Generator) -> Array:
    """Labels with one component dissolved into the others, and another split in two."""
    responsibilities, odds = state.responsibilities[0].copy(), 1 / (state.weights[0] + 0.01)
    freed = rng.choice(len(odds), p=odds / odds.sum())
    responsibilities[:, freed] = -1
    labels = responsibilities.argmax(axis=1)
    return _split(labels, rng.choice(labels, p=weights / weights.sum()), freed, rows, weights, rng)


def _split(labels: Array, old: int, new: int, rows: Any, weights: Array, rng: np.random.Generator) -> Array:
    members, labels = np.flatnonzero(labels == old), labels.copy()
    labels[members[_k_means(rows[members], weights[members], 2, rng) == 1]] = new
    return labels


def _sample(patterns: Patterns, size: int, rng: np.random.Generator) -> Patterns:
    if len(patterns.weights) <= size:
        return patterns
    times = rng.multinomial(size, patterns.weights / patterns.weights.sum())
    return patterns.take(np.flatnonzero(times), times[times > 0].astype(float))


def _unit_rows(patterns: Patterns, power: float) -> Any:
    from scipy.sparse import csr_array

    block, values = patterns.block, patterns.block.counts**power
    assert block.row is not None
    values /= np.sqrt(np.bincount(block.row, values**2))[block.row]
    return csr_array((values, (block.row, block.categories)), (len(block.totals), block.n_categories))


def _k_means(rows: Any, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Seeded by greedy k-means++."""
    nearest = np.full(len(weights), 4.0)
    closeness: list[Array] = []
    for _ in range(count):
        odds = weights * (nearest + 1e-12)
        products = rows @ rows[rng.choice(len(odds), 3, p=odds / odds.sum())].toarray().T
        distances = np.minimum(nearest[:, None], np.maximum(2 - 2 * products, 0))
        best = int((weights @ distances).argmin()) if closeness else 0
        nearest = distances[:, best]
        closeness.append(products[:, best])
    labels, columns = np.argmax(closeness, axis=0), rows.T
    for _ in range(_LLOYD_STEPS):
        members = (labels[:, None] == np.arange(count)) * weights[:, None]
        centres = columns @ members / (members.sum(axis=0) + 1e-300)
        labels = (rows @ centres - (centres**2).sum(axis=0) / 2).argmax(axis=1)
    return labels
