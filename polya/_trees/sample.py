"""A bounded sample of a table, or its distinct rows, in an order that depends on its counts and labels alone."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from polya._numerics.types import Array
from polya._tallies.block import Block

MOST_ROWS = 4000


class Sample(NamedTuple):
    block: Block
    weights: Array
    order: Array  # the categories, the most abundant first

    @classmethod
    def of(cls, block: Block, weights: Array | None, labels: Iterable[object]) -> "Sample":
        """From rows that all hold counts. Systematic sampling along the sorted rows needs no seed."""
        weighted = block if weights is None else replace(block, counts=block.counts * block.of_rows(weights))
        # Single precision hides the rounding, which depends on the order of the rows.
        order = np.lexsort((np.array(list(map(repr, labels))), -weighted.sums().astype(np.float32)))
        rows = _keys(block, _factors(order)).argsort()
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        if max(len(rows), weights.sum()) > MOST_ROWS or (weights == np.floor(weights)).all():
            # Short of the limit this only repeats each row as often as its weight says.
            size = int(min(max(len(rows), weights.sum()), MOST_ROWS))
            step = weights.sum() / size
            rows = rows[weights.cumsum().searchsorted((np.arange(size) + 0.5) * step)]
            weights = np.full(size, min(step, 1.0))
        return cls(block.take(rows), weights, order)

    def distinct(self) -> "Sample":
        """With repeated rows merged, which are told apart by a random hash of 64 bits.

        The rows and the categories come in an order that depends on the counts alone, so that a seed gives one answer
        however the table is sorted or labelled.
        """
        block = self.block.sparse()
        copies = block.of_rows(self.weights)
        traits = copies * block.counts / block.of_rows(block.totals), copies, copies * block.counts
        sums = np.array([np.bincount(block.categories, trait, block.n_categories) for trait in traits], np.float32)
        order = np.lexsort((self.order.argsort(), *sums))[::-1]
        factors = _factors(order).view(np.uint64)[block.categories]
        # A linear hash would confuse rows whose counts differ by large powers of 2.
        mixed = (block.counts.astype(np.uint64) + 1) * factors
        keys = _row_sums(block, (mixed ^ (mixed >> 31)) * factors)
        _, first, row = np.unique(keys, return_index=True, return_inverse=True)
        return Sample(block.take(first), np.bincount(row, self.weights), order)

    @property
    def ranked(self) -> Block:
        """Sparse, with the categories numbered by their `order`, so that the table's own does not count."""
        block = self.block.sparse()
        return replace(block, category=self.order.argsort()[block.categories])

    def take(self, rows: Array) -> "Sample":
        return Sample(self.block.take(rows), self.weights[rows], self.order)


def _factors(order: Array) -> Array:
    """A random odd number for each category, by its rank."""
    return np.random.default_rng(0).integers(2**63, size=len(order))[order.argsort()] * 2 + 1


def _keys(block: Block, factors: Array) -> Array:
    """A linear hash of each row. Integers wrap around, so no order of the sum rounds differently."""
    if block.row is None:
        return np.einsum("k,kr->r", factors, block.counts)
    return _row_sums(block, factors[block.categories] * block.counts)


def _row_sums(block: Block, entries: Array) -> Array:
    return np.add.reduceat(entries, np.append(0, block.occupied().cumsum()[:-1]))
