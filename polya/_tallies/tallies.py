"""All that the likelihood sees of a table: how many rows hold each value in each column, and each total."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from polya._blocks import slices
from polya._numerics.types import Array
from polya._tallies.block import Block, ranges

# Merging fractional weights rounds them. Near rho = 0 a huge count would magnify that in the log-likelihood.
_MERGE_FRACTIONS_UP_TO = 2**20
_LONG_COLUMN = 1024
_MARGINS_AT_ONCE = 2**18


T = TypeVar("T", bound=Any)


@dataclass(frozen=True, eq=False)
class Tallies:
    """Non-zero values with their weights, in order of cell and then of value.

    Each group has K + 1 cells: its K categories, then its row totals.
    """

    n_groups: int
    n_categories: int
    cell: Array
    value: Array
    weight: Array
    excess: Array  # (groups,): Σ over rows of the categories that occur, less one
    squares: Array | None = None  # (groups, K): Σ x² / n, for the method of moments and the shared rho

    def by_cell(self, terms: Array) -> Array:
        """Sum one term an entry into (groups, K + 1)."""
        width = self.n_categories + 1
        # With no entries, bincount gives integers.
        return np.bincount(self.cell, terms, self.n_groups * width).reshape(-1, width).astype(float, copy=False)

    @cached_property
    def sums(self) -> Array:
        """(groups, K + 1): each category's count, then the grand total."""
        return self.by_cell(self.weight * self.value)

    @cached_property
    def occurrences(self) -> Array:
        """(groups, K + 1): the rows in which each category occurs, then the rows that hold counts."""
        return self.by_cell(self.weight)

    @property
    def nobs(self) -> float:
        """The first group's rows that hold counts, as an int if that is whole."""
        nobs = float(self.occurrences[0, -1])
        return int(nobs) if nobs.is_integer() else nobs

    @cached_property
    def bounds(self) -> Array:
        """Where each cell's entries start, and where the last ends."""
        return self.cell.searchsorted(np.arange(self.n_groups * (self.n_categories + 1) + 1))

    @cached_property
    def largest(self) -> Array:
        """(groups, K + 1): the largest value in each cell."""
        ends = self.bounds[1:]
        largest = np.append(0, self.value)[ends] * (ends > self.bounds[:-1])
        return largest.reshape(self.n_groups, self.n_categories + 1)

    def entries(self, cell: int) -> tuple[Array, Array]:
        """The values of one cell, and their weights."""
        part = slice(self.bounds[cell], self.bounds[cell + 1])
        return self.value[part], self.weight[part]

    def find(self, cell: Array, value: Array) -> Array:
        """The position of each (cell, value) among the entries, or −1."""
        # Complex numbers sort by their real part first, and hold every count exactly.
        keys, wanted = np.append(self.cell + 1j * self.value, np.inf), cell + 1j * value
        place = keys.searchsorted(wanted)
        return np.where(keys[place] == wanted, place, -1)

    def holds(self, other: "Tallies") -> bool:
        """Whether every value of the other's occurs here, in the same cell."""
        return bool((self.find(other.cell, other.value) >= 0).all())

    def take(self, groups: Array) -> "Tallies":
        """The given groups, in that order, repeats included."""
        width = self.n_categories + 1
        entry, sizes = ranges(self.bounds[groups * width], self.bounds[(groups + 1) * width])
        cell = self.cell[entry] + np.repeat((np.arange(len(groups)) - groups) * width, sizes)
        squares = None if self.squares is None else self.squares[groups]
        value, weight = self.value[entry], self.weight[entry]
        return Tallies(len(groups), self.n_categories, cell, value, weight, self.excess[groups], squares)

    @property
    def size(self) -> int:
        return len(self.cell) + self.n_groups


def tally(
    block: Block, weights: Array | None = None, group: Array | None = None, n_groups: int = 1, squares: bool = False
) -> Tallies:
    """Tally a block. `weights` and `group` have one entry a row."""
    n_categories, counts, totals = block.n_categories, block.counts, block.totals
    width, span = n_categories + 1, int(np.maximum.reduce(totals, initial=0)) + 1
    count_cell, total_cell = block.categories, np.array([n_categories])
    if group is not None:
        count_cell, total_cell = count_cell + block.of_rows(group * width), group * width + n_categories
    if block.row is None and group is None and len(totals) >= max(span, _LONG_COLUMN):
        cell, value, weight = _count_columns([*counts, totals], weights, span)
    else:
        count_weights = None if weights is None else block.of_rows(weights)
        parts = [(count_cell, counts, count_weights), (total_cell, totals, weights)]
        cell, value, weight = _distinct(parts, n_groups * width, span)

    if weights is None:
        occurrences = np.bincount(cell, weight, n_groups * width).reshape(n_groups, width)
        excess = np.einsum("gk->g", occurrences[:, :-1]) - occurrences[:, -1]
    else:
        # A difference of sums of fractions would not be exactly zero where it should be.
        extra = weights * np.maximum(block.occupied() - 1, 0)
        excess = extra.sum(keepdims=True) if group is None else np.bincount(group, extra, n_groups)

    square_sums = None
    if squares:
        terms = counts * block.of_rows((1.0 if weights is None else weights) / np.maximum(totals, 1)) * counts
        square_sums = np.bincount(np.broadcast_to(count_cell, terms.shape).ravel(), terms.ravel(), n_groups * width)
        square_sums = square_sums.reshape(n_groups, width)[:, :-1]
    return Tallies(n_groups, n_categories, cell, value, weight, excess, square_sums)


def against_the_rest(block: Block, weights: Array | None, categories: Array) -> Tallies:
    """A group for each of these categories, with its count and the rest of the row as two categories."""
    count = len(categories)
    place = np.full(block.n_categories, count)
    place[categories] = np.arange(count)

    def piece(part: slice) -> Tallies:
        chosen = block.take(np.arange(part.start, part.stop)).sparse()
        # The other categories land in a last line, which is dropped.
        own = np.zeros((count + 1, len(chosen.totals)), np.int64)
        own[place[chosen.categories], chosen.row] = chosen.counts
        x = own[:-1].ravel()
        n = np.tile(chosen.totals.astype(np.int64), count)
        group = np.repeat(np.arange(count), len(chosen.totals))
        repeated = None if weights is None else np.tile(weights[part].astype(float), count)
        return tally(Block(2, np.array([x, n - x]), n), repeated, group, count)

    return add(map(piece, slices(len(block.totals), _MARGINS_AT_ONCE // max(count, block.width))))


def add(pieces: Iterable[Tallies]) -> Tallies:
    """The tallies of all pieces together. Each has the same groups."""

    def combine(batch: list[Tallies]) -> Tallies:
        return pool(batch, [np.arange(batch[0].n_groups)] * len(batch), batch[0].n_groups)

    return fold(pieces, combine)


def pool(pieces: list[Tallies], targets: list[Array], n_groups: int) -> Tallies:
    """Add pieces together, with the groups of each moved to its targets among `n_groups`."""
    n_categories, target = pieces[0].n_categories, np.concatenate(targets)
    width = n_categories + 1
    shifts = ((groups - np.arange(len(groups))) * width for groups in targets)
    cell = np.concatenate([part.cell + shift[part.cell // width] for part, shift in zip(pieces, shifts, strict=True)])
    value, weight, excess = (
        np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("value", "weight", "excess")
    )
    squares = None
    if pieces[0].squares is not None:
        squares = np.zeros((n_groups, n_categories))
        np.add.at(squares, target, np.concatenate([np.asarray(piece.squares) for piece in pieces]))
    entries = _distinct([(cell, value, weight)], n_groups * width, int(value.max(initial=0)) + 1, in_runs=True)
    return Tallies(n_groups, n_categories, *entries, np.bincount(target, excess, n_groups), squares)


def fold(pieces: Iterable[T], combine: Callable[[list[T]], T], shrink: Callable[[T], T] = lambda piece: piece) -> T:
    """Combine a stream in batches, so that time is linear and memory a few times that of the result.

    Each piece has a `size`. `shrink` is applied to what has been combined, whenever more follows.
    """
    batch: list[T] = []
    held = base = 0
    for piece in pieces:
        if batch[1:] and (held > 3 * base + 2**16 or (len(batch) > 256 and held > base * 1.1)):
            # In two steps, so that the pieces are freed first.
            batch = [combine(batch)]
            batch = [shrink(batch[0])]
            held = base = batch[0].size
        batch.append(piece)
        held += piece.size
    return batch[0] if len(batch) == 1 else combine(batch)


def _count_columns(columns: list[Array], weights: Array | None, span: int) -> tuple[Array, Array, Array]:
    """`_distinct` for long columns of small values."""
    counted = np.array([np.bincount(column, weights, span) for column in columns])
    counted[:, 0] = 0
    cell, value = counted.nonzero()
    return cell, value, counted[cell, value].astype(float)


def _distinct(
    parts: Sequence[tuple[Array, Array, Array | None]], cells: int, span: int, in_runs: bool = False
) -> tuple[Array, Array, Array]:
    """Merge equal (cell, value) pairs, and drop zeros. Each part broadcasts to its values, all below `span`.

    `in_runs` says that the pairs come in a few sorted runs, which a stable sort has only to merge.
    """
    levels = None
    if (cells << span.bit_length()) >= 2**63:
        # Cell and value do not fit in one integer, but cell and rank do.
        levels = np.unique(np.concatenate([[0], *(value.ravel() for _, value, _ in parts)]))
        parts = [(cell, np.searchsorted(levels, value), weight) for cell, value, weight in parts]
        span = len(levels)
    bits = (span - 1).bit_length()
    size = sum(value.size for _, value, _ in parts)
    counting = (cells << bits) <= min(2 * size + 2**12, cells * _MERGE_FRACTIONS_UP_TO)
    # Sorting is twice as fast on short keys.
    keys = np.empty(size, np.int32 if not counting and (cells << bits) < 2**31 else np.int64)
    weights = None if parts[0][2] is None else np.empty(size)
    start = 0
    for cell, value, weight in parts:
        part = slice(start, start := start + value.size)
        np.add(np.left_shift(cell, bits, dtype=np.int64), value, out=keys[part].reshape(value.shape), casting="unsafe")
        if weights is not None:
            weights[part].reshape(value.shape)[...] = weight

    mask = (1 << bits) - 1
    if counting:
        counted = np.bincount(keys, weights, cells << bits)
        counted[:: 1 << bits] = 0
        keys = counted.nonzero()[0]
        merged = counted[keys]
    else:
        keys, merged = _sort_and_merge(keys, weights, mask, levels, in_runs)
    cell, value = np.right_shift(keys, bits, dtype=np.int64), np.bitwise_and(keys, mask, dtype=np.int64)
    return cell, value if levels is None else levels[value], merged.astype(float, copy=False)


def _sort_and_merge(
    keys: Array, weights: Array | None, mask: int, levels: Array | None, in_runs: bool
) -> tuple[Array, Array]:
    wanted = (keys & mask) > 0
    if weights is not None:
        wanted &= weights > 0
    keys = keys[wanted]
    if weights is None:
        keys.sort()
    else:
        order = keys.argsort(kind="stable" if in_runs else None)
        keys = keys[order]
        weights = weights[wanted][order]
    edge = np.ones(len(keys) + 1, bool)
    edge[1:-1] = keys[1:] != keys[:-1]
    if weights is None:
        edges = edge.nonzero()[0]
        return keys[edge[:-1]], np.subtract(edges[1:], edges[:-1], out=np.empty(len(edges) - 1))
    if mask > _MERGE_FRACTIONS_UP_TO or levels is not None:
        value = keys & mask if levels is None else levels[keys & mask]
        apart = (value > _MERGE_FRACTIONS_UP_TO) & (weights != np.floor(weights))
        edge[:-1] |= apart
        edge[1:] |= apart
    starts = edge[:-1].nonzero()[0]
    return keys[starts], np.add.reduceat(weights, starts)
