"""Refuse a frame that ends in a row of column sums, as spreadsheets and `margins=True` write it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polya._data.wording import shown
from polya._errors import CountsError
from polya._numerics.types import Array
from polya._tallies.block import Block
from polya._tallies.tallies import Tallies

_FEWEST_ROWS_ABOVE = 5


@dataclass(frozen=True, eq=False)
class Footer:
    """What the check needs of the rows read so far. Footers add, in the order of their rows."""

    rows: int = 0
    filled: int = 0  # rows that hold counts
    sums: Array | int = 0
    last: Array | None = None  # the last row that holds counts
    label: Any = None

    @classmethod
    def of(cls, block: Block, index: pd.Index, start: int, tallies: Tallies | None = None) -> "Footer":
        """The block's `tallies`, if it has no weights, save a pass over it."""
        totals = block.totals
        filled = int(np.count_nonzero(totals) if tallies is None else tallies.occurrences[:, -1].sum())
        if not filled:
            return cls(len(totals))
        row = len(totals) - 1 if totals[-1] else int(totals.nonzero()[0][-1])
        sums = block.sums() if tallies is None else np.add.reduce(tallies.sums)[:-1]
        return cls(len(totals), filled, sums, block.counts_in(row), index[start + row])

    def __add__(self, below: "Footer") -> "Footer":
        end = self if below.last is None else below
        return Footer(self.rows + below.rows, self.filled + below.filled, self.sums + below.sums, end.last, end.label)

    def check(self) -> None:
        if self.last is not None and self.filled > _FEWEST_ROWS_ABOVE and np.array_equal(self.sums, 2 * self.last):
            raise CountsError(
                f"The last row of counts, {shown(self.label)}, is the sum of all the rows above it "
                f"({int(self.last.sum()):,} counts). If it is a row of totals, drop it, as with df.iloc[:-1]. "
                "If it is a real observation, move it up."
            )
