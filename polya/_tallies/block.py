"""Checked counts, as the data layer hands them over."""

from dataclasses import dataclass, replace

import numpy as np

from polya._numerics.types import Array


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of a table of counts.

    Dense: `counts` is (K, rows). Sparse: `counts` lists the non-zero entries, at `row` and `category`, in order of row.
    """

    n_categories: int
    counts: Array
    totals: Array
    row: Array | None = None
    category: Array | None = None

    @classmethod
    def concatenate(cls, blocks: list["Block"]) -> "Block":
        """It is sparse if any of them is."""
        totals = np.concatenate([block.totals for block in blocks])
        if all(block.row is None for block in blocks):
            return cls(blocks[0].n_categories, np.hstack([block.counts for block in blocks]), totals)
        blocks = [block.sparse() for block in blocks]
        starts = np.cumsum([0, *(len(block.totals) for block in blocks)])
        return cls(
            n_categories=blocks[0].n_categories,
            counts=np.concatenate([block.counts for block in blocks]),
            totals=totals,
            row=np.concatenate([block.row + start for block, start in zip(blocks, starts, strict=False)]),
            category=np.concatenate([block.categories for block in blocks]),
        )

    @property
    def width(self) -> int:
        """About how many values are stored for a row."""
        return self.counts.size // max(len(self.totals), 1) or 1

    def copy(self, dtype: np.dtype | type) -> "Block":
        """In memory of its own, with the counts and totals in this type."""
        # `row` is never the caller's.
        category = None if self.category is None else self.category.copy()
        return replace(self, counts=self.counts.astype(dtype, "C"), totals=self.totals.astype(dtype), category=category)

    def of_rows(self, values: Array) -> Array:
        """One value a row, made to broadcast with `counts`."""
        return values if self.row is None else values[self.row]

    @property
    def categories(self) -> Array:
        """Each count's category, made to broadcast with `counts`."""
        return np.arange(self.n_categories)[:, None] if self.category is None else self.category

    def occupied(self) -> Array:
        """The number of categories that occur in each row."""
        if self.row is None:
            return np.count_nonzero(self.counts, axis=0)
        return np.bincount(self.row, minlength=len(self.totals))

    def sums(self) -> Array:
        """Each category's count."""
        if self.row is None:
            return np.add.reduce(self.counts, axis=1)
        return np.bincount(self.categories, self.counts, self.n_categories)

    def column(self, category: int) -> Array:
        if self.row is None:
            return self.counts[category]
        column = np.zeros(len(self.totals), np.int64)
        entries = self.category == category
        column[self.row[entries]] = self.counts[entries]
        return column

    def take(self, rows: Array) -> "Block":
        """The given rows, repeats included."""
        if self.row is None:
            return Block(self.n_categories, self.counts[:, rows], self.totals[rows])
        # With unlike types, `searchsorted` would copy all of `row`.
        entry, sizes = ranges(*self.row.searchsorted(np.array([rows, rows + 1], self.row.dtype)))
        row = np.repeat(np.arange(len(rows)), sizes)
        return Block(self.n_categories, self.counts.take(entry), self.totals[rows], row, self.categories.take(entry))

    def sparse(self) -> "Block":
        if self.row is not None:
            return self
        row, category = self.counts.T.nonzero()
        return Block(self.n_categories, self.counts[category, row], self.totals, row, category)

    def dense(self) -> Array:
        """The counts as (K, rows)."""
        if self.row is None:
            return self.counts
        dense = np.zeros((self.n_categories, len(self.totals)), np.int64)
        dense[self.category, self.row] = self.counts
        return dense


def ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """All of range(start, stop), end to end, and the length of each."""
    sizes = stops - starts
    ends = sizes.cumsum()
    entries = np.repeat(stops - ends, sizes)
    entries += np.arange(len(entries))
    return entries, sizes


def distinct(values: Array) -> tuple[Array, Array]:
    """`np.unique` of integers, with its inverse. Where they are small it needs no sort and no hashing."""
    if values.min(initial=0) < 0 or values.max(initial=0) > 4 * len(values):
        return np.unique(values, return_inverse=True)
    seen = np.zeros(int(values.max(initial=0)) + 1, bool)
    seen[values] = True
    return np.flatnonzero(seen), (seen.cumsum(dtype=np.intp) - 1)[values]
