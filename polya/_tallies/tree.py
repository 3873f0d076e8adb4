"""A tree over a table's categories. It splits each row's total node by node, so its nodes are groups of the tallies.

A *vertex* is one of the K categories, numbered from 0, or one of the N nodes, numbered from K. The root is the first
node, and every node comes before those below it. B is the most branches that a node has.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from polya._numerics.types import Array
from polya._tallies.block import Block, ranges
from polya._tallies.tallies import Tallies, tally

# Of nodes by B, and of the categories' depths in sum.
MOST_CELLS = 5 * 10**6


@dataclass(frozen=True, eq=False)
class Tree:
    n_categories: int
    branches: list[list[int]]  # the vertices below each node

    @classmethod
    def grown(cls, n_categories: int, root: Any, expand: Callable[[Any], int | Sequence[Any]]) -> tuple["Tree", list]:
        """`expand` gives an item's category, or the items below it. Also gives the item at each node."""
        branches: list[list[int]] = []
        items = []
        depths = 0
        # A chain is too deep for recursion.
        waiting: list[tuple[Any, list[int], int]] = [(root, [], 0)]
        while waiting:
            item, siblings, depth = waiting.pop()
            parts = expand(item)
            if isinstance(parts, int):
                siblings.append(parts)
                depths += depth
                continue
            # A node of one branch splits nothing, and is passed over.
            if len(parts) > 1:
                siblings.append(n_categories + len(branches))
                siblings = []
                branches.append(siblings)
                items.append(item)
                depth += 1
            waiting.extend((part, siblings, depth) for part in reversed(parts))
        if max(depths, len(branches) * max(map(len, branches), default=0)) > MOST_CELLS:
            raise ValueError(
                f"The tree is too large. The limit is {MOST_CELLS:,}, both for the sum of the categories' depths and "
                "for the nodes times the most branches of one. Merge rare categories, or use tree='learned'."
            )
        return cls(n_categories, branches), items

    @property
    def size(self) -> int:
        return self.n_categories + len(self.branches)

    @cached_property
    def widths(self) -> Array:
        return np.array(list(map(len, self.branches)))

    @cached_property
    def slots(self) -> Array:
        """(N, B): which places of a padded array hold a branch."""
        return np.arange(self.widths.max()) < self.widths[:, None]

    @cached_property
    def below(self) -> list[list[int]]:
        """The categories at or below each vertex, from left to right."""
        below = [[k] for k in range(self.size)]
        for vertex, own in reversed(list(enumerate(self.branches, self.n_categories))):
            below[vertex] = [k for branch in own for k in below[branch]]
        return below

    def by_vertex(self, values: Array, root: float) -> Array:
        """From values that broadcast to (N, B), to one for each vertex."""
        result = np.full(self.size, root)
        result[np.concatenate(self.branches)] = np.broadcast_to(values, self.slots.shape)[self.slots]
        return result

    def relabelled(self, positions: Array) -> "Tree":
        """With each category k moved to `positions[k]`."""
        new = [*positions.tolist(), *range(self.n_categories, self.size)]
        return Tree(self.n_categories, [[new[vertex] for vertex in own] for own in self.branches])

    def sums(self, values: Array) -> Array:
        """From (K, ...) values to each vertex's sum of those below it."""
        sums = np.zeros((self.size, *values.shape[1:]), np.result_type(values, np.int64))
        sums[: self.n_categories] = values
        for vertex, own in zip(range(self.size - 1, 0, -1), reversed(self.branches), strict=False):
            for branch in own:
                sums[vertex] += sums[branch]
        return sums

    def products(self, shares: Array) -> Array:
        """From each vertex's share of its node, as (vertices, ...), to its share of the whole."""
        products = shares.copy()
        for vertex, own in enumerate(self.branches[1:], self.n_categories + 1):
            for branch in own:
                products[branch] *= products[vertex]
        return products

    def moments(self, shares: Array, spread: Array) -> tuple[Array, Array]:
        """The mean of each vertex's share of the whole, and its variance over that mean (Dennis 1991).

        The arguments are the same two for its share of its node. All terms are positive, so nothing cancels.
        """
        mean = self.products(shares)
        dispersion = np.zeros(mean.shape)
        for vertex, own in enumerate(self.branches, self.n_categories):
            dispersion[own] = dispersion[vertex] * (shares[own] + spread[own]) + mean[vertex] * spread[own]
        return mean, dispersion

    def summed(self, block: Block) -> Block:
        """The same rows, with a column for each vertex."""
        if block.row is None:
            return Block(self.size, self.sums(block.counts), block.totals)
        sums = (_matrix(block) @ self._paths).tocoo()
        return Block(self.size, sums.data, block.totals, sums.row.astype(np.intp), sums.col.astype(np.intp))

    def split(self, summed: Block) -> Iterator[Block]:
        """Each node's own table."""
        columns: Any = summed.counts if summed.row is None else _matrix(summed).T.tocsr()
        for own in self.branches:
            counts = columns[own] if summed.row is None else columns[own].toarray()
            yield Block(len(own), counts, counts.sum(axis=0))

    def tallies(self, block: Block, weights: Array | None) -> Tallies:
        """A group for each node."""
        return self.by_node(tally(self.summed(block), weights))

    def by_node(self, tallies: Tallies) -> Tallies:
        """From each group's tallies of the vertices, to a group of B categories for each of its nodes in turn."""
        # A cell with a vertex of -1 is padding, and stays empty.
        nodes, width = self.slots.shape
        vertex = np.full((nodes, width + 1), -1)
        vertex[:, :-1][self.slots] = np.concatenate(self.branches)
        vertex[:, -1] = np.arange(self.n_categories, self.size)
        source = vertex.ravel() + (self.size + 1) * np.arange(tallies.n_groups)[:, None]
        starts = tallies.bounds[source].ravel()
        entries, sizes = ranges(starts, tallies.bounds[source + (vertex.ravel() >= 0)].ravel())
        cell = np.repeat(np.arange(len(starts)), sizes)
        groups = tallies.n_groups * nodes
        padded = Tallies(groups, width, cell, tallies.value[entries], tallies.weight[entries], np.zeros(groups))
        rows = padded.occurrences[:, -1]
        excess = padded.occurrences[:, :-1].sum(axis=1) - rows
        # A difference of sums of fractional weights is not exactly 0 where it should be.
        padded.excess[:] = excess * (excess > 1e-13 * rows)
        return padded

    def by_width(self, padded: Tallies) -> Iterator[tuple[Array, Tallies]]:
        """The groups of `by_node` that have the same number of branches, with their tallies."""
        widths = np.resize(self.widths, padded.n_groups)
        for width in np.unique(widths).tolist():
            groups = np.flatnonzero(widths == width)
            yield groups, unpadded(padded, groups, width)

    @cached_property
    def _paths(self) -> Any:
        """Sparse (K, vertices): each category, and the nodes above it."""
        from scipy.sparse import csr_array

        vertex_of = np.repeat(np.arange(self.size), list(map(len, self.below)))
        return csr_array((np.ones(len(vertex_of), np.int64), (np.concatenate(self.below), vertex_of)))


def unpadded(padded: Tallies, groups: Array, width: int) -> Tallies:
    """Some groups that each have `width` branches. A prior would give the padding a share."""
    own = padded.take(groups)
    group, slot = np.divmod(own.cell, own.n_categories + 1)
    return Tallies(len(groups), width, group * (width + 1) + np.minimum(slot, width), own.value, own.weight, own.excess)


def _matrix(block: Block) -> Any:
    from scipy.sparse import csr_array

    entries = block.counts.astype(np.int64), (block.row, block.category)
    return csr_array(entries, shape=(len(block.totals), block.n_categories))
