"""A table's counts, checked as they are read."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polya._data import strays, values
from polya._data.arguments import checked_weights, columns_used, numbers_per_row
from polya._data.footer import Footer
from polya._data.selection import Selection, pick, settle
from polya._data.sources import Argument, Source
from polya._data.tables import Table, as_table
from polya._data.wording import listed
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.row_sample import Sampler
from polya._tallies.tallies import Tallies, add, tally

MOST_DENSE_CELLS = 2 * 10**8


@dataclass(frozen=True, eq=False)
class Counts:
    table: Table
    selection: Selection
    source: Source

    @classmethod
    def first(cls, data: Any, selection: Selection, others: dict[str, Any] | None = None) -> "Counts":
        """Pick the counts as the caller asks. `others` are the call's further arguments with a value a row."""
        table = data if isinstance(data, Table) else as_table(data)
        selection, source = settle(table, selection, others)
        if selection.automatic:
            strays.check_columns(source)
        return cls(table, selection, source)

    @classmethod
    def like(cls, data: Any, settled: Selection, named: dict[str, Any], weighted: bool = False) -> "Counts":
        """Pick what an earlier call picked, unless the caller has `named` other columns."""
        if unknown := set(named) - {"columns", "successes", "trials", "failures", *["weights"] * weighted}:
            raise TypeError(f"Unexpected keyword argument {min(unknown)!r}.")
        table = as_table(data)
        # New rows need not have the fit's column of weights.
        kept = (
            weighted and not isinstance(settled.weights, Argument) and columns_used(table, {"weights": settled.weights})
        )
        weights = named.get("weights", settled.weights if kept else None)
        override = Selection(**{**named, "weights": weights})
        if override.is_named:
            return cls.first(table, override)._in_order_of(settled)
        selection = replace(settled, weights=weights)
        return cls(table, selection, pick(table, selection))

    def blocks(self, least_rows: int = 1) -> Iterator[tuple[slice, Block, Array | None]]:
        """Each block with its rows and their weights."""
        weights = self.selection.weights
        name, column = (None, None) if weights is None else numbers_per_row(self.table, weights, "weights")
        for rows, block in self.source.blocks(least_rows):
            if column is not None:
                weights = checked_weights(
                    values.to_numpy(column[rows]), block.totals, name, self.table.index, rows.start
                )
            yield rows, block, weights

    def checked_blocks(self, least_rows: int = 1) -> Iterator[tuple[slice, Block, Array | None]]:
        """`blocks`, for a whole table: its last row is checked at the end."""
        footer = Footer()
        for rows, block, weights in self.blocks(least_rows):
            if self.table.labelled:
                footer += Footer.of(block, self.table.index, rows.start)
            yield rows, block, weights
        footer.check()

    def require_dense(self, most: int = MOST_DENSE_CELLS) -> None:
        """For results with a value for every row and category."""
        rows, width = len(self.table.index), len(self.source.names)
        if rows * width > most:
            raise ValueError(
                f"{rows:,} rows by {width:,} categories is over the limit of {most:,} values for a dense "
                "result. Pass some of the rows at a time, or merge rare categories."
            )

    def whole(self) -> tuple[Block, Array | None]:
        """All rows as one block, with their weights."""
        [(_, block, weights)] = self.checked_blocks(len(self.table.index))
        return block, weights

    def filled(self) -> tuple[Block, Array | None, Array | slice]:
        """The rows that hold counts and have some weight, their weights, and which they are."""
        block, weights = self.whole()
        filled = (block.totals > 0) & (True if weights is None else weights > 0)
        require_counts(filled.sum())
        if filled.all():
            return block, weights, slice(None)
        rows = np.flatnonzero(filled)
        return block.take(rows), None if weights is None else weights[rows], rows

    def tally(
        self, squares: bool = False, group: Array | None = None, n_groups: int = 1, sampler: Sampler | None = None
    ) -> tuple[Tallies, Footer]:
        """The footer is left to the caller to check, since more rows may follow. `sampler` is shown every block."""
        footers = []

        def pieces() -> Iterator[Tallies]:
            # Every piece has all the groups, so it must have enough rows to pay for them.
            for rows, block, weights in self.blocks(16 * n_groups):
                piece = tally(block, weights, None if group is None else group[rows], n_groups, squares)
                plain = piece if weights is None and group is None else None
                footers.append(Footer.of(block, self.table.index, rows.start, plain))
                if sampler is not None:
                    sampler.add(block, weights, piece)
                yield piece

        tallies = add(pieces())
        return tallies, sum(footers[1:], footers[0])

    def _in_order_of(self, settled: Selection) -> "Counts":
        mine, wanted = self.selection.categories, settled.categories
        if len(mine) != len(wanted):
            raise CountsError(f"The fit has {len(wanted):,} categories, but {len(mine):,} columns were named.")
        known = mine.isin(wanted)
        if self.selection.columns is None or (wanted.get_indexer(mine) == np.arange(len(mine)))[known].all():
            return self
        if not known.all():
            raise CountsError(
                f"The fit's categories are {listed(wanted)}, but {listed(mine)} were named: only some match by label, "
                "and not in the same places. Name them in the fit's order."
            )
        selection = replace(self.selection, columns=wanted)
        return Counts(self.table, selection, pick(self.table, selection))


def require_counts(found: float) -> None:
    if not found:
        raise CountsError("There are no counts: every row is zero or missing, or has a weight of 0.")
