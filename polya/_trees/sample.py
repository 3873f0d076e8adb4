"""A bounded sample of a table, in an order that depends on its counts and labels alone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array
from polya._tallies.block import Block

MOST_ROWS = 4000


class Sample(NamedTuple):
    block: Block  # sorted, with the categories in order of abundance
    weights: Array
    order: Array  # the table's position of each of those categories

    @classmethod
    def of(cls, block: Block, weights: Array | None, labels: Iterable[object]) -> "Sample":
        """From rows that all hold counts. Systematic sampling along the sorted rows needs no seed."""
        weighted = block if weights is None else replace(block, counts=block.counts * block.of_rows(weights))
        # Single precision hides the rounding, which depends on the order of the rows.
        order = np.lexsort((np.array(list(map(repr, labels))), -weighted.sums().astype(np.float32)))
        rank = order.argsort()
        rows = _keys(block, rank).argsort()
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        if max(len(rows), weights.sum()) > MOST_ROWS or (weights == np.floor(weights)).all():
            # Short of the limit this only repeats each row as often as its weight says.
            size = int(min(max(len(rows), weights.sum()), MOST_ROWS))
            step = weights.sum() / size
            rows = rows[weights.cumsum().searchsorted((np.arange(size) + 0.5) * step)]
            weights = np.full(size, min(step, 1.0))
        block = block.take(rows)
        if block.row is None:
            return cls(replace(block, counts=block.counts[order]), weights, order)
        return cls(replace(block, category=rank[block.categories]), weights, order)

    def take(self, rows: Array) -> "Sample":
        return Sample(self.block.take(rows), self.weights[rows], self.order)


def _keys(block: Block, rank: Array) -> Array:
    """A linear hash of each row. Integers wrap around, so no order of the sum rounds differently."""
    factors = np.random.default_rng(0).integers(2**63, size=len(rank))[rank] * 2 + 1
    if block.row is None:
        return np.einsum("k,kr->r", factors, block.counts)
    return np.add.reduceat(factors[block.categories] * block.counts, np.append(0, block.occupied().cumsum()[:-1]))
