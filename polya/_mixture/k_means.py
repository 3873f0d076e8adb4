"""Weighted k-means of a table's rows, for many starts at once.

It is seeded as in Arthur and Vassilvitskii (2007), "k-means++: the advantages of careful seeding".
"""

from typing import Any

import numpy as np

from polya._blocks import slices
from polya._numerics.types import TINY, Array
from polya._tallies.block import Block

_LLOYD_STEPS = 8
_CANDIDATES = 3
_CELLS_AT_ONCE = 2**20


def unit_rows(block: Block, power: float) -> Any:
    """The counts to that power, with each row scaled to length 1."""
    from scipy.sparse import csr_array

    assert block.row is not None
    values = block.counts**power
    values /= np.sqrt(np.bincount(block.row, values**2))[block.row]
    return csr_array((values, (block.row, block.categories)), (len(block.totals), block.n_categories))


def k_means(views: list[Any], weights: Array, count: int, rng: np.random.Generator) -> Array:
    """(starts, rows) labels, under (starts, rows) weights. The starts take the views, from `unit_rows`, in turn."""
    labels = np.empty(weights.shape, np.intp)
    for first, rows in enumerate(views[: len(weights)]):
        starts = np.arange(first, len(weights), len(views))
        for part in slices(len(starts), _CELLS_AT_ONCE // (max(count, _CANDIDATES) * sum(rows.shape))):
            own = weights[starts[part]]
            labels[starts[part]] = _lloyd(rows, own, _seeded(rows, own, count, rng), count)
    return labels


def draw(odds: Array, size: int, rng: np.random.Generator) -> Array:
    """(starts, size) positions, each with a chance in proportion to its start's row of `odds`."""
    ends = odds.cumsum(axis=1)
    return (ends[:, None] < (1 - rng.random((len(odds), size, 1))) * ends[:, None, -1:]).sum(axis=2)


def _seeded(rows: Any, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's nearest seed. Of a few candidates, the greedy form keeps the one that brings the rows nearest."""
    starts, nearest, labels = np.arange(len(weights)), np.full(weights.shape, 4.0), np.zeros(weights.shape, np.intp)
    for label in range(count):
        seeds = draw(weights * (nearest + 1e-12), _CANDIDATES if label else 1, rng)
        products = (rows @ rows[seeds.ravel()].toarray().T).T.reshape(*seeds.shape, -1)
        distances = np.minimum(nearest[:, None], np.maximum(2 - 2 * products, 0))
        distances = distances[starts, np.einsum("scr,sr->sc", distances, weights).argmin(axis=1)]
        labels[distances < nearest], nearest = label, distances
    return labels


def _lloyd(rows: Any, weights: Array, labels: Array, count: int) -> Array:
    columns, labels, weights = rows.T, labels.T, weights.T[..., None]
    for _ in range(_LLOYD_STEPS):
        members = ((labels[..., None] == np.arange(count)) * weights).reshape(len(labels), -1)
        centres = columns @ members / (members.sum(axis=0) + TINY)
        nearness = rows @ centres - (centres**2).sum(axis=0) / 2
        before = labels
        labels = nearness.reshape(*labels.shape, -1).argmax(axis=2)
        if np.array_equal(before, labels):
            break
    return labels.T
