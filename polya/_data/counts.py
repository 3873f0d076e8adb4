"""The two forms in which data leave this folder: `Counts` keeps the rows, and `TalliedTable` only their tallies."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from polya._blocks import each
from polya._data.arguments import checked_weights, numbers_per_row
from polya._data.groups import groups_of, unite
from polya._data.selection import Selection
from polya._data.sources import CountStorage
from polya._data.strays import Footer
from polya._data.tables import RawTable
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.row_sample import RowSample
from polya._tallies.tallies import Tallies, fold, pool, tally
from polya._tallies.tree import Tree

T = TypeVar("T")

MOST_DENSE_CELLS = 2 * 10**8
# Results by group are dense frames of groups by categories.
MOST_GROUP_CELLS = 10**8


@dataclass(frozen=True, eq=False)
class Counts:
    """A table with its columns of counts picked. Nothing is copied, and values are checked as blocks are read."""

    table: RawTable
    selection: Selection
    source: CountStorage

    def map(self, function: Callable[[slice, Block, Array | None], T], least_rows: int = 1) -> Iterator[T]:
        """Of each block's rows, counts and weights."""
        weights = self.selection.weights
        name, column = (None, None) if weights is None else numbers_per_row(self.table, weights, "weights")

        def read(rows: slice) -> T:
            block = self.source.block(rows)
            own = None if column is None else checked_weights(column[rows], block.totals, name, self.table.index[rows])
            return function(rows, block, own)

        return each(read, self.source.parts(least_rows))

    def map_whole(self, function: Callable[[slice, Block, Array | None], T], least_rows: int = 1) -> list[T]:
        """`map`, for a whole table: its last row is checked at the end."""

        def with_footer(rows: slice, block: Block, weights: Array | None) -> tuple[T, Footer]:
            footer = Footer.of(block, self.table.index, rows.start) if self.table.labelled else Footer()
            return function(rows, block, weights), footer

        results, footers = zip(*self.map(with_footer, least_rows), strict=True)
        sum(footers, Footer()).check()
        return list(results)

    def require_dense(self, most: int = MOST_DENSE_CELLS) -> None:
        """For results with a value for every row and category."""
        rows, width = len(self.table.index), len(self.source.names)
        if rows * width > most:
            raise ValueError(
                f"{rows:,} rows by {width:,} categories is over the limit of {most:,} values for a dense "
                "result. Pass some of the rows at a time, or merge rare categories."
            )

    def require_weights(self, fitted: Selection, rows: int | None) -> None:
        """Frequencies of the fitted `rows` would be wrong without the weights that they were fitted with."""
        lost = fitted.weights is not None and self.selection.weights is None
        if lost and len(self.table.index) == rows:
            raise CountsError("The fit had weights. Pass weights= to this call too, or np.ones(len(data)) for none.")

    def whole(self) -> tuple[Block, Array | None]:
        """All rows as one block, with their weights."""
        return self.map_whole(lambda _, block, weights: (block, weights), len(self.table.index))[0]

    def filled(self) -> tuple[Block, Array | None, Array | slice]:
        """The rows that hold counts and have some weight, their weights, and which they are."""
        block, weights = self.whole()
        filled = (block.totals > 0) & (True if weights is None else weights > 0)
        require_counts(filled.sum())
        if filled.all():
            return block, weights, slice(None)
        rows = np.flatnonzero(filled)
        return block.take(rows), None if weights is None else weights[rows], rows


@dataclass(frozen=True, eq=False)
class TallyRequest:
    """What to tally: which counts, by which groups, and what to gather in the same pass."""

    selection: Selection
    _: KW_ONLY
    grouped: bool = False
    by: Any = None
    squares: bool = False  # the sums of squares that moment estimators need
    sample: bool = False  # a sample of each group's rows
    tree: Callable[[pd.Index], Tree] | None = None  # over the categories; its vertices are tallied in their place

    @property
    def row_arguments(self) -> list[Any]:
        """Every argument that stands for one value a row."""
        keys = self.by if isinstance(self.by, list) else [self.by] * self.grouped
        return [*self.selection.arguments.values(), *keys]

    def map(self, change: Callable[[Any], Any]) -> "TallyRequest":
        """With `change` applied to each of `row_arguments`."""
        arguments = {name: change(value) for name, value in self.selection.arguments.items()}
        by = list(map(change, self.by)) if isinstance(self.by, list) else change(self.by)
        return replace(self, selection=replace(self.selection, **arguments), by=by)

    @property
    def others(self) -> dict[str, Any]:
        """Arguments with a value a row, beyond those of the selection."""
        return {"by": self.by}


@dataclass(frozen=True, eq=False)
class TalliedTable:
    """What is left of a table once it has been read: its tallies, their labels, and perhaps a sample of rows."""

    selection: Selection
    tallies: Tallies
    keys: pd.Index | None
    footer: Footer
    labelled: bool
    sample: RowSample | None

    @classmethod
    def of(cls, counts: Counts, request: TallyRequest) -> "TalliedTable":
        """Of a whole table or of one piece. The checks that need every row are left to `finished`."""
        codes, keys = groups_of(counts.table, request.by) if request.grouped else (None, None)
        n_groups = 1 if keys is None else len(keys)
        require_room(n_groups, len(counts.source.names))
        selection = counts.selection.without_rows()
        tree = request.tree and request.tree(selection.categories)

        def of_block(rows: slice, block: Block, weights: Array | None) -> TalliedTable:
            group = None if codes is None else codes[rows]
            tallies = tally(tree.summed(block) if tree else block, weights, group, n_groups, request.squares)
            return cls(
                selection=selection,
                tallies=tallies,
                keys=keys,
                footer=Footer.of(
                    block, counts.table.index, rows.start, tallies if weights is None and not tree else None
                ),
                labelled=counts.table.labelled,
                sample=RowSample.of(block, weights, group, n_groups) if request.sample else None,
            )

        # Every block has all the groups, so it must have enough rows to pay for them.
        return fold(counts.map(of_block, 16 * n_groups), cls.join, cls.thinned)

    @classmethod
    def join(cls, pieces: list["TalliedTable"]) -> "TalliedTable":
        """Consecutive pieces of one table."""
        first = pieces[0]
        keys = first.keys
        targets = [np.arange(first.tallies.n_groups)] * len(pieces)
        if any(piece.keys is not keys for piece in pieces):
            targets, keys = unite([piece.keys for piece in pieces])
            require_room(len(keys), first.tallies.n_categories)
        tallies = pool([piece.tallies for piece in pieces], targets, 1 if keys is None else len(keys))
        footer = sum((piece.footer for piece in pieces), Footer())
        samples = [piece.sample for piece in pieces if piece.sample]
        sample = RowSample.join(samples, targets, tallies.n_groups) if samples else None
        return replace(first, tallies=tallies, keys=keys, footer=footer, sample=sample)

    def thinned(self) -> "TalliedTable":
        """The last rows of a table are left for the sample's first use, since many fits never use it."""
        return replace(self, sample=self.sample and self.sample.thinned(self.tallies))

    @property
    def size(self) -> int:
        """Roughly, the memory held, in entries of the tallies. A sampled count takes far less than one."""
        sample = self.sample
        return self.tallies.size + (sample.block.counts.size // 64 + len(sample.group) // 4 if sample else 0)

    def finished(self) -> "TalliedTable":
        """Make the checks that need every row."""
        if self.labelled:
            self.footer.check()
        require_counts(len(self.tallies.cell))
        return self


def require_room(n_groups: int, n_categories: int) -> None:
    if n_groups * n_categories > MOST_GROUP_CELLS:
        raise ValueError(
            f"{n_groups:,} groups by {n_categories:,} categories is over the limit of {MOST_GROUP_CELLS:,} estimates. "
            "Fit some of the groups at a time, or merge rare categories."
        )


def require_counts(found: float) -> None:
    if not found:
        raise CountsError("There are no counts: every row is zero or missing, or has a weight of 0.")
